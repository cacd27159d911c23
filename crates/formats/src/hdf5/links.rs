//! Listing all that a group links to.
//!
//! The library lists only the children that it recognises as datasets or groups. It passes over
//! soft links, external links and damaged objects, which would then vanish without a word. The
//! structures read here are those of the HDF5 File Format Specification, version 3.

use std::collections::HashSet;

use splashdown_base::{Error, Result};

use splashdown_storage::Cursor;

/// The types of the messages in an object's header.
const DATASPACE: u64 = 0x01;
const LINK_INFO: u64 = 0x02;
const DATATYPE: u64 = 0x03;
const LINK: u64 = 0x06;
const CONTINUATION: u64 = 0x10;
const SYMBOL_TABLE: u64 = 0x11;

pub(super) enum Target {
    /// To the object whose header lies at this address.
    Hard(u64),
    /// To a path in the same file.
    Soft(String),
    /// To another file.
    External,
}

pub(super) struct Links {
    pub input: Cursor,
    /// How many bytes an address takes in this file.
    pub address_bytes: u64,
    /// How many bytes a length takes.
    pub length_bytes: u64,
}

/// The layout of a fractal heap, whose blocks double in size from row to row.
struct Heap {
    width: u64,
    first_block_bytes: u64,
    largest_direct_bytes: u64,
    offset_bytes: u64,
    root: u64,
    is_root_direct: bool,
}

fn corrupt() -> Error {
    Error::damaged("its HDF5 is corrupt where it lists a group's members")
}

/// Fails if `address` was visited before, since damage can make any of these structures a loop.
fn visit(seen: &mut HashSet<u64>, address: u64) -> Result<()> {
    seen.insert(address).then_some(()).ok_or_else(corrupt)
}

fn text(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|error| {
        Error::damaged(format!("the name `{}` is not UTF-8", error.as_bytes().escape_ascii()))
    })
}

/// How many bytes HDF5 uses for a count of up to `most`.
fn bytes_for(most: u64) -> u64 {
    u64::from(most.max(1).ilog2()) / 8 + 1
}

impl Links {
    /// The name and target of each link of the group at `address`.
    pub fn of_group(&mut self, address: u64) -> Result<Vec<(String, Target)>> {
        let mut links = Vec::new();
        for (kind, start) in self.messages(address)? {
            self.input.position = start;
            match kind {
                LINK => links.push(self.link()?),
                LINK_INFO => links.extend(self.dense_links()?),
                SYMBOL_TABLE => links.extend(self.symbol_table()?),
                _ => {}
            }
        }
        Ok(links)
    }

    /// Whether the object at `address` is a type that was given a name, and so holds no data.
    pub fn is_named_type(&mut self, address: u64) -> Result<bool> {
        let kinds: Vec<u64> = self.messages(address)?.into_iter().map(|(kind, _)| kind).collect();
        Ok(kinds.contains(&DATATYPE) && !kinds.contains(&DATASPACE))
    }

    fn number(&mut self, bytes: u64) -> Result<u64> {
        Ok(self.input.bytes(bytes)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    fn address(&mut self) -> Result<u64> {
        self.number(self.address_bytes)
    }

    fn length(&mut self) -> Result<u64> {
        self.number(self.length_bytes)
    }

    fn skip(&mut self, bytes: u64) -> Result<()> {
        self.input.skip(bytes).map(drop)
    }

    /// Moves past the `signature` of the structure at `address`.
    fn enter(&mut self, address: u64, signature: &[u8; 4]) -> Result<()> {
        self.input.position = address;
        (self.input.bytes(4)? == signature).then_some(()).ok_or_else(corrupt)
    }

    /// The type of each message in the header at `address`, and where its content starts.
    fn messages(&mut self, address: u64) -> Result<Vec<(u64, u64)>> {
        self.input.position = address;
        let is_new = self.input.bytes(4)? == b"OHDR";
        let (size, type_bytes, flag_bytes) = if is_new {
            let flags = self.number(2)? >> 8;
            self.skip(if flags & 0x20 != 0 { 16 } else { 0 })?;
            self.skip(if flags & 0x10 != 0 { 4 } else { 0 })?;
            (self.number(1 << (flags & 3))?, 1, if flags & 4 != 0 { 3 } else { 1 })
        } else {
            self.skip(4)?;
            // The size is padded to eight bytes.
            (self.number(8)? & u64::from(u32::MAX), 2, 4)
        };
        let first = self.input.position..self.input.position.saturating_add(size);
        let mut blocks = vec![first];
        let mut messages = Vec::new();
        let mut seen = HashSet::new();
        while let Some(block) = blocks.pop() {
            self.input.position = block.start;
            while block.end.saturating_sub(self.input.position) >= type_bytes + 2 + flag_bytes {
                visit(&mut seen, self.input.position)?;
                let kind = self.number(type_bytes)?;
                let size = self.number(2)?;
                let start = self.input.position + flag_bytes;
                if kind == CONTINUATION {
                    self.input.position = start;
                    let next = self.address()?;
                    let end = next.saturating_add(self.length()?);
                    // A new header's blocks start with a signature and end with a checksum.
                    let margin = if is_new { 4 } else { 0 };
                    blocks.push(next.saturating_add(margin)..end.saturating_sub(margin));
                }
                messages.push((kind, start));
                self.input.position = start + size;
            }
        }
        Ok(messages)
    }

    fn link(&mut self) -> Result<(String, Target)> {
        let flags = self.number(2)? >> 8;
        let kind = if flags & 8 != 0 { self.number(1)? } else { 0 };
        self.skip(if flags & 4 != 0 { 8 } else { 0 })?;
        self.skip(if flags & 0x10 != 0 { 1 } else { 0 })?;
        let length = self.number(1 << (flags & 3))?;
        let name = text(self.input.bytes(length)?)?;
        let target = match kind {
            0 => Target::Hard(self.address()?),
            1 => Target::Soft(text(self.number(2).and_then(|length| self.input.bytes(length))?)?),
            _ => Target::External,
        };
        Ok((name, target))
    }

    /// The links of an old group: a B-tree of symbol nodes, whose names lie in a local heap.
    fn symbol_table(&mut self) -> Result<Vec<(String, Target)>> {
        let mut nodes = vec![self.address()?];
        self.address().and_then(|heap| self.enter(heap, b"HEAP"))?;
        self.skip(4)?;
        let size = self.length()?;
        self.skip(self.length_bytes)?;
        self.input.position = self.address()?;
        let names = self.input.bytes(size)?;
        let name_at = |offset: u64| {
            let rest = names.get(offset as usize..).ok_or_else(corrupt)?;
            text(rest.iter().copied().take_while(|&byte| byte != 0).collect())
        };
        let mut links = Vec::new();
        let mut seen = HashSet::new();
        while let Some(node) = nodes.pop() {
            visit(&mut seen, node)?;
            self.input.position = node;
            let signature = self.input.bytes(4)?;
            let count = self.number(4)? >> 16;
            if signature == b"TREE" {
                self.skip(2 * self.address_bytes)?;
                for _ in 0..count {
                    self.skip(self.length_bytes)?;
                    nodes.push(self.address()?);
                }
                continue;
            }
            (signature == b"SNOD").then_some(()).ok_or_else(corrupt)?;
            for _ in 0..count {
                let name = name_at(self.length()?)?;
                let header = self.address()?;
                let is_soft = self.number(4)? == 2;
                let path = self.number(8)? >> 32;
                self.skip(12)?;
                let target =
                    if is_soft { Target::Soft(name_at(path)?) } else { Target::Hard(header) };
                links.push((name, target));
            }
        }
        Ok(links)
    }

    /// The links of a new group that has too many for its header: a B-tree of their places in a
    /// fractal heap.
    fn dense_links(&mut self) -> Result<Vec<(String, Target)>> {
        let flags = self.number(2)? >> 8;
        self.skip(if flags & 1 != 0 { 8 } else { 0 })?;
        let is_absent = self.input.peek(self.address_bytes)?.iter().all(|&byte| byte == 0xff);
        if is_absent {
            return Ok(Vec::new());
        }
        let heap = self.address()?;
        let records = self.address().and_then(|index| self.records(index))?;
        let heap = self.heap(heap)?;
        let link = |record: u64| {
            // A record is the name's hash, the kind of heap object, and its offset.
            self.input.position = record;
            if self.number(5)? >> 32 != 0 {
                return Err(Error::unsupported("its HDF5 has a link too long for its heap"));
            }
            let offset = self.number(heap.offset_bytes)?;
            self.input.position = self.find_in_heap(&heap, offset)?;
            self.link()
        };
        records.into_iter().map(link).collect()
    }

    /// The address of each record of the version 2 B-tree at `address`.
    fn records(&mut self, address: u64) -> Result<Vec<u64>> {
        /// A node has a signature, a version, a type and a checksum.
        const OVERHEAD: u64 = 10;
        self.enter(address, b"BTHD")?;
        self.skip(2)?;
        let room = self.number(4)?.saturating_sub(OVERHEAD);
        let record_bytes = self.number(2)?.max(1);
        let depth = self.number(2)? as usize;
        self.skip(2)?;
        let root = self.address()?;
        let mut nodes = vec![(root, self.number(2)?, depth)];
        // A child pointer holds the child's record count and, unless the child is a leaf, its
        // subtree's.
        let mut most = room / record_bytes;
        let count_bytes = bytes_for(most);
        let mut total_bytes = vec![0];
        for level in 0..depth {
            let pointer = self.address_bytes + count_bytes + total_bytes[level];
            let own = room.saturating_sub(pointer) / (record_bytes + pointer);
            most = most.saturating_mul(own + 1).saturating_add(own);
            total_bytes.push(bytes_for(most));
        }
        let mut records = Vec::new();
        let mut seen = HashSet::new();
        while let Some((node, count, level)) = nodes.pop() {
            if count == 0 {
                continue;
            }
            self.enter(node, if level == 0 { b"BTLF" } else { b"BTIN" })?;
            self.skip(2)?;
            for _ in 0..count {
                visit(&mut seen, self.input.position)?;
                records.push(self.input.position);
                self.skip(record_bytes)?;
            }
            for _ in (0..=count).take_while(|_| level > 0) {
                nodes.push((self.address()?, self.number(count_bytes)?, level - 1));
                self.skip(total_bytes[level - 1])?;
            }
        }
        Ok(records)
    }

    fn heap(&mut self, address: u64) -> Result<Heap> {
        self.enter(address, b"FRHP")?;
        if self.number(5)? >> 24 != 0 {
            return Err(Error::unsupported("its HDF5 has a group whose links are compressed"));
        }
        self.skip(5 + 10 * self.length_bytes + 2 * self.address_bytes)?;
        let width = self.number(2)?;
        let first_block_bytes = self.length()?;
        let largest_direct_bytes = self.length()?;
        let offset_bytes = self.number(2)?.div_ceil(8);
        self.skip(2)?;
        let root = self.address()?;
        let is_root_direct = self.number(2)? == 0;
        Ok(Heap {
            width,
            first_block_bytes,
            largest_direct_bytes,
            offset_bytes,
            root,
            is_root_direct,
        })
    }

    /// Translates an `offset` in `heap` to an address in the file.
    fn find_in_heap(&mut self, heap: &Heap, mut offset: u64) -> Result<u64> {
        let mut block = heap.root;
        let mut is_direct = heap.is_root_direct;
        let mut seen = HashSet::new();
        while !is_direct {
            visit(&mut seen, block)?;
            let first_row_bytes = heap.width.saturating_mul(heap.first_block_bytes);
            // The first two rows have blocks of the same size.
            let (row, size) = match offset.checked_div(first_row_bytes).ok_or_else(corrupt)? {
                0 => (0, heap.first_block_bytes),
                rows => (u64::from(rows.ilog2()) + 1, heap.first_block_bytes << rows.ilog2()),
            };
            let column = offset / size % heap.width;
            self.enter(block, b"FHIB")?;
            self.skip(
                1 + heap.offset_bytes + (1 + row * heap.width + column) * self.address_bytes,
            )?;
            block = self.address()?;
            offset %= size;
            is_direct = size <= heap.largest_direct_bytes;
        }
        Ok(block.saturating_add(offset))
    }
}

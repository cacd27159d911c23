//! Writing `.npz`. Its members are not compressed, so each one's place is known beforehand and all
//! are filled in one pass. A zip library would take them one after the other.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use crc32fast::Hasher;
use splashdown_array::{DType, Leaf, Reader, Tree};
use splashdown_base::parallel::lock;
use splashdown_base::{Error, Result};
use splashdown_storage::staging::{Output, OutputFile, gaps_in, pieces_in};

use super::npy::npy_header;
use super::npz::NOTES_MEMBER;
use crate::notes::Notes;
use crate::writer::{FormatWriter, WriteOptions, check_distinct};

/// Zip 4.5 has 64-bit sizes, which every member uses.
const ZIP_VERSION: u16 = 45;
const UTF8_NAMES: u16 = 1 << 11;
const JANUARY_1980: u16 = 0x21;

/// The directory is written in pieces of this many entries, so that it is never in memory whole.
const ENTRIES_AT_ONCE: usize = 1 << 14;

pub(crate) struct Npz {
    leaves: Vec<Leaf>,
    /// Where each leaf's bytes lie. A member's header starts where the bytes before it end.
    data: Vec<Range<u64>>,
}

/// What a leaf's headers are made from. It is made when needed, as a tree can have millions.
struct Member {
    name: String,
    offset: u64,
    npy_header: Vec<u8>,
    data_bytes: u64,
}

/// The runs that have been written of a member that is not yet whole.
#[derive(Default)]
struct Written {
    checksums: BTreeMap<u64, Hasher>,
    bytes: u64,
}

fn is_native(dtype: DType) -> bool {
    dtype.numpy_code().is_some()
}

impl Npz {
    pub fn new(tree: &Tree, options: &WriteOptions) -> Result<Npz> {
        let notes_name = NOTES_MEMBER.trim_end_matches(".npy");
        check_distinct(tree.leaves(), Some(notes_name))?;
        let mut leaves = tree.leaves().to_vec();
        leaves.retain(|leaf| leaf.kind().has_data());
        let notes = Notes::on(tree.leaves(), is_native, &options.files);
        if !notes.is_empty() {
            let json = notes.json();
            leaves.push(Leaf::from_bytes(vec![notes_name.into()], DType::U8, &[json.len()], json)?);
        }
        let mut end = 0;
        let place = |leaf: &Leaf| {
            let member = Member::new(leaf, end).map_err(|error| error.in_leaf(leaf.name()))?;
            let start = end + member.header(0).len() as u64;
            end = start + member.data_bytes;
            Ok(start..end)
        };
        let data = leaves.iter().map(place).collect::<Result<_>>()?;
        Ok(Npz { leaves, data })
    }

    /// Where the first `count` members end.
    fn end_of(&self, count: usize) -> u64 {
        self.data[..count].last().map_or(0, |data| data.end)
    }

    fn member(&self, index: usize) -> Result<Member> {
        Member::new(&self.leaves[index], self.end_of(index))
    }

    /// Writes the central directory, and the records that end the file.
    fn write_directory(&self, file: &OutputFile, crcs: &[AtomicU32]) -> Result<()> {
        let start = self.end_of(crcs.len());
        let (mut end, mut piece) = (start, Vec::new());
        for (index, crc) in crcs.iter().enumerate() {
            piece.extend(self.member(index)?.directory_entry(crc.load(Ordering::Relaxed)));
            if (index + 1).is_multiple_of(ENTRIES_AT_ONCE) {
                file.write_at(end, &piece)?;
                end += std::mem::take(&mut piece).len() as u64;
            }
        }
        piece.extend(Npz::last_records(crcs.len(), start..end + piece.len() as u64));
        file.write_at(end, &piece)
    }

    fn last_records(members: usize, directory: Range<u64>) -> Vec<u8> {
        let (count, size) = ((members as u64).to_le_bytes(), directory.end - directory.start);
        let (version, one_disk) = (ZIP_VERSION.to_le_bytes(), 1u32.to_le_bytes());
        let end64: [&[u8]; 9] = [
            b"PK\x06\x06",
            &44u64.to_le_bytes(),
            &version,
            &version,
            &[0; 8],
            &count,
            &count,
            &size.to_le_bytes(),
            &directory.start.to_le_bytes(),
        ];
        let locator: [&[u8]; 4] = [b"PK\x06\x07", &[0; 4], &directory.end.to_le_bytes(), &one_disk];
        let end: [&[u8]; 4] = [b"PK\x05\x06", &[0; 4], &[0xff; 12], &[0; 2]];
        match members {
            // NumPy recognises an empty archive only if it starts with the plain end record.
            0 => [&b"PK\x05\x06"[..], &[0; 18]].concat(),
            _ => [end64.concat(), locator.concat(), end.concat()].concat(),
        }
    }
}

impl FormatWriter for Npz {
    fn parts(&self, _: u64) -> usize {
        1
    }

    fn write(&self, _: Range<usize>, _: u64, output: &Output, reader: &Reader) -> Result<()> {
        let file = output.create_sized("", self.end_of(self.leaves.len()))?;
        let crcs: Vec<_> = self.leaves.iter().map(|_| AtomicU32::new(0)).collect();
        let unfinished = Mutex::new(BTreeMap::<usize, Written>::new());
        let add = |index: usize, offset: u64, length: u64, run: Hasher| {
            let mut unfinished = lock(&unfinished);
            let written = unfinished.entry(index).or_default();
            written.checksums.insert(offset, run);
            written.bytes += length;
            if written.bytes < self.leaves[index].bytes() {
                return Ok(());
            }
            let runs = unfinished.remove(&index).unwrap_or_default().checksums;
            drop(unfinished);
            let member = self.member(index)?;
            let mut whole = checksum(&member.npy_header);
            runs.values().for_each(|run| whole.combine(run));
            let crc = whole.finalize();
            crcs[index].store(crc, Ordering::Relaxed);
            file.write_at(member.offset, &member.header(crc))
        };
        for (index, data) in self.data.iter().enumerate() {
            if data.is_empty() {
                add(index, 0, 0, Hasher::new())?;
            }
            for piece in pieces_in(output.kept(""), data) {
                let offset = piece.range.start - data.start;
                let length = piece.range.end - piece.range.start;
                add(index, offset, length, Hasher::new_with_initial_len(piece.crc, length))?;
            }
        }
        let missing = |index: usize| gaps_in(output.kept(""), self.data[index].clone());
        reader.runs_within(&self.leaves, missing, |index, offset, bytes| {
            file.write_piece(self.data[index].start + offset, bytes)?;
            add(index, offset, bytes.len() as u64, checksum(bytes))
        })?;
        self.write_directory(&file, &crcs)?;
        file.finish()
    }

    fn warnings(&self) -> Vec<String> {
        Notes::stand_in_warning(&self.leaves, is_native, "NumPy").into_iter().collect()
    }
}

fn checksum(bytes: &[u8]) -> Hasher {
    let mut hasher = Hasher::new();
    hasher.update(bytes);
    hasher
}

impl Member {
    fn new(leaf: &Leaf, offset: u64) -> Result<Member> {
        let (array, name) = (leaf.array()?, format!("{}.npy", leaf.name()));
        let escapes =
            name.starts_with(['/', '\\']) || name.split(['/', '\\']).any(|part| part == "..");
        if escapes || name.contains('\0') || name.len() > usize::from(u16::MAX) {
            return Err(Error::invalid("its name is not safe in a zip file; rename it"));
        }
        let stand_in = if array.dtype.size() == 2 { DType::U16 } else { DType::U8 };
        let npy_header =
            npy_header(if is_native(array.dtype) { array.dtype } else { stand_in }, &array.shape)?;
        Ok(Member { name, offset, npy_header, data_bytes: array.bytes() })
    }

    /// The fields that the local header and the directory share, and the extra field, which holds
    /// both sizes and `more`.
    fn fields(&self, crc: u32, more: &[u64]) -> (Vec<u8>, Vec<u8>) {
        let (size, stored, midnight) = (self.npy_header.len() as u64 + self.data_bytes, 0, 0);
        let wide = [&[size, size], more].concat();
        let tag = [1, 8 * wide.len() as u16];
        let extra = [bytemuck::cast_slice::<_, u8>(&tag), bytemuck::cast_slice(&wide)].concat();
        let kind = [ZIP_VERSION, UTF8_NAMES, stored, midnight, JANUARY_1980];
        let lengths = [self.name.len() as u16, extra.len() as u16];
        let sizes = [crc, u32::MAX, u32::MAX];
        let shared: [&[u8]; 3] = [
            bytemuck::cast_slice(&kind),
            bytemuck::cast_slice(&sizes),
            bytemuck::cast_slice(&lengths),
        ];
        (shared.concat(), extra)
    }

    /// All that comes before the array's bytes.
    fn header(&self, crc: u32) -> Vec<u8> {
        let (shared, extra) = self.fields(crc, &[]);
        [&b"PK\x03\x04"[..], &shared, self.name.as_bytes(), &extra, &self.npy_header].concat()
    }

    fn directory_entry(&self, crc: u32) -> Vec<u8> {
        let (shared, extra) = self.fields(crc, &[self.offset]);
        let (no_comment_or_attributes, see_extra) = ([0; 10], [0xff; 4]);
        let fields: [&[u8]; 7] = [
            b"PK\x01\x02",
            &ZIP_VERSION.to_le_bytes(),
            &shared,
            &no_comment_or_attributes,
            &see_extra,
            self.name.as_bytes(),
            &extra,
        ];
        fields.concat()
    }
}

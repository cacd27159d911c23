//! Writing `.npz`. Its members are not compressed, so each one's place is known beforehand and all
//! are filled in one pass. A zip library would take them one after the other.

use std::{collections::BTreeMap, ops::Range, sync::Mutex};

use crc32fast::Hasher;
use splashdown_array::{DType, Leaf, Reader, Tree};
use splashdown_storage::parallel::lock;
use splashdown_storage::staging::{Output, gaps_in, pieces_in};
use splashdown_storage::{Error, Result};

use super::npy::npy_header;
use super::npz::NOTES_MEMBER;
use crate::notes::Notes;
use crate::writer::{FormatWriter, WriteOptions, check_distinct};

/// Zip 4.5 has 64-bit sizes, which every member uses.
const ZIP_VERSION: u16 = 45;
const UTF8_NAMES: u16 = 1 << 11;
const JANUARY_1980: u16 = 0x21;

pub(crate) struct Npz {
    leaves: Vec<Leaf>,
    members: Vec<Member>,
    /// Where the members end and the directory starts.
    end: u64,
}

struct Member {
    name: String,
    offset: u64,
    npy_header: Vec<u8>,
    data_offset: u64,
    data_bytes: u64,
}

/// The runs of a member that have been written.
#[derive(Default)]
struct Written {
    checksums: BTreeMap<u64, Hasher>,
    bytes: u64,
    crc: u32,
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
        let member = |leaf: &Leaf| {
            let member = Member::new(leaf, end).map_err(|error| error.in_leaf(leaf.name()))?;
            end = member.data_offset + member.data_bytes;
            Ok(member)
        };
        let members = leaves.iter().map(member).collect::<Result<_>>()?;
        Ok(Npz { leaves, members, end })
    }

    /// The central directory, and the records that end the file.
    fn directory(&self, crcs: impl Iterator<Item = u32>) -> Vec<u8> {
        let entries = self.members.iter().zip(crcs);
        let entries: Vec<u8> =
            entries.flat_map(|(member, crc)| member.directory_entry(crc)).collect();
        let (count, size) = ((self.members.len() as u64).to_le_bytes(), entries.len() as u64);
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
            &self.end.to_le_bytes(),
        ];
        let locator: [&[u8]; 4] =
            [b"PK\x06\x07", &[0; 4], &(self.end + size).to_le_bytes(), &one_disk];
        let end: [&[u8]; 4] = [b"PK\x05\x06", &[0; 4], &[0xff; 12], &[0; 2]];
        match self.members.len() {
            // NumPy knows an empty archive only by this start.
            0 => [&b"PK\x05\x06"[..], &[0; 18]].concat(),
            _ => [entries, end64.concat(), locator.concat(), end.concat()].concat(),
        }
    }
}

impl FormatWriter for Npz {
    fn parts(&self, _: u64) -> usize {
        1
    }

    fn write(&self, _: Range<usize>, _: u64, output: &Output, reader: &Reader) -> Result<()> {
        let file = output.create("", self.end)?;
        let written: Vec<Mutex<Written>> = self.members.iter().map(|_| Mutex::default()).collect();
        let add = |index: usize, offset: u64, length: u64, run: Hasher| {
            let member = &self.members[index];
            let mut written = lock(&written[index]);
            written.checksums.insert(offset, run);
            written.bytes += length;
            if written.bytes < member.data_bytes {
                return Ok(());
            }
            let mut whole = checksum(&member.npy_header);
            std::mem::take(&mut written.checksums).values().for_each(|run| whole.combine(run));
            written.crc = whole.finalize();
            file.write_at(member.offset, &member.header(written.crc))
        };
        for (index, member) in self.members.iter().enumerate() {
            if member.data_bytes == 0 {
                add(index, 0, 0, Hasher::new())?;
            }
            for piece in pieces_in(output.kept(""), &member.data()) {
                let (offset, length) =
                    (piece.range.start - member.data_offset, piece.range.end - piece.range.start);
                add(index, offset, length, Hasher::new_with_initial_len(piece.crc, length))?;
            }
        }
        let missing = |index: usize| gaps_in(output.kept(""), self.members[index].data());
        reader.runs_within(&self.leaves, missing, |index, offset, bytes| {
            file.write_piece(self.members[index].data_offset + offset, bytes)?;
            add(index, offset, bytes.len() as u64, checksum(bytes))
        })?;
        file.write_at(self.end, &self.directory(written.iter().map(|written| lock(written).crc)))?;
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
        let member = Member { name, offset, npy_header, data_offset: 0, data_bytes: array.bytes() };
        Ok(Member { data_offset: offset + member.header(0).len() as u64, ..member })
    }

    fn data(&self) -> Range<u64> {
        self.data_offset..self.data_offset + self.data_bytes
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

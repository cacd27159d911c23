//! What manifests and nodes share: the envelope, integers, prefix coding and the file table.

use std::sync::{Arc, Mutex};
use std::{io::Read, ops::Range};

use zstd::zstd_safe::{DCtx, ResetDirective};

use crate::MAX_NODE_BYTES;

pub(crate) const MANIFEST_MAGIC: u32 = 0x0cdb_3a2a;
pub(crate) const NODE_MAGIC: u32 = 0x0cdb_20de;
const MAX_KEY_BYTES: usize = 1 << 16;

/// The error is the cause alone; the caller knows the file.
pub(crate) type Parsed<T> = Result<T, String>;

/// Checks an envelope and returns its body, decompressed.
pub(crate) fn unwrap_envelope(bytes: &[u8], magic: u32) -> Parsed<Vec<u8>> {
    let mut input = Input(bytes);
    if u32::from_be_bytes(input.array()?) != magic {
        return Err("it does not start with OCDBT's magic number".into());
    }
    let (declared, found) = (u64::from_le_bytes(input.array()?), bytes.len() as u64);
    if declared != found {
        return Err(if declared > found && declared <= MAX_NODE_BYTES as u64 {
            format!("it is cut off at {found} of {declared} bytes")
        } else {
            format!("it has {found} bytes and declares {declared}")
        });
    }
    let (rest, checksum) = input.0.split_last_chunk().ok_or("it has no checksum")?;
    if crc32c::crc32c(&bytes[..bytes.len() - 4]) != u32::from_le_bytes(*checksum) {
        return Err("its checksum does not match".into());
    }
    let mut input = Input(rest);
    match (input.varint()?, input.varint()?) {
        (0, 0) => Ok(input.0.to_vec()),
        (0, 1) => inflate(input.0),
        (0, other) => Err(format!("its compression method {other} is unknown")),
        (version, _) => Err(format!("its format version {version} is unknown")),
    }
}

fn inflate(frame: &[u8]) -> Parsed<Vec<u8>> {
    // Making a decoder asks the processor for its features, which in a virtual machine takes longer
    // than a small node does. The lock is never waited for, as a forked process may have inherited it.
    static SPARE: Mutex<Option<DCtx>> = Mutex::new(None);
    const SPARE_BYTES: usize = 1 << 20;
    let mut context = SPARE.try_lock().ok().and_then(|mut it| it.take()).unwrap_or_default();
    let mut body = Vec::new();
    let decoder = zstd::Decoder::with_context(frame, &mut context);
    let read = decoder.take(MAX_NODE_BYTES as u64 + 1).read_to_end(&mut body);
    read.map_err(|error| format!("it does not decompress ({error})"))?;
    if context.reset(ResetDirective::SessionOnly).is_ok()
        && context.sizeof() <= SPARE_BYTES
        && let Ok(mut spare) = SPARE.try_lock()
    {
        *spare = Some(context);
    }
    if body.len() > MAX_NODE_BYTES {
        return Err(format!("it inflates past the limit of {MAX_NODE_BYTES} bytes"));
    }
    Ok(body)
}

/// The bytes that are still to be parsed.
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, count: u64) -> Parsed<&'a [u8]> {
        let taken = usize::try_from(count).ok().and_then(|count| self.0.split_off(..count));
        taken.ok_or_else(|| "it ends in the middle of a field".into())
    }

    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        Ok(self.take(N as u64)?.try_into().expect("N bytes were taken"))
    }

    pub fn byte(&mut self) -> Parsed<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn varint(&mut self) -> Parsed<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            if shift == 63 && byte > 1 {
                break;
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("it holds an integer of more than 64 bits".into())
    }

    /// A number of rows. Each takes at least a byte, which bounds what is allocated for them.
    pub fn count(&mut self) -> Parsed<usize> {
        let count = self.varint()?;
        if count > self.0.len() as u64 {
            return Err(format!("it declares {count} entries in {} bytes", self.0.len()));
        }
        Ok(count as usize)
    }

    pub fn column(&mut self, rows: usize) -> Parsed<Vec<u64>> {
        (0..rows).map(|_| self.varint()).collect()
    }

    /// The two columns that start a prefix-coded table: shared and suffix lengths.
    pub fn prefix_lengths(&mut self, rows: usize) -> Parsed<Vec<(u64, u64)>> {
        let shared = self.column(rows.saturating_sub(1))?;
        Ok(std::iter::once(0).chain(shared).zip(self.column(rows)?).collect())
    }

    /// Expands prefix-coded strings, putting `prefix` before each.
    pub fn strings(&mut self, prefix: &[u8], lengths: &[(u64, u64)]) -> Parsed<Strings> {
        let mut strings = Strings { bytes: Vec::new(), edges: vec![0] };
        let mut current = prefix.to_vec();
        for &(shared, suffix) in lengths {
            if shared > (current.len() - prefix.len()) as u64 {
                return Err("a key shares more bytes than the one before it has".into());
            }
            current.truncate(prefix.len() + shared as usize);
            current.extend_from_slice(self.take(suffix)?);
            if current.len() > MAX_KEY_BYTES || strings.bytes.len() > MAX_NODE_BYTES {
                return Err("its keys are longer than the limit".into());
            }
            strings.bytes.extend_from_slice(&current);
            strings.edges.push(strings.bytes.len() as u32);
        }
        Ok(strings)
    }

    /// The file table of a manifest or node that inherits the path prefix `inherited`.
    pub fn file_table(&mut self, inherited: &str) -> Parsed<FileTable> {
        let rows = self.count()?;
        let lengths = self.prefix_lengths(rows)?;
        let bases = self.column(rows)?;
        let paths = self.strings(inherited.as_bytes(), &lengths)?;
        let files = paths.iter().zip(bases).map(|(path, base)| {
            let path = str::from_utf8(path).map_err(|_| "it names a file that is not UTF-8")?;
            let escapes = path.starts_with('/')
                || path.contains(['\\', ':', '\0'])
                || path.split('/').any(|part| part == "..");
            if escapes {
                return Err(format!("it names the file {path:?}, which leaves its directory"));
            }
            let base = inherited.len().saturating_add(base as usize);
            if !path.is_char_boundary(base) {
                return Err(format!("the base of the file {path:?} is longer than its path"));
            }
            Ok(DataFile { path: path.into(), base })
        });
        files.collect::<Parsed<_>>().map(FileTable)
    }
}

/// Byte strings in one allocation.
pub(crate) struct Strings {
    bytes: Vec<u8>,
    /// The offset of each string, followed by the end of the last one.
    edges: Vec<u32>,
}

impl Strings {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.edges.array_windows().map(|&[start, end]| &self.bytes[start as usize..end as usize])
    }

    /// The position of `string`, if the strings are sorted.
    pub fn find(&self, string: &[u8]) -> Option<usize> {
        let mut rows = 0..self.edges.len() - 1;
        while !rows.is_empty() {
            let row = rows.start.midpoint(rows.end);
            match self.bytes[self.edges[row] as usize..self.edges[row + 1] as usize].cmp(string) {
                std::cmp::Ordering::Less => rows.start = row + 1,
                std::cmp::Ordering::Equal => return Some(row),
                std::cmp::Ordering::Greater => rows.end = row,
            }
        }
        None
    }
}

#[derive(Clone)]
pub(crate) struct DataFile {
    pub path: Arc<str>,
    /// How much of the path a node in this file hands on to the files that it names.
    pub base: usize,
}

pub(crate) struct FileTable(Vec<DataFile>);

impl FileTable {
    pub fn get(&self, index: u64) -> Parsed<&DataFile> {
        let file = usize::try_from(index).ok().and_then(|index| self.0.get(index));
        file.ok_or_else(|| format!("it points at file {index} of {}", self.0.len()))
    }
}

pub(crate) fn byte_range(offset: u64, length: u64) -> Parsed<Range<u64>> {
    Ok(offset..offset.checked_add(length).ok_or("it points past the end of any file")?)
}

//! A stretch of bytes that has not been read yet.

use std::{
    io::{self, BufRead, Read},
    ops::Range,
    sync::Arc,
};

use splashdown_base::{Error, ErrorKind, Result, optional};

use super::Location;

type Shared = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A stretch of bytes, in memory or in a file.
#[derive(Clone)]
pub enum Blob {
    /// A part of some bytes in memory.
    Memory(Shared, Range<usize>),
    /// A range of a file. If the file is missing or ends before the range does, that is damage.
    Part(Location, Range<u64>),
    /// All of a file, if it exists: reading a missing one fails with `NotFound`.
    File(Location),
}

impl Blob {
    /// All of `bytes`, which are not copied.
    pub fn memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Blob {
        let length = bytes.as_ref().len();
        Blob::Memory(Arc::new(bytes), 0..length)
    }

    /// The number of bytes. For a whole file this asks the storage.
    #[expect(clippy::len_without_is_empty, reason = "an empty blob is no special case")]
    pub fn len(&self) -> Result<u64> {
        match self {
            Blob::Memory(_, range) => Ok(range.len() as u64),
            Blob::Part(_, range) => Ok(range.end - range.start),
            Blob::File(file) => file.data_size(),
        }
    }

    /// The file that holds the bytes, unless they are in memory.
    pub fn file(&self) -> Option<&Location> {
        match self {
            Blob::Memory(..) => None,
            Blob::Part(file, _) | Blob::File(file) => Some(file),
        }
    }

    /// The same range of `file`, which stands in for this blob's own.
    pub(super) fn in_file(&self, file: Location) -> Blob {
        match self {
            Blob::Memory(..) => self.clone(),
            Blob::Part(_, range) => Blob::Part(file, range.clone()),
            Blob::File(_) => Blob::File(file),
        }
    }

    /// The bytes at `range`, which the caller has checked against the length.
    pub fn slice(&self, range: Range<u64>) -> Blob {
        match self {
            Blob::Memory(bytes, Range { start, .. }) => Blob::Memory(
                bytes.clone(),
                start + range.start as usize..start + range.end as usize,
            ),
            Blob::Part(file, Range { start, .. }) => {
                Blob::Part(file.clone(), start + range.start..start + range.end)
            }
            Blob::File(file) => Blob::Part(file.clone(), range),
        }
    }

    /// A reader whose errors hold an [`Error`] that names the file and the cause.
    pub fn open(&self) -> Result<Box<dyn BufRead + '_>> {
        Ok(match self {
            Blob::Memory(bytes, range) => Box::new(&(**bytes).as_ref()[range.clone()]),
            Blob::File(file) => file.open_data(0..u64::MAX)?,
            Blob::Part(file, range) => {
                let bytes =
                    optional(file.open_data(range.clone()))?.ok_or_else(|| file.missing())?;
                Box::new(Exact { bytes, file, unread: range.clone() })
            }
        })
    }

    /// Reads all the bytes into memory. The caller must have checked that their number allows that.
    pub fn read(&self) -> Result<Vec<u8>> {
        // A damaged file can declare any length, so more is allocated only as it arrives.
        let (mut stream, length) = (self.open()?, self.len()?);
        let mut bytes = Vec::with_capacity(length.min(4 << 20) as usize);
        stream.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Whether `error` says that this blob's own file does not exist. The file's name is compared,
    /// because whatever consumes the decoded bytes can fail to find some other file.
    pub fn is_absent(&self, error: &Error) -> bool {
        matches!(self, Blob::File(file) if error.kind() == ErrorKind::NotFound
            && error.file() == Some(&splashdown_base::redact::location(&file.to_string())))
    }

    /// Names this blob's file in an `error` from decoding it. If the file turns out to be empty or
    /// a Git LFS pointer, that is reported instead, as it is the real cause.
    pub fn blame(&self, error: Error) -> Error {
        let Some(file) =
            self.file().filter(|_| error.is_damaged_or_unsupported() && error.file().is_none())
        else {
            return error;
        };
        let placeholder = file.head(64).ok().and_then(|head| file.refuse_placeholder(&head).err());
        placeholder.unwrap_or_else(|| error.in_file(file))
    }
}

/// Turns an early end of the file into an error.
struct Exact<'a> {
    bytes: Box<dyn BufRead>,
    file: &'a Location,
    unread: Range<u64>,
}

fn checked(got: io::Result<usize>, file: &Location, unread: &Range<u64>) -> io::Result<usize> {
    match got {
        Ok(0) if !unread.is_empty() => Err(file.cut_off(unread.end).into()),
        Err(error) if error.kind() != io::ErrorKind::Interrupted => {
            Err(Error::from(error).in_file(file).into())
        }
        other => other,
    }
}

impl Read for Exact<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if out.is_empty() {
            return Ok(0);
        }
        let count = checked(self.bytes.read(out), self.file, &self.unread)?;
        self.unread.start += count as u64;
        Ok(count)
    }
}

impl BufRead for Exact<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        checked(self.bytes.fill_buf().map(<[u8]>::len), self.file, &self.unread)?;
        self.bytes.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count as u64;
        self.bytes.consume(count);
    }
}

//! A temporary file for bytes that were costly to get, and will be read again.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    sync::{Arc, Mutex},
};

use splashdown_base::Error;
use splashdown_base::parallel::lock;

const BUFFER_BYTES: u64 = 256 << 10;

pub(super) fn wrong_size() -> Error {
    Error::damaged("a member of the archive differs from its declared size")
}

/// The file has no name, so it never outlives us.
#[derive(Default)]
pub(super) struct Spool {
    file: Mutex<Option<File>>,
    reserved: Mutex<u64>,
}

impl Spool {
    pub fn open(self: &Arc<Self>, range: Range<u64>) -> Box<dyn BufRead> {
        let capacity = (range.end - range.start).min(BUFFER_BYTES) as usize;
        Box::new(BufReader::with_capacity(capacity, Part { spool: self.clone(), range }))
    }

    pub fn reserve(&self, size: u64) -> Range<u64> {
        let mut reserved = lock(&self.reserved);
        let start = *reserved;
        *reserved = start.saturating_add(size);
        start..*reserved
    }

    fn at<T>(&self, offset: u64, act: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let attempt = || {
            let mut file = lock(&self.file);
            let file = match &mut *file {
                Some(file) => file,
                unmade => unmade.insert(tempfile::tempfile()?),
            };
            file.seek(SeekFrom::Start(offset))?;
            act(file)
        };
        attempt().map_err(|error| {
            let cause = format!("it cannot be unpacked into the temporary folder ({error})");
            Error::new(splashdown_base::ErrorKind::Io, cause).hint("TMPDIR names another").into()
        })
    }
}

/// What is left to read or write of a range of the spool.
pub(super) struct Part {
    pub spool: Arc<Spool>,
    pub range: Range<u64>,
}

impl Read for Part {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let left = self.range.end - self.range.start;
        let count = self.spool.at(self.range.start, |file| file.take(left).read(out))?;
        self.range.start += count as u64;
        Ok(count)
    }
}

impl Write for Part {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.range.end - self.range.start {
            return Err(wrong_size().into());
        }
        self.spool.at(self.range.start, |file| file.write_all(bytes))?;
        self.range.start += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

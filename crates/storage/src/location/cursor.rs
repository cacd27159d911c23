//! Reading and seeking in a file whose metadata lies between its arrays.

use std::{
    borrow::Cow,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

use splashdown_base::Result;

use super::Location;
use super::batch::GAP_BYTES;
use super::blob::Blob;

const LOCAL_WINDOW_BYTES: Range<u64> = 8 << 10..256 << 10;
const REMOTE_WINDOW_BYTES: Range<u64> = 128 << 10..32 << 20;
/// On a disk, reading this much takes about as long as opening the file once more.
const LOCAL_GAP_BYTES: u64 = 32 << 10;

/// Reads a window at a time, so that skipping an array costs nothing. The window grows while little
/// is skipped, because many small arrays are passed sooner by reading them all.
pub struct Cursor {
    /// The file that is read.
    pub file: Location,
    /// Its size.
    pub size: u64,
    /// The offset of the next byte.
    pub position: u64,
    window: Vec<u8>,
    window_start: u64,
    /// How far the reads in the window have got.
    read_to: u64,
    /// The last bytes that were [taken](Cursor::take_bytes), if no one window held them.
    joined: Vec<u8>,
}

impl Cursor {
    /// A cursor at the start of `file`.
    pub fn new(file: &Location) -> Result<Cursor> {
        Cursor::with_head(file, Vec::new())
    }

    /// As [`Cursor::new`], for a file whose first bytes have been read.
    pub fn with_head(file: &Location, head: Vec<u8>) -> Result<Cursor> {
        let size = file.opened_size()?;
        Ok(Cursor {
            file: file.clone(),
            size,
            position: 0,
            window: head,
            window_start: 0,
            read_to: 0,
            joined: Vec::new(),
        })
    }

    /// Steps over the next `length` bytes, which can then be read later.
    pub fn skip(&mut self, length: u64) -> Result<Blob> {
        self.pass(length).map(|range| Blob::Part(self.file.clone(), range))
    }

    /// Steps over the next `length` bytes, and returns where they lie.
    pub fn pass(&mut self, length: u64) -> Result<Range<u64>> {
        let range = self.position..self.position.saturating_add(length);
        self.position = range.end;
        if range.end > self.size {
            return Err(self.file.cut_off(range.end));
        }
        Ok(range)
    }

    /// As [`Cursor::bytes`] without a copy, for a parser that takes a few at a time.
    #[inline(always)]
    pub fn take_bytes(&mut self, length: u64) -> Result<&[u8]> {
        let end = self.position.saturating_add(length);
        let window_end = self.window_start + self.window.len() as u64;
        if self.position < self.window_start || end > window_end.min(self.size) {
            return self.take_beyond_window(length);
        }
        let start = (self.position - self.window_start) as usize;
        self.position = end;
        self.read_to = end;
        Ok(&self.window[start..][..length as usize])
    }

    /// The next `length` bytes. If the window lacks any, nothing beyond them is fetched.
    pub fn take_exactly(&mut self, length: u64) -> Result<Cow<'_, [u8]>> {
        if self.position.saturating_add(length) <= self.window_start + self.window.len() as u64 {
            return self.take_bytes(length).map(Cow::Borrowed);
        }
        self.skip(length)?.read().map(Cow::Owned)
    }

    #[cold]
    fn take_beyond_window(&mut self, length: u64) -> Result<&[u8]> {
        self.joined = self.bytes(length)?;
        Ok(&self.joined)
    }

    /// Up to `length` of the next bytes, which will be read again.
    pub fn peek(&mut self, length: u64) -> Result<Vec<u8>> {
        let start = self.position;
        let bytes = self.bytes(length.min(self.size.saturating_sub(start)));
        self.position = start;
        bytes
    }

    /// The next `length` bytes.
    pub fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        if length > self.size.saturating_sub(self.position) {
            return Err(self.file.cut_off(self.position.saturating_add(length)));
        }
        super::check_metadata(length)?;
        let mut bytes = vec![0; length as usize];
        self.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Makes the window hold the position, and if the file has them, the `wanted` bytes from there.
    fn move_window(&mut self, wanted: u64) -> Result<()> {
        if !self.file.is_remote() {
            return self.move_local_window(wanted);
        }
        let Range { start: least, end: most } = REMOTE_WINDOW_BYTES;
        let held = self.window.len() as u64;
        // A parser that looks for a record steps back a little, and reads it again from its start.
        let (behind, ahead) = match self.position.checked_sub(self.read_to) {
            Some(..=GAP_BYTES) => (0, (4 * held).clamp(least, most)),
            _ => (LOCAL_WINDOW_BYTES.start.min(self.position), least),
        };
        let range = self.position - behind..self.size.min(self.position + ahead.max(wanted));
        let bytes = Blob::Part(self.file.clone(), range.clone()).read()?;
        if range.start == self.window_start + held && held < most / 4 {
            self.window.extend(bytes);
        } else {
            (self.window, self.window_start) = (bytes, range.start);
        }
        Ok(())
    }

    fn move_local_window(&mut self, wanted: u64) -> Result<()> {
        let Range { start: least, end: most } = LOCAL_WINDOW_BYTES;
        let mut window = std::mem::take(&mut self.window);
        let ahead = match self.position.checked_sub(self.read_to) {
            Some(..=LOCAL_GAP_BYTES) => (2 * window.len() as u64).clamp(least, most),
            _ => least,
        };
        let range = self.position..self.size.min(self.position + ahead.max(wanted));
        window.resize((range.end - range.start) as usize, 0);
        self.window_start = range.start;
        self.window = match self.file.read_directly(|file| file.read_at(range.start, &mut window)) {
            Some(()) => window,
            None => Blob::Part(self.file.clone(), range).read()?,
        };
        Ok(())
    }
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        let window = self.window_start..self.window_start + self.window.len() as u64;
        if !window.contains(&self.position) {
            self.move_window(out.len() as u64)?;
        }
        let count = (&self.window[(self.position - self.window_start) as usize..]).read(out)?;
        self.position += count as u64;
        self.read_to = self.position;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

//! Reading and seeking in a file whose metadata lies between its arrays.

use std::{
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

use splashdown_base::Result;

use super::Location;
use super::batch::GAP_BYTES;
use super::blob::Blob;

const LOCAL_WINDOW_BYTES: u64 = 8 << 10;
const REMOTE_WINDOW_BYTES: Range<u64> = 128 << 10..32 << 20;

/// Reads a window at a time, so that skipping an array costs nothing. Over a network the window
/// grows while little is skipped, because many small arrays are passed sooner by fetching them all.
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
}

impl Cursor {
    /// A cursor at the start of `file`.
    pub fn new(file: &Location) -> Result<Cursor> {
        let size = file.size()?;
        Ok(Cursor {
            file: file.clone(),
            size,
            position: 0,
            window: Vec::new(),
            window_start: 0,
            read_to: 0,
        })
    }

    /// Steps over the next `length` bytes, which can then be read later.
    pub fn skip(&mut self, length: u64) -> Result<Blob> {
        let range = self.position..self.position.saturating_add(length);
        self.position = range.end;
        if range.end > self.size {
            return Err(self.file.cut_off(range.end));
        }
        Ok(Blob::Part(self.file.clone(), range))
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
        let (Range { start: least, end: most }, held) =
            (REMOTE_WINDOW_BYTES, self.window.len() as u64);
        // A parser that looks for a record steps back a little, and reads it again from its start.
        let (behind, ahead) = match self.position.checked_sub(self.read_to) {
            _ if !self.file.is_remote() => (0, LOCAL_WINDOW_BYTES),
            Some(..=GAP_BYTES) => (0, (4 * held).clamp(least, most)),
            _ => (LOCAL_WINDOW_BYTES.min(self.position), least),
        };
        let range = self.position - behind..self.size.min(self.position + ahead.max(wanted));
        let bytes = Blob::Part(self.file.clone(), range.clone()).read()?;
        if self.file.is_remote() && range.start == self.window_start + held && held < most / 4 {
            self.window.extend(bytes);
        } else {
            (self.window, self.window_start) = (bytes, range.start);
        }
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

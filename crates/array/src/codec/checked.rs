//! Checking a CRC of stored bytes while they are read.

use std::io::{self, BufRead, Read};

use splashdown_base::Error;

/// Gives the next `left` bytes of its input. It fails instead of ending if their CRC is wrong.
pub(super) struct Checked<R> {
    input: R,
    left: u64,
    update: fn(u32, &[u8]) -> u32,
    found: u32,
    /// `None` until it has been read, if it follows the bytes.
    expected: Option<u32>,
}

impl<R: BufRead> Checked<R> {
    /// For Zarr's codec `crc32c`, which puts the checksum after the `length` bytes.
    pub fn by_crc32c(input: R, length: u64) -> Self {
        Checked { input, left: length, update: crc32c::crc32c_append, found: 0, expected: None }
    }

    /// For the `expected` CRC-32 of the bytes `before` and the next `length` together.
    pub fn by_crc32(input: R, before: &[u8], length: u64, expected: u32) -> Self {
        let update = |crc, bytes: &[u8]| {
            let mut hasher = crc32fast::Hasher::new_with_initial(crc);
            hasher.update(bytes);
            hasher.finalize()
        };
        Checked { input, left: length, update, found: update(0, before), expected: Some(expected) }
    }

    fn check(&mut self) -> io::Result<()> {
        let expected = self.expected.map_or_else(|| read_u32(&mut self.input), Ok)?;
        self.expected = Some(expected);
        if self.found != expected {
            return Err(Error::damaged("a chunk is corrupt: it fails its checksum").into());
        }
        if !self.input.fill_buf()?.is_empty() {
            return Err(Error::damaged("a chunk is corrupt: more bytes follow its end").into());
        }
        Ok(())
    }
}

impl<R: BufRead> Read for Checked<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 {
            return self.check().map(|()| 0);
        }
        let count = (&mut self.input).take(self.left).read(out)?;
        if count == 0 && !out.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.found = (self.update)(self.found, &out[..count]);
        self.left -= count as u64;
        Ok(count)
    }
}

impl<R: BufRead> BufRead for Checked<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.left == 0 {
            return self.check().map(|()| &[][..]);
        }
        match self.input.fill_buf()? {
            [] => Err(io::ErrorKind::UnexpectedEof.into()),
            bytes => Ok(&bytes[..self.left.min(bytes.len() as u64) as usize]),
        }
    }

    fn consume(&mut self, count: usize) {
        // The bytes are still in the input's buffer, so this reads nothing and cannot fail.
        if count > 0
            && let Ok(bytes) = self.input.fill_buf()
        {
            self.found = (self.update)(self.found, &bytes[..count]);
        }
        self.input.consume(count);
        self.left -= count as u64;
    }
}

pub(super) fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes))
}

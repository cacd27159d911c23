//! A member of a zip file.
//!
//! Only the member's own header says where its bytes start. That header is read along with them,
//! so that opening the file takes its directory alone, and not a request for each member.

use std::io::{self, BufRead, Read};

use flate2::{CrcReader, bufread::DeflateDecoder};
use splashdown_storage::{Blob, Error, Result};

use super::explain;

/// What a zip file's directory says of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ZipMember {
    /// Whether it is compressed.
    pub deflated: bool,
    /// How many bytes follow its header.
    pub stored_bytes: u64,
    /// The CRC-32 of all its decoded bytes, or zero for none.
    pub crc: u32,
}

impl ZipMember {
    /// The length of a header, without the name and the extra field that end it.
    pub const HEADER_BYTES: u64 = 30;

    /// Reads the fixed part of a header, and returns the length of its rest.
    pub fn rest_of_header(&self, input: &mut dyn BufRead) -> Result<u64> {
        let mut header = [0; Self::HEADER_BYTES as usize];
        input.read_exact(&mut header).map_err(|error| explain(error, self.stored_bytes))?;
        let [b'P', b'K', 3, 4, .., a, b, c, d] = header else {
            return Err(Error::damaged("a member of the zip file has a corrupt header"));
        };
        Ok(u64::from(u16::from_le_bytes([a, b])) + u64::from(u16::from_le_bytes([c, d])))
    }

    /// The decoded bytes of the member whose header starts `blob`. They are checked at their end.
    pub fn open(self, blob: &Blob) -> Result<impl Read + '_> {
        let mut input = blob.open()?;
        let rest = self.rest_of_header(&mut input)?;
        io::copy(&mut (&mut input).take(rest), &mut io::sink())?;
        let stored = input.take(self.stored_bytes);
        let bytes: Box<dyn Read> =
            if self.deflated { Box::new(DeflateDecoder::new(stored)) } else { Box::new(stored) };
        Ok(Checked(CrcReader::new(bytes), self.crc))
    }
}

struct Checked<'a>(CrcReader<Box<dyn Read + 'a>>, u32);

impl Read for Checked<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.0.read(out)? {
            // PyTorch can be told to write zero in place of a checksum.
            0 if !out.is_empty() && ![0, self.0.crc().sum()].contains(&self.1) => {
                Err(Error::damaged("a member of the zip file fails its checksum").into())
            }
            count => Ok(count),
        }
    }
}

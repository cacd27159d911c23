//! A member of a zip file.
//!
//! Only the member's own header says where its bytes start. That header is read along with them,
//! so that opening the file takes its directory alone, and not a request for each member.

use std::io::{self, BufRead, Read};

use crc32fast::Hasher;
use splashdown_base::{Error, Result};

use splashdown_storage::Blob;

use super::explain;
use super::inflate::Inflate;

/// What a zip file's directory says of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ZipMember {
    /// Whether it is compressed.
    pub deflated: bool,
    /// How many bytes follow its header.
    pub stored_bytes: u64,
    /// The CRC-32 of all its decoded bytes, or zero for none.
    pub crc: u32,
    /// The CRC-32 of its name's bytes, which its own header must repeat.
    pub name_crc: u32,
}

impl ZipMember {
    /// The length of a header, without the name and the extra field that end it.
    pub const HEADER_BYTES: u64 = 30;

    /// Reads a header, and returns its length.
    pub fn read_header(&self, input: &mut dyn BufRead) -> Result<u64> {
        let mut header = [0; Self::HEADER_BYTES as usize];
        input.read_exact(&mut header).map_err(|error| explain(error, self.stored_bytes))?;
        let [b'P', b'K', 3, 4, .., a, b, c, d] = header else {
            return Err(Error::damaged("a member of the zip file has a corrupt header"));
        };
        let name_bytes = usize::from(u16::from_le_bytes([a, b]));
        let mut rest = vec![0; name_bytes + usize::from(u16::from_le_bytes([c, d]))];
        input.read_exact(&mut rest).map_err(|error| explain(error, self.stored_bytes))?;
        if Self::crc_of(&rest[..name_bytes]) != self.name_crc {
            let name = rest[..name_bytes].escape_ascii();
            return Err(Error::damaged(format!(
                "the zip file's directory has another name for the member `{name}`"
            )));
        }
        Ok(Self::HEADER_BYTES + rest.len() as u64)
    }

    /// The CRC-32 of `bytes`.
    pub fn crc_of(bytes: &[u8]) -> u32 {
        crc32fast::hash(bytes)
    }

    /// The decoded bytes of the member whose header starts `blob`. They are checked at their end.
    pub fn open(self, blob: &Blob) -> Result<impl Read + '_> {
        let mut input = blob.open()?;
        self.read_header(&mut input)?;
        let stored = input.take(self.stored_bytes);
        let bytes: Box<dyn Read> =
            if self.deflated { Box::new(Inflate::new(stored)) } else { Box::new(stored) };
        Ok(Checked { bytes, found: Hasher::new(), expected: self.crc })
    }
}

struct Checked<'a> {
    bytes: Box<dyn Read + 'a>,
    found: Hasher,
    expected: u32,
}

impl Read for Checked<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        /// So many bytes are still in the processor's cache when their checksum is taken.
        const MOST_BYTES: usize = 256 << 10;
        let length = out.len().min(MOST_BYTES);
        let count = self.bytes.read(&mut out[..length])?;
        self.found.update(&out[..count]);
        let has_ended = count == 0 && !out.is_empty();
        // PyTorch can be told to write zero in place of a checksum.
        if has_ended && ![0, self.found.clone().finalize()].contains(&self.expected) {
            return Err(Error::damaged("a member of the zip file fails its checksum").into());
        }
        Ok(count)
    }
}

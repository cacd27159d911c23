//! A whole file in one compressed stream.

use std::io::{self, BufRead, Read};

use splashdown_base::{Error, Result};

use splashdown_storage::Location;

use crate::context::OpenContext;

const BUFFER_BYTES: usize = 256 << 10;
/// The most memory that an xz stream may ask for, in KiB. The highest preset needs 65 MiB.
const XZ_MEMORY_KIB: u32 = 160 << 10;

type Decoder = fn(Box<dyn BufRead>) -> io::Result<Box<dyn Read>>;

pub(crate) struct Compression {
    pub name: &'static str,
    starts: fn(&[u8]) -> bool,
    decoder: Decoder,
}

const COMPRESSIONS: &[Compression] = &[
    Compression {
        name: "gzip",
        starts: |head| head.starts_with(b"\x1f\x8b\x08"),
        decoder: |packed| Ok(Box::new(flate2::bufread::MultiGzDecoder::new(packed))),
    },
    // This is what joblib's `compress` gives by default.
    Compression {
        name: "zlib",
        starts: |head| matches!(head, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]),
        decoder: |packed| Ok(Box::new(flate2::bufread::ZlibDecoder::new(packed))),
    },
    Compression {
        name: "bzip2",
        starts: |head| matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', ..]),
        decoder: |packed| Ok(Box::new(bzip2::bufread::MultiBzDecoder::new(packed))),
    },
    Compression {
        name: "xz",
        starts: |head| head.starts_with(b"\xfd7zXZ\0"),
        decoder: |packed| {
            Ok(Box::new(lzma_rust2::XzReader::new_mem_limit(packed, true, XZ_MEMORY_KIB)))
        },
    },
    Compression {
        name: "zstd",
        starts: |head| head.starts_with(b"\x28\xb5\x2f\xfd"),
        decoder: |packed| Ok(Box::new(zstd::Decoder::with_buffer(packed)?)),
    },
];

impl Compression {
    /// The compression of the file that starts with `head`, if it has one.
    pub fn of(head: &[u8]) -> Option<&'static Compression> {
        COMPRESSIONS.iter().find(|compression| (compression.starts)(head))
    }

    /// Up to `count` bytes from the start of what `file` holds.
    pub fn head(&self, file: &Location, count: u64) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        let read = self.open(file)?.take(count).read_to_end(&mut head);
        read.map(|_| head).map_err(|error| self.explain(error))
    }

    /// Decompresses `file` into a seekable temporary file.
    pub fn unpack(&self, file: &Location, context: &mut OpenContext) -> Result<Location> {
        context.origin.info.feature(self.name);
        let (mut stream, mut buffer) = (self.open(file)?, vec![0; BUFFER_BYTES]);
        file.unpacked(|out| {
            loop {
                let count = stream.read(&mut buffer).map_err(|error| self.explain(error))?;
                if count == 0 {
                    return Ok(());
                }
                context.unpacking.spend(count as u64)?;
                out.write_all(&buffer[..count])?;
            }
        })
    }

    fn open(&self, file: &Location) -> Result<Box<dyn Read>> {
        (self.decoder)(file.open(0..file.size()?)?).map_err(|error| self.explain(error))
    }

    /// Passes storage errors through, and reports any other as the decoder's.
    fn explain(&self, error: io::Error) -> Error {
        let name = self.name;
        Error::inside(&error).unwrap_or_else(|| match error.kind() {
            _ if error.raw_os_error().is_some() => error.into(),
            io::ErrorKind::OutOfMemory | io::ErrorKind::Unsupported => {
                Error::unsupported(format!("its {name} stream cannot be unpacked here ({error})"))
            }
            _ => Error::damaged(format!("its {name} stream is cut off or corrupt ({error})")),
        })
    }
}

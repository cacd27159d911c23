//! The compressors that stored chunks use, each as a stream.

mod blosc;
mod checked;
mod inflate;
mod latin1;
mod zip;

use std::io::{self, BufRead, Read};
use std::sync::Mutex;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use splashdown_base::{Error, Result};

use splashdown_storage::Blob;
use zstd::zstd_safe::{DCtx, ResetDirective};

pub use blosc::PlaneEncoder;
use checked::Checked;
use latin1::Latin1;
pub use zip::ZipMember;

/// How a stored chunk is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Not compressed.
    Raw,
    /// One zstd frame.
    Zstd,
    /// One or more gzip members.
    Gzip,
    /// One zlib stream.
    Zlib,
    /// One Blosc 1 buffer.
    Blosc,
    /// Each byte as the UTF-8 of the character with its number.
    Latin1,
    /// A member of a zip file from its header on, which holds `skip` other bytes before the elements.
    Zip {
        /// What the file's directory says of it.
        member: ZipMember,
        /// How many of its decoded bytes come before the elements.
        skip: u64,
    },
}

/// All that was done to a chunk's bytes to store them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    /// How they were compressed.
    pub codec: Codec,
    /// Whether the CRC-32C of the compressed bytes follows them.
    pub has_crc32c: bool,
}

/// A chunk's elements as they are decoded.
pub(crate) struct Decoded<'a> {
    pub stream: Box<dyn Read + 'a>,
    /// Whether a checksum guards them. It is checked when the stream is read to its end.
    pub has_checksum: bool,
}

/// The decoders' memory, made on first use and kept for the next chunk.
#[derive(Default)]
pub(crate) struct Context {
    zstd: Option<DCtx<'static>>,
    blosc: blosc::Buffers,
}

/// Making a zstd decoder asks the processor for its features, which in a virtual machine takes longer
/// than a small chunk does. So one is kept for the next read. The lock is never waited for, as a forked
/// process may have inherited it from another thread.
static SPARE_ZSTD: Mutex<Option<DCtx>> = Mutex::new(None);

impl Drop for Context {
    fn drop(&mut self) {
        const MOST_BYTES: usize = 1 << 20;
        if let Some(zstd) = self.zstd.take().filter(|zstd| zstd.sizeof() <= MOST_BYTES)
            && let Ok(mut spare) = SPARE_ZSTD.try_lock()
        {
            *spare = Some(zstd);
        }
    }
}

impl Context {
    /// A zstd decoder with its default settings, and Blosc's buffers.
    fn parts(&mut self) -> (&mut DCtx<'static>, &mut blosc::Buffers) {
        let spare = || SPARE_ZSTD.try_lock().ok()?.take();
        let zstd = self.zstd.get_or_insert_with(|| spare().unwrap_or_else(DCtx::create));
        zstd.reset(ResetDirective::SessionAndParameters).expect("a session can always be reset");
        (zstd, &mut self.blosc)
    }
}

impl Codec {
    /// The name that `info` shows.
    pub fn name(self) -> &'static str {
        match self {
            Codec::Raw => "uncompressed",
            Codec::Zstd => "zstd",
            Codec::Gzip => "gzip",
            Codec::Zlib => "zlib",
            Codec::Blosc => "Blosc",
            Codec::Latin1 => "Latin-1",
            Codec::Zip { .. } => "zip",
        }
    }
}

impl From<Codec> for Encoding {
    fn from(codec: Codec) -> Encoding {
        Encoding { codec, has_crc32c: false }
    }
}

impl Encoding {
    /// Whether the stored bytes are the elements themselves, so that any part can be read alone.
    pub fn is_raw(self) -> bool {
        self == Codec::Raw.into()
    }

    /// The decoded bytes of `blob`, which should number `length`.
    pub(crate) fn open<'a>(
        self,
        blob: &'a Blob,
        length: u64,
        context: &'a mut Context,
    ) -> Result<Decoded<'a>> {
        let stored = Stored { blob, has_crc32c: self.has_crc32c };
        let (stream, has_checksum): (Box<dyn Read>, _) = match self.codec {
            Codec::Raw => (stored.open()?, false),
            Codec::Gzip => (Box::new(MultiGzDecoder::new(stored.open()?)), true),
            Codec::Zlib => (Box::new(ZlibDecoder::new(stored.open()?)), true),
            Codec::Blosc => {
                let Decoded { stream, has_checksum } = blosc::open(stored, length, context)?;
                (stream, has_checksum)
            }
            Codec::Latin1 => (Box::new(Latin1::new(stored.open()?)), false),
            Codec::Zip { member: listed, skip } => {
                let mut member = listed.open(blob)?;
                let skipped = io::copy(&mut (&mut member).take(skip), &mut io::sink());
                skipped.map_err(|error| explain(error, length))?;
                (Box::new(member), listed.crc != 0)
            }
            Codec::Zstd => {
                let mut frame = stored.open()?;
                let head = frame.fill_buf().map_err(|error| explain(error, length))?;
                let has_checksum = head.get(4).is_some_and(|flags| flags & 4 != 0);
                (Box::new(zstd::Decoder::with_context(frame, context.parts().0)), has_checksum)
            }
        };
        Ok(Decoded { stream, has_checksum: has_checksum || self.has_crc32c })
    }
}

/// A chunk's bytes as its codec wrote them.
#[derive(Clone, Copy)]
struct Stored<'a> {
    blob: &'a Blob,
    has_crc32c: bool,
}

impl<'a> Stored<'a> {
    fn open(self) -> Result<Box<dyn BufRead + 'a>> {
        let input = self.blob.open()?;
        if !self.has_crc32c {
            return Ok(input);
        }
        Ok(Box::new(Checked::by_crc32c(input, self.blob.len()?.saturating_sub(4))))
    }
}

/// Fails unless a chunk has as many bytes as its metadata says.
pub fn check_length(found: u64, declared: u64) -> Result<()> {
    if found != declared {
        return Err(Error::damaged(format!("a chunk has {found} bytes, not {declared}")));
    }
    Ok(())
}

/// Explains the failure of a stream that should have given `length` bytes. An error from the
/// storage is passed on as it is. Any other comes from the decoder, and means that the chunk is
/// damaged.
pub fn explain(error: io::Error, length: u64) -> Error {
    Error::inside(&error).unwrap_or_else(|| match error.kind() {
        _ if error.raw_os_error().is_some() => error.into(),
        io::ErrorKind::UnexpectedEof => {
            Error::damaged(format!("a chunk is cut off before the end of its {length} bytes"))
        }
        _ => Error::damaged(format!("a chunk is corrupt and does not decompress ({error})")),
    })
}

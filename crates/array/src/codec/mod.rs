//! The compressors that stored chunks use, each as a stream.

mod blosc;
mod latin1;
mod zip;

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use splashdown_base::{Error, Result};

use splashdown_storage::Blob;
use zstd::zstd_safe::{DCtx, ResetDirective};

use blosc::Blosc;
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

/// A decoder's memory, made on first use and kept for the next chunk.
#[derive(Default)]
pub(crate) struct Context(Option<DCtx<'static>>);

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

    /// The decoded bytes of `blob`, which should number `length`, and whether a checksum guards
    /// them. It is checked when the stream is read to its end.
    pub(crate) fn open<'a>(
        self,
        blob: &'a Blob,
        length: u64,
        context: &'a mut Context,
    ) -> Result<(Box<dyn Read + 'a>, bool)> {
        Ok(match self {
            Codec::Raw => (blob.open()?, false),
            Codec::Gzip => (Box::new(MultiGzDecoder::new(blob.open()?)), true),
            Codec::Zlib => (Box::new(ZlibDecoder::new(blob.open()?)), true),
            Codec::Blosc => (Box::new(Blosc::open(blob, length)?), false),
            Codec::Latin1 => (Box::new(Latin1::new(blob.open()?)), false),
            Codec::Zip { member: listed, skip } => {
                let mut member = listed.open(blob)?;
                let skipped = io::copy(&mut (&mut member).take(skip), &mut io::sink());
                skipped.map_err(|error| explain(error, length))?;
                (Box::new(member), listed.crc != 0)
            }
            Codec::Zstd => {
                let mut frame = blob.open()?;
                let has_checksum = frame.fill_buf()?.get(4).is_some_and(|flags| flags & 4 != 0);
                let context = context.0.get_or_insert_with(DCtx::create);
                context.reset(ResetDirective::SessionOnly).expect("a session can always be reset");
                (Box::new(zstd::Decoder::with_context(frame, context)), has_checksum)
            }
        })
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

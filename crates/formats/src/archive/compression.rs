//! A whole file in one compressed stream.

use std::io::{self, BufRead, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use splashdown_base::{Error, Result};

use splashdown_storage::Location;

use crate::context::OpenContext;

const BUFFER_BYTES: usize = 256 << 10;
/// The most memory that an xz stream may ask for, in KiB. The highest preset needs 65 MiB.
const XZ_MEMORY_KIB: u32 = 160 << 10;

const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
/// This is what `zstd --long=31` takes. Only as much of a window as is filled takes memory.
const ZSTD_LONGEST_WINDOW_LOG: u32 = 31;
/// A decoder that has given less than this has not filled enough of its window to matter.
const SMALL_WINDOW_BYTES: u64 = 8 << 20;

type Packed = Box<dyn BufRead>;
type Decoder = fn(Packed) -> io::Result<Box<dyn Read>>;

pub(crate) struct Compression {
    pub name: &'static str,
    starts: fn(&[u8]) -> bool,
    decoder: Decoder,
    /// How much of its output the decoder keeps, from the stream's first bytes, if that can be much.
    window: fn(&[u8]) -> Option<u64>,
}

const COMPRESSIONS: &[Compression] = &[
    Compression {
        name: "gzip",
        starts: |head| head.starts_with(b"\x1f\x8b\x08"),
        decoder: |packed| Ok(Members::boxed(packed, GzDecoder::new, GzDecoder::into_inner)),
        window: |_| None,
    },
    // This is what joblib's `compress` gives by default.
    Compression {
        name: "zlib",
        starts: |head| matches!(head, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..]),
        decoder: |packed| Ok(Box::new(flate2::bufread::ZlibDecoder::new(packed))),
        window: |_| None,
    },
    Compression {
        name: "bzip2",
        starts: |head| matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', ..]),
        decoder: |packed| Ok(Members::boxed(packed, BzDecoder::new, BzDecoder::into_inner)),
        window: |_| None,
    },
    Compression {
        name: "xz",
        starts: |head| head.starts_with(b"\xfd7zXZ\0"),
        decoder: |packed| {
            Ok(Box::new(lzma_rust2::XzReader::new_mem_limit(packed, true, XZ_MEMORY_KIB)))
        },
        window: xz_window,
    },
    Compression {
        name: "zstd",
        // pzstd puts a frame that is to be skipped before each of the others.
        starts: |head| {
            head.starts_with(ZSTD_MAGIC) || matches!(head, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
        },
        decoder: |packed| {
            let mut decoder = zstd::Decoder::with_buffer(packed)?;
            decoder.window_log_max(ZSTD_LONGEST_WINDOW_LOG)?;
            Ok(Box::new(decoder))
        },
        window: zstd_window,
    },
];

/// Whether a decoder's `error` is known to mean that its input is damaged. zstd, and xz in one
/// case, say so only in words.
fn is_corruption(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    const SIGNS: [&str; 7] =
        ["corrupt", "checksum", "unknown frame", "incorrect", "too small", "too large", "overflow"];
    let text = error.to_string().to_lowercase();
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
        || SIGNS.iter().any(|sign| text.contains(sign))
}

fn xz_window(head: &[u8]) -> Option<u64> {
    // The first block's header names the filter LZMA2, whose one byte of settings is the size.
    let settings = head.get(14..)?.windows(3).find(|it| it[..2] == [0x21, 1] && it[2] < 40)?[2];
    Some(u64::from(2 | settings & 1) << (settings / 2 + 11))
}

fn zstd_window(head: &[u8]) -> Option<u64> {
    let &[flags, window, ..] = head.strip_prefix(ZSTD_MAGIC)? else { return None };
    let content = zstd::zstd_safe::get_frame_content_size(head).ok().flatten();
    // A frame of one segment has no window, and is held whole.
    let base = 1u64 << (10 + (window >> 3));
    let window = (flags & 0x20 == 0).then(|| base + base / 8 * u64::from(window & 7));
    window.into_iter().chain(content).min()
}

/// Streams that follow one another, and perhaps the zeros with which tar or a tape pads them.
struct Members<D> {
    current: Option<D>,
    start: fn(Packed) -> D,
    finish: fn(D) -> Packed,
}

impl<D: Read + 'static> Members<D> {
    fn boxed(packed: Packed, start: fn(Packed) -> D, finish: fn(D) -> Packed) -> Box<dyn Read> {
        Box::new(Members { current: Some(start(packed)), start, finish })
    }
}

impl<D: Read> Read for Members<D> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.current {
            let count = member.read(out)?;
            if count > 0 || out.is_empty() {
                return Ok(count);
            }
            let mut rest = (self.finish)(self.current.take().expect("it was just read"));
            while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|&&it| it == 0).count() {
                rest.consume(zeros);
            }
            if !rest.fill_buf()?.is_empty() {
                self.current = Some((self.start)(rest));
            }
        }
        Ok(0)
    }
}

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
        let mut window = (self.window)(&file.head(64)?);
        let mut done = 0;
        file.unpacked(|out| {
            loop {
                let count = stream.read(&mut buffer).map_err(|error| self.explain(error))?;
                if count == 0 {
                    return Ok(());
                }
                done += count as u64;
                if let Some(window) = window.take_if(|_| done > SMALL_WINDOW_BYTES) {
                    splashdown_base::context::check_memory_for(window)?;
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
            _ if is_corruption(&error) => {
                Error::damaged(format!("its {name} stream is cut off or corrupt ({error})"))
            }
            _ => Error::unsupported(format!("its {name} stream cannot be unpacked here ({error})")),
        })
    }
}

//! Zip files, which hold `.npz`, PyTorch's checkpoints and packed folders. Members are read lazily.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};

use ::zip::{CompressionMethod, ZipArchive, result::ZipError};
use splashdown_array::{Codec, DType, LazyArray, explain, limits, unzip};
use splashdown_storage::{Blob, Content, Cursor, Error, Location, Result};

use crate::context::OpenContext;
use crate::streamed::streamed;

/// A member up to this size is read at once when it is opened as a file.
const SMALL_BYTES: u64 = 16 << 20;

pub(crate) fn starts(head: &[u8]) -> bool {
    matches!(head, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

pub(crate) struct Archive {
    pub file: Location,
    pub members: BTreeMap<String, Member>,
}

#[derive(Clone)]
pub(crate) struct Member {
    name: String,
    stored: Blob,
    deflated: bool,
    crc: u32,
    /// The size once it is inflated.
    pub size: u64,
}

impl Archive {
    pub fn open(file: &Location) -> Result<Archive> {
        let damaged = |error| match error {
            ZipError::Io(error) if let Some(ours) = Error::inside(&error) => ours,
            other => Error::damaged(format!("the zip file is cut off or corrupt ({other})")),
        };
        let cursor = Cursor::new(file)?;
        let size = cursor.size;
        let mut zip = ZipArchive::new(cursor).map_err(damaged)?;
        limits::check_leaves(zip.len())?;
        let mut members = BTreeMap::new();
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index).map_err(damaged)?;
            let deflated = member.compression() == CompressionMethod::DEFLATE;
            if member.encrypted() || !(deflated || member.compression() == CompressionMethod::STORE)
            {
                return Err(Error::unsupported(
                    "the zip file is encrypted, or compressed other than by deflate; unpack it",
                ));
            }
            let end = member.data_start().saturating_add(member.compressed_size());
            if end > size {
                return Err(file.cut_off(end));
            }
            let stored = Blob::Part(file.clone(), member.data_start()..end);
            let (name, crc, size) = (member.name().to_owned(), member.crc32(), member.size());
            members.insert(name.clone(), Member { name, stored, deflated, crc, size });
        }
        Ok(Archive { file: file.clone(), members })
    }
}

impl Member {
    pub fn open(&self) -> Result<impl Read + '_> {
        unzip(&self.stored, self.deflated, self.crc)
    }

    /// All of a member that holds metadata.
    pub fn read(&self) -> Result<Vec<u8>> {
        limits::check_metadata(self.size)?;
        let mut bytes = Vec::new();
        let read = self.open()?.take(self.size + 1).read_to_end(&mut bytes);
        if read.map_err(|error| explain(error, self.size))? as u64 == self.size {
            Ok(bytes)
        } else {
            Err(Error::damaged("a member of the zip file differs from its declared size"))
        }
    }

    /// The array whose C-order bytes fill the member after its first `skip` bytes.
    pub fn array(&self, skip: u64, dtype: DType, shape: &[usize]) -> Result<LazyArray> {
        let (needed, found) = (skip + limits::array_bytes(dtype, shape)?, self.size);
        if needed != found {
            let cause =
                format!("{dtype} {shape:?} takes {needed} bytes, but its member has {found}");
            return Err(Error::damaged(cause));
        }
        let codec = Codec::Zip { deflated: self.deflated, skip, crc: self.crc };
        streamed(dtype, shape, self.stored.clone(), codec)
    }

    /// How a folder that stands for the archive gets at the member's bytes.
    pub fn content(&self, context: &mut OpenContext) -> Result<Content> {
        if let (Blob::Part(_, range), false) = (&self.stored, self.deflated) {
            return Ok(Content::Stored(range.clone()));
        }
        context.unpacking.spend(self.size)?;
        let member = self.clone();
        let unpack = move |out: &mut dyn Write| {
            let mut bytes = BufReader::with_capacity(1 << 16, member.open()?);
            io::copy(&mut bytes, out).map(drop).map_err(|error| explain(error, member.size))
        };
        Ok(Content::Packed(self.size, Box::new(unpack)))
    }

    /// The member as a file that can be sought in. Reading a part of a large one that is not
    /// compressed goes without its checksum.
    pub fn file(&self, context: &mut OpenContext) -> Result<Location> {
        let content = if self.size <= SMALL_BYTES {
            context.unpacking.spend(self.size)?;
            Content::Memory(self.read()?)
        } else {
            self.content(context)?
        };
        let zip = self.stored.file().expect("it lies in a file");
        Ok(zip.archive([(self.name.clone(), content)]).join(&self.name))
    }
}

//! Zip files, which hold `.npz`, PyTorch's checkpoints and packed folders. Members are read lazily.

use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::{borrow::Cow, collections::BTreeMap};

use ::zip::{CompressionMethod, ZipArchive, result::ZipError};
use splashdown_array::{Codec, DType, LazyArray, ZipMember, explain, limits};
use splashdown_storage::{Blob, Content, Cursor, Error, Location, Result};

use crate::context::OpenContext;
use crate::streamed::streamed;

/// A member up to this size is read at once when it is opened as a file.
const SMALL_BYTES: u64 = 16 << 20;
const HEAD_BYTES: u64 = 1 << 10;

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
    file: Location,
    /// From its header to where the next member starts.
    place: Range<u64>,
    listed: ZipMember,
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
        let zip = ZipArchive::new(cursor).map_err(damaged)?;
        limits::check_leaves(zip.len())?;
        let start = |index| Ok(zip.by_index_data(index).map_err(damaged)?.header_start());
        let mut starts = (0..zip.len()).map(start).collect::<Result<Vec<u64>>>()?;
        starts.extend([zip.central_directory_start(), size]);
        starts.sort_unstable();
        let mut members = BTreeMap::new();
        for index in 0..zip.len() {
            let member = zip.by_index_data(index).map_err(damaged)?;
            let deflated = member.compression() == CompressionMethod::DEFLATE;
            if member.encrypted() || !(deflated || member.compression() == CompressionMethod::STORE)
            {
                return Err(Error::unsupported(
                    "the zip file is encrypted, or compressed other than by deflate; unpack it",
                ));
            }
            let (start, stored_bytes) = (member.header_start(), member.compressed_size());
            let least = start.saturating_add(ZipMember::HEADER_BYTES).saturating_add(stored_bytes);
            if least > size {
                return Err(file.cut_off(least));
            }
            let next = starts[starts.partition_point(|&other| other < least)];
            let place = start..next.min(least + 2 * u64::from(u16::MAX));
            let listed = ZipMember { deflated, stored_bytes, crc: member.crc32() };
            let (name, size) = (member.name().map_err(damaged)?.into_owned(), member.size());
            members.insert(name.clone(), Member { name, file: file.clone(), place, listed, size });
        }
        Ok(Archive { file: file.clone(), members })
    }

    /// The members, with the header and the first bytes of each at hand.
    pub fn with_heads(&self) -> Result<Cow<'_, BTreeMap<String, Member>>> {
        if !self.file.is_remote() {
            return Ok(Cow::Borrowed(&self.members));
        }
        let file = self.file.preloaded(self.members.values().map(Member::head))?;
        let mut members = self.members.clone();
        members.values_mut().for_each(|member| member.file = file.clone());
        Ok(Cow::Owned(members))
    }
}

impl Member {
    fn stored(&self) -> Blob {
        Blob::Part(self.file.clone(), self.place.clone())
    }

    /// Where its header lies, with enough of its bytes to hold most headers of their own.
    fn head(&self) -> Range<u64> {
        self.place.start..self.place.end - self.listed.stored_bytes.saturating_sub(HEAD_BYTES)
    }

    /// Gives `read` the member's bytes.
    fn with_bytes<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        read(&mut self.listed.open(&self.stored())?)
    }

    /// Gives `parse` the member's bytes, of which it is likely to want only the first.
    pub fn parse_head<T>(&self, parse: impl Fn(&mut dyn Read) -> Result<T>) -> Result<T> {
        let head = Member { place: self.head(), ..self.clone() };
        head.with_bytes(&parse)
            .or_else(|error| if error.is_in_data() { self.with_bytes(&parse) } else { Err(error) })
    }

    /// All of a member that holds metadata.
    pub fn read(&self) -> Result<Vec<u8>> {
        limits::check_metadata(self.size)?;
        let mut bytes = Vec::new();
        let count = self.with_bytes(|member| {
            member.take(self.size + 1).read_to_end(&mut bytes).map_err(|it| explain(it, self.size))
        })?;
        if count as u64 == self.size {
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
        streamed(dtype, shape, self.stored(), Codec::Zip { member: self.listed, skip })
    }

    /// How a folder that stands for the archive gets at the member's bytes.
    pub fn content(&self, context: &mut OpenContext) -> Result<Content> {
        if !self.listed.deflated {
            let head = Blob::Part(self.file.clone(), self.head());
            let rest = self.listed.rest_of_header(&mut head.open()?)?;
            let start = self.place.start + ZipMember::HEADER_BYTES + rest;
            return Ok(Content::Stored(start..start + self.listed.stored_bytes));
        }
        context.unpacking.spend(self.size)?;
        let member = self.clone();
        let unpack = move |out: &mut dyn Write| {
            member.with_bytes(|bytes| {
                let copied = io::copy(&mut BufReader::with_capacity(1 << 16, bytes), out);
                copied.map(drop).map_err(|error| explain(error, member.size))
            })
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
        Ok(self.file.archive([(self.name.clone(), content)]).join(&self.name))
    }
}

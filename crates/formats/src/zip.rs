//! Zip files, which hold `.npz`, PyTorch's checkpoints and packed folders. Members are read lazily.

use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ::zip::{CompressionMethod, ZipArchive, result::ZipError};
use splashdown_array::{ArraySource, ReadPlan, Region, SharedSink};
use splashdown_array::{Codec, DType, LazyArray, ZipMember, explain, limits};
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Content, Cursor, Location, SHARE_WORTH_CHECKING};

use crate::context::OpenContext;
use crate::streamed::streamed;

/// A member up to this size is read at once when it is opened as a file.
const SMALL_BYTES: u64 = 16 << 20;
/// A smaller remote member is fetched whole, and checked, whatever part of it is wanted.
const SLICED_BYTES: u64 = 2 << 20;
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

/// An entry of the zip file's directory. The library lists only the last one of each name.
struct Entry {
    name: Vec<u8>,
    /// Whether the name is declared to be UTF-8.
    is_utf8: bool,
    /// Where the member's own header lies, unless the entry fails to say.
    header_start: Option<u64>,
}

fn corrupt_directory() -> Error {
    Error::damaged("the zip file's directory is corrupt")
}

/// The entries of the directory at `start`, by where each lies.
fn directory(input: &mut Cursor, start: u64) -> Result<BTreeMap<u64, Entry>> {
    const FIXED_BYTES: u64 = 46;
    let mut entries = BTreeMap::new();
    input.position = start;
    while input.peek(4)? == b"PK\x01\x02" {
        let position = input.position;
        let fixed = input.bytes(FIXED_BYTES)?;
        let field = |at: usize| u16::from_le_bytes([fixed[at], fixed[at + 1]]);
        let long_field = |at: usize| u32::from(field(at)) | u32::from(field(at + 2)) << 16;
        let name = input.bytes(field(28).into())?;
        let extra = input.bytes(field(30).into())?;
        // A comment ends the entry.
        input.position += u64::from(field(32));
        let header_start = match long_field(42) {
            // In the Zip64 record, the offset follows whichever of the two sizes also overflowed.
            u32::MAX => zip64_number(
                &extra,
                [20, 24].iter().filter(|&&at| long_field(at) == u32::MAX).count(),
            ),
            start => Some(start.into()),
        };
        let entry = Entry { name, is_utf8: field(8) & 1 << 11 != 0, header_start };
        entries.insert(position, entry);
        limits::check_leaves(entries.len())?;
    }
    Ok(entries)
}

/// The number at `index` in the Zip64 record of an entry's `extra` field.
fn zip64_number(mut extra: &[u8], index: usize) -> Option<u64> {
    while let [a, b, c, d, rest @ ..] = extra {
        let (record, after) = rest.split_at_checked(u16::from_le_bytes([*c, *d]).into())?;
        if [*a, *b] == [1, 0] {
            return record.as_chunks().0.get(index).copied().map(u64::from_le_bytes);
        }
        extra = after;
    }
    None
}

impl Entry {
    /// Fails unless this entry was written again under its name, as appending to a zip file does.
    /// Otherwise damage has hidden it, or has given it another's name.
    fn check_superseded(&self, file: &Location, listed: &HashSet<u32>) -> Result<()> {
        let name_crc = ZipMember::crc_of(&self.name);
        let start = self
            .header_start
            .filter(|_| listed.contains(&name_crc))
            .ok_or_else(corrupt_directory)?;
        let member = ZipMember { deflated: false, stored_bytes: 0, crc: 0, name_crc };
        let longest = ZipMember::HEADER_BYTES + 2 * u64::from(u16::MAX);
        member.read_header(&mut file.open(start..start.saturating_add(longest))?).map(drop)
    }
}

impl Archive {
    pub fn open(file: &Location) -> Result<Archive> {
        let damaged = |error| match error {
            ZipError::Io(error) if let Some(ours) = Error::inside(&error) => ours,
            ZipError::UnsupportedArchive(why) => Error::unsupported(format!(
                "the zip file does not open in place ({why}); unpack it"
            )),
            other => Error::damaged(format!("the zip file is cut off or corrupt ({other})")),
        };
        let mut cursor = Cursor::new(file)?;
        let size = cursor.size;
        let zip = ZipArchive::new(&mut cursor).map_err(damaged)?;
        limits::check_leaves(zip.len())?;
        let start = |index| Ok(zip.by_index_data(index).map_err(damaged)?.header_start());
        let mut starts = (0..zip.len()).map(start).collect::<Result<Vec<u64>>>()?;
        starts.extend([zip.central_directory_start(), size]);
        starts.sort_unstable();
        let mut found = Vec::new();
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
            let listed = ZipMember { deflated, stored_bytes, crc: member.crc32(), name_crc: 0 };
            let (name, size) = (member.name().map_err(damaged)?.into_owned(), member.size());
            let position = member.central_header_start();
            found.push((position, Member { name, file: file.clone(), place, listed, size }));
        }
        let start = zip.central_directory_start();
        let mut unlisted = directory(&mut cursor, start)?;
        let mut members = BTreeMap::new();
        for (position, mut member) in found {
            let entry = unlisted.remove(&position).ok_or_else(corrupt_directory)?;
            if entry.is_utf8 && str::from_utf8(&entry.name).is_err() {
                let name = entry.name.escape_ascii();
                return Err(Error::damaged(format!("the name `{name}` is not valid UTF-8")));
            }
            member.listed.name_crc = ZipMember::crc_of(&entry.name);
            members.insert(member.name.clone(), member);
        }
        let listed = members.values().map(|member| member.listed.name_crc).collect();
        unlisted.values().try_for_each(|entry| entry.check_superseded(file, &listed))?;
        Ok(Archive { file: file.clone(), members })
    }

    /// Some of the members, as files for `verify` to [check](Location::check).
    pub fn checkable(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Location> {
        let wanted = || self.members.iter().filter(|(name, _)| is_wanted(name));
        let content = |(name, member): (&String, &Member)| (name.clone(), member.packed());
        let folder = self.file.archive(wanted().map(content));
        wanted().map(|(name, _)| folder.join(name)).collect()
    }

    /// The members, with each one's header and first bytes prefetched if the file is remote.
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

    fn with_bytes<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        read(&mut self.listed.open(&self.stored())?)
    }

    /// Gives `parse` the member's bytes, of which it is likely to want only the first.
    pub fn parse_head<T>(&self, parse: impl Fn(&mut dyn Read) -> Result<T>) -> Result<T> {
        let head = Member { place: self.head(), ..self.clone() };
        head.with_bytes(&parse).or_else(|error| {
            if error.is_damaged_or_unsupported() { self.with_bytes(&parse) } else { Err(error) }
        })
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
        let whole =
            streamed(dtype, shape, self.stored(), Codec::Zip { member: self.listed, skip })?;
        if self.listed.deflated || !self.file.is_remote() || self.size <= SLICED_BYTES {
            return Ok(whole);
        }
        let member = self.clone();
        let sliced = Sliced { member, skip, whole, in_place: OnceLock::new(), wanted: 0.into() };
        LazyArray::new(dtype, shape, sliced)
    }

    /// Where the member's stored bytes lie in the zip file, which only its own header says.
    fn range(&self) -> Result<Range<u64>> {
        let head = Blob::Part(self.file.clone(), self.head());
        let start = self.place.start + self.listed.read_header(&mut head.open()?)?;
        Ok(start..start + self.listed.stored_bytes)
    }

    /// Describes how to read the member when the archive is opened as a folder.
    pub fn content(&self, context: &mut OpenContext) -> Result<Content> {
        if self.listed.deflated {
            return context.unpacking.spend(self.size).map(|()| self.packed());
        }
        let range = self.range()?;
        if self.listed.crc == 0 {
            return Ok(Content::Stored(range));
        }
        let member = self.clone();
        Ok(Content::Checked(range, Box::new(move || member.copy_to(&mut io::sink()))))
    }

    fn packed(&self) -> Content {
        let member = self.clone();
        Content::Packed(self.size, Box::new(move |out| member.copy_to(out)))
    }

    fn copy_to(&self, out: &mut dyn Write) -> Result<()> {
        self.with_bytes(|bytes| {
            let copied = io::copy(&mut BufReader::with_capacity(1 << 16, bytes), out);
            copied.map(drop).map_err(|error| explain(error, self.size))
        })
    }

    /// Opens the member as a seekable file.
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

/// An uncompressed array in a remote zip file. A few of its values are read in place. Once more
/// have been asked for, all of it is read, so that its checksum is checked.
struct Sliced {
    member: Member,
    skip: u64,
    whole: LazyArray,
    in_place: OnceLock<LazyArray>,
    /// How many of its bytes have been asked for so far.
    wanted: AtomicU64,
}

impl ArraySource for Sliced {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        plan.check_may_wait()?;
        let Sliced { member, whole, .. } = self;
        let bytes = (region.len() * whole.dtype.size()) as u64;
        let is_few =
            self.wanted.fetch_add(bytes, Relaxed) + bytes < member.size / SHARE_WORTH_CHECKING;
        if !is_few || member.size != member.listed.stored_bytes {
            return whole.source.plan(region, sink, plan);
        }
        let in_place = match self.in_place.get() {
            Some(array) => array,
            None => {
                let Range { start, end } = member.range().map_err(|it| it.in_file(&member.file))?;
                let blob = Blob::Part(member.file.clone(), start + self.skip..end);
                let array = LazyArray::plain(whole.dtype, &whole.shape, blob)?;
                self.in_place.get_or_init(|| array)
            }
        };
        in_place.source.plan(region, sink, plan)
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

//! The files inside another file, such as a zip or a tar. The caller knows the format, and says
//! where each member lies or how to unpack it.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Write},
    ops::Range,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use splashdown_base::Result;

use super::Location;
use super::spool::{Part, Spool, wrong_size};
use crate::backend::{Backend, Entry, local::DirectFile};

/// Writes all of a member's bytes.
pub type Unpack = Box<dyn Fn(&mut dyn Write) -> Result<()> + Send + Sync>;

/// Reads all of a member's bytes, and fails unless they have their checksum.
pub type Check = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// A remote member is checked once one part in this many has been asked for. So a look at a few
/// values does not fetch all of it.
pub const SHARE_WORTH_CHECKING: u64 = 16;

/// A member up to this size is unpacked or checked in a few milliseconds.
const QUICK_BYTES: u64 = 4 << 20;

/// Where the bytes of an archive's member come from.
pub enum Content {
    /// They lie as they are in this range of the archive.
    Stored(Range<u64>),
    /// The same, and the archive has a checksum of them.
    Checked(Range<u64>, Check),
    /// They are in memory.
    Memory(Vec<u8>),
    /// They are compressed, and of this size once unpacked. A compressed stream cannot be sought
    /// in, so the first read unpacks it into a temporary file, and checks it.
    Packed(u64, Unpack),
}

struct Member {
    content: Content,
    /// Where a packed member lies in the spool, once it has been read.
    unpacked: OnceLock<Result<Range<u64>>>,
    /// Whether a member that is read in place has its checksum, once that is known.
    checked: OnceLock<Result<()>>,
    /// How many of its bytes have been asked for until then.
    wanted: AtomicU64,
}

impl Member {
    fn new(content: Content) -> Member {
        Member { content, unpacked: OnceLock::new(), checked: OnceLock::new(), wanted: 0.into() }
    }
}

/// Opening what a file holds.
impl Location {
    /// The folder of this file's `members`, by their paths.
    pub fn archive(&self, members: impl IntoIterator<Item = (String, Content)>) -> Location {
        let member = |(path, content)| (path, Member::new(content));
        self.holding(members.into_iter().map(member).collect(), Arc::default())
    }

    /// A file of what `unpack` writes, for content whose size is not known beforehand.
    pub fn unpacked(&self, unpack: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Location> {
        let mut part = Part { spool: Arc::default(), range: 0..u64::MAX };
        unpack(&mut part)?;
        let size = part.range.start;
        let content = Content::Packed(size, Box::new(|_| Ok(())));
        let member = Member { unpacked: OnceLock::from(Ok(0..size)), ..Member::new(content) };
        Ok(self.holding([(String::new(), member)].into(), part.spool))
    }

    /// Checks this file against the checksum that its archive has, before `wanted` bytes of it are
    /// used. All of it is read for that, once. Returns whether a checksum has vouched for it.
    pub fn check(&self, wanted: u64) -> Result<bool> {
        self.backend.check(&self.path, wanted).map_err(|error| error.in_file(self))
    }

    fn holding(&self, members: BTreeMap<String, Member>, spool: Arc<Spool>) -> Location {
        let archive = Archive { file: self.clone(), members: Arc::new(members), spool };
        Location { backend: Arc::new(archive), path: "".into() }
    }
}

#[derive(Clone)]
struct Archive {
    file: Location,
    members: Arc<BTreeMap<String, Member>>,
    spool: Arc<Spool>,
}

impl Archive {
    fn member(&self, path: &str) -> Result<&Member> {
        self.members.get(path).ok_or_else(|| io::Error::from(io::ErrorKind::NotFound).into())
    }

    fn unpack(&self, size: u64, unpack: &Unpack) -> Result<Range<u64>> {
        let range = self.spool.reserve(size);
        let mut part = Part { spool: self.spool.clone(), range: range.clone() };
        unpack(&mut part)?;
        if part.range.is_empty() { Ok(range) } else { Err(wrong_size()) }
    }
}

impl Backend for Archive {
    fn open(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        let (member, size) = (self.member(path)?, self.size(path)?);
        let end = range.end.min(size);
        let start = range.start.min(end);
        if end - start == size && matches!(member.content, Content::Checked(..)) {
            self.check(path, size)?;
        }
        match &member.content {
            _ if start == end => Ok(Box::new(io::empty())),
            Content::Stored(whole) | Content::Checked(whole, _) => {
                self.file.stream(whole.start + start..whole.start + end)
            }
            Content::Memory(bytes) => {
                Ok(Box::new(io::Cursor::new(bytes[start as usize..end as usize].to_vec())))
            }
            Content::Packed(_, unpack) => {
                let whole = member.unpacked.get_or_init(|| self.unpack(size, unpack)).clone()?;
                Ok(self.spool.open(whole.start + start..whole.start + end))
            }
        }
    }

    fn open_directly(&self, path: &str) -> Option<DirectFile> {
        let member = self.members.get(path)?;
        let range = match &member.content {
            Content::Stored(range) => range,
            Content::Checked(range, _) if member.checked.get()?.is_ok() => range,
            _ => return None,
        };
        Some(self.file.backend.open_directly(&self.file.path)?.narrowed(range))
    }

    fn is_as_opened(&self, _: &str) -> bool {
        self.file.is_as_opened()
    }

    fn is_quick(&self, path: &str) -> bool {
        let is_ready = |member: &Member| match member.content {
            Content::Stored(_) | Content::Memory(_) => true,
            Content::Checked(..) => member.checked.get().is_some(),
            Content::Packed(..) => member.unpacked.get().is_some(),
        };
        let is_small = || self.size(path).is_ok_and(|size| size <= QUICK_BYTES);
        self.file.is_quick() && (self.members.get(path).is_none_or(is_ready) || is_small())
    }

    /// The list of members is that of the version which was opened, and the archive's own storage
    /// refuses to read another.
    fn confirm(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn version(&self, _: &str) -> Option<String> {
        self.file.version()
    }

    fn versions(&self) -> Option<String> {
        self.file.versions()
    }

    fn audience(&self) -> splashdown_base::Audience {
        self.file.audience()
    }

    fn check(&self, path: &str, wanted: u64) -> Result<bool> {
        // A chunk that is not there is for its reader to explain.
        let Some(member) = self.members.get(path) else { return Ok(false) };
        let checked = match &member.content {
            Content::Stored(_) | Content::Memory(_) => return self.file.check(wanted),
            // This is a whole compressed stream, which need not have a checksum.
            Content::Packed(..) if path.is_empty() => return Ok(false),
            Content::Packed(_, unpack) => match member.unpacked.get() {
                Some(unpacked) => return unpacked.clone().map(|_| true),
                None => member.checked.get_or_init(|| unpack(&mut io::sink())),
            },
            Content::Checked(range, check) => {
                let size = range.end - range.start;
                let wanted = wanted.min(size);
                let so_far = member.wanted.fetch_add(wanted, Relaxed) + wanted;
                if self.is_remote() && so_far < size / SHARE_WORTH_CHECKING {
                    return Ok(false);
                }
                member.checked.get_or_init(check)
            }
        };
        checked.clone().map(|()| true)
    }

    fn gains_from_connections(&self, path: &str) -> bool {
        let is_in_place =
            |it: &Member| matches!(it.content, Content::Stored(_) | Content::Checked(..));
        self.member(path).is_ok_and(is_in_place) && self.file.gains_from_connections()
    }

    fn reopened(&self) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }

    fn size(&self, path: &str) -> Result<u64> {
        Ok(match &self.member(path)?.content {
            Content::Stored(range) | Content::Checked(range, _) => range.end - range.start,
            Content::Memory(bytes) => bytes.len() as u64,
            Content::Packed(size, _) => *size,
        })
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let below = self.members.range(prefix.clone()..);
        let names = below.map_while(|(path, _)| path.strip_prefix(&prefix));
        let mut names: Vec<(&str, bool)> = names
            .map(|rest| rest.split_once('/').map_or((rest, false), |(folder, _)| (folder, true)))
            .collect();
        names.dedup();
        if names.is_empty() && !path.is_empty() {
            return Err(io::Error::from(io::ErrorKind::NotFound).into());
        }
        let entry = |(name, is_folder): (&str, _)| Entry {
            name: name.into(),
            is_folder,
            size: None,
            digest: None,
        };
        Ok(Some(names.into_iter().map(entry).collect()))
    }

    fn split(&self, path: &str) -> Option<(String, String)> {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        (!path.is_empty()).then(|| (parent.into(), name.into()))
    }

    fn display(&self, path: &str) -> String {
        if path.is_empty() { self.file.to_string() } else { self.file.join(path).to_string() }
    }

    fn is_remote(&self) -> bool {
        self.file.is_remote()
    }
}

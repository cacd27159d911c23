//! The local file system.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    path::Path,
    sync::{Arc, Mutex, OnceLock},
    time::SystemTime,
};

use splashdown_base::parallel::lock;
use splashdown_base::{Audience, Error, ErrorKind, Result, context};

use super::snapshot::{Snapshot, changed};
use super::{Backend, Entry};
use crate::file_system::FileSystem;

/// Files are read in pieces that stay in the processor's cache while they are decoded.
const BUFFER_BYTES: u64 = 256 << 10;
/// The allocator would ask the system for a larger buffer, and touching fresh memory takes longer than
/// reading a file twice.
const HELD_BYTES: u64 = 120 << 10;

pub(crate) struct Local {
    opened: SystemTime,
    snapshot: Snapshot<Stamp>,
    /// The files of data that have passed [`Backend::confirm`]. From then on their stamps suffice.
    confirmed: Mutex<HashSet<String>>,
    audience: Mutex<Audience>,
    /// The path and the bytes of the file that is [held](crate::Location::hold).
    held: OnceLock<(String, Vec<u8>)>,
}

/// What tells one version of a file from another without reading it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    inode: u64,
    inode_changed: (i64, i64),
    pub audience: Audience,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Stamp {
        #[cfg(unix)]
        let (inode, inode_changed) = {
            use std::os::unix::fs::MetadataExt;
            (file.ino(), (file.ctime(), file.ctime_nsec()))
        };
        #[cfg(not(unix))]
        let (inode, inode_changed) = (0, (0, 0));
        Stamp {
            size: file.len(),
            modified: file.modified().ok(),
            inode,
            inode_changed,
            audience: Audience::of(file),
        }
    }

    /// Inode numbers are left out, as they can differ between machines that share the file.
    fn describe(&self) -> String {
        format!("{} {:?}", self.size, self.modified)
    }

    /// A new inode number alone proves nothing, as FUSE mounts of buckets renumber their files. Nor
    /// does a new change time alone, which `chmod` and `ln` cause. Another file has both.
    pub fn matches(&self, other: &Stamp) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
            && (self.inode == other.inode || self.inode_changed == other.inode_changed)
    }
}

/// An open file that fails once it is not the version that was first seen.
struct Watched {
    file: File,
    stamp: Stamp,
    path: String,
    position: u64,
}

impl Read for Watched {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = read_at(&self.file, self.position, out);
        // A write moves the file's time before its bytes show, so the check follows the read.
        if !Stamp::of(&self.file.metadata()?).matches(&self.stamp) {
            return Err(changed().in_file(&self.path).into());
        }
        count.inspect(|&count| self.position += count as u64)
    }
}

/// An open file on a local disk, or a stretch of one.
///
/// This is a short cut for sound files, so a failure has no explanation. The caller then reads a
/// [`Blob`](crate::Blob), whose error says what is wrong.
pub struct DirectFile {
    file: File,
    stamp: Stamp,
    range: Range<u64>,
}

impl DirectFile {
    /// Reading this many bytes that nobody wants costs about as much as another system call.
    pub const GAP_BYTES: usize = 8 << 10;

    /// Fills `out` with the bytes from `offset` on.
    pub fn read_at(&self, offset: u64, mut out: &mut [u8]) -> Option<()> {
        let mut position = self.range.start.checked_add(offset)?;
        (position.checked_add(out.len() as u64)? <= self.range.end).then_some(())?;
        while !out.is_empty() {
            let count = read_at(&self.file, position, out).ok().filter(|&count| count > 0)?;
            position += count as u64;
            out = &mut out[count..];
        }
        Some(())
    }

    /// The number of its bytes.
    pub(crate) fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The part of this stretch in `range`, as far as it has one.
    pub(crate) fn narrowed(self, range: &Range<u64>) -> DirectFile {
        let [start, end] = [range.start, range.end]
            .map(|offset| self.range.start.saturating_add(offset).min(self.range.end));
        DirectFile { range: start..end, ..self }
    }

    /// Whether it is still the version that was first seen, and has not been deleted.
    pub(crate) fn is_unchanged(&self) -> bool {
        self.file.metadata().is_ok_and(|now| {
            #[cfg(unix)]
            if std::os::unix::fs::MetadataExt::nlink(&now) == 0 {
                return false;
            }
            Stamp::of(&now).matches(&self.stamp)
        })
    }

    /// On NFS and on Windows, a file that is open keeps its folder from being deleted.
    pub(crate) fn may_stay_open(&self) -> bool {
        FileSystem::of(&self.file) != FileSystem::Unknown
    }
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, out, offset)
}

#[cfg(windows)]
fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, out, offset)
}

/// Opens a file without waiting, in case a named pipe has taken its place.
fn open_at_once(path: &str) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    options.read(true).open(path)
}

impl Local {
    pub fn new() -> Arc<Local> {
        Arc::new(Local {
            opened: SystemTime::now(),
            snapshot: Snapshot::new(),
            confirmed: Mutex::default(),
            audience: Mutex::default(),
            held: OnceLock::new(),
        })
    }

    fn narrow_audience(&self, to: Audience) {
        context::note_input(to);
        let mut audience = lock(&self.audience);
        *audience = audience.and(to);
    }

    /// The file's stamp, which must be what it was before.
    fn stamp(&self, path: &str) -> Result<Stamp> {
        let now = match fs::metadata(path) {
            Ok(file) if file.is_file() => Stamp::of(&file),
            Ok(folder) if folder.is_dir() => {
                return Err(self.unreachable(path, io::ErrorKind::NotFound.into()));
            }
            Ok(_) => return Err(Error::invalid("it is a pipe or a device, not a file")),
            Err(error) => return Err(self.unreachable(path, error)),
        };
        let first = self.snapshot.version_or(path, &now);
        if first.matches(&now) { Ok(first) } else { Err(changed()) }
    }

    /// Opens a file, and returns it with its first stamp, which is looked up unless it is `known`.
    fn open_file(&self, path: &str, known: Option<Stamp>) -> Result<(File, Stamp)> {
        let stamp = known.map_or_else(|| self.stamp(path), Ok)?;
        // A lease that a file server holds makes the first way fail, where the second waits.
        let file = open_at_once(path).or_else(|error| match error.kind() {
            io::ErrorKind::WouldBlock => File::open(path),
            _ => Err(error),
        });
        let file = file.map_err(|error| self.unreachable(path, error))?;
        self.snapshot.note_read(path);
        self.narrow_audience(stamp.audience);
        Ok((file, stamp))
    }

    fn confirm_once(&self, path: &str) -> Result<()> {
        // A lone file has no other that it could disagree with.
        if !self.snapshot.is_of_one_file() && !lock(&self.confirmed).contains(path) {
            self.confirm(path)?;
            lock(&self.confirmed).insert(path.into());
        }
        Ok(())
    }

    /// The error for a file that cannot be reached. If it was there before, it has changed, and
    /// must not be reported as one that never existed.
    fn unreachable(&self, path: &str, error: io::Error) -> Error {
        let error = Error::from(error);
        let vanished = error.kind() == ErrorKind::NotFound && self.snapshot.version(path).is_some();
        if vanished { changed() } else { error }
    }
}

impl Backend for Local {
    fn open(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        // Each read compares the stamp, so a file that has been met need not be looked up first.
        let known = self.snapshot.version(path).filter(|it| range.start < range.end.min(it.size));
        let (file, stamp) = self.open_file(path, known)?;
        let length = range.end.min(stamp.size).saturating_sub(range.start);
        let file = Watched { file, stamp, path: path.into(), position: range.start }.take(length);
        Ok(Box::new(BufReader::with_capacity(length.min(BUFFER_BYTES) as usize, file)))
    }

    fn open_data(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        let opened = self.open(path, range)?;
        self.confirm_once(path).map(|()| opened)
    }

    fn open_directly(&self, path: &str) -> Option<DirectFile> {
        let (file, stamp) = self.open_file(path, self.snapshot.version(path)).ok()?;
        self.confirm_once(path).ok()?;
        Some(DirectFile { file, stamp, range: 0..stamp.size })
    }

    fn hold(&self, path: &str) {
        let read = || {
            let size = self.opened_size(path).ok().filter(|&size| size <= HELD_BYTES)?;
            let file = self.open_directly(path)?;
            let mut bytes = vec![0; size as usize];
            file.read_at(0, &mut bytes)?;
            file.is_unchanged().then_some(bytes)
        };
        if let Some(bytes) = read() {
            self.held.get_or_init(|| (path.into(), bytes));
        }
    }

    fn held(&self, path: &str) -> Option<&[u8]> {
        self.held.get().filter(|(held, _)| held == path).map(|(_, bytes)| &bytes[..])
    }

    fn opened_size(&self, path: &str) -> Result<u64> {
        self.snapshot.version(path).map_or_else(|| self.size(path), |stamp| Ok(stamp.size))
    }

    fn is_as_opened(&self, path: &str) -> bool {
        self.stamp(path).is_ok()
    }

    fn is_quick(&self, _: &str) -> bool {
        true
    }

    fn size(&self, path: &str) -> Result<u64> {
        Ok(self.stamp(path)?.size)
    }

    fn confirm(&self, path: &str) -> Result<()> {
        self.snapshot.note_asked(path);
        for witness in self.snapshot.witnesses(path) {
            self.stamp(&witness).map_err(|error| error.in_file(witness))?;
        }
        // The file has changed if it was modified after the opening, or, if it is absent, if its
        // folder was. A time in the future only shows that some clock is wrong, so it is ignored.
        let nearest = Path::new(path).ancestors().find_map(|path| fs::metadata(path).ok());
        let modified = nearest.and_then(|nearest| nearest.modified().ok());
        let is_new = modified.is_some_and(|time| self.opened < time && time <= SystemTime::now());
        if is_new { Err(changed()) } else { Ok(()) }
    }

    fn version(&self, path: &str) -> Option<String> {
        self.snapshot.version(path).as_ref().map(Stamp::describe)
    }

    fn versions(&self) -> Option<String> {
        self.snapshot.describe(Stamp::describe)
    }

    fn newly_read(&self) -> Vec<(String, Option<String>)> {
        let asked = self.snapshot.take_asked().into_iter();
        asked.map(|path| (path.clone(), self.version(&path))).collect()
    }

    fn audience(&self) -> Audience {
        *lock(&self.audience)
    }

    fn reopened(&self) -> Arc<dyn Backend> {
        Local::new()
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            let name = entry.file_name().to_string_lossy().into();
            entries.push(Entry { name, is_folder, size: None, digest: None });
        }
        self.narrow_audience(Audience::of_path(Path::new(path)));
        Ok(Some(entries))
    }

    fn split(&self, path: &str) -> Option<(String, String)> {
        let resolved;
        let mut path = Path::new(path);
        if path.file_name().is_none() {
            resolved = path.canonicalize().ok()?;
            path = &resolved;
        }
        let parent = Some(path.parent()?.to_str()?).filter(|parent| !parent.is_empty());
        Some((parent.unwrap_or(".").to_owned(), path.file_name()?.to_str()?.to_owned()))
    }

    fn display(&self, path: &str) -> String {
        path.to_owned()
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn is_on_disk(&self) -> bool {
        true
    }
}

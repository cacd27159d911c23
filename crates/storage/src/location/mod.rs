//! A file or folder on any backend, and the errors that say what is wrong with it.

mod ahead;
mod archive;
mod batch;
mod blob;
mod cursor;
mod direct;
mod folder;
mod preload;
mod spool;

use std::{
    fmt,
    io::{self, BufRead},
    ops::Range,
    path::Path,
    sync::Arc,
};

use splashdown_base::limits::{METADATA_BYTES, check_depth, check_metadata};
use splashdown_base::{Audience, Error, ErrorKind, Result, optional};

use crate::backend::{Backend, Writable, local::Local};
pub use ahead::{ReadAhead, Wanted};
pub use archive::{Content, SHARE_WORTH_CHECKING};
pub use batch::{Request, read_parts, share_requests};
pub use blob::Blob;
pub use cursor::Cursor;
pub use direct::{DirectFile, close_kept_file};
pub use folder::Folder;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A file or folder, which need not exist.
#[derive(Clone)]
pub struct Location {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) path: Arc<str>,
}

impl Location {
    /// The place that a path or URL names.
    pub fn parse(location: &str) -> Result<Location> {
        let (backend, path): (Arc<dyn Backend>, String) = match location.split_once("://") {
            None => (Local::new(), location.into()),
            Some(("file", path)) => (Local::new(), path.into()),
            #[cfg(feature = "remote")]
            Some((scheme, rest)) => crate::backend::remote::connect(location, scheme, rest)?,
            #[cfg(not(feature = "remote"))]
            Some((scheme, _)) => {
                let cause = format!("this build cannot open {scheme}:// locations");
                return Err(Error::unsupported(cause));
            }
        };
        Ok(Location { backend, path: path.into() })
    }

    /// Whether `location` is a URL, and so cannot be given to the operating system as a path.
    pub fn is_url(location: impl AsRef<Path>) -> bool {
        location.as_ref().to_string_lossy().contains("://")
    }

    /// The location of `name` in this folder. The name is not checked, so it must be a constant or
    /// come from a listing.
    pub fn join(&self, name: &str) -> Location {
        let slash = if self.path.is_empty() || self.path.ends_with('/') { "" } else { "/" };
        self.at([&self.path, slash, name].concat())
    }

    /// As [`Location::join`], for a name read from a checkpoint, which must stay in this folder.
    pub fn join_untrusted(&self, name: &str) -> Result<Location> {
        let escapes = name.starts_with('/')
            || name.contains('\0')
            || name.split(['/', '\\']).any(|part| part == "..")
            || (cfg!(windows) && (name.starts_with('\\') || name.contains(':')));
        if escapes {
            let cause = format!("it names the file {name:?}, which leaves its directory");
            return Err(Error::damaged(cause).in_file(self));
        }
        Ok(self.join(name))
    }

    pub(crate) fn at(&self, path: String) -> Location {
        Location { backend: self.backend.clone(), path: path.into() }
    }

    /// The folder that holds this, unless it is the storage's root.
    pub fn parent(&self) -> Option<Location> {
        self.backend.split(&self.path).map(|(parent, _)| self.at(parent))
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        self.backend.split(&self.path).map(|(_, name)| name).unwrap_or_default()
    }

    /// Whether it is reached over a network.
    pub fn is_remote(&self) -> bool {
        self.backend.is_remote()
    }

    /// Whether it has a local path of its own, as a member of an archive has not.
    pub fn is_on_disk(&self) -> bool {
        self.backend.is_on_disk()
    }

    /// Whether it lies in a bucket, which is the only remote storage that can be written to.
    pub fn is_in_bucket(&self) -> bool {
        self.backend.writable().is_some()
    }

    /// How many threads are worth using on many small files here.
    pub fn threads(&self) -> usize {
        if self.is_remote() {
            splashdown_base::context::connections()
        } else {
            splashdown_base::parallel::cores().min(4)
        }
    }

    /// The size of the file. A folder is not found.
    pub fn size(&self) -> Result<u64> {
        self.backend.size(&self.path).map_err(|error| error.in_file(self))
    }

    /// The size of the version that was opened. A local file is not looked at again, so it is the next
    /// read that shows any change.
    pub fn opened_size(&self) -> Result<u64> {
        self.backend.opened_size(&self.path).map_err(|error| error.in_file(self))
    }

    /// Whether there is a file here. Over a network a refusal counts as no, so use this only to
    /// tell what a folder holds. A chunk that is refused must never pass for one that was left out.
    pub fn is_file(&self) -> Result<bool> {
        self.is_found(self.size())
    }

    /// As [`Location::is_file`], by the [size that was opened](Location::opened_size).
    pub fn is_opened_as_file(&self) -> Result<bool> {
        self.is_found(self.opened_size())
    }

    fn is_found(&self, size: Result<u64>) -> Result<bool> {
        match size {
            Err(error) if error.kind() == ErrorKind::Denied && self.backend.hides_absence() => {
                Ok(false)
            }
            size => Ok(optional(size)?.is_some()),
        }
    }

    /// The bytes of the file in `range`. They stop early, with no error, where the file does.
    pub fn open(&self, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        if self.is_worth_splitting(&range) { ahead::open(self, range) } else { self.stream(range) }
    }

    /// As [`Location::open`], over one connection.
    fn stream(&self, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        self.backend.open(&self.path, range).map_err(|error| error.in_file(self))
    }

    /// As [`Location::open`], for a file of data. It is not found only if it never was there.
    pub(crate) fn open_data(&self, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        let is_split = self.is_worth_splitting(&range);
        self.confirm_absence(if is_split {
            self.open(range)
        } else {
            self.backend.open_data(&self.path, range)
        })
    }

    /// Whether ranges of this file come sooner if several are asked for at once.
    pub fn gains_from_connections(&self) -> bool {
        self.backend.gains_from_connections(&self.path)
    }

    fn is_worth_splitting(&self, range: &Range<u64>) -> bool {
        range.end.saturating_sub(range.start) > ahead::SMALLEST_PIECE
            && self.gains_from_connections()
    }

    /// As [`Location::size`], for a file of data. It is not found only if it never was there.
    pub fn data_size(&self) -> Result<u64> {
        self.confirm_absence(self.size())
    }

    /// Readers take an absent chunk for its fill value. So before a file is reported absent, this
    /// makes sure that it has not been deleted since the opening.
    fn confirm_absence<T>(&self, found: Result<T>) -> Result<T> {
        if found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.confirm()?;
        }
        found.map_err(|error| error.in_file(self))
    }

    /// Fails if the folders that hold this file have been replaced or deleted since the opening.
    pub fn confirm(&self) -> Result<()> {
        self.backend.confirm(&self.path).map_err(|error| error.in_file(self))
    }

    /// A text that names the version of this file, if it has been read.
    pub fn version(&self) -> Option<String> {
        self.backend.version(&self.path)
    }

    /// A text that names the versions of all files that have been read through this opening. It is
    /// `None` if the storage has no way to tell versions apart.
    pub fn versions(&self) -> Option<String> {
        self.backend.versions()
    }

    /// Who may read all that has been read or listed through this opening so far.
    pub fn audience(&self) -> Audience {
        self.backend.audience()
    }

    /// This place as it is now, whatever was seen of it before.
    pub fn reopened(&self) -> Location {
        Location { backend: self.backend.reopened(), path: self.path.clone() }
    }

    /// Whether both come from one opening of one location.
    pub fn shares_opening(&self, other: &Location) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend)
    }

    /// The path of each file below this folder, if that exists.
    pub fn files_below(&self) -> Result<Vec<String>> {
        let (mut files, mut level) = (Vec::new(), vec![String::new()]);
        for depth in 0.. {
            if level.is_empty() {
                break;
            }
            // The depth is limited, because a link can make a folder contain itself.
            check_depth(depth).map_err(|error| error.in_file(self))?;
            let list = |prefix: &String| match prefix.trim_end_matches('/') {
                "" => optional(Folder::open(self)),
                inner => optional(Folder::open(&self.join(inner))),
            };
            let listed = splashdown_base::parallel::map(&level, self.threads(), list);
            for (prefix, folder) in std::mem::take(&mut level).iter().zip(listed) {
                let Some(folder) = folder? else { continue };
                files.extend(folder.files().map(|name| format!("{prefix}{name}")));
                level.extend(folder.folders().map(|name| format!("{prefix}{name}/")));
            }
        }
        Ok(files)
    }

    /// Up to `count` bytes from the start of the file.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        // `read_to_end` would make a system call for each doubling of its vector.
        let mut stream = self.open(0..count)?;
        let mut bytes = Vec::new();
        loop {
            let piece = match stream.fill_buf() {
                Ok([]) => return Ok(bytes),
                Ok(piece) => piece,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(Error::from(error).in_file(self)),
            };
            let length = piece.len();
            bytes.extend_from_slice(piece);
            stream.consume(length);
        }
    }

    /// All of a file of metadata, or `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        let within_limit = |size| check_metadata(size).map_err(|error| error.in_file(self));
        // Asking a remote file's size first would double the requests.
        if !self.is_remote() {
            let Some(size) = optional(self.size())? else { return Ok(None) };
            within_limit(size)?;
        }
        let Some(bytes) = optional(self.head(METADATA_BYTES + 1))? else { return Ok(None) };
        within_limit(bytes.len() as u64)?;
        self.refuse_placeholder(&bytes)?;
        Ok(Some(bytes))
    }

    /// As [`Location::read`], for a file that a sound checkpoint may lack.
    pub fn read_if_there(&self) -> Result<Option<Vec<u8>>> {
        match self.read() {
            Err(error) if error.kind() == ErrorKind::Denied && !self.is_file()? => Ok(None),
            read => read,
        }
    }

    /// Fails if `head`, the start of this file, shows that its content never arrived.
    pub fn refuse_placeholder(&self, head: &[u8]) -> Result<()> {
        let cause = if head.is_empty() {
            "the file is empty, as after a full disk or a failed copy"
        } else if head.starts_with(LFS_POINTER) {
            "the file is a Git LFS pointer, not the data; run `git lfs pull`"
        } else {
            return Ok(());
        };
        Err(Error::damaged(cause).in_file(self))
    }

    /// The error for a file that should have at least `needed` bytes and has not.
    pub fn cut_off(&self, needed: u64) -> Error {
        let size = self.head(64).and_then(|head| self.refuse_placeholder(&head));
        match size.and_then(|()| self.size()) {
            Ok(size) => Error::cut_off(size, needed).in_file(self),
            Err(error) => error,
        }
    }

    /// The error for a file that is needed and absent. If its folder is gone too, that is named.
    pub fn missing(&self) -> Error {
        let above = std::iter::successors(self.parent(), Location::parent);
        let is_gone = |folder: &Location| matches!(optional(Folder::open(folder)), Ok(None));
        // A bucket has no empty folders, so there a folder vanishes with its last file.
        match above.take_while(is_gone).enumerate().last() {
            Some((depth, folder)) if depth > 0 || !self.is_remote() => {
                Error::damaged("the folder is missing, with all that was saved in it")
                    .in_file(folder)
            }
            _ => Error::damaged("the file is missing").in_file(self),
        }
    }
}

/// Writing to `s3://` and `gs://`.
impl Location {
    pub(crate) fn write<T>(&self, write: impl FnOnce(&dyn Writable) -> Result<T>) -> Result<T> {
        let bucket = self.backend.writable();
        let bucket =
            bucket.ok_or_else(|| Error::invalid("only s3:// and gs:// can be uploaded to"));
        bucket.and_then(write).map_err(|error| error.in_file(self))
    }

    /// Writes the object in one request.
    pub fn put(&self, bytes: Vec<u8>) -> Result<()> {
        self.write(|bucket| bucket.put(&self.path, bytes))
    }

    /// Puts the object unless there is one, and returns whether it did.
    pub fn create(&self, bytes: Vec<u8>) -> Result<bool> {
        self.write(|bucket| bucket.create(&self.path, bytes))
    }

    /// Deletes the object.
    pub fn delete(&self) -> Result<()> {
        self.write(|bucket| bucket.delete(&self.path))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.backend.display(&self.path))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Location) -> bool {
        self.shares_opening(other) && self.path == other.path
    }
}

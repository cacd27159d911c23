//! Files and folders, wherever they lie.

mod batch;
mod blob;
mod cursor;
mod folder;
mod local;
#[cfg(feature = "remote")]
mod remote;

use std::{
    fmt,
    io::{BufRead, Read},
    ops::Range,
    sync::Arc,
};

pub(crate) use batch::{REQUEST_BYTES, Request, read_parts, share_requests};
pub(crate) use blob::Blob;
pub(crate) use cursor::Cursor;
pub(crate) use folder::Folder;

use crate::{Error, ErrorKind, Result, limits};

/// How many requests to remote storage are in flight at once.
pub(crate) const REMOTE_REQUESTS: usize = 16;
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A kind of storage. Paths are its own, with `/` between their parts, and a missing file is an
/// error of the kind [`ErrorKind::NotFound`].
pub(crate) trait Backend: Send + Sync {
    /// The bytes of a file in `range`. They stop early, with no error, where the file does.
    fn open(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>>;

    /// The size of a file. A folder is not found.
    fn size(&self, path: &str) -> Result<u64>;

    /// What is in a folder, or `None` if this storage cannot list.
    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>>;

    /// The folder that holds `path`, and its name there.
    fn split(&self, path: &str) -> Option<(String, String)>;

    /// The location as a user would write it, without any secret.
    fn display(&self, path: &str) -> String;

    fn is_remote(&self) -> bool;

    /// Whether a refusal may stand for a folder or a missing file, as on many web servers.
    fn hides_absence(&self) -> bool {
        false
    }

    fn writable(&self) -> Option<&dyn Writable> {
        None
    }
}

/// A bucket, in which an object appears whole or not at all.
pub(crate) trait Writable {
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()>;

    fn upload(&self, path: &str) -> Result<Box<dyn Upload>>;

    fn delete(&self, path: &str) -> Result<()>;
}

/// An object that is sent in parts, in any order and from any thread. If it is dropped before it
/// is complete, its parts are discarded.
pub(crate) trait Upload: Send + Sync {
    /// Parts count from zero, up to 10,000 of them. All but the last take 5 MiB or more.
    fn put_part(&self, index: usize, bytes: Vec<u8>) -> Result<()>;

    fn complete(self: Box<Self>) -> Result<()>;
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub is_folder: bool,
    /// A file's size and digest, where listing gives them for nothing.
    pub size: Option<u64>,
    pub sha256: Option<String>,
}

/// A file or folder, which need not exist.
#[derive(Clone)]
pub(crate) struct Place {
    backend: Arc<dyn Backend>,
    path: Arc<str>,
}

impl Place {
    /// The place that a path or URL names.
    pub fn parse(location: &str) -> Result<Place> {
        match location.split_once("://") {
            None => Ok(local::place(location)),
            Some(("file", path)) => Ok(local::place(path)),
            #[cfg(feature = "remote")]
            Some((scheme, rest)) => remote::place(location, scheme, rest),
            #[cfg(not(feature = "remote"))]
            Some((scheme, _)) => {
                Err(Error::unsupported(format!("this build cannot open {scheme}:// locations")))
            }
        }
    }

    /// What lies at `name` in this folder. The name is ours or a listing's.
    pub fn join(&self, name: &str) -> Place {
        let slash = if self.path.is_empty() || self.path.ends_with('/') { "" } else { "/" };
        self.at(format!("{}{slash}{name}", self.path))
    }

    /// As [`Place::join`], for a name read from a checkpoint, which must stay in this folder.
    pub fn join_untrusted(&self, name: &str) -> Result<Place> {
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

    fn at(&self, path: String) -> Place {
        Place { backend: self.backend.clone(), path: path.into() }
    }

    pub fn parent(&self) -> Option<Place> {
        self.backend.split(&self.path).map(|(parent, _)| self.at(parent))
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        self.backend.split(&self.path).map(|(_, name)| name).unwrap_or_default()
    }

    pub fn is_remote(&self) -> bool {
        self.backend.is_remote()
    }

    /// How many threads are worth using on many small files here.
    pub fn threads(&self) -> usize {
        if self.is_remote() { REMOTE_REQUESTS } else { crate::parallel::cores().min(4) }
    }

    pub fn size(&self) -> Result<u64> {
        self.backend.size(&self.path).map_err(|error| error.in_file(self))
    }

    /// Whether there is a file here. It is for finding one's way, and not for data: a chunk that
    /// is refused must never pass for one that was left out.
    pub fn is_file(&self) -> Result<bool> {
        match self.size() {
            Err(error) if error.kind() == ErrorKind::Denied && self.backend.hides_absence() => {
                Ok(false)
            }
            size => Ok(optional(size)?.is_some()),
        }
    }

    pub fn open(&self, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        self.backend.open(&self.path, range).map_err(|error| error.in_file(self))
    }

    /// Up to `count` bytes from the start of the file.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.open(0..count)?.read_to_end(&mut bytes);
        read.map_err(|error| Error::from(error).in_file(self))?;
        Ok(bytes)
    }

    /// All of a file of metadata, or `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        let within_limit = |size| limits::check_metadata(size).map_err(|error| error.in_file(self));
        // Asking a remote file's size first would double the requests.
        if !self.is_remote() {
            let Some(size) = optional(self.size())? else { return Ok(None) };
            within_limit(size)?;
        }
        let Some(bytes) = optional(self.head(limits::METADATA_BYTES + 1))? else { return Ok(None) };
        within_limit(bytes.len() as u64)?;
        self.refuse_placeholder(&bytes)?;
        Ok(Some(bytes))
    }

    /// As [`Place::read`], for a file that a sound checkpoint may lack.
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

    /// The error for a file that the checkpoint needs and lacks.
    pub fn missing(&self) -> Error {
        let mut folders = std::iter::successors(self.parent(), Place::parent).take(2);
        let process = folders.find(|folder| folder.name().starts_with("ocdbt.process_"));
        match process {
            Some(folder) if matches!(optional(Folder::open(&folder)), Ok(None)) => {
                let cause = "the folder is missing, with all that this process of the job saved";
                Error::damaged(cause).in_file(folder)
            }
            _ => Error::damaged("the file is missing").in_file(self),
        }
    }
}

/// Writing to `s3://` and `gs://`.
impl Place {
    fn write<T>(&self, write: impl FnOnce(&dyn Writable) -> Result<T>) -> Result<T> {
        let bucket = self.backend.writable();
        let bucket =
            bucket.ok_or_else(|| Error::invalid("only s3:// and gs:// can be uploaded to"));
        bucket.and_then(write).map_err(|error| error.in_file(self))
    }

    pub fn put(&self, bytes: Vec<u8>) -> Result<()> {
        self.write(|bucket| bucket.put(&self.path, bytes))
    }

    pub fn upload(&self) -> Result<Box<dyn Upload>> {
        self.write(|bucket| bucket.upload(&self.path))
    }

    pub fn delete(&self) -> Result<()> {
        self.write(|bucket| bucket.delete(&self.path))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.backend.display(&self.path))
    }
}

/// `None` in place of the error for something that is not there.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Parses the JSON `bytes` of `file`.
pub(crate) fn parse_json<'a, T: serde::Deserialize<'a>>(
    bytes: &'a [u8],
    file: impl fmt::Display,
) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        let cause = if error.is_eof() {
            format!("its JSON is cut off after {} bytes", bytes.len())
        } else {
            format!("its JSON is damaged: {error}")
        };
        Error::damaged(cause).in_file(file)
    })
}

impl PartialEq for Place {
    fn eq(&self, other: &Place) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend) && self.path == other.path
    }
}

//! The kinds of storage, behind one small interface.

pub(crate) mod local;
#[cfg(feature = "remote")]
pub(crate) mod remote;
mod snapshot;

use std::{io::BufRead, ops::Range, sync::Arc};

use crate::error::Result;

/// How many requests to remote storage are in flight at once.
pub const REMOTE_REQUESTS: usize = 16;

/// A kind of storage. Paths are its own, with `/` between their parts, and a missing file is an
/// error of the kind [`NotFound`](crate::ErrorKind::NotFound).
///
/// A backend serves one opening of one location. It remembers the version of each file that it has
/// met, and fails rather than read another.
pub(crate) trait Backend: Send + Sync {
    /// Reads `range` of a file. If the file ends sooner, so does the stream, without an error.
    fn open(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>>;

    /// As [`Backend::open`], for a file of data, which may first be met long after the opening.
    fn open_data(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        self.open(path, range)
    }

    /// Fails if there is a sign that `path`, be it there or not, is not as it was at the opening.
    fn confirm(&self, path: &str) -> Result<()>;

    /// A text that names the version of a file that has been read, the same on every machine.
    fn version(&self, path: &str) -> Option<String>;

    /// The same storage, with nothing remembered.
    fn reopened(&self) -> Arc<dyn Backend>;

    /// The size of a file. For a folder, this fails as if nothing were there.
    fn size(&self, path: &str) -> Result<u64>;

    /// What is in a folder, or `None` if this storage cannot list.
    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>>;

    /// The folder that holds `path`, and its name there.
    fn split(&self, path: &str) -> Option<(String, String)>;

    /// The location as a user would write it, without any secret.
    fn display(&self, path: &str) -> String;

    fn is_remote(&self) -> bool;

    /// Whether the storage may deny access to a path that is merely a folder or missing. Many web
    /// servers do.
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

    /// Puts an object only if there is none, in one step. Returns whether it did.
    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool>;

    fn upload(&self, path: &str) -> Result<Box<dyn Upload>>;

    fn delete(&self, path: &str) -> Result<()>;
}

/// An object that is sent in parts, in any order and from any thread. If it is dropped before it
/// is complete, its parts are discarded.
pub trait Upload: Send + Sync {
    /// Parts count from zero, up to 10,000 of them. All but the last take 5 MiB or more.
    fn put_part(&self, index: usize, bytes: Vec<u8>) -> Result<()>;

    fn complete(self: Box<Self>) -> Result<()>;
}

/// A file or folder, as its folder's listing gives it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name in the folder.
    pub name: String,
    /// Whether it is a folder, or a link to one.
    pub is_folder: bool,
    /// A file's size, if the listing includes it.
    pub size: Option<u64>,
    /// The Hub's name for the content: a large file's SHA-256, or else Git's object ID.
    pub digest: Option<String>,
}

//! The kinds of storage, behind one small interface.

pub(crate) mod local;
#[cfg(feature = "remote")]
pub(crate) mod remote;
pub(crate) mod snapshot;

use std::{io::BufRead, ops::Range, sync::Arc};

use splashdown_base::{Audience, Result};

/// A kind of storage. Paths are its own, with `/` between their parts, and a missing file is an
/// error of the kind [`NotFound`](splashdown_base::ErrorKind::NotFound).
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

    /// See [`Location::read_directly`](crate::Location::read_directly).
    fn open_directly(&self, _path: &str) -> Option<local::DirectFile> {
        None
    }

    /// See [`Location::hold`](crate::Location::hold).
    fn hold(&self, _path: &str) {}

    /// See [`Location::held`](crate::Location::held).
    fn held(&self, _path: &str) -> Option<&[u8]> {
        None
    }

    /// See [`Location::opened_size`](crate::Location::opened_size).
    fn opened_size(&self, path: &str) -> Result<u64> {
        self.size(path)
    }

    /// See [`Location::is_as_opened`](crate::Location::is_as_opened).
    fn is_as_opened(&self, _path: &str) -> bool {
        false
    }

    /// See [`Location::is_quick`](crate::Location::is_quick).
    fn is_quick(&self, _path: &str) -> bool {
        false
    }

    /// Fails if there is a sign that `path`, be it there or not, is not as it was at the opening.
    fn confirm(&self, path: &str) -> Result<()>;

    /// A text that names the version of a file that has been read, the same on every machine.
    fn version(&self, path: &str) -> Option<String>;

    /// A text that names the versions of all files that have been read, if they have any.
    fn versions(&self) -> Option<String>;

    /// The files that have been read or found absent since the last call, with their versions. The
    /// first call starts the record. An archive has none, as its own version covers its members.
    fn newly_read(&self) -> Vec<(String, Option<String>)> {
        Vec::new()
    }

    /// Who may read all that has been read or listed so far.
    fn audience(&self) -> Audience {
        Audience::Everyone
    }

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

    /// See [`Location::is_on_disk`](crate::Location::is_on_disk).
    fn is_on_disk(&self) -> bool {
        false
    }

    /// See [`Location::check`](crate::Location::check).
    fn check(&self, _path: &str, _wanted: u64) -> Result<bool> {
        Ok(false)
    }

    /// Whether ranges of the file come sooner if several are asked for at once.
    fn gains_from_connections(&self, _path: &str) -> bool {
        false
    }

    /// Whether the storage may deny access to a path that is merely a folder or missing. Many web
    /// servers do, and so does a bucket to those who may not list it.
    fn hides_absence(&self) -> bool {
        false
    }

    fn writable(&self) -> Option<&dyn Writable> {
        None
    }
}

/// A bucket, in which an object appears whole or not at all.
pub(crate) trait Writable {
    /// The address of the bucket's server; empty for the cloud's own.
    fn endpoint(&self) -> Result<String>;

    /// How large each part of an upload but the last has to be. This is S3's and Google's limit.
    fn min_part_bytes(&self) -> u64 {
        5 << 20
    }

    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()>;

    /// Puts an object only if there is none, in one step. Returns whether it did.
    fn create(&self, path: &str, bytes: Vec<u8>) -> Result<bool>;

    /// Starts an object that is sent in parts, and returns the upload's ID.
    fn begin_upload(&self, path: &str) -> Result<String>;

    /// Returns the part's ETag. Parts count from zero, up to 10,000 of them, and may be sent in
    /// any order.
    fn put_part(&self, path: &str, upload: &str, index: usize, bytes: Vec<u8>) -> Result<String>;

    /// Makes the object of the first parts, whose `etags` these are. Any others are dropped.
    fn complete_upload(&self, path: &str, upload: &str, etags: Vec<String>) -> Result<()>;

    fn abort_upload(&self, path: &str, upload: &str) -> Result<()>;

    fn delete(&self, path: &str) -> Result<()>;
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

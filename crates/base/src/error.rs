//! The one error type.

use crate::options::FORCE;
use std::{fmt, io, sync::Arc};

use crate::redact;

const CHANGED: &str = "the file changed or was deleted while it was being read";

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in which file, and for which leaf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    cause: String,
    file: Option<String>,
    leaf: Option<String>,
    /// For a file that is cut off, how long it has to be at least.
    needed: Option<u64>,
}

/// The sorts of [`Error`] that a caller may treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is nothing at the location.
    NotFound,
    /// Something is at the destination already.
    Exists,
    /// The checkpoint has no such leaf, step or item.
    NoSuchKey,
    /// A part of the checkpoint is missing, cut off or corrupt.
    Damaged,
    /// The checkpoint may be sound, but it uses a feature that we lack or exceeds a limit.
    Unsupported,
    /// The request makes no sense, or the location holds no checkpoint.
    Invalid,
    /// The file system or the server refuses access.
    Denied,
    /// The file system or the network failed.
    Io,
    /// The job was cancelled, or its progress callback asked to stop.
    Interrupted,
}

impl Error {
    /// An error that names no file or leaf yet.
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Error {
        let cause = one_line(cause);
        Error(Arc::new(Details { kind, cause, file: None, leaf: None, needed: None }))
    }

    #[doc(hidden)]
    pub fn damaged(cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Damaged, cause)
    }

    #[doc(hidden)]
    pub fn unsupported(cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Unsupported, cause)
    }

    #[doc(hidden)]
    pub fn invalid(cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Invalid, cause)
    }

    #[doc(hidden)]
    pub fn cut_off(size: u64, needed: u64) -> Error {
        let mut error = Error::damaged(format!("the file is cut off at {size} of {needed} bytes"));
        Arc::make_mut(&mut error.0).needed = Some(needed);
        error
    }

    /// For a file that is cut off, how long it has to be at least.
    #[doc(hidden)]
    pub fn needed_bytes(&self) -> Option<u64> {
        self.0.needed
    }

    /// This error for another leaf that it hits.
    #[doc(hidden)]
    pub fn for_leaf(&self, leaf: &str) -> Error {
        Error(Arc::new(Details { leaf: Some(leaf.to_owned()), ..Details::clone(&self.0) }))
    }

    /// The error for a source that is no longer what was opened. It says nothing of damage.
    #[doc(hidden)]
    pub fn changed() -> Error {
        Error::new(ErrorKind::Io, CHANGED)
    }

    /// Whether this is [`Error::changed`], perhaps with a hint.
    #[doc(hidden)]
    pub fn is_change(&self) -> bool {
        self.kind() == ErrorKind::Io && self.cause().starts_with(CHANGED)
    }

    #[doc(hidden)]
    pub fn exists() -> Error {
        Error::new(ErrorKind::Exists, format!("it exists already; {FORCE} replaces it"))
    }

    #[doc(hidden)]
    pub fn interrupted() -> Error {
        Error::new(ErrorKind::Interrupted, "interrupted")
    }

    #[doc(hidden)]
    pub fn out_of_memory() -> Error {
        Error::new(ErrorKind::Io, "the system gives no more memory")
    }

    /// Names the file, unless one is named already.
    #[doc(hidden)]
    pub fn in_file(mut self, file: impl fmt::Display) -> Error {
        Arc::make_mut(&mut self.0)
            .file
            .get_or_insert_with(|| redact::location(&file.to_string()).into());
        self
    }

    /// Names the leaf, unless one is named already.
    #[doc(hidden)]
    pub fn in_leaf(mut self, leaf: &str) -> Error {
        Arc::make_mut(&mut self.0).leaf.get_or_insert_with(|| leaf.to_owned());
        self
    }

    /// Adds to the cause, such as what to do about it.
    #[doc(hidden)]
    pub fn hint(mut self, hint: impl fmt::Display) -> Error {
        Arc::make_mut(&mut self.0).cause += &format!("; {}", one_line(hint));
        self
    }

    /// Adds indented lines below the cause. Nothing else can start a line in a message.
    #[doc(hidden)]
    pub fn listing(mut self, lines: impl IntoIterator<Item = impl fmt::Display>) -> Error {
        let lines = lines.into_iter().map(|line| format!("\n  {}", one_line(line)));
        Arc::make_mut(&mut self.0).cause.extend(lines);
        self
    }

    /// The sort of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the file and the leaf.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// The file or folder at fault.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The name of the leaf that is hit.
    pub fn leaf(&self) -> Option<&str> {
        self.0.leaf.as_deref()
    }

    /// Whether the checkpoint is to blame, so that its other leaves are still worth trying.
    #[doc(hidden)]
    pub fn is_damaged_or_unsupported(&self) -> bool {
        matches!(self.kind(), ErrorKind::Damaged | ErrorKind::Unsupported)
    }

    /// The error of ours that travelled through an [`io::Read`] inside `error`.
    #[doc(hidden)]
    pub fn inside(error: &io::Error) -> Option<Error> {
        error.get_ref()?.downcast_ref().cloned()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(leaf) = self.leaf() {
            write!(f, "leaf `{}`: ", one_line(leaf))?;
        }
        if let Some(file) = self.file() {
            write!(f, "{}: ", one_line(file))?;
        }
        f.write_str(self.cause())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::inside(&error).unwrap_or_else(|| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                Error::new(ErrorKind::NotFound, "no such file or folder")
            }
            io::ErrorKind::PermissionDenied => Error::new(ErrorKind::Denied, error),
            _ => Error::new(ErrorKind::Io, error),
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        io::Error::other(error)
    }
}

/// `None` in place of the error for something that is not there.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Names come from files, and one with a line break could otherwise forge a line of output. All
/// text of an error passes through here, so this is also where URLs lose their secrets.
fn one_line(text: impl fmt::Display) -> String {
    redact::urls_in(&text.to_string()).replace('\n', "\\n").replace('\r', "\\r")
}

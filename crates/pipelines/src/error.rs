//! Why a job failed.

use std::{fmt::Display, io};

use image::ImageError;
use splashdown_base::ErrorKind;
use splashdown_models::Error as ModelError;

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job failed. Its text is complete, so it has no chain of sources to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A checkpoint or an array file could not be read or written.
    #[error(transparent)]
    Checkpoint(#[from] splashdown_checkpoint::Error),
    /// The model could not be loaded, run or trained.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// The file system failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A file or a request is not one that the job can take.
    #[error("{0}")]
    Input(String),
    /// Another error, with the file or the step that it happened in.
    #[error("{place}: {cause}")]
    In {
        /// Usually a path.
        place: String,
        /// What went wrong there.
        cause: Box<Error>,
    },
    /// Another error, with what the user can do next.
    #[error("{cause}{advice}")]
    Advised {
        /// What went wrong.
        cause: Box<Error>,
        /// The words that follow the cause, starting with their punctuation.
        advice: String,
    },
}

impl Error {
    /// The error itself, without the places and the advice around it.
    pub fn root(&self) -> &Error {
        match self {
            Self::In { cause, .. } | Self::Advised { cause, .. } => cause.root(),
            root => root,
        }
    }

    /// The failure to read or write a checkpoint, if that is the cause.
    pub fn of_checkpoint(&self) -> Option<&splashdown_checkpoint::Error> {
        match self.root() {
            Self::Checkpoint(cause) | Self::Model(ModelError::Checkpoint(cause)) => Some(cause),
            _ => None,
        }
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.of_checkpoint().is_some_and(|cause| cause.kind() == ErrorKind::Interrupted)
    }

    pub(crate) fn advise(self, advice: impl Display) -> Self {
        Self::Advised { cause: self.into(), advice: advice.to_string() }
    }
}

pub(crate) const CUT_OFF: &str = "the file is cut off";
pub(crate) const CARRIES_ON: &str = "; the same command carries on";

impl From<ImageError> for Error {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Self::Input(CUT_OFF.into())
            }
            ImageError::IoError(cause) => Self::Io(cause),
            other => Self::Input(other.to_string()),
        }
    }
}

impl From<splashdown_models::KernelError> for Error {
    fn from(error: splashdown_models::KernelError) -> Self {
        Self::Model(error.into())
    }
}

/// Says where a failure happened.
pub(crate) trait At<T> {
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|cause| Error::In { place: place.to_string(), cause: Box::new(cause.into()) })
    }
}

/// An [`Error::Input`] with this message.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::error::Error::Input(format!($($message)+)) };
}

/// Returns an [`Error::Input`] with this message.
macro_rules! bail {
    ($($message:tt)+) => { return Err($crate::error::invalid!($($message)+)) };
}

/// Returns an [`Error::Input`] with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($message)+);
        }
    };
}

pub(crate) use {bail, ensure, invalid};

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a model could not be loaded, run or trained.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The checkpoint could not be read or written.
    #[error(transparent)]
    Checkpoint(#[from] splashdown_checkpoint::Error),
    /// The checkpoint does not hold the model, or holds one that is not implemented.
    #[error("{0}")]
    Model(String),
    /// An input or a setting does not suit the model.
    #[error("{0}")]
    Input(String),
    /// A result came out as NaN or infinite.
    #[error("{0}")]
    NotFinite(String),
    /// The device could not do the work, for want of memory for instance.
    #[error(transparent)]
    Device(splashdown_kernels::Error),
}

impl From<splashdown_kernels::Error> for Error {
    fn from(error: splashdown_kernels::Error) -> Self {
        use splashdown_kernels::Error as Kernels;
        match error {
            Kernels::Interrupted => splashdown_base::Error::interrupted().into(),
            Kernels::Shape(cause) => Self::Input(cause),
            Kernels::Weights(cause) => match cause.downcast() {
                Ok(cause) => Self::Checkpoint(*cause),
                Err(cause) => Self::Model(cause.to_string()),
            },
            other => Self::Device(other),
        }
    }
}

/// Returns an [`Error::Input`] with this message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Input(format!($($message)+)));
        }
    };
}
pub(crate) use require;

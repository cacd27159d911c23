/// The result of a back end's operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a graph could not be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source of the weights failed.
    #[error(transparent)]
    Weights(Box<dyn std::error::Error + Send + Sync>),
    /// An array, a tensor or a weight is not of the size that it must have.
    #[error("{0}")]
    Shape(String),
    /// The job cannot be made to fit. Nothing has been computed.
    #[error(
        "this size needs at least {} MiB of memory, and {} MiB may be used",
        needed.div_ceil(1 << 20), limit >> 20
    )]
    #[non_exhaustive]
    Memory {
        /// Bytes that the leanest schedule takes.
        needed: usize,
        /// Bytes allowed.
        limit: usize,
    },
    /// The device cannot be used as asked.
    #[error("{0}")]
    Device(String),
    /// The back end's interrupt flag was raised.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// [`Error::Memory`], for splashdown's other crates.
    #[doc(hidden)]
    pub fn memory(needed: usize, limit: usize) -> Self {
        Self::Memory { needed, limit }
    }
}

//! Bounds on what a checkpoint may declare. All lie well above real use, and `docs/limits.md`
//! lists them.

pub use splashdown_base::limits::{METADATA_BYTES, check_depth, check_leaves, check_metadata};
use splashdown_base::{Error, Result};

use crate::dtype::DType;

/// The most axes of an array.
pub const RANK: usize = 64;
/// The most bytes in one array, or in one chunk of it.
pub(crate) const ARRAY_BYTES: u64 = 1 << 50;
/// The most chunks in one array.
pub const CHUNKS: u64 = 1 << 22;

/// The size in bytes of an array, if it is within the limits.
pub fn array_bytes(dtype: DType, shape: &[usize]) -> Result<u64> {
    if shape.len() > RANK {
        let rank = shape.len();
        return Err(Error::unsupported(format!("the array has {rank} axes; the limit is {RANK}")));
    }
    // An empty axis counts as one here, so that no product of any of the axes can overflow later.
    let bound = (shape.iter())
        .try_fold(dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)))
        .filter(|&bytes| bytes as u64 <= ARRAY_BYTES);
    match bound {
        Some(_) if shape.contains(&0) => Ok(0),
        Some(bytes) => Ok(bytes as u64),
        None => Err(Error::unsupported(format!("the shape {shape:?} is over the limit of 1 PiB"))),
    }
}

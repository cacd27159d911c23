//! Bounds on what a checkpoint may declare. All lie well above real use, and `docs/limits.md`
//! lists them.

use crate::{DType, Error, Result};

/// The most bytes in one file of metadata: `_METADATA`, a safetensors header, a pickle.
pub(crate) const METADATA_BYTES: u64 = 2 << 30;
/// The most leaves in a checkpoint.
pub(crate) const LEAVES: usize = 10_000_000;
/// The most keys in a leaf's path.
pub(crate) const DEPTH: usize = 100;
/// The most axes of an array.
pub(crate) const RANK: usize = 64;
/// The most bytes in one array, or in one chunk of it.
pub(crate) const ARRAY_BYTES: u64 = 1 << 50;
/// The most chunks in one array.
pub(crate) const CHUNKS: u64 = 1 << 22;

/// The size in bytes of an array, if it is within the limits.
pub(crate) fn array_bytes(dtype: DType, shape: &[usize]) -> Result<u64> {
    if shape.len() > RANK {
        let rank = shape.len();
        return Err(Error::unsupported(format!("the array has {rank} axes; the limit is {RANK}")));
    }
    // Empty axes count as one, so that no product of any of the sides can overflow.
    let bound = (shape.iter())
        .try_fold(dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)))
        .filter(|&bytes| bytes as u64 <= ARRAY_BYTES);
    match bound {
        Some(_) if shape.contains(&0) => Ok(0),
        Some(bytes) => Ok(bytes as u64),
        None => Err(Error::unsupported(format!("the shape {shape:?} is over the limit of 1 PiB"))),
    }
}

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth > DEPTH {
        return Err(Error::unsupported(format!("the tree nests deeper than the limit of {DEPTH}")));
    }
    Ok(())
}

pub(crate) fn check_leaves(count: usize) -> Result<()> {
    if count > LEAVES {
        return Err(Error::unsupported(format!("the tree has over the limit of {LEAVES} leaves")));
    }
    Ok(())
}

pub(crate) fn check_metadata(bytes: u64) -> Result<()> {
    if bytes > METADATA_BYTES {
        let cause = format!("its metadata takes {bytes} bytes; the limit is {METADATA_BYTES}");
        return Err(Error::unsupported(cause));
    }
    Ok(())
}

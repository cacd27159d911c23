//! Bounds on what a checkpoint's metadata may declare. All lie well above real use, and
//! `docs/limits.md` lists them.

use crate::error::{Error, Result};

/// The most bytes in one file of metadata: `_METADATA`, a safetensors header, a pickle.
pub const METADATA_BYTES: u64 = 2 << 30;
/// The most leaves in a checkpoint.
pub(crate) const LEAVES: usize = 10_000_000;
/// The most keys in a leaf's path.
pub(crate) const DEPTH: usize = 100;

/// Fails if a path has too many keys.
pub fn check_depth(depth: usize) -> Result<()> {
    if depth > DEPTH {
        return Err(Error::unsupported(format!("the tree nests deeper than the limit of {DEPTH}")));
    }
    Ok(())
}

/// Fails if a tree has too many leaves.
pub fn check_leaves(count: usize) -> Result<()> {
    if count > LEAVES {
        return Err(Error::unsupported(format!("the tree has over the limit of {LEAVES} leaves")));
    }
    Ok(())
}

/// Fails if a file of metadata is too large to hold in memory.
pub fn check_metadata(bytes: u64) -> Result<()> {
    if bytes > METADATA_BYTES {
        let cause = format!("its metadata takes {bytes} bytes; the limit is {METADATA_BYTES}");
        return Err(Error::unsupported(cause));
    }
    Ok(())
}

//! Digests of leaves' values, whatever format holds them.

use std::sync::Mutex;

use sha2::{Digest, Sha256};
use splashdown_base::parallel::lock;

use crate::{Leaf, Reader, Result};

/// The SHA-256 of each leaf's C-order, little-endian bytes, in hexadecimal; `None` for a leaf
/// without data. It equals `hashlib.sha256(array.tobytes()).hexdigest()`.
pub fn sha256(leaves: &[Leaf], reader: &Reader) -> Result<Vec<Option<String>>> {
    let digests = Digests::new(leaves);
    reader.in_order(leaves, |leaf, _, bytes| {
        digests.update(leaf, bytes);
        Ok(())
    })?;
    Ok(digests.finish())
}

/// A hasher for each leaf; `None` for a leaf without data.
pub(crate) struct Digests(Vec<Option<Mutex<Sha256>>>);

impl Digests {
    pub fn new(leaves: &[Leaf]) -> Digests {
        Digests(leaves.iter().map(|leaf| leaf.kind().has_data().then(Mutex::default)).collect())
    }

    pub fn update(&self, leaf: usize, bytes: &[u8]) {
        if let Some(hasher) = &self.0[leaf] {
            lock(hasher).update(bytes);
        }
    }

    pub fn finish(self) -> Vec<Option<String>> {
        let hex = |hasher: Mutex<Sha256>| format!("{:x}", lock(&hasher).finalize_reset());
        self.0.into_iter().map(|hasher| hasher.map(hex)).collect()
    }
}

//! Whether two leaves are copies of one another, for rules that may drop only a copy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use splashdown_array::{Leaf, Reader};
use splashdown_base::{Error, Result};

/// Reads both arrays, up to their first difference.
pub(crate) fn same_values(leaf: &Leaf, other: &Leaf) -> Result<bool> {
    let (mut a, mut b) = (leaf.array()?.clone(), other.array()?.clone());
    if a.shape != b.shape {
        return Ok(false);
    }
    if a.dtype != b.dtype {
        a = a.to_f32();
        b = b.to_f32();
    }
    let differs = AtomicBool::new(false);
    let compare = |_, _: &_, parts: &[&[u8]]| {
        if parts[0] == parts[1] {
            return Ok(());
        }
        differs.store(true, Relaxed);
        Err(Error::interrupted())
    };
    let read = Reader::new().in_step(&[leaf.clone().with_array(a)], |_| vec![b.clone()], compare);
    if differs.into_inner() { Ok(false) } else { read.map(|()| true) }
}

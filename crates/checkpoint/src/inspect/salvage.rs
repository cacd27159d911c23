//! Separates the readable leaves of a damaged checkpoint from the others.

use super::verify::verify_leaves;
use crate::{Checkpoint, Depth, Error, Reader, Result};

/// The sound leaves of a damaged checkpoint, and why the others are not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Salvaged {
    /// The leaves that were read to their end without a fault. They can be passed to any writer.
    pub sound: Checkpoint,
    /// One error for each leaf that was left, and each item of a step that is lost, which names it.
    pub left: Vec<Error>,
    /// The damage to the checkpoint as a whole.
    pub problems: Vec<Error>,
}

/// Reads all of `checkpoint` to sort its leaves into sound and damaged ones.
///
/// Open it with [`OpenOptions::salvage`](crate::OpenOptions::salvage) to get the most out of it.
pub fn salvage(checkpoint: &Checkpoint, reader: &Reader) -> Result<Salvaged> {
    let lost_items = checkpoint.origin().lost_items.iter().map(|(name, lost)| lost.for_leaf(name));
    let (mut sound, mut left) = (Vec::new(), Vec::from_iter(lost_items));
    let beside = checkpoint.origin().damage_beside.iter();
    left.extend(beside.filter_map(|(item, error)| Some(error.for_leaf(item.as_ref()?))));
    let verdicts = verify_leaves(checkpoint.leaves(), Depth::Full, reader)?;
    for (leaf, verdict) in checkpoint.leaves().iter().zip(verdicts) {
        match verdict.faults.into_iter().next() {
            Some(fault) => left.push(fault),
            None => sound.push(leaf.clone()),
        }
    }
    let (sound, problems) = checkpoint.with_leaves(sound)?.without_problems();
    Ok(Salvaged { sound, left, problems })
}

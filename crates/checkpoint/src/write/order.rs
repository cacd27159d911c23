//! The order of a result's leaves, for a format that stores no names.

use std::collections::HashMap;

use crate::rules::Reshaped;
use crate::{Checkpoint, Leaf, Result};

/// The names of `result` in the order of the checkpoint at `like`, or else in that of `source`.
/// Those whose place is not known are left out.
pub(super) fn leaf_order(
    source: &Checkpoint,
    result: &Reshaped,
    like: Option<&str>,
) -> Result<Vec<String>> {
    let target = like.map(Checkpoint::open).transpose()?;
    let wanted = target.map_or(Ok(Vec::new()), |target| target.origin().saved_order())?;
    if !wanted.is_empty() {
        return Ok(wanted);
    }
    let saved = source.origin().saved_order()?;
    let places: HashMap<&String, usize> = saved.iter().zip(0..).collect();
    // A leaf keeps its place if its tree only gains or loses a wrapper, such as `params`. Under any
    // other new name it is meant for another tree, whose order may differ.
    let is_below = |long: &str, short: &str| {
        long.strip_suffix(short).is_some_and(|start| start.is_empty() || start.ends_with('.'))
    };
    let placed = |leaf: &Leaf| {
        let name = leaf.name();
        let [old] = &result.history(name)?.sources[..] else { return None };
        let place = *places.get(old).filter(|_| is_below(old, name) || is_below(name, old))?;
        Some((place, name.to_owned()))
    };
    let mut placed: Vec<_> = result.checkpoint.leaves().iter().filter_map(placed).collect();
    placed.sort();
    Ok(placed.into_iter().map(|(_, name)| name).collect())
}

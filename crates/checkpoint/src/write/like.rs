//! Checking a result's names and shapes against another checkpoint.

use splashdown_base::text::Mismatches;

use crate::{Checkpoint, Leaf, Result};

/// Fails with the names and shapes in which `result` differs from `target`. A target of which only
/// metadata is there has no shapes, so then only ranks are compared.
pub(crate) fn check_like(result: &Checkpoint, target: &Checkpoint) -> Result<()> {
    let shape = |leaf: &Leaf| leaf.shape().map(|shape| format!(" {shape:?}")).unwrap_or_default();
    let only_in = |a: &Checkpoint, b: &Checkpoint| -> Vec<String> {
        let absent = a.leaves().iter().filter(|leaf| b.get(leaf.name()).is_none());
        absent.map(|leaf| format!("{}{}", leaf.name(), shape(leaf))).collect()
    };
    let misshapen = result.leaves().iter().filter_map(|ours| {
        let theirs = target.get(ours.name())?;
        let wanted = match (ours.shape(), theirs.shape(), theirs.shard_shape()) {
            (Some(found), Some(wanted), _) if found != wanted => format!("{wanted:?}"),
            (Some(found), None, Some(shard)) if found.len() != shard.len() => {
                format!("of rank {}", shard.len())
            }
            _ if ours.kind().has_data() != theirs.kind().has_data() => {
                format!("of the kind `{}`", theirs.kind().name())
            }
            _ => return None,
        };
        Some(format!("{}{} should be {wanted}", ours.name(), shape(ours)))
    });
    let mismatches = Mismatches {
        missing: only_in(target, result),
        extra: only_in(result, target),
        misshapen: misshapen.collect(),
    };
    mismatches.check(format!("the result is not like {}:", target.info().location))
}

//! Making a result like another checkpoint: checking its names and shapes, and taking its containers.

use splashdown_base::text::Mismatches;

use crate::{Checkpoint, Format, Kind, Leaf, Result};

/// `result` with what `target` knows and a format may have lost: which branches are lists, which
/// `None` is an empty container, and which arrays are PRNG keys.
pub(crate) fn with_containers_of(target: &Checkpoint, result: &Checkpoint) -> Result<Checkpoint> {
    let knows_lists =
        target.origin().has_notes || matches!(target.info().format, Format::Orbax | Format::Pickle);
    let like = |ours: &Leaf| {
        let Ok(theirs) = target.leaf(ours.name()) else { return ours.clone() };
        let mut leaf = ours.clone();
        if knows_lists && theirs.path() != ours.path() {
            leaf = leaf.with_path(theirs.path().to_vec());
        }
        match (ours.kind(), theirs.kind()) {
            (Kind::None, kind @ Kind::Empty(_)) | (Kind::Array, kind @ Kind::PrngKey(_)) => {
                leaf.clone().with_kind(kind.clone()).unwrap_or(leaf)
            }
            _ => leaf,
        }
    };
    result.with_leaves(result.leaves().iter().map(like).collect())
}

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

//! Blocks that are scanned twice: MaxText's newer families also stack the like layers of a block.
//!
//! `STACK.local_layers` has an axis of blocks and then one of layers, and `STACK.global_layer` is
//! the last layer of each block. `layers_remainder.local_layers` has the layers that fill no block.

use std::collections::BTreeMap;

use regex::Regex;
use splashdown_base::{Error, Result};

use super::layout::{DEFAULT_SCAN_AXIS, FINAL_NORM, part, scan_axis};
use crate::rules::state::{State, TrackedLeaf};

const REMAINDER: &str = "layers_remainder";

/// Gives each layer of a block a stack of its own, as the older families have it.
pub(super) fn flatten(state: &mut State, stack: &str, block: usize) -> Result<()> {
    let local = format!("decoder.{stack}.local_layers.");
    let global = format!("decoder.{stack}.global_layer.");
    let rest = format!("decoder.{REMAINDER}.local_layers.");
    let [locals, globals, rests] =
        [&local, &global, &rest].map(|it| state.take(|name| name.starts_with(it)));
    let witnesses: Vec<_> = if globals.is_empty() { &rests } else { &globals }.iter().collect();
    let width = state.shape(FINAL_NORM).ok().and_then(|shape| shape.first().copied());
    let (axis, _) = scan_axis(stack, &witnesses, width, state.options.scan_axis)?;
    for (leaves, prefix, to, axis) in
        [(locals, local, "layers", axis + 1), (rests, rest, REMAINDER, axis)]
    {
        for tracked in leaves {
            let name = tracked.leaf.name();
            let count = tracked.leaf.array()?.shape.get(axis).filter(|&&count| count < block);
            let wrong = || Error::invalid(format!("it is no stack of fewer than {block} layers"));
            for index in 0..*count.ok_or_else(|| wrong().in_leaf(name))? {
                let own = format!("decoder.{to}.layers_{index}.{}", &name[prefix.len()..]);
                state.leaves.push(part(&tracked, axis, index, None)?.renamed(&own));
            }
        }
    }
    for tracked in globals {
        let own =
            format!("decoder.layers.layers_{}.{}", block - 1, &tracked.leaf.name()[global.len()..]);
        state.leaves.push(tracked.renamed(&own));
    }
    Ok(())
}

/// The reverse of [`flatten`]. Returns the names of the stacked leaves.
pub(super) fn nest(state: &mut State, stack: &str, block: usize) -> Result<Vec<String>> {
    let flat = Regex::new(r"^decoder\.(layers|layers_remainder)\.layers_([0-9]{1,6})\.(.+)$");
    let flat = flat.expect("the pattern is ours");
    let mut wholes: BTreeMap<(String, Option<usize>), BTreeMap<usize, TrackedLeaf>> =
        BTreeMap::new();
    for tracked in state.take(|name| flat.is_match(name)) {
        let (_, [from, index, rest]) =
            flat.captures(tracked.leaf.name()).expect("it was taken for that").extract();
        let index: usize = index.parse().expect("six digits fit");
        let key = match from {
            REMAINDER => {
                (format!("decoder.{REMAINDER}.local_layers.{rest}"), Some(DEFAULT_SCAN_AXIS))
            }
            _ if index + 1 == block => (format!("decoder.{stack}.global_layer.{rest}"), None),
            _ => (format!("decoder.{stack}.local_layers.{rest}"), Some(DEFAULT_SCAN_AXIS + 1)),
        };
        wholes.entry(key).or_default().insert(index, tracked);
    }
    let mut names = Vec::new();
    for ((name, axis), parts) in wholes {
        let mut parts: Vec<_> = parts.into_values().collect();
        let whole = match axis {
            Some(axis) => state.stack(parts, axis).map_err(|error| error.in_leaf(&name))?,
            None => parts.remove(0),
        };
        state.leaves.push(whole.renamed(&name));
        names.push(name);
    }
    Ok(names)
}

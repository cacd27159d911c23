//! The ways in which MaxText lays out any family: scanned layers and fused kernels.

use std::collections::BTreeMap;

use regex::Regex;
use splashdown_array::Region;
use splashdown_base::options::SCAN_AXIS;
use splashdown_base::{Error, Result};

use super::{Family, Model, nested};
use crate::rules::state::{State, TrackedLeaf};

pub(crate) const EMBEDDING: &str = "token_embedder.embedding";
pub(super) const HEAD: &str = "decoder.logits_dense.kernel";
pub(super) const FINAL_NORM: &str = "decoder.decoder_norm.scale";
/// Where MaxText stacks scanned layers unless it is told otherwise.
pub(crate) const DEFAULT_SCAN_AXIS: usize = 1;
/// The Flax collection of the routers' biases, which no gradient reaches. Its layers are always
/// stacked on axis 0.
pub(super) const BIAS_COLLECTION: &str = "MoEBiasVar.";
pub(super) const ROUTER_BIAS: &str = ".gate.bias";

/// Unscans the layers and unfuses the projections, so that each has leaves of its own.
pub(crate) fn to_plain(state: &mut State, model: &Model) -> Result<()> {
    if !model.is_of_maxtext() {
        return Ok(());
    }
    let family = &model.family;
    if let Some(stack) = &family.nested {
        nested::flatten(state, stack, family.block)?;
    }
    unscan(state, family.block)?;
    state.map(|tracked| {
        let name = tracked.leaf.name().trim_start_matches(BIAS_COLLECTION).to_owned();
        Ok(tracked.renamed(&name))
    })?;
    refuse_repeats(state, family.block)?;
    unfuse(state)
}

/// The axis on which MaxText stacks the layers of the leaf `name` by default.
pub(super) fn default_scan_axis(name: &str) -> usize {
    if name.starts_with(BIAS_COLLECTION) { 0 } else { DEFAULT_SCAN_AXIS }
}

/// Slices `whole` on `axis` from `start`. Without a `length`, it takes one index and drops the
/// axis.
pub(crate) fn part(
    whole: &TrackedLeaf,
    axis: usize,
    start: usize,
    length: Option<usize>,
) -> Result<TrackedLeaf> {
    let array = whole.leaf.array()?;
    let mut region = array.region();
    region.start[axis] = start;
    region.shape[axis] = length.unwrap_or(1);
    let (slice, Region { mut shape, .. }) = (array.slice(&region)?, region);
    let step = match length {
        Some(length) => format!("{start}:{} of axis {axis}", start + length),
        None => format!("index {start} of axis {axis}"),
    };
    if length.is_none() {
        shape.remove(axis);
    }
    Ok(TrackedLeaf { is_part: true, ..whole.clone().viewed(slice.reshape(&shape)?, step)? })
}

/// Turns each stack, such as `decoder.layers`, into `decoder.layers_0`, `decoder.layers_1` and so on.
///
/// Where layers differ, MaxText scans blocks of them: `layers.layers_j` at index `i` is then layer
/// `i * block + j`, and the layers that fill no block follow in `layers_remainder`.
fn unscan(state: &mut State, block: usize) -> Result<()> {
    let scanned = Regex::new(
        r"^((?:\w+\.)?decoder\.\w*layers)(_remainder)?\.(?:layers_([0-9]{1,4})\.)?(.+)$",
    );
    let scanned = scanned.expect("the pattern is ours");
    let mut stacks: BTreeMap<String, Vec<TrackedLeaf>> = BTreeMap::new();
    for tracked in state.take(|name| scanned.is_match(name)) {
        let stack = scanned.replace(tracked.leaf.name(), "$1").into_owned();
        stacks.entry(stack).or_default().push(tracked);
    }
    let width = state.shape(FINAL_NORM).ok().and_then(|shape| shape.first().copied());
    let choice = state.options.scan_axis.take();
    for (stack, leaves) in stacks {
        let is_stacked = |it: &&TrackedLeaf| !it.leaf.name().contains("_remainder.");
        let stacked: Vec<_> = leaves.iter().filter(is_stacked).collect();
        let (axis, count) = scan_axis(&stack, &stacked, width, choice)?;
        for tracked in &leaves {
            let found = scanned.captures(tracked.leaf.name()).expect("it was taken for that");
            let within: usize = found.get(3).and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
            let name = |index: usize| format!("{stack}_{}.{}", index * block + within, &found[4]);
            if !is_stacked(&tracked) {
                state.leaves.push(tracked.clone().renamed(&name(count)));
                continue;
            }
            for index in 0..count {
                state.leaves.push(part(tracked, axis, index, None)?.renamed(&name(index)));
            }
        }
    }
    Ok(())
}

fn refuse_repeats(state: &State, block: usize) -> Result<()> {
    let mut names: Vec<&str> = state.names().collect();
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::invalid(format!(
            "two layers become {}, so they are not scanned in blocks of {block}, as in this family",
            pair[0]
        ))),
        None => Ok(()),
    }
}

/// Finds the scan axis of `stack` and its number of layers, which no checkpoint records. If both
/// axes fit, the model's `width` decides, or else the user's `choice`.
pub(super) fn scan_axis(
    stack: &str,
    leaves: &[&TrackedLeaf],
    width: Option<usize>,
    choice: Option<usize>,
) -> Result<(usize, usize)> {
    let shapes = leaves.iter().map(|it| Ok(&it.leaf.array()?.shape)).collect::<Result<Vec<_>>>()?;
    let Some(first) = shapes.first() else { return Ok((DEFAULT_SCAN_AXIS, 0)) };
    let fits = |axis: usize| {
        first.get(axis).is_some() && shapes.iter().all(|shape| shape.get(axis) == first.get(axis))
    };
    let axis = match (fits(0), fits(1)) {
        (true, false) => 0,
        (false, true) => 1,
        (true, true) if stack.starts_with(BIAS_COLLECTION) => 0,
        // A layer's norm has the layers on one axis, and the width on the other.
        (true, true) if first[0] != first[1] && width.is_some() => {
            usize::from(Some(first[0]) == width)
        }
        (true, true) => choice.ok_or_else(|| {
            Error::invalid(format!("the layers of `{stack}` may be on axis 0 or on axis 1"))
                .hint(format!("give {SCAN_AXIS}, the run's param_scan_axis, which is 1 by default"))
        })?,
        (false, false) => {
            let cause =
                "the scanned leaves do not have one number of layers on axis 0 or on axis 1";
            return Err(Error::invalid(cause).in_leaf(leaves[0].leaf.name()));
        }
    };
    splashdown_array::limits::check_leaves(first[axis].saturating_mul(leaves.len()))?;
    Ok((axis, first[axis]))
}

/// The reverse of [`unscan`]. Returns the names of the stacked leaves.
pub(super) fn scan(state: &mut State, family: &Family) -> Result<Vec<String>> {
    let block = family.block;
    let plain = Regex::new(r"^((?:\w+\.)?decoder\.\w*layers)_([0-9]{1,6})\.(.+)$")
        .expect("the pattern is ours");
    let mut stacks: BTreeMap<String, Vec<(usize, String, TrackedLeaf)>> = BTreeMap::new();
    for tracked in state.take(|name| plain.is_match(name)) {
        let name = tracked.leaf.name().to_owned();
        let (_, [stack, layer, rest]) =
            plain.captures(&name).expect("it was taken for that").extract();
        let layer = layer.parse().expect("six digits fit");
        stacks.entry(stack.into()).or_default().push((layer, rest.into(), tracked));
    }
    let mut wholes: BTreeMap<String, Vec<TrackedLeaf>> = BTreeMap::new();
    for (stack, mut leaves) in stacks {
        leaves.sort_by_key(|(layer, ..)| *layer);
        let in_blocks = leaves.last().map_or(0, |(last, ..)| (last + 1) / block * block);
        for (layer, rest, tracked) in leaves {
            let inner = if block > 1 { format!("layers_{}.{rest}", layer % block) } else { rest };
            if layer < in_blocks {
                wholes.entry(format!("{stack}.{inner}")).or_default().push(tracked);
            } else {
                state.leaves.push(tracked.renamed(&format!("{stack}_remainder.{inner}")));
            }
        }
    }
    let names = wholes.keys().cloned().collect();
    for (name, parts) in wholes {
        let whole =
            state.stack(parts, default_scan_axis(&name)).map_err(|error| error.in_leaf(&name))?;
        state.leaves.push(whole.renamed(&name));
    }
    family.nested.as_ref().map_or(Ok(names), |stack| nested::nest(state, stack, block))
}

/// Undoes `fused_qkv` and `fused_mlp`.
fn unfuse(state: &mut State) -> Result<()> {
    let fused = Regex::new(r"^(.*\.)(qkv_proj|wi)\.(kernel|bias)$").expect("the pattern is ours");
    for tracked in state.take(|name| fused.is_match(name)) {
        let name = tracked.leaf.name();
        let (_, [module, kind, parameter]) =
            fused.captures(name).expect("it was taken for that").extract();
        // The parts lie on the axis before the last: `[width, 2, hidden]` or `[width, heads, head]`.
        let axis = tracked.leaf.array()?.axis(-2).map_err(|error| error.in_leaf(name))?;
        let total = tracked.leaf.array()?.shape[axis];
        let parts = if kind == "wi" {
            (0..total).map(|index| (format!("wi_{index}"), index, None)).collect()
        } else {
            let heads = state.shape(&format!("{module}out.kernel"))?.first().copied().unwrap_or(0);
            let shared = total.saturating_sub(heads) / 2;
            // The value projection takes the remaining heads, so that none is dropped unnoticed.
            let starts = [("query", 0, heads), ("key", heads, shared)];
            let all = starts.into_iter().chain([(
                "value",
                heads + shared,
                total.saturating_sub(heads + shared),
            )]);
            all.map(|(part, start, length)| (part.to_owned(), start, Some(length)))
                .collect::<Vec<_>>()
        };
        for (own, start, length) in parts {
            let own = part(&tracked, axis, start, length)
                .map(|it| it.renamed(&format!("{module}{own}.{parameter}")));
            state.leaves.push(own.map_err(|error| error.in_leaf(name))?);
        }
    }
    Ok(())
}

//! Splits a stacked leaf into its layers, so that each is measured by itself.

use std::{ops::Range, str::FromStr};

use splashdown_formats::Glob;

use crate::{Checkpoint, Error, Leaf, Region, Result};

/// A longer axis is unlikely to hold layers, and a row for each index would flood the output.
const MAX_LAYERS: usize = 1024;

/// Says that the leaves which match a glob hold their layers along one axis. As text it is
/// `GLOB=AXIS`, such as `*.layers=1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Unstack {
    glob: String,
    axis: isize,
}

impl FromStr for Unstack {
    type Err = Error;

    fn from_str(text: &str) -> Result<Unstack> {
        let parsed = text.rsplit_once('=').and_then(|(glob, axis)| {
            Some(Unstack { glob: glob.trim().into(), axis: axis.trim().parse().ok()? })
        });
        parsed.ok_or_else(|| {
            Error::invalid(format!("`{text}` is not GLOB=AXIS, such as '*.layers=1'"))
        })
    }
}

impl Unstack {
    /// The axis of `leaf` that holds its layers, if it is one of the stacked leaves.
    fn axis_of(&self, leaf: &Leaf) -> Option<usize> {
        let axis = splashdown_array::axis(self.axis, leaf.shape()?.len()).ok()?;
        Glob::new(&self.glob).matches(leaf.name()).then_some(axis)
    }
}

/// The axis that holds the layers of `leaf`, and their number.
pub(super) fn layers(all: &[Unstack], leaf: &Leaf) -> Result<Option<(usize, usize)>> {
    let Some(axis) = all.iter().find_map(|unstack| unstack.axis_of(leaf)) else { return Ok(None) };
    match leaf.array()?.shape[axis] {
        count @ ..=MAX_LAYERS => Ok(Some((axis, count))),
        count => {
            let cause =
                format!("its axis {axis} would be {count} layers; the limit is {MAX_LAYERS}");
            Err(Error::invalid(cause).in_leaf(leaf.name()))
        }
    }
}

/// Fails unless each of `all` suits some leaf of `checkpoint`.
pub(super) fn check(all: &[Unstack], checkpoint: &Checkpoint) -> Result<()> {
    let sound = || checkpoint.leaves().iter().filter(|leaf| leaf.fault().is_none());
    if let Some(Unstack { glob, axis }) =
        all.iter().find(|it| sound().all(|leaf| it.axis_of(leaf).is_none()))
    {
        let cause = format!("no array that matches `{glob}` has an axis {axis}");
        return Err(Error::invalid(cause).in_file(&checkpoint.info().location));
    }
    sound().try_for_each(|leaf| layers(all, leaf).map(drop))
}

/// The runs of `region`'s elements that lie in one layer each, with that layer.
pub(super) fn runs(
    region: &Region,
    axis: Option<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let (first, layers, length) = match axis {
        Some(axis) => {
            (region.start[axis], region.shape[axis], region.shape[axis + 1..].iter().product())
        }
        None => (0, 1, region.len()),
    };
    (0..region.len() / length)
        .map(move |run| (first + run % layers, run * length..(run + 1) * length))
}

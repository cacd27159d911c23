//! Leaves that hold parts of unequal sizes side by side.
//!
//! An equation cuts an axis only evenly. So such a leaf is cut first, or put together last, and the
//! equations name its parts `NAME:0`, `NAME:1` and so on.

use serde::Deserialize;
use splashdown_base::{Error, Result};

use super::{Direction, Expression, Side, Sizes};
use crate::rules::state::{State, TrackedLeaf};

/// The axis along which the parts lie.
const PARTS: &str = "parts";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JoinedFields {
    left: Option<String>,
    right: Option<String>,
    parts: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Joined {
    /// The direction in which this leaf is an input.
    pub(super) given_in: Direction,
    pub(super) side: Side,
    /// The leaf's axis that ends in [`PARTS`].
    axis: usize,
    parts: Vec<Expression>,
}

impl JoinedFields {
    pub(super) fn parse(self) -> Result<Joined> {
        let (given_in, text) = match (self.left, self.right) {
            (Some(left), None) => (Direction::Inverse, left),
            (None, Some(right)) => (Direction::Forward, right),
            _ => return Err(Error::invalid("a joined leaf has either `left` or `right`")),
        };
        let side: Side = text.parse()?;
        let axis = side.dims.iter().position(|axes| axes.last().is_some_and(|it| it == PARTS));
        let axis = axis.filter(|_| !self.parts.is_empty()).ok_or_else(|| {
            Error::invalid(format!(
                "`{text}` needs a list of parts, and an axis that ends in `{PARTS}`"
            ))
        })?;
        let parts = self.parts.iter().map(|part| part.parse()).collect::<Result<_>>()?;
        Ok(Joined { given_in, side, axis, parts })
    }
}

impl Joined {
    /// `shape` with the axis of the parts replaced by `dims`.
    fn with_dims(&self, shape: &[usize], dims: &[usize]) -> Vec<usize> {
        [&shape[..self.axis], dims, &shape[self.axis + 1..]].concat()
    }
}

impl Sizes<'_> {
    /// How many times the parts repeat along their axis, and the length of each.
    fn layout(&self, joined: &Joined) -> Result<(usize, Vec<usize>)> {
        let outer = joined.side.dims[joined.axis].iter().filter(|axis| *axis != PARTS);
        let repeats =
            self.lengths(outer.map(String::as_str))?.into_iter().fold(1, usize::saturating_mul);
        let lengths = joined.parts.iter().map(|part| self.whole_number(part));
        Ok((repeats, lengths.collect::<Result<_>>()?))
    }

    /// Cuts each joined leaf on the input side into its parts.
    pub fn cut_joined(&self, state: &mut State, direction: Direction) -> Result<()> {
        for joined in self.table.joined.iter().filter(|it| it.given_in == direction) {
            let pattern = self.pattern(&joined.side.name);
            for whole in state.take(|name| pattern.is_match(name)) {
                let parts = self.cut(joined, &whole);
                state.leaves.extend(parts.map_err(|error| error.in_leaf(whole.leaf.name()))?);
            }
        }
        Ok(())
    }

    fn cut(&self, joined: &Joined, whole: &TrackedLeaf) -> Result<Vec<TrackedLeaf>> {
        let (repeats, lengths) = self.layout(joined)?;
        let (array, total) = (whole.leaf.array()?, lengths.iter().sum::<usize>());
        if array.shape.get(joined.axis) != Some(&repeats.saturating_mul(total)) {
            let (found, wanted) = (&array.shape, joined.side.shape_text());
            return Err(Error::invalid(format!(
                "it is {found:?}, not {wanted} with parts of {lengths:?}"
            )));
        }
        let apart = array.reshape(&joined.with_dims(&array.shape, &[repeats, total]))?;
        let mut region = apart.region();
        let mut parts = Vec::new();
        for (index, length) in lengths.into_iter().enumerate() {
            region.shape[joined.axis + 1] = length;
            let part = apart
                .slice(&region)?
                .reshape(&joined.with_dims(&array.shape, &[repeats * length]))?;
            region.start[joined.axis + 1] += length;
            let part = TrackedLeaf {
                is_part: true,
                ..whole.clone().viewed(part, format!("part {index}"))?
            };
            parts.push(part.renamed(&format!("{}:{index}", whole.leaf.name())));
        }
        Ok(parts)
    }

    /// Puts together each joined leaf on the output side.
    pub(super) fn join_parts(&self, state: &mut State, direction: Direction) -> Result<()> {
        for joined in self.table.joined.iter().filter(|it| it.given_in != direction) {
            let pattern = self.pattern(&joined.side.name);
            let wholes = state.names().filter_map(|name| name.strip_suffix(":0"));
            let wholes: Vec<_> =
                wholes.filter(|it| pattern.is_match(it)).map(str::to_owned).collect();
            for name in wholes {
                let whole =
                    self.join(joined, &name, state).map_err(|error| error.in_leaf(&name))?;
                state.leaves.push(whole.renamed(&name));
            }
        }
        Ok(())
    }

    fn join(&self, joined: &Joined, name: &str, state: &mut State) -> Result<TrackedLeaf> {
        let (repeats, lengths) = self.layout(joined)?;
        let mut parts = Vec::new();
        for (index, &length) in lengths.iter().enumerate() {
            let own = format!("{name}:{index}");
            let part = state.take(|name| name == own).pop();
            let part = part.filter(|it| it.leaf.shape().is_some_and(|it| it.len() > joined.axis));
            let part =
                part.ok_or_else(|| Error::invalid(format!("no equation makes its part {index}")))?;
            let array = part.leaf.array()?;
            let apart = array.reshape(&joined.with_dims(&array.shape, &[repeats, length]))?;
            parts.push(part.with_view(apart)?);
        }
        let whole = state.concatenate(parts, joined.axis + 1)?;
        let array = whole.leaf.array()?;
        let mut shape = array.shape.to_vec();
        let total = shape.remove(joined.axis + 1);
        shape[joined.axis] *= total;
        let merged = array.reshape(&shape)?;
        whole.with_view(merged)
    }
}

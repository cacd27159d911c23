//! One leaf to several and back: split, unstack, concat and stack.

use std::collections::{BTreeMap, BTreeSet};

use splashdown_array::{LazyArray, Leaf, axis, limits};
use splashdown_base::{Error, Result};

use super::pattern::Pattern;
use super::state::{State, TrackedLeaf};

/// How a leaf is divided into parts along an axis.
#[derive(Clone, Debug)]
pub(crate) struct SplitSpec {
    pub axis: isize,
    /// Whether the parts lack the axis, as in stacking and unstacking.
    pub is_stack: bool,
    /// The parts' names in order; by default 0, 1, 2 and so on.
    pub parts: Option<Vec<String>>,
    pub sizes: Option<Vec<usize>>,
}

impl SplitSpec {
    /// The parts of all `leaves`. One without data, such as a bias that is `None`, is repeated in
    /// each part, or else stays as it is if the arrays differ in their number of parts.
    pub fn split_all(
        &self,
        leaves: Vec<TrackedLeaf>,
        pattern: &Pattern,
    ) -> Result<Vec<TrackedLeaf>> {
        let (arrays, others): (Vec<_>, Vec<_>) =
            leaves.into_iter().partition(|it| it.leaf.kind().has_data());
        let mut all = Vec::new();
        let mut counts = BTreeSet::new();
        for whole in arrays {
            let name = whole.leaf.name().to_owned();
            let parts = self.split(whole, pattern).map_err(|error| error.in_leaf(&name))?;
            counts.insert(parts.len());
            all.extend(parts);
        }
        let [count] = Vec::from_iter(counts)[..] else { return Ok([all, others].concat()) };
        limits::check_leaves(count.saturating_mul(others.len()))?;
        for whole in others {
            let name = |index| pattern.rename(whole.leaf.name(), &self.name(index));
            let part = |index| TrackedLeaf { is_part: true, ..whole.clone().renamed(&name(index)) };
            all.extend((0..count).map(part));
        }
        Ok(all)
    }

    /// The parts of `whole`, under the names that `pattern` gives them.
    fn split(&self, whole: TrackedLeaf, pattern: &Pattern) -> Result<Vec<TrackedLeaf>> {
        let array = whole.leaf.array()?;
        let axis = array.axis(self.axis)?;
        let mut region = array.region();
        let part = |(index, size): (usize, usize)| {
            region.shape[axis] = size;
            let mut part = array.slice(&region)?;
            let start = region.start[axis];
            region.start[axis] += size;
            let mut step = format!("{start}:{} of axis {axis}", start + size);
            if self.is_stack {
                part = part.reshape(&[&part.shape[..axis], &part.shape[axis + 1..]].concat())?;
                step = format!("index {index} of axis {axis}");
            }
            let name = pattern.rename(whole.leaf.name(), &self.name(index));
            Ok(TrackedLeaf { is_part: true, ..whole.clone().viewed(part, step)?.renamed(&name) })
        };
        self.sizes_along(axis, &array.shape)?.into_iter().enumerate().map(part).collect()
    }

    /// Joins each group of `leaves` that `pattern` renames to the same name.
    pub fn join(
        &self,
        leaves: Vec<TrackedLeaf>,
        pattern: &Pattern,
        state: &mut State,
    ) -> Result<Vec<TrackedLeaf>> {
        let mut wholes: BTreeMap<String, Vec<TrackedLeaf>> = BTreeMap::new();
        for tracked in leaves {
            wholes.entry(pattern.rename(tracked.leaf.name(), "")).or_default().push(tracked);
        }
        let whole = |(name, leaves): (String, Vec<TrackedLeaf>)| {
            let joined =
                self.in_order(leaves, pattern).and_then(|parts| self.concatenate(parts, state));
            joined.map(|tracked| tracked.renamed(&name)).map_err(|error| error.in_leaf(&name))
        };
        wholes.into_iter().map(whole).collect()
    }

    fn name(&self, index: usize) -> String {
        self.parts.as_ref().map_or_else(|| index.to_string(), |parts| parts[index].clone())
    }

    /// The length of each part, if together they make up `axis` of `shape`.
    fn sizes_along(&self, axis: usize, shape: &[usize]) -> Result<Vec<usize>> {
        let dim = shape[axis];
        let named = self.parts.as_ref().map(Vec::len);
        let count = if self.is_stack { dim } else { named.unwrap_or(1) };
        limits::check_leaves(count)?;
        let sizes = self.sizes.clone().unwrap_or_else(|| vec![dim / count.max(1); count]);
        let total = sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size));
        let count = named.unwrap_or(sizes.len());
        if total == Some(dim) && count == sizes.len() && count > 0 {
            return Ok(sizes);
        }
        let parts = match &self.sizes {
            Some(sizes) => format!("parts of {sizes:?}"),
            None => "equal parts".into(),
        };
        Err(Error::invalid(format!("axis {axis} of {shape:?} does not fall into {count} {parts}")))
    }

    /// Sorts the parts of one leaf. Fails if a part is missing or repeated.
    fn in_order(
        &self,
        mut leaves: Vec<TrackedLeaf>,
        pattern: &Pattern,
    ) -> Result<Vec<TrackedLeaf>> {
        let position = |tracked: &TrackedLeaf| {
            let part = pattern.part_in(tracked.leaf.name());
            match &self.parts {
                Some(parts) => parts.iter().position(|known| known == part),
                None => part.parse().ok(),
            }
        };
        if let Some(stray) = leaves.iter().find(|tracked| position(tracked).is_none()) {
            let wanted = match self.parts {
                Some(_) => "one of `parts`",
                None => "a number, and there is no `parts`",
            };
            let name = stray.leaf.name();
            return Err(Error::invalid(format!("the part in `{name}` is not {wanted}")));
        }
        leaves.sort_by_cached_key(position);
        if let Some(pair) = leaves.windows(2).find(|pair| position(&pair[0]) == position(&pair[1]))
        {
            let [a, b] = [0, 1].map(|index| pair[index].leaf.name());
            return Err(Error::invalid(format!("`{a}` and `{b}` are the same part of it")));
        }
        let count = self.parts.as_ref().map_or(leaves.len(), Vec::len);
        match (0..count).find(|&index| leaves.get(index).and_then(position) != Some(index)) {
            Some(lost) => Err(Error::invalid(format!("its part {} is missing", self.name(lost)))),
            None => Ok(leaves),
        }
    }

    /// Concatenates or stacks `parts` in the given order.
    pub fn concatenate(
        &self,
        mut parts: Vec<TrackedLeaf>,
        state: &mut State,
    ) -> Result<TrackedLeaf> {
        // Rounding can stay deferred only if all parts have the same pending arithmetic and type.
        let Some(TrackedLeaf { pending, narrow, .. }) = parts.first() else {
            return Err(Error::invalid("there is nothing to join"));
        };
        if parts.iter().any(|part| (&part.pending, &part.narrow) != (pending, narrow)) {
            parts = parts.into_iter().map(|part| part.settled(state)).collect::<Result<_>>()?;
        }
        let kind = parts[0].leaf.kind();
        if !kind.has_data() && parts.iter().all(|part| part.leaf.kind() == kind) {
            return Ok(made_of(parts[0].clone(), &parts));
        }
        let first = parts[0].leaf.array()?;
        let axis = axis(self.axis, first.shape.len() + usize::from(self.is_stack))?;
        let piece = |part: &TrackedLeaf| {
            let array = part.leaf.array()?;
            let fits = |(at, (a, b))| a == b || (at == axis && !self.is_stack);
            let same_dims = array.shape.iter().zip(&*first.shape).enumerate().all(fits);
            let same_type = (array.dtype, part.leaf.kind()) == (first.dtype, parts[0].leaf.kind());
            if !same_type || !same_dims || array.shape.len() != first.shape.len() {
                let describe = |leaf: &Leaf, array: &LazyArray| {
                    format!("`{}` ({} {:?})", leaf.name(), array.dtype, array.shape)
                };
                let a = describe(&parts[0].leaf, first);
                let b = describe(&part.leaf, array);
                return Err(Error::invalid(format!("its parts {a} and {b} do not fit together")));
            }
            if self.is_stack {
                array.reshape(&[&array.shape[..axis], &[1], &array.shape[axis..]].concat())
            } else {
                Ok(array.clone())
            }
        };
        let array = LazyArray::concat(parts.iter().map(piece).collect::<Result<_>>()?, axis)?;
        let verb = if self.is_stack { "stack" } else { "concatenate" };
        let step = format!("{verb} {} on axis {axis}", parts.len());
        Ok(made_of(parts[0].clone().viewed(array, step)?, &parts))
    }
}

/// `whole`, with the sources of all its `parts`.
fn made_of(mut whole: TrackedLeaf, parts: &[TrackedLeaf]) -> TrackedLeaf {
    whole.history.sources = parts.iter().flat_map(|part| part.history.sources.clone()).collect();
    whole.history.sources.dedup();
    whole.is_part = parts.iter().any(|part| part.is_part);
    whole
}

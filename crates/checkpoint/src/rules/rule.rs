//! What one rule does.

use std::collections::BTreeMap;

use super::cast;
use super::pattern::Pattern;
use super::presets::Preset;
use super::state::{Item, State};
use crate::array::Array;
use crate::error::some_of;
use crate::spelling::parse_slice;
use crate::{DType, Error, Kind, Leaf, Result};

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// Where it was written, for messages.
    pub label: String,
    pub pattern: Pattern,
    pub action: Action,
    pub rank: Option<usize>,
    /// Whether it may match nothing.
    pub optional: bool,
    pub note: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Rename,
    Keep,
    Drop,
    Refuse(String),
    Preset(Preset),
    Cast(DType),
    Scale(f64),
    Add(f64),
    Transpose(Vec<isize>),
    Reshape(Vec<isize>),
    Flip(Vec<isize>),
    Slice(String),
    Split(Cutting),
    Join(Cutting),
}

/// How a whole falls into parts along an axis.
#[derive(Clone, Debug)]
pub(super) struct Cutting {
    pub axis: isize,
    /// Whether the axis is the whole's alone, as with stacked layers.
    pub own_axis: bool,
    /// The parts' names in order; by default 0, 1, 2 and so on.
    pub parts: Option<Vec<String>>,
    pub sizes: Option<Vec<usize>>,
}

impl Action {
    pub fn cast(dtype: DType) -> Result<Action> {
        match dtype.is_float() {
            true => Ok(Action::Cast(dtype)),
            false => Err(Error::invalid(format!(
                "only floating-point types can be cast to, not {dtype}"
            ))),
        }
    }
}

impl Rule {
    pub fn new(label: String, pattern: Pattern, action: Action) -> Rule {
        Rule { label, pattern, action, rank: None, optional: false, note: None }
    }

    pub fn only_casts(&self) -> bool {
        matches!(self.action, Action::Cast(_)) && !self.pattern.renames()
    }

    fn selects(&self, leaf: &Leaf) -> bool {
        // A leaf whose type is lost may be one to cast, and must not pass in silence.
        let may_be_float = *leaf.kind() == Kind::Array && leaf.dtype().is_none_or(DType::is_float);
        self.pattern.matches(leaf.name())
            && self.rank.is_none_or(|rank| {
                leaf.shape().or(leaf.shard_shape()).map(<[_]>::len) == Some(rank)
            })
            && (may_be_float || !matches!(self.action, Action::Cast(_)))
    }

    pub fn apply(&self, state: &mut State) -> Result<()> {
        if let Action::Preset(preset) = self.action {
            return preset.apply(state);
        }
        let selected = || state.items.iter().filter(|item| self.selects(&item.leaf));
        let (count, names) = (selected().count(), selected().map(|item| item.leaf.name()));
        match (&self.action, count) {
            (_, 0) if self.optional => return Ok(()),
            (Action::Cast(_), 0) => {
                return Err(Error::invalid("it matches no floating-point array"));
            }
            (_, 0) => {
                let hint = format!("at that point the names are {}", some_of(state.names()));
                return Err(Error::invalid("it matches no leaf").hint(hint));
            }
            (Action::Refuse(why), _) => {
                return Err(Error::invalid(format!("{}: {why}", some_of(names))));
            }
            _ => {}
        }
        if let Some(note) = &self.note {
            let first = selected().next().map_or("", |item| item.leaf.name());
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            state.result.notes.push(format!("{first}{others}: {note}"));
        }
        match self.action {
            Action::Drop => {
                state.leave_out(&format!("dropped by {}", self.label), |leaf| self.selects(leaf))
            }
            Action::Keep => {
                state.leave_out(&format!("not kept by {}", self.label), |leaf| !self.selects(leaf))
            }
            _ => {}
        }
        let selected: Vec<Item> =
            state.items.extract_if(.., |item| self.selects(&item.leaf)).collect();
        if let Action::Join(cutting) = &self.action {
            state.items.extend(self.join(selected, cutting)?);
            return Ok(());
        }
        for item in selected {
            let name = item.leaf.name().to_owned();
            let made = match &self.action {
                Action::Split(cutting) => self.split(item, cutting),
                _ => self
                    .change(item, state)
                    .map(|item| vec![item.renamed(&self.pattern.rename(&name, ""))]),
            };
            state.items.extend(made.map_err(|error| error.in_leaf(&name))?);
        }
        Ok(())
    }

    fn change(&self, item: Item, state: &mut State) -> Result<Item> {
        if matches!(self.action, Action::Rename | Action::Keep) {
            return Ok(item);
        }
        let array = item.leaf.array()?;
        let axes =
            |axes: &[isize]| axes.iter().map(|&axis| array.axis(axis)).collect::<Result<Vec<_>>>();
        let mut counter = || state.overflow_counter(&item.leaf);
        let (array, step) = match self.action {
            Action::Cast(dtype) if dtype == array.dtype => return Ok(item),
            Action::Cast(dtype) => {
                (cast::to(array, dtype, counter()), format!("cast from {}", array.dtype))
            }
            Action::Scale(factor) => {
                (cast::scaled(array, factor, counter())?, format!("scale by {factor}"))
            }
            Action::Add(term) => (cast::shifted(array, term, counter())?, format!("add {term}")),
            Action::Transpose(ref order) => {
                (array.transpose(&axes(order)?)?, format!("transpose {order:?}"))
            }
            Action::Reshape(ref shape) => (
                array.reshape(&resolve(shape, &array.shape)?)?,
                format!("reshape from {:?}", array.shape),
            ),
            Action::Flip(ref which) => (array.flip(&axes(which)?)?, format!("flip {which:?}")),
            Action::Slice(ref text) => {
                let (region, shape) = parse_slice(text, &array.shape)?;
                (
                    array.slice(&region)?.reshape(&shape)?,
                    format!("slice [{text}] of {:?}", array.shape),
                )
            }
            _ => unreachable!("the other actions do not turn one leaf into one"),
        };
        item.viewed(array, step)
    }

    fn split(&self, item: Item, cutting: &Cutting) -> Result<Vec<Item>> {
        let array = item.leaf.array()?;
        let axis = array.axis(cutting.axis)?;
        let (side, named) = (array.shape[axis], cutting.parts.as_ref().map(Vec::len));
        let count = if cutting.own_axis { side } else { named.unwrap_or(1) };
        crate::limits::check_leaves(count)?;
        let sizes = cutting.sizes.clone().unwrap_or_else(|| vec![side / count.max(1); count]);
        let total = sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size));
        if total != Some(side)
            || sizes.is_empty()
            || named.is_some_and(|named| named != sizes.len())
        {
            let parts = cutting
                .sizes
                .as_ref()
                .map_or("equal parts".into(), |sizes| format!("parts of {sizes:?}"));
            let count = named.unwrap_or(sizes.len());
            return Err(Error::invalid(format!(
                "axis {axis} of {:?} does not fall into {count} {parts}",
                array.shape
            )));
        }
        let mut region = array.region();
        let part = |(index, size): (usize, usize)| {
            region.shape[axis] = size;
            let mut part = array.slice(&region)?;
            let start = region.start[axis];
            region.start[axis] += size;
            let mut step = format!("{start}:{} of axis {axis}", start + size);
            if cutting.own_axis {
                part = part.reshape(&[&part.shape[..axis], &part.shape[axis + 1..]].concat())?;
                step = format!("index {index} of axis {axis}");
            }
            let name = self.pattern.rename(item.leaf.name(), &cutting.name(index));
            Ok(Item { is_part: true, ..item.clone().viewed(part, step)?.renamed(&name) })
        };
        sizes.into_iter().enumerate().map(part).collect()
    }

    fn join(&self, items: Vec<Item>, cutting: &Cutting) -> Result<Vec<Item>> {
        let mut wholes: BTreeMap<String, Vec<Item>> = BTreeMap::new();
        for item in items {
            wholes.entry(self.pattern.rename(item.leaf.name(), "")).or_default().push(item);
        }
        let whole = |(name, items): (String, Vec<Item>)| {
            let joined = self.in_order(items, cutting).and_then(|parts| cutting.join(parts));
            joined.map(|item| item.renamed(&name)).map_err(|error| error.in_leaf(&name))
        };
        wholes.into_iter().map(whole).collect()
    }

    /// The parts of one whole in their order, if each is there once.
    fn in_order(&self, mut items: Vec<Item>, cutting: &Cutting) -> Result<Vec<Item>> {
        let position = |item: &Item| {
            let part = self.pattern.part_in(item.leaf.name());
            match &cutting.parts {
                Some(parts) => parts.iter().position(|known| known == part),
                None => part.parse().ok(),
            }
        };
        if let Some(stray) = items.iter().find(|item| position(item).is_none()) {
            let wanted = if cutting.parts.is_some() {
                "one of `parts`"
            } else {
                "a number, and there is no `parts`"
            };
            return Err(Error::invalid(format!(
                "the part in `{}` is not {wanted}",
                stray.leaf.name()
            )));
        }
        items.sort_by_cached_key(position);
        if let Some(pair) = items.windows(2).find(|pair| position(&pair[0]) == position(&pair[1])) {
            let [a, b] = [0, 1].map(|index| pair[index].leaf.name());
            return Err(Error::invalid(format!("`{a}` and `{b}` are the same part of it")));
        }
        let count = cutting.parts.as_ref().map_or(items.len(), Vec::len);
        match (0..count).find(|&index| items.get(index).and_then(position) != Some(index)) {
            Some(lost) => {
                Err(Error::invalid(format!("its part {} is missing", cutting.name(lost))))
            }
            None => Ok(items),
        }
    }
}

impl Cutting {
    fn name(&self, index: usize) -> String {
        self.parts.as_ref().map_or_else(|| index.to_string(), |parts| parts[index].clone())
    }

    fn join(&self, parts: Vec<Item>) -> Result<Item> {
        let first = parts[0].leaf.array()?;
        let axis = crate::view::axis(self.axis, first.shape.len() + usize::from(self.own_axis))?;
        let piece = |part: &Item| {
            let array = part.leaf.array()?;
            let fits = |(at, (a, b))| a == b || (at == axis && !self.own_axis);
            let same_sides = array.shape.iter().zip(&*first.shape).enumerate().all(fits);
            let same_type = (array.dtype, part.leaf.kind()) == (first.dtype, parts[0].leaf.kind());
            if !same_type || !same_sides || array.shape.len() != first.shape.len() {
                let describe = |leaf: &Leaf, array: &Array| {
                    format!("`{}` ({} {:?})", leaf.name(), array.dtype, array.shape)
                };
                let (a, b) = (describe(&parts[0].leaf, first), describe(&part.leaf, array));
                return Err(Error::invalid(format!("its parts {a} and {b} do not fit together")));
            }
            match self.own_axis {
                true => array.reshape(&[&array.shape[..axis], &[1], &array.shape[axis..]].concat()),
                false => Ok(array.clone()),
            }
        };
        let array = Array::concat(parts.iter().map(piece).collect::<Result<_>>()?, axis)?;
        let verb = if self.own_axis { "stack" } else { "concatenate" };
        let mut whole =
            parts[0].clone().viewed(array, format!("{verb} {} on axis {axis}", parts.len()))?;
        whole.history.sources =
            parts.iter().flat_map(|part| part.history.sources.clone()).collect();
        whole.history.sources.dedup();
        whole.is_part = parts.iter().any(|part| part.is_part);
        Ok(whole)
    }
}

/// `wanted` with the side that a -1 stands for, in an array that now has `shape`.
fn resolve(wanted: &[isize], shape: &[usize]) -> Result<Vec<usize>> {
    let known = wanted.iter().filter(|&&side| side != -1);
    let known = known
        .map(|&side| usize::try_from(side).ok())
        .try_fold(1usize, |all, side| all.checked_mul(side?));
    let rest = known.and_then(|known| shape.iter().product::<usize>().checked_div(known));
    let side = |&side: &isize| if side == -1 { rest } else { usize::try_from(side).ok() };
    let sides = wanted.iter().map(side).collect::<Option<Vec<_>>>();
    let sides = sides.filter(|_| wanted.iter().filter(|&&side| side == -1).count() <= 1);
    sides.ok_or_else(|| Error::invalid(format!("{shape:?} cannot be reshaped to {wanted:?}")))
}

//! Checking leaves against the equations, and making the other side of each as views.

use std::collections::{BTreeSet, HashMap, HashSet};

use splashdown_array::cast::Arithmetic;
use splashdown_array::{Grid, Key, LazyArray, Leaf, Region, limits};
use splashdown_base::text::Mismatches;
use splashdown_base::{Error, Result};

use super::{Direction, Equation, Side, Sizes};
use crate::rules::rule::is_absent;
use crate::rules::state::{State, TrackedLeaf};

/// The name and the value of each index in a leaf's name.
pub(super) type Indices<'a> = Vec<(&'a str, usize)>;

impl Sizes<'_> {
    /// Fails, listing the differences, unless `leaves` are exactly the input side of the equations.
    /// Returns the names of the leaves that the table ignores, and of unused `None` and empty ones.
    pub fn check(&self, leaves: &[&Leaf], direction: Direction) -> Result<HashSet<String>> {
        let mut unused: HashMap<&str, &Leaf> = leaves.iter().map(|it| (it.name(), *it)).collect();
        let (mut missing, mut misshapen) = (Vec::new(), Vec::new());
        for equation in self.equations() {
            let (given, _) = equation.sides(direction);
            let choices = self.choices(&self.table.indices(&given.name));
            // A size may be unknown only because the leaves that would show it are missing.
            if choices.is_err()
                && !leaves.iter().any(|it| self.pattern(&given.name).is_match(it.name()))
            {
                missing.push(given.name.to_string());
                continue;
            }
            for indices in choices? {
                if !self.holds(&equation.filter, &indices)? {
                    continue;
                }
                let name = self.expand_name(&given.name, &indices)?;
                let Some(leaf) = unused.remove(name.as_str()) else {
                    missing.push(name);
                    continue;
                };
                let found = &leaf.array()?.shape;
                let wanted = self.shape(given);
                if wanted.as_ref().is_ok_and(|wanted| **wanted == **found) {
                    continue;
                }
                let why = wanted
                    .map_or_else(|e| format!(", and {}", e.cause()), |it| format!(" = {it:?}"));
                misshapen.push(format!("{name} is {found:?}, not {}{why}", given.shape_text()));
            }
        }
        // If their sizes are unknown, the list below says better what is wrong.
        for (name, _) in self.constants(direction).unwrap_or_default() {
            unused.remove(name.as_str());
        }
        let absent = unused.extract_if(|_, leaf| is_absent(leaf)).map(|(name, _)| name.to_owned());
        let absent: Vec<_> = absent.collect();
        let unused = unused.into_keys().map(str::to_owned).collect::<BTreeSet<_>>().into_iter();
        let (left_out, extra): (Vec<_>, Vec<_>) = unused.partition(|name| self.ignores(name));

        Mismatches { missing, extra, misshapen }.check("the leaves do not fit:")?;
        Ok(left_out.into_iter().chain(absent).collect())
    }

    /// Whether the table leaves out a leaf called `name` that no equation uses.
    pub fn ignores(&self, name: &str) -> bool {
        let mut parts = self.table.ignored.iter().flat_map(|it| self.expand_name(it, &[]));
        parts.any(|part| name.contains(&part))
    }

    /// Replaces the leaves of `state` by the other side of each equation, once all are checked.
    pub fn apply(&self, state: &mut State, direction: Direction) -> Result<()> {
        self.cut_joined(state, direction)?;
        let ignored = self.check(&state.views(), direction)?;
        self.remove_constants(state, direction)?;
        state.leave_out("not a weight of the model", |leaf| ignored.contains(leaf.name()));
        let leaves = std::mem::take(&mut state.leaves).into_iter();
        let mut leaves: HashMap<_, _> = leaves.map(|it| (it.leaf.name().to_owned(), it)).collect();
        for equation in self.equations() {
            let (given, made) = equation.sides(direction);
            let [on_given, on_made] = [given, made].map(|side| self.table.indices(&side.name));
            let (shared, stacked): (Vec<_>, Vec<_>) =
                on_given.iter().partition(|it| on_made.contains(it));
            let split: Vec<_> = on_made.iter().copied().filter(|it| !shared.contains(it)).collect();
            for outer in self.choices(&shared)? {
                if !self.holds(&equation.filter, &outer)? {
                    continue;
                }
                let mut take = |inner: Indices| {
                    let name = self.expand_name(&given.name, &[outer.clone(), inner].concat())?;
                    Ok(leaves.remove(&name).expect("the check found each name once"))
                };
                let parts = self.choices(&stacked)?.map(&mut take).collect::<Result<Vec<_>>>()?;
                let axes: Vec<&str> = stacked.iter().copied().chain(given.axes()).collect();
                let whole = self.stacked(parts, &axes, state)?;
                for inner in self.choices(&split)? {
                    let name =
                        self.expand_name(&made.name, &[outer.clone(), inner.clone()].concat())?;
                    let mut part = self.rearranged(whole.clone(), &axes, &inner, given, made)?;
                    part.leaf = part.leaf.with_path(Key::split(&name));
                    let part = self.computed(part, equation, direction);
                    state.leaves.push(part.map_err(|error| error.in_leaf(&name))?);
                }
            }
        }
        self.add_constants(state, direction)?;
        self.join_parts(state, direction)
    }

    pub(super) fn lengths<'s>(
        &self,
        axes: impl IntoIterator<Item = &'s str>,
    ) -> Result<Vec<usize>> {
        axes.into_iter().map(|axis| self.length(axis)).collect()
    }

    pub(super) fn shape(&self, side: &Side) -> Result<Vec<usize>> {
        let dim = |axes: &Vec<String>| {
            let lengths = self.lengths(axes.iter().map(String::as_str))?;
            Ok(lengths.into_iter().fold(1, usize::saturating_mul))
        };
        side.dims.iter().map(dim).collect()
    }

    /// Every choice of values for `indices`, in C order.
    pub(super) fn choices<'s>(
        &self,
        indices: &[&'s str],
    ) -> Result<impl Iterator<Item = Indices<'s>> + use<'s>> {
        let (indices, counts) = (indices.to_vec(), self.lengths(indices.iter().copied())?);
        limits::check_leaves(
            counts.iter().fold(1, |all: usize, &count| all.saturating_mul(count)),
        )?;
        let grid = Grid { bounds: Region::whole(&counts), cell: vec![1; counts.len()] };
        Ok((0..grid.len()).map(move |at| indices.iter().copied().zip(grid.position(at)).collect()))
    }

    /// Stacks `parts` into one leaf, reshaped to have a separate axis for each of `axes`.
    fn stacked(
        &self,
        parts: Vec<TrackedLeaf>,
        axes: &[&str],
        state: &mut State,
    ) -> Result<TrackedLeaf> {
        let whole = match <[_; 1]>::try_from(parts) {
            Ok([only]) => only,
            Err(parts) => state.stack(parts, 0)?,
        };
        let array = whole.leaf.array()?.reshape(&self.lengths(axes.iter().copied())?)?;
        whole.with_view(array)
    }

    /// Slices `whole` at `indices`, and transposes the slice from `axes` to the shape of `made`.
    pub(super) fn rearranged(
        &self,
        mut whole: TrackedLeaf,
        axes: &[&str],
        indices: &Indices,
        given: &Side,
        made: &Side,
    ) -> Result<TrackedLeaf> {
        let array: &LazyArray = whole.leaf.array()?;
        let position =
            |axis: &str| axes.iter().position(|it| *it == axis).expect("both sides have it");
        let mut region = array.region();
        for &(index, at) in indices {
            (region.start[position(index)], region.shape[position(index)]) = (at, 1);
            whole.history.steps.push(format!("{index} {at}"));
        }
        let order = indices.iter().map(|(index, _)| *index).chain(made.axes()).map(position);
        let array = array.slice(&region)?.transpose(&order.collect::<Vec<_>>())?;
        if given.dims != made.dims {
            whole.history.steps.push(format!("{} to {}", given.shape_text(), made.shape_text()));
        }
        whole.is_part |= !indices.is_empty();
        whole.with_view(array.reshape(&self.shape(made)?)?)
    }

    /// Applies the equation's arithmetic to `leaf`, or its inverse in the inverse direction.
    pub(super) fn computed(
        &self,
        leaf: TrackedLeaf,
        equation: &Equation,
        direction: Direction,
    ) -> Result<TrackedLeaf> {
        let Some((operator, operand)) = &equation.arithmetic else { return Ok(leaf) };
        let value = self.evaluate(operand, &[])?;
        if !value.is_normal() {
            return Err(Error::invalid(format!("`{operand}` is {value}, which cannot be undone")));
        }
        let (arithmetic, verb) = match (operator, direction) {
            ('*', Direction::Forward) | ('/', Direction::Inverse) => {
                (Arithmetic::Scale(value), "times")
            }
            // MaxText's converter multiplies by the reciprocal, so we do too, to match its bits.
            ('*', Direction::Inverse) => (Arithmetic::Scale(1.0 / value), "over"),
            ('/', Direction::Forward) => (Arithmetic::Divide(value), "over"),
            ('+', Direction::Forward) | ('-', Direction::Inverse) => {
                (Arithmetic::Add(value), "plus")
            }
            _ => (Arithmetic::Add(-value), "minus"),
        };
        leaf.followed_by(arithmetic, format!("{verb} {operand}"))
    }
}

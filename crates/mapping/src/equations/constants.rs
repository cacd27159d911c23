//! Leaves that only one side has, and that hold one number throughout.
//!
//! `bias [width] = 0` is such a leaf on the left, and `1 = scale [width]` one on the right. It is
//! made where its side is the output, and checked and left out where its side is the input.

use std::collections::HashMap;
use std::sync::Arc;

use splashdown_array::{DType, Key, Kind, LazyArray, Leaf, Region, cast, limits};
use splashdown_base::{Error, Result};

use super::{Direction, Expression, Side, Sizes};
use crate::rules::compare::same_values;
use crate::rules::state::{State, TrackedLeaf};

#[derive(Clone, Debug)]
pub(crate) struct Constant {
    /// The direction in which this leaf is an input.
    pub given_in: Direction,
    pub side: Side,
    value: f32,
    /// As [`Equation::filter`](super::Equation::filter).
    pub filter: Option<Expression>,
    /// Whether the model never reads it, so that an input may have any values.
    pub is_unused: bool,
}

impl Constant {
    /// Parses `line` if one of its sides is a number. The names start with `prefixes`.
    pub fn parse(line: &str, prefixes: [&str; 2]) -> Result<Option<Constant>> {
        let Some((left, right)) = line.split_once('=') else { return Ok(None) };
        let (left, right) = (left.trim(), right.trim());
        let (given_in, text, value) = match (left.parse(), right.parse()) {
            (Err(_), Ok(value)) => (Direction::Inverse, [prefixes[0], left].concat(), value),
            (Ok(value), Err(_)) => (Direction::Forward, [prefixes[1], right].concat(), value),
            _ => return Ok(None),
        };
        Ok(Some(Constant { given_in, side: text.parse()?, value, filter: None, is_unused: false }))
    }

    /// An array of this value that takes the memory of one block.
    fn filled(&self, dtype: DType, shape: &[usize]) -> Result<LazyArray> {
        const MAX_BLOCKS: usize = 1 << 20;
        const BLOCK: usize = 1 << 18;
        let count = limits::array_bytes(dtype, shape)? as usize / dtype.size();
        if count > BLOCK * MAX_BLOCKS {
            return Err(Error::invalid(format!("{shape:?} is too large for a constant")));
        }
        let length = count.clamp(1, BLOCK);
        let bytes = self.value.to_ne_bytes().repeat(length);
        let block = LazyArray::from_bytes(DType::F32, &[length], bytes)?;
        let blocks = LazyArray::concat(vec![block; count.div_ceil(length).max(1)], 0)?;
        let array = blocks.slice(&Region::whole(&[count]))?.reshape(shape)?;
        Ok(cast::computed(&array, Vec::new(), dtype, Arc::default()))
    }
}

impl<'a> Sizes<'a> {
    /// The constant leaves that are inputs in `direction`, by name.
    pub(super) fn constants(&self, direction: Direction) -> Result<Vec<(String, &'a Constant)>> {
        let mut named = Vec::new();
        let all = self.groups().flat_map(|group| &group.constants);
        for constant in all.filter(|it| it.given_in == direction) {
            for indices in self.choices(&self.table.indices(&constant.side.name))? {
                if self.holds(&constant.filter, &indices)? {
                    named.push((self.expand_name(&constant.side.name, &indices)?, constant));
                }
            }
        }
        Ok(named)
    }

    /// Leaves out the input's constant leaves. Fails if one that the model reads has other values.
    pub fn remove_constants(&self, state: &mut State, direction: Direction) -> Result<()> {
        let constants: HashMap<_, _> = self.constants(direction)?.into_iter().collect();
        for tracked in state.take(|name| constants.get(name).is_some_and(|it| !it.is_unused)) {
            let tracked = tracked.settled(state)?;
            let (leaf, constant) = (&tracked.leaf, constants[tracked.leaf.name()]);
            let expected = constant.filled(DType::F32, &self.shape(&constant.side)?)?;
            let dtype = Some(leaf.array()?.dtype).filter(|it| it.is_float()).unwrap_or(DType::F32);
            let expected = cast::computed(&expected, Vec::new(), dtype, Arc::default());
            if !same_values(leaf, &leaf.clone().with_array(expected))? {
                let (shape, value) = (constant.side.shape_text(), constant.value);
                let cause =
                    format!("it is not {shape} of {value}, and the other side has no place for it");
                return Err(Error::invalid(cause).in_leaf(leaf.name()));
            }
            state.leaves.push(tracked);
        }
        let is_unused = |leaf: &Leaf| constants.get(leaf.name()).is_some_and(|it| it.is_unused);
        state.leave_out("never read by the model", is_unused);
        state.leave_out("a constant", |leaf| constants.contains_key(leaf.name()));
        Ok(())
    }

    /// Adds the output's constant leaves, in the type of the largest floating-point leaf.
    pub fn add_constants(&self, state: &mut State, direction: Direction) -> Result<()> {
        let floats = state.leaves.iter().filter(|it| it.dtype().is_some_and(DType::is_float));
        let largest = floats.max_by_key(|it| it.leaf.elements());
        let dtype = largest.and_then(TrackedLeaf::dtype).unwrap_or(DType::F32);
        for (name, constant) in self.constants(direction.reversed())? {
            let array = self.shape(&constant.side).and_then(|it| constant.filled(dtype, &it));
            let array = array.map_err(|error| error.in_leaf(&name))?;
            let mut made =
                TrackedLeaf::added(Leaf::new(Key::split(&name), Kind::Array, Some(array)));
            made.history.steps.push(format!("filled with {}", constant.value));
            state.leaves.push(made);
        }
        Ok(())
    }
}

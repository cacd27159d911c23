//! LoRA factors through the equations of their weights.
//!
//! On the right, `a` has the axes that the layer sums over and then the rank, and `b` has the rank
//! and then the other axes, in the weight's order. They may be merged or apart. On the left, a
//! weight `[out, in]` has `A [rank, in]` and `B [out, rank]`.

use std::collections::HashMap;

use splashdown_base::{Error, Result};

use super::apply::Indices;
use super::{Direction, Equation, Side, Sizes};
use crate::rules::state::TrackedLeaf;

/// The axis that the two factors share. No table's own axis can have this name.
const RANK: &str = "LoRA rank";

/// The two factors of the weight called `weight`.
pub(crate) struct Pair {
    pub weight: String,
    pub a: TrackedLeaf,
    pub b: TrackedLeaf,
}

/// A leaf on the right whose equation makes matrices on the left.
#[derive(Clone)]
pub(crate) struct Matrix<'a> {
    equation: &'a Equation,
    indices: Indices<'a>,
    /// The leaf's axes that the layer sums over.
    inputs: Vec<&'a str>,
    outputs: Vec<&'a str>,
}

impl<'a> Sizes<'a> {
    /// The leaves on the right that can have factors, by name, whichever conditions hold.
    pub fn matrices(&self) -> Result<HashMap<String, Matrix<'a>>> {
        let mut matrices = HashMap::new();
        for equation @ Equation { left, right, arithmetic, .. } in self.table.equations() {
            let [_, summed] = &left.dims[..] else { continue };
            let (inputs, outputs): (Vec<_>, Vec<_>) =
                right.axes().partition(|axis| summed.iter().any(|it| it == axis));
            let is_linear = arithmetic.as_ref().is_none_or(|(it, _)| ['*', '/'].contains(it));
            let on_right = self.table.indices(&right.name);
            let is_whole = on_right.iter().all(|it| self.table.indices(&left.name).contains(it));
            if !is_linear || !is_whole {
                continue;
            }
            for indices in self.choices(&on_right)? {
                if !self.holds(&equation.filter, &indices)? {
                    continue;
                }
                let name = self.expand_name(&right.name, &indices)?;
                let (inputs, outputs) = (inputs.clone(), outputs.clone());
                matrices.insert(name, Matrix { equation, indices, inputs, outputs });
            }
        }
        Ok(matrices)
    }

    /// Solves for a size that the factors' shapes give. Returns whether it found one.
    pub fn learn(&mut self, matrix: &Matrix<'a>, Pair { a, b, .. }: &Pair) -> bool {
        let [a, b] = [a, b].map(|factor| factor.leaf.shape().unwrap_or_default());
        let inputs = a.iter().rev().skip(1).product();
        let outputs = b.iter().skip(1).product();
        self.solve(&(matrix.inputs.clone(), inputs))
            || self.solve(&(matrix.outputs.clone(), outputs))
    }

    /// The factors of each matrix that the weight of `pair` holds. Fused ones share their `A`.
    pub fn factors(&mut self, matrix: &Matrix<'a>, pair: &Pair) -> Result<Vec<Pair>> {
        let Equation { left, right, .. } = matrix.equation;
        let rank = pair.a.leaf.array()?.shape.last().copied().unwrap_or_default();
        self.settings.insert(RANK.into(), rank as f64);
        let a_axes = [&matrix.inputs[..], &[RANK]].concat();
        let b_axes = [&[RANK], &matrix.outputs[..]].concat();
        let a = self.with_axes(&pair.a, &a_axes)?;
        let b = self.with_axes(&pair.b, &b_axes)?;

        let side = |dims| Side { name: left.name.clone(), dims };
        let apart = |axes: &[&str]| side(axes.iter().map(|&axis| vec![axis.to_owned()]).collect());
        let made_a = side(vec![vec![RANK.into()], left.dims[1].clone()]);
        let made_b = side(vec![left.dims[0].clone(), vec![RANK.into()]]);
        let a = self.rearranged(a, &a_axes, &Vec::new(), &apart(&a_axes), &made_a)?;
        let mut fused = self.table.indices(&left.name);
        fused.retain(|index| right.axes().any(|axis| axis == *index));
        let part = |inner: Indices| {
            let b = self.rearranged(b.clone(), &b_axes, &inner, &apart(&b_axes), &made_b)?;
            Ok(Pair {
                weight: self.expand_name(&left.name, &[matrix.indices.clone(), inner].concat())?,
                a: a.clone(),
                b: self.computed(b, matrix.equation, Direction::Forward)?,
            })
        };
        self.choices(&fused)?.map(part).collect()
    }

    /// `factor` with a separate axis for each of `axes`, some of which it may have merged.
    fn with_axes(&self, factor: &TrackedLeaf, axes: &[&str]) -> Result<TrackedLeaf> {
        let array = factor.leaf.array()?;
        let apart = self.lengths(axes.iter().copied())?;
        let (wanted, found) = (boundaries(&apart), boundaries(&array.shape));
        if found.last() != wanted.last() || found.iter().any(|it| !wanted.contains(it)) {
            let (found, axes) = (&array.shape, axes.join(", "));
            let cause = format!("it is {found:?}, not [{axes}] = {apart:?}");
            return Err(Error::invalid(cause).in_leaf(factor.leaf.name()));
        }
        factor.clone().with_view(array.reshape(&apart)?)
    }
}

/// The number of elements in the first axis, in the first two, and so on, after a 1 for none.
fn boundaries(shape: &[usize]) -> Vec<usize> {
    let product = |count| shape[..count].iter().fold(1, |all: usize, &dim| all.saturating_mul(dim));
    (0..=shape.len()).map(product).collect()
}

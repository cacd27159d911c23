//! Factors that keep an einsum's axes apart, as those of qwix and the gemma library do.
//!
//! `a` has the axes that the layer sums over and then the rank. `b` has the rank and then the
//! weight's other axes. The summed axes are neighbours, and may lie anywhere in the weight.

use splashdown_array::Leaf;
use splashdown_base::{Error, Result};

use super::factors::{Factors, Layout};
use super::merge;
use crate::rules::state::{State, TrackedLeaf};

/// `weight` with the product of `factors` added, whether they are matrices or of this kind.
pub(super) fn merged(
    weight: TrackedLeaf,
    factors: &Factors,
    state: &mut State,
) -> Result<TrackedLeaf> {
    let (a, b) = (&factors.a.array()?.shape, &factors.b.array()?.shape);
    // Two factors with the same number of axes are matrices, or batches of them.
    let are_apart = factors.layout == Layout::Jax && a.len() != b.len();
    let (Some((&rank, summed)), Some((&b_rank, others)), true) =
        (a.split_last(), b.split_first(), are_apart)
    else {
        return merge::merged(weight, factors, state);
    };
    let array = weight.leaf.array()?;
    let fits = |&at: &usize| *array.shape == [&others[..at], summed, &others[at..]].concat();
    let [at] = (0..=others.len()).filter(fits).collect::<Vec<_>>()[..] else {
        let shape = &array.shape;
        return Err(Error::invalid(format!(
            "factors of {a:?} and {b:?} do not make {shape:?} in one way"
        )));
    };
    let reshaped = |factor: &Leaf, shape: [usize; 2]| {
        Result::<_>::Ok(factor.clone().with_array(factor.array()?.reshape(&shape)?))
    };
    let matrices = Factors {
        a: reshaped(&factors.a, [summed.iter().product(), rank])?,
        b: reshaped(&factors.b, [b_rank, others.iter().product()])?,
        ..factors.clone()
    };
    // The summed axes go to the front for the merge, and back afterwards.
    let mut there: Vec<usize> = (0..array.shape.len()).collect();
    let mut back = there.clone();
    there[..at + summed.len()].rotate_left(at);
    back[..at + summed.len()].rotate_right(at);
    let transposed = array.transpose(&there)?;
    let sum = merge::merged(weight.with_view(transposed)?, &matrices, state)?;
    let restored = sum.leaf.array()?.transpose(&back)?;
    sum.with_view(restored)
}

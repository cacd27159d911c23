//! Copying picked elements from a box of an array to their places in the result.

use std::ops::Range;

use super::positions::Positions;
use crate::region::strided;

/// Fewer runs than this are copied before a strided copy has chosen its loops.
const FEWEST_STRIDED: usize = 64;

/// One axis of a copy.
#[derive(Clone)]
pub(super) struct Axis<'a> {
    pub positions: &'a Positions,
    /// The indices of the picks to copy. There is at least one.
    pub picks: Range<usize>,
    /// The bytes between neighbours in the source.
    pub source_stride: usize,
    /// The bytes between neighbours in the result.
    pub out_stride: usize,
}

impl Axis<'_> {
    pub fn first_position(&self) -> usize {
        self.positions.pick(self.picks.start).position
    }

    /// The bytes in the source from the first pick to the last.
    pub fn reach(&self) -> usize {
        (self.positions.span(&self.picks).len() - 1) * self.source_stride
    }
}

/// Bytes that are contiguous in both the source and the result, so that they move as one.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub bytes: usize,
    /// What the axes that it covers add to each offset in the result.
    pub out_offset: usize,
}

/// Takes the last axes off `axes` for as long as their picks make one run.
pub(super) fn split_run<'s, 'a>(
    mut axes: &'s [Axis<'a>],
    item_size: usize,
) -> (&'s [Axis<'a>], Run) {
    let mut run = Run { bytes: item_size, out_offset: 0 };
    while let [outer @ .., last] = axes {
        let is_contiguous = last.positions.step() == Some(1)
            && [last.source_stride, last.out_stride] == [run.bytes; 2];
        if !is_contiguous && last.picks.len() > 1 {
            break;
        }
        run.out_offset += last.positions.pick(last.picks.start).place * last.out_stride;
        run.bytes *= last.picks.len();
        axes = outer;
    }
    (axes, run)
}

/// Copies a run of `bytes` for each combination of picks. `source` starts at the first of them.
pub(super) fn copy(axes: &[Axis], bytes: usize, source: &[u8], out: &mut [u8]) {
    let Some((axis, inner)) = axes.split_first() else {
        return out[..bytes].copy_from_slice(&source[..bytes]);
    };
    if axes.iter().all(|axis| axis.positions.step().is_some()) {
        let first: usize = axes.iter().map(|axis| axis.picks.start * axis.out_stride).sum();
        let stepped = |axis: &Axis| strided::Axis {
            len: axis.picks.len(),
            from: (axis.positions.step().unwrap_or(1) * axis.source_stride) as isize,
            to: axis.out_stride,
        };
        if axes.iter().map(|axis| axis.picks.len()).product::<usize>() >= FEWEST_STRIDED {
            return strided::copy(source, &mut out[first..], bytes, axes.iter().map(stepped));
        }
    }
    match (inner, bytes) {
        ([], 1) => copy_elements::<1>(axis, source, out),
        ([], 2) => copy_elements::<2>(axis, source, out),
        ([], 4) => copy_elements::<4>(axis, source, out),
        ([], 8) => copy_elements::<8>(axis, source, out),
        _ => for_each_pick(axis, |from, to| copy(inner, bytes, &source[from..], &mut out[to..])),
    }
}

/// With the length known, each copy is one instruction and not a call.
fn copy_elements<const N: usize>(axis: &Axis, source: &[u8], out: &mut [u8]) {
    for_each_pick(axis, |from, to| out[to..to + N].copy_from_slice(&source[from..from + N]));
}

/// Visits the offset of each pick in the source and in the result.
#[inline(always)]
fn for_each_pick(axis: &Axis, mut visit: impl FnMut(usize, usize)) {
    let &Axis { positions, ref picks, source_stride, out_stride } = axis;
    if let Some(step) = positions.step() {
        for (index, place) in picks.clone().enumerate() {
            visit(index * step * source_stride, place * out_stride);
        }
        return;
    }
    let first = axis.first_position();
    for pick in picks.clone().map(|index| positions.pick(index)) {
        visit((pick.position - first) * source_stride, pick.place * out_stride);
    }
}

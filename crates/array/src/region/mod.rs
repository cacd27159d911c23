//! Boxes of elements, and where they lie in C order.

mod block;
mod gather;
mod grid;
pub(crate) mod strided;

use std::ops::Range;

pub use block::Block;
pub(crate) use gather::with_buffer;
pub use gather::{gather, gather_signed};
pub use grid::Grid;

/// A box of an array's elements. Bytes that go with a region are always in its own C order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// The first index on each axis.
    pub start: Vec<usize>,
    /// The length on each axis.
    pub shape: Vec<usize>,
}

impl Region {
    /// All of an array of `shape`.
    pub fn whole(shape: &[usize]) -> Region {
        Region { start: vec![0; shape.len()], shape: shape.to_vec() }
    }

    /// The region with one range of indices on each axis.
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<usize>>) -> Region {
        let (start, shape) = ranges.into_iter().map(|range| (range.start, range.len())).unzip();
        Region { start, shape }
    }

    /// The indices on each axis.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + ExactSizeIterator {
        let range = |(&start, &length): (&usize, &usize)| start..start.saturating_add(length);
        self.start.iter().zip(&self.shape).map(range)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there is no element.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    #[doc(hidden)]
    pub fn overlaps(&self, other: &Region) -> bool {
        self.ranges().zip(other.ranges()).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
    }

    #[doc(hidden)]
    pub fn contains(&self, other: &Region) -> bool {
        self.ranges().zip(other.ranges()).all(|(a, b)| a.start <= b.start && b.end <= a.end)
    }

    pub(crate) fn intersect(&self, other: &Region) -> Option<Region> {
        let both = self.ranges().zip(other.ranges());
        let common = both.map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
        self.overlaps(other).then(|| Region::from_ranges(common))
    }

    /// The smallest region that contains both.
    pub(crate) fn hull(&self, other: &Region) -> Region {
        let both = self.ranges().zip(other.ranges());
        Region::from_ranges(both.map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)))
    }

    /// Adds `origin` to the region's start.
    #[doc(hidden)]
    pub fn offset_by(&self, origin: &[usize]) -> Region {
        let start = self.start.iter().zip(origin).map(|(start, origin)| start + origin).collect();
        Region { start, shape: self.shape.clone() }
    }

    /// Subtracts `origin` from the region's start.
    pub(crate) fn relative_to(&self, origin: &[usize]) -> Region {
        let start = self.start.iter().zip(origin).map(|(start, origin)| start - origin).collect();
        Region { start, shape: self.shape.clone() }
    }

    /// The range of C-order offsets in `outer` from this region's first element to its last. The
    /// region is contiguous if the range is as long as the region.
    #[doc(hidden)]
    pub fn span_in(&self, outer: &Region) -> Range<usize> {
        let (mut first, mut last) = (0, 0);
        for (inner, outer) in self.ranges().zip(outer.ranges()) {
            first = first * outer.len() + inner.start - outer.start;
            last = last * outer.len() + inner.end - 1 - outer.start;
        }
        first..last + 1
    }

    /// Whether this region is one contiguous run of the C order of `outer`.
    pub(crate) fn is_run_in(&self, outer: &Region) -> bool {
        self.span_in(outer).len() == self.len()
    }
}

/// The stride of each axis of a C-order array whose elements take `item_size`.
pub fn contiguous_strides(shape: &[usize], item_size: usize) -> Vec<usize> {
    let mut strides = vec![item_size; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The fewest boxes of `shape` that make up `run` of its C order, each with its own run.
pub fn boxes_of(mut run: Range<usize>, shape: &[usize]) -> Vec<(Region, Range<usize>)> {
    let (strides, mut boxes) = (contiguous_strides(shape, 1), Vec::new());
    while !run.is_empty() {
        let start =
            strides.iter().zip(shape).map(|(stride, dim)| run.start / stride % dim).collect();
        let mut region = Region { start, shape: vec![1; shape.len()] };
        let fits = |stride: &usize| run.start.is_multiple_of(*stride) && *stride <= run.len();
        if let Some(axis) = strides.iter().position(fits) {
            region.shape[axis] = (run.len() / strides[axis]).min(shape[axis] - region.start[axis]);
            region.shape[axis + 1..].copy_from_slice(&shape[axis + 1..]);
        }
        let end = run.start + region.len();
        boxes.push((region, run.start..end));
        run.start = end;
    }
    boxes
}

pub(crate) fn permute(values: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|&axis| values[axis]).collect()
}

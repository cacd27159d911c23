//! Boxes of elements, regular grids of them, and copying between them.

use std::ops::Range;

use crate::view::gather;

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

    pub(crate) fn overlaps(&self, other: &Region) -> bool {
        self.ranges().zip(other.ranges()).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
    }

    pub(crate) fn contains(&self, other: &Region) -> bool {
        self.ranges().zip(other.ranges()).all(|(a, b)| a.start <= b.start && b.end <= a.end)
    }

    /// The elements in both, if there are any.
    pub(crate) fn intersect(&self, other: &Region) -> Option<Region> {
        let both = self.ranges().zip(other.ranges());
        let common = both.map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
        self.overlaps(other).then(|| Region::from_ranges(common))
    }

    /// This region, moved up by `origin`.
    pub(crate) fn offset_by(&self, origin: &[usize]) -> Region {
        let start = self.start.iter().zip(origin).map(|(start, origin)| start + origin).collect();
        Region { start, shape: self.shape.clone() }
    }

    /// This region, counted from `origin`.
    pub(crate) fn relative_to(&self, origin: &[usize]) -> Region {
        let start = self.start.iter().zip(origin).map(|(start, origin)| start - origin).collect();
        Region { start, shape: self.shape.clone() }
    }

    /// The elements of `outer`, in its C order, from this region's first to its last. The region
    /// is one contiguous run if that is as many as it has.
    pub(crate) fn span_in(&self, outer: &Region) -> Range<usize> {
        let (mut first, mut last) = (0, 0);
        for (inner, outer) in self.ranges().zip(outer.ranges()) {
            first = first * outer.len() + inner.start - outer.start;
            last = last * outer.len() + inner.end - 1 - outer.start;
        }
        first..last + 1
    }
}

/// Some elements of an array, with their bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// Which elements. Never empty.
    pub region: &'a Region,
    /// Their bytes, in the region's C order.
    pub bytes: &'a [u8],
}

impl Block<'_> {
    /// The bytes that an element takes.
    pub(crate) fn item(&self) -> usize {
        self.bytes.len() / self.region.len()
    }

    /// Copies the elements that lie in `target` to their places in `out`, which holds `target`.
    pub(crate) fn copy_into(&self, target: &Region, out: &mut [u8]) {
        let Some(common) = self.region.intersect(target) else { return };
        let item = self.item();
        // Trailing axes that both sides have whole, and the one before them, make one run.
        let whole = |&axis: &usize| {
            common.shape[axis] == self.region.shape[axis]
                && common.shape[axis] == target.shape[axis]
        };
        let outer = (0..common.shape.len()).rev().find(|axis| !whole(axis)).unwrap_or(0);
        let run = common.shape[outer..].iter().product::<usize>() * item;
        let (from, to) = (strides(&self.region.shape, item), strides(&target.shape, item));
        let source = &self.bytes[common.span_in(self.region).start * item..];
        let out = &mut out[common.span_in(target).start * item..];
        for_each_offset(&common.shape[..outer], &from, &to, &mut |from, to| {
            out[to..to + run].copy_from_slice(&source[from..from + run]);
        });
    }

    /// Calls `take` with the part of this block in `part`, which it contains, copying only if
    /// that is not one run.
    pub(crate) fn with_part<T>(&self, part: &Region, take: impl FnOnce(Block) -> T) -> T {
        let (span, item) = (part.span_in(self.region), self.item());
        if span.len() == part.len() {
            return take(Block {
                region: part,
                bytes: &self.bytes[span.start * item..span.end * item],
            });
        }
        let (source, steps) = (&self.bytes[span.start * item..], strides(&self.region.shape, 1));
        gather(source, item, &part.shape, &steps, |bytes| take(Block { region: part, bytes }))
    }
}

/// The step of each axis in a C-order array whose elements take `item`.
pub(crate) fn strides(shape: &[usize], item: usize) -> Vec<usize> {
    let mut strides = vec![item; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// Visits every index of `shape` in C order, as its offsets under two sets of strides.
pub(crate) fn for_each_offset(
    shape: &[usize],
    a: &[usize],
    b: &[usize],
    visit: &mut impl FnMut(usize, usize),
) {
    fn walk(
        shape: &[usize],
        strides: (&[usize], &[usize]),
        at: (usize, usize),
        visit: &mut impl FnMut(usize, usize),
    ) {
        let step = |index: usize| (at.0 + index * strides.0[0], at.1 + index * strides.1[0]);
        match *shape {
            [] => visit(at.0, at.1),
            [length] => (0..length).map(step).for_each(|(a, b)| visit(a, b)),
            [length, ..] => (0..length).for_each(|index| {
                walk(&shape[1..], (&strides.0[1..], &strides.1[1..]), step(index), visit);
            }),
        }
    }
    walk(shape, (a, b), (0, 0), visit);
}

/// A region cut into equal cells, numbered in C order. The last on an axis may overhang.
#[derive(Clone, Debug)]
pub(crate) struct Grid {
    pub bounds: Region,
    /// The shape of a cell; no side is zero.
    pub cell: Vec<usize>,
}

impl Grid {
    /// Cells that are each one contiguous run of `bounds`, of at most `bytes`.
    pub fn slabs(bounds: Region, item: usize, bytes: usize) -> Grid {
        let mut room = (bytes / item).max(1);
        let mut cell = bounds.shape.clone();
        for side in cell.iter_mut().rev() {
            let whole = (*side).max(1);
            *side = whole.min(room);
            room = (room / whole).max(1);
        }
        Grid { bounds, cell }
    }

    /// The number of cells along each axis.
    pub fn counts(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        self.bounds.shape.iter().zip(&self.cell).map(|(side, cell)| side.div_ceil(*cell))
    }

    pub fn len(&self) -> usize {
        self.counts().product()
    }

    /// The position of cell number `cell` along each axis.
    pub fn position(&self, mut cell: usize) -> Vec<usize> {
        let mut position = vec![0; self.cell.len()];
        for (at, count) in position.iter_mut().zip(self.counts()).rev() {
            (cell, *at) = (cell / count, cell % count);
        }
        position
    }

    /// A cell at its full size, overhang included.
    pub fn full_cell(&self, cell: usize) -> Region {
        let mut start = self.position(cell);
        for (axis, start) in start.iter_mut().enumerate() {
            *start = self.bounds.start[axis] + *start * self.cell[axis];
        }
        Region { start, shape: self.cell.clone() }
    }

    /// A cell without its overhang.
    pub fn clipped_cell(&self, cell: usize) -> Region {
        let mut region = self.full_cell(cell);
        for (axis, bounds) in self.bounds.ranges().enumerate() {
            region.shape[axis] = region.shape[axis].min(bounds.end - region.start[axis]);
        }
        region
    }

    /// The cells that `region`, which lies within the bounds, touches, in ascending order.
    pub fn cells_in(&self, region: &Region) -> Vec<usize> {
        let mut cells = if region.is_empty() { vec![] } else { vec![0] };
        for (axis, (range, count)) in region.ranges().zip(self.counts()).enumerate() {
            let (origin, side) = (self.bounds.start[axis], self.cell[axis]);
            let along = (range.start - origin) / side..(range.end - origin).div_ceil(side);
            let within = |&outer: &usize| along.clone().map(move |at| outer * count + at);
            cells = cells.iter().flat_map(within).collect();
        }
        cells
    }
}

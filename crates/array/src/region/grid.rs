//! Regular grids of regions: chunks, slabs and tiles.

use super::Region;

/// A region cut into equal cells, numbered in C order. The last on an axis may overhang.
#[derive(Clone, Debug)]
pub struct Grid {
    /// The region that is cut.
    pub bounds: Region,
    /// The shape of a cell. No axis has the length zero.
    pub cell: Vec<usize>,
}

impl Grid {
    /// Cells that are each one contiguous run of `bounds`, of at most `bytes`.
    pub fn slabs(bounds: Region, item_size: usize, bytes: usize) -> Grid {
        let mut room = (bytes / item_size).max(1);
        let mut cell = bounds.shape.clone();
        for dim in cell.iter_mut().rev() {
            let whole = (*dim).max(1);
            *dim = whole.min(room);
            room = (room / whole).max(1);
        }
        Grid { bounds, cell }
    }

    /// A grid whose cells take at most `bytes`, and are each some of these cells or a slab of one.
    pub(crate) fn resized(&self, item_size: usize, bytes: usize) -> Grid {
        let first = self.clipped_cell(0);
        let cell = if first.len() * item_size > bytes {
            Grid::slabs(first, item_size, bytes).cell
        } else {
            let cells = Region::whole(&self.counts().collect::<Vec<_>>());
            let group = Grid::slabs(cells, first.len() * item_size, bytes).cell;
            group.iter().zip(&first.shape).map(|(count, dim)| count * dim).collect()
        };
        Grid { bounds: self.bounds.clone(), cell }
    }

    /// The region of all the cells that `region` touches, without their overhang.
    pub(crate) fn cover(&self, region: &Region) -> Region {
        let axes = region.ranges().zip(self.bounds.ranges()).zip(&self.cell);
        Region::from_ranges(axes.map(|((range, bounds), &dim)| {
            let start = bounds.start + (range.start - bounds.start) / dim * dim;
            start..bounds.end.min(start + (range.end - start).next_multiple_of(dim))
        }))
    }

    /// The number of cells along each axis.
    pub fn counts(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        self.bounds.shape.iter().zip(&self.cell).map(|(dim, cell)| dim.div_ceil(*cell))
    }

    /// The number of cells.
    #[expect(clippy::len_without_is_empty, reason = "an empty grid is no special case")]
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
            let (origin, dim) = (self.bounds.start[axis], self.cell[axis]);
            let along = (range.start - origin) / dim..(range.end - origin).div_ceil(dim);
            let within = |&outer: &usize| along.clone().map(move |at| outer * count + at);
            cells = cells.iter().flat_map(within).collect();
        }
        cells
    }
}

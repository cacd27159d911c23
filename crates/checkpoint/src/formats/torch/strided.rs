//! A tensor as a view of its flat storage, with any offset and strides.

use crate::array::{Array, Source, Tap, tap};
use crate::read::Plan;
use crate::region::Grid;
use crate::view::gather;
use crate::{Block, Error, Region, Result};

/// The most bytes in a block, however often a view repeats its elements.
const BLOCK_BYTES: usize = 1 << 20;

/// The tensor whose element at `index` is `storage[offset + index · steps]`.
pub(super) fn view(
    storage: &Array,
    offset: usize,
    shape: &[usize],
    steps: &[usize],
) -> Result<Array> {
    crate::limits::array_bytes(storage.dtype, shape)?;
    let outside = || Error::damaged("the tensor reaches outside its storage");
    if steps.len() != shape.len() {
        return Err(outside());
    }
    // The axes from the widest step to the narrowest, as the storage holds them.
    let mut order: Vec<usize> = (0..shape.len()).collect();
    let is_contiguous = (crate::region::strides(shape, 1).iter().zip(steps).zip(shape))
        .all(|((plain, step), &side)| plain == step || side <= 1);
    if !is_contiguous {
        order.sort_by_key(|&axis| std::cmp::Reverse(steps[axis]));
    }
    let sorted = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
    let steps = steps.iter().zip(shape).map(|(&step, &side)| if side > 1 { step } else { 0 });
    let (sides, steps) = (sorted(shape), sorted(&steps.collect::<Vec<_>>()));
    let last = (sides.iter().zip(&steps)).try_fold(offset, |last, (side, step)| {
        last.checked_add(side.saturating_sub(1).checked_mul(*step)?)
    });
    if !shape.contains(&0) && last.is_none_or(|last| last >= storage.shape[0]) {
        return Err(outside());
    }
    let source = Strided { storage: storage.clone(), offset, steps, is_contiguous };
    let mut back = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &axis)| back[axis] = position);
    Array::new(storage.dtype, &sides, source)?.transpose(&back)
}

struct Strided {
    storage: Array,
    offset: usize,
    steps: Vec<usize>,
    is_contiguous: bool,
}

impl Strided {
    /// The first and the last element of the storage that `region` uses.
    fn reach(&self, region: &Region) -> (usize, usize) {
        region.ranges().zip(&self.steps).fold(
            (self.offset, self.offset),
            |(first, last), (range, step)| {
                (first + range.start * step, last + (range.end - 1) * step)
            },
        )
    }

    /// Hands on the elements of `region` that lie in `run`, a block of the storage. A region that
    /// lies only partly in it is halved along its widest step until each half lies in or out.
    fn pour(&self, region: &Region, run: Block, sink: &Tap) -> Result<()> {
        let ((first, last), item) = (self.reach(region), run.item());
        let held = run.region.start[0]..run.region.start[0] + run.region.shape[0];
        if last < held.start || first >= held.end {
            return Ok(());
        }
        if held.contains(&first) && held.contains(&last) {
            let bytes = &run.bytes[(first - held.start) * item..(last + 1 - held.start) * item];
            if self.is_contiguous && bytes.len() == region.len() * item {
                return sink.put(Block { region, bytes });
            }
            let blocks = Grid::slabs(region.clone(), item, BLOCK_BYTES);
            return (0..blocks.len()).try_for_each(|block| {
                let region = &blocks.clipped_cell(block);
                let from = &bytes[(self.reach(region).0 - first) * item..];
                gather(from, item, &region.shape, &self.steps, |bytes| {
                    sink.put(Block { region, bytes })
                })
            });
        }
        let axis =
            (0..self.steps.len()).find(|&axis| region.shape[axis] > 1 && self.steps[axis] > 0);
        let axis = axis.expect("a region of one stored element lies in or out");
        let (mut low, mut high) = (region.clone(), region.clone());
        low.shape[axis] /= 2;
        high.start[axis] += low.shape[axis];
        high.shape[axis] -= low.shape[axis];
        self.pour(&low, run, sink).and_then(|()| self.pour(&high, run, sink))
    }
}

impl Source for Strided {
    fn plan<'a>(&'a self, region: &Region, sink: Tap<'a>, plan: &mut Plan<'a>) -> Result<()> {
        let ((first, last), region) = (self.reach(region), region.clone());
        let used = Region { start: vec![first], shape: vec![last + 1 - first] };
        self.storage.source.plan(&used, tap(move |run| self.pour(&region, run, &sink)), plan)
    }

    fn is_sequential(&self) -> bool {
        self.is_contiguous
    }
}

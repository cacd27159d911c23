//! A tensor as a view of its flat storage, with any offset and strides.

use std::sync::Arc;

use splashdown_array::{
    ArraySource, Block, BlockSink, Fill, Grid, LazyArray, PlainBytes, ReadPlan, Region, SharedSink,
    boxes_of, gather,
};
use splashdown_base::{Error, Result};

/// The most bytes in a block, however often a view repeats its elements.
const BLOCK_BYTES: usize = 1 << 20;

/// The tensor whose element at `index` is `storage[offset + index · strides]`.
pub(crate) fn view(
    storage: &LazyArray,
    offset: usize,
    shape: &[usize],
    strides: &[usize],
) -> Result<LazyArray> {
    splashdown_array::limits::array_bytes(storage.dtype, shape)?;
    let outside = || Error::damaged("the tensor reaches outside its storage");
    if strides.len() != shape.len() {
        return Err(outside());
    }
    // The axes from the widest step to the narrowest, as the storage holds them.
    let mut order: Vec<usize> = (0..shape.len()).collect();
    let is_contiguous =
        (splashdown_array::contiguous_strides(shape, 1).iter().zip(strides).zip(shape))
            .all(|((plain, stride), &dim)| plain == stride || dim <= 1);
    if !is_contiguous {
        order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
    }
    let sorted = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
    let strides = strides.iter().zip(shape).map(|(&stride, &dim)| if dim > 1 { stride } else { 0 });
    let (dims, strides) = (sorted(shape), sorted(&strides.collect::<Vec<_>>()));
    let last = (dims.iter().zip(&strides)).try_fold(offset, |last, (dim, stride)| {
        last.checked_add(dim.saturating_sub(1).checked_mul(*stride)?)
    });
    if !shape.contains(&0) && last.is_none_or(|last| last >= storage.shape[0]) {
        return Err(outside());
    }
    let source = Strided { storage: storage.clone(), offset, strides, is_contiguous };
    let mut back = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &axis)| back[axis] = position);
    LazyArray::new(storage.dtype, &dims, source)?.transpose(&back)
}

struct Strided {
    storage: LazyArray,
    offset: usize,
    strides: Vec<usize>,
    is_contiguous: bool,
}

impl Strided {
    /// The first and the last element of the storage that `region` uses.
    fn reach(&self, region: &Region) -> (usize, usize) {
        region.ranges().zip(&self.strides).fold(
            (self.offset, self.offset),
            |(first, last), (range, stride)| {
                (first + range.start * stride, last + (range.end - 1) * stride)
            },
        )
    }

    /// Hands on the elements of `region` that lie in `run`, a block of the storage. A region that
    /// lies only partly in it is halved along its widest step until each half lies in or out.
    fn emit(&self, region: &Region, run: Block, sink: &SharedSink) -> Result<()> {
        let ((first, last), item_size) = (self.reach(region), run.item_size());
        let held = run.region.start[0]..run.region.start[0] + run.region.shape[0];
        if last < held.start || first >= held.end {
            return Ok(());
        }
        if held.contains(&first) && held.contains(&last) {
            let bytes =
                &run.bytes[(first - held.start) * item_size..(last + 1 - held.start) * item_size];
            if self.is_contiguous && bytes.len() == region.len() * item_size {
                return sink.put(Block::new(region, bytes));
            }
            let blocks = Grid::slabs(region.clone(), item_size, BLOCK_BYTES);
            return (0..blocks.len()).try_for_each(|block| {
                let region = &blocks.clipped_cell(block);
                let from = &bytes[(self.reach(region).0 - first) * item_size..];
                gather(from, item_size, &region.shape, &self.strides, |bytes| {
                    sink.put(Block::new(region, bytes))
                })
            });
        }
        let axis =
            (0..self.strides.len()).find(|&axis| region.shape[axis] > 1 && self.strides[axis] > 0);
        let axis = axis.expect("a region of one stored element lies in or out");
        let (mut low, mut high) = (region.clone(), region.clone());
        low.shape[axis] /= 2;
        high.start[axis] += low.shape[axis];
        high.shape[axis] -= low.shape[axis];
        self.emit(&low, run, sink).and_then(|()| self.emit(&high, run, sink))
    }
}

/// Takes the blocks of the storage that `region` of the `view` uses.
struct Runs<'a> {
    view: &'a Strided,
    region: Region,
    sink: SharedSink<'a>,
}

impl BlockSink for Runs<'_> {
    fn put(&self, run: Block) -> Result<()> {
        self.view.emit(&self.region, run, &self.sink)
    }

    fn write_in_place(&self, run: &Region, fill: Fill) -> Option<Result<()>> {
        let (first, last) = self.view.reach(&self.region);
        if !self.view.is_contiguous || last + 1 - first != self.region.len() {
            return None;
        }
        let start = run.start[0] - first;
        let boxes = boxes_of(start..start + run.shape[0], &self.region.shape);
        let mut parts = boxes.iter().map(|(part, _)| part.offset_by(&self.region.start));
        let begun = self.sink.write_in_place(&parts.next()?, fill)?;
        Some(begun.and_then(|()| {
            parts.try_for_each(|part| {
                self.sink.write_in_place(&part, fill).unwrap_or_else(|| {
                    let mut bytes = vec![0; part.len() * self.view.storage.dtype.size()];
                    fill(&mut bytes)?;
                    self.sink.put(Block::new(&part, &bytes))
                })
            })
        }))
    }
}

impl ArraySource for Strided {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let ((first, last), region) = (self.reach(region), region.clone());
        let used = Region { start: vec![first], shape: vec![last + 1 - first] };
        self.storage.source.plan(&used, Arc::new(Runs { view: self, region, sink }), plan)
    }

    fn is_sequential(&self) -> bool {
        self.is_contiguous
    }

    fn is_copied(&self) -> bool {
        self.is_contiguous && self.storage.source.is_copied()
    }

    fn plain_bytes(&self) -> Option<PlainBytes<'_>> {
        let storage = self.storage.source.plain_bytes().filter(|_| self.is_contiguous)?;
        storage.skip(self.offset.checked_mul(self.storage.dtype.size())?)
    }
}

//! A view with any strides of an array that lies in memory. All its elements are at hand, so each
//! slab of the view is gathered in one step, and nothing waits in tiles.

use splashdown_base::{Error, Result};
use splashdown_storage::Blob;

use crate::region::{Block, Grid, Region, gather_signed};
use crate::source::{
    ArraySource, BLOCK_BYTES, BlockEmitter, Chunk, Decode, LazyArray, PlainBytes, ReadPlan,
    SharedSink,
};

impl LazyArray {
    /// The array of `shape` whose axes step through the elements of this one, which lies in memory,
    /// by `strides`. The lowest element that it touches is this one's first, so an axis with a
    /// negative stride starts further on.
    pub fn strided(&self, shape: &[usize], strides: &[isize]) -> Result<LazyArray> {
        let last = shape.iter().zip(strides).try_fold(0, |last: usize, (dim, stride)| {
            last.checked_add(dim.saturating_sub(1).checked_mul(stride.unsigned_abs())?)
        });
        let fits = shape.contains(&0) || last.is_some_and(|last| last < self.region().len());
        let is_in_memory = matches!(self.source.plain_bytes(), Some(PlainBytes::Memory(_)));
        if !is_in_memory || !fits || strides.len() != shape.len() {
            let cause = format!("{shape:?} with the strides {strides:?} lies outside its memory");
            return Err(Error::invalid(cause));
        }
        let slabs = Grid::slabs(Region::whole(shape), self.dtype.size(), BLOCK_BYTES);
        let view = Strided { original: self.clone(), strides: strides.to_vec(), slabs };
        LazyArray::new(self.dtype, shape, view)
    }
}

struct Strided {
    original: LazyArray,
    /// For each axis of the view, the elements between its neighbours in the original.
    strides: Vec<isize>,
    slabs: Grid,
}

impl Strided {
    /// The lowest element of the original that `region` touches.
    fn lowest(&self, region: &Region) -> usize {
        let axes = region.ranges().zip(&self.slabs.bounds.shape).zip(&self.strides);
        axes.map(|((range, dim), &stride)| {
            stride.unsigned_abs() * if stride < 0 { dim - range.end } else { range.start }
        })
        .sum()
    }
}

impl ArraySource for Strided {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let item_size = self.original.dtype.size();
        self.slabs.cells_in(region).into_iter().try_for_each(|slab| {
            plan.add(self, slab, region, &sink, || {
                // A chunk without a blob would count as one that was left out.
                let blob = Some(Blob::memory([]));
                Ok(Chunk { region: self.slabs.clipped_cell(slab), item_size, blob })
            })
        })
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

impl Decode for Strided {
    fn decode(
        &self,
        Chunk { region, item_size, .. }: &Chunk,
        emitter: &mut BlockEmitter,
    ) -> Result<()> {
        let Some(PlainBytes::Memory(bytes)) = self.original.source.plain_bytes() else {
            unreachable!("the original lies in memory")
        };
        let source = &bytes[self.lowest(region) * item_size..];
        gather_signed(source, *item_size, &region.shape, self.strides.iter().copied(), |bytes| {
            emitter.emit_block(Block { region, bytes })
        })
    }
}

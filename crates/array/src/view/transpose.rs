//! The same elements with their axes in another order.

use std::sync::Arc;

use splashdown_base::{Error, Result};

use crate::region::{Block, Grid, Region, contiguous_strides, gather, permute};
use crate::source::reorder::{Order, Tiler};
use crate::source::{ArraySource, BLOCK_BYTES, LazyArray, ReadPlan, SharedSink, sink_fn};

/// A shorter run than this is written element by element, each to another part of a cache line.
const MIN_RUN_BYTES: usize = 16;
/// A larger array would not wait in memory, and is better scattered than sent to the disk.
const MAX_GATHERED_BYTES: u64 = 32 << 20;

impl LazyArray {
    /// The array whose axis `i` is this one's axis `axes[i]`, as with `numpy.transpose`.
    pub fn transpose(&self, axes: &[usize]) -> Result<LazyArray> {
        let rank = self.shape.len();
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            let cause = format!("{axes:?} is no order of the axes of {:?}", self.shape);
            return Err(Error::invalid(cause));
        }
        if axes.is_sorted() {
            return Ok(self.clone());
        }
        let gathers = self.would_scatter(axes);
        let view = Transpose { original: self.clone(), axes: axes.to_vec(), gathers };
        LazyArray::new(self.dtype, &permute(&self.shape, axes), view)
    }

    /// Whether each block would give only single elements of the result's rows, as one tap of a
    /// convolution's kernel does when the taps become the last axes.
    fn would_scatter(&self, axes: &[usize]) -> bool {
        let is_middling = (BLOCK_BYTES as u64 + 1..=MAX_GATHERED_BYTES).contains(&self.bytes());
        if !is_middling || !self.source.is_sequential() {
            return false;
        }
        let block = Grid::slabs(self.region(), self.dtype.size(), BLOCK_BYTES).cell;
        let cut = axes.iter().rposition(|&axis| block[axis] < self.shape[axis]).unwrap_or(0);
        let run: usize = axes[cut..].iter().map(|&axis| block[axis]).product();
        run * self.dtype.size() < MIN_RUN_BYTES
    }
}

struct Transpose {
    original: LazyArray,
    axes: Vec<usize>,
    /// Whether the elements of each run of the result are gathered first, and transposed together.
    gathers: bool,
}

impl Transpose {
    /// Puts a value for each axis of the result into the original's order.
    fn restored(&self, values: &[usize]) -> Vec<usize> {
        let mut restored = values.to_vec();
        self.axes.iter().zip(values).for_each(|(&original, &value)| restored[original] = value);
        restored
    }
}

impl ArraySource for Transpose {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let below =
            Region { start: self.restored(&region.start), shape: self.restored(&region.shape) };
        let mut transposed = sink_fn(move |block| {
            let Region { start, shape } = block.region;
            let strides = permute(&contiguous_strides(shape, 1), &self.axes);
            let (start, shape) = (permute(start, &self.axes), permute(shape, &self.axes));
            let region = &Region { start, shape };
            gather(block.bytes, block.item_size(), &region.shape, &strides, |bytes| {
                sink.put(Block { region, bytes })
            })
        });
        if self.gathers {
            let runs = Grid::slabs(region.clone(), self.original.dtype.size(), BLOCK_BYTES);
            let tiles = Grid { bounds: below.clone(), cell: self.restored(&runs.cell) };
            transposed = Arc::new(Tiler::new(tiles, Order::Any, plan.pool(), transposed));
        }
        self.original.source.plan(&below, transposed, plan)
    }

    fn is_sequential(&self) -> bool {
        self.gathers
    }
}

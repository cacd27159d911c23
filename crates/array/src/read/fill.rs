//! Decodes blocks into a buffer that the caller provides.

use std::sync::Mutex;

use splashdown_base::Result;
use splashdown_base::parallel::lock;

use crate::region::{Block, Grid, Region};
use crate::source::{BLOCK_BYTES, BlockSink, Fill, LazyArray, PLAIN_CHUNK_BYTES};

/// A buffer that is cut into slabs with a lock each, so that threads seldom wait for one another.
/// The slabs have the same edges as blocks do, so most blocks can be decoded in place.
pub(super) struct Buffer<'a> {
    grid: Grid,
    item_size: usize,
    slabs: Vec<Mutex<&'a mut [u8]>>,
}

impl<'a> Buffer<'a> {
    /// A buffer for all of `array`. If only one of `threads` fills it, it is one slab.
    pub fn of(array: &LazyArray, mut bytes: &'a mut [u8], threads: usize) -> Self {
        let slab_bytes = match threads {
            1 => usize::MAX,
            // Each thread copies a whole chunk, whose blocks are counted from its own start.
            _ if array.source.is_copied() => PLAIN_CHUNK_BYTES,
            _ => BLOCK_BYTES,
        };
        let item_size = array.dtype.size();
        let grid = Grid::slabs(array.region(), item_size, slab_bytes);
        let slab = |cell| {
            let length = grid.clipped_cell(cell).len() * item_size;
            Mutex::new(bytes.split_off_mut(..length).expect("the buffer has the region's size"))
        };
        let slabs = (0..grid.len()).map(slab).collect();
        Buffer { grid, item_size, slabs }
    }
}

impl BlockSink for Buffer<'_> {
    fn put(&self, block: Block) -> Result<()> {
        for cell in self.grid.cells_in(block.region) {
            block.copy_into(&self.grid.clipped_cell(cell), &mut lock(&self.slabs[cell]));
        }
        Ok(())
    }

    fn put_strided(&self, block: Block, strides: &[usize]) -> Option<Result<()>> {
        // A part of the block for each slab would leave too little of its axes to copy well.
        let [whole] = &self.slabs[..] else { return None };
        block.copy_into_by(strides, &self.grid.bounds, &mut lock(whole));
        Some(Ok(()))
    }

    fn write_in_place(&self, region: &Region, fill: Fill) -> Option<Result<()>> {
        if !region.is_run_in(&self.grid.bounds) {
            return None;
        }
        // Each call of `fill` carries on where the last one stopped, so the region may span several
        // slabs.
        Some(self.grid.cells_in(region).into_iter().try_for_each(|cell| {
            let slab = self.grid.clipped_cell(cell);
            let span = slab.intersect(region).expect("the cell is in the region").span_in(&slab);
            fill(
                &mut lock(&self.slabs[cell])
                    [span.start * self.item_size..span.end * self.item_size],
            )
        }))
    }
}

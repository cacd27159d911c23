//! Several arrays of one shape, read in step.

mod join;

use std::sync::Arc;

use splashdown_base::{Error, Result};

use crate::dtype::DType;
use crate::region::{Block, Grid, Region, with_buffer};
use crate::source::{ArraySource, BLOCK_BYTES, LazyArray, ReadPlan, SharedSink, sink_fn};
use join::{Input, Join};

/// The most that a tile takes, for all inputs together.
const TILE_BYTES: usize = 4 << 20;

impl LazyArray {
    /// The array of `dtype` that `combine(region, inputs, out)` makes of the same elements of all
    /// `inputs`, which have one shape. It gets each input's bytes of `region`, and must write all
    /// of `out`, which is aligned for any number. It runs on several threads at once.
    ///
    /// With one input nothing is copied, so this is also a [`LazyArray::map`] that knows where it
    /// is. Something small, such as a scale for each row, is best kept in `combine` itself.
    pub fn zip(
        inputs: Vec<LazyArray>,
        dtype: DType,
        combine: impl Fn(&Region, &[&[u8]], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<LazyArray> {
        let zip = Zip::new(inputs, dtype.size())?;
        let shape = zip.inputs[0].shape.clone();
        LazyArray::new(dtype, &shape, Combined { zip, item_size: dtype.size(), combine })
    }
}

/// Arrays of one shape, and the tiles in which they are combined.
pub(crate) struct Zip {
    inputs: Vec<LazyArray>,
    /// Tiles are cut from these chunks. Where all inputs are stored in them, as the steps of a run
    /// are, a tile then needs just one chunk of each.
    chunks: Grid,
    /// The most elements in a tile.
    tile_len: usize,
}

impl Zip {
    /// `item_size` is that of the array which will be made of the tiles.
    pub fn new(inputs: Vec<LazyArray>, item_size: usize) -> Result<Zip> {
        let first = inputs.first().ok_or_else(|| Error::invalid("there is no array to combine"))?;
        if let Some(other) = inputs.iter().find(|input| input.shape != first.shape) {
            let cause = format!("the shapes {:?} and {:?} differ", first.shape, other.shape);
            return Err(Error::invalid(cause));
        }
        let stored = inputs.iter().find_map(|input| input.source.chunk_shape());
        let cell = stored.unwrap_or(&first.shape).iter().map(|&dim| dim.max(1)).collect();
        let sizes = || inputs.iter().map(|input| input.dtype.size());
        // A transposed block adds a few elements to each of many tiles, so larger tiles are faster.
        let in_order = inputs
            .iter()
            .all(|input| input.source.is_sequential() || input.source.chunk_shape().is_some());
        let block = if in_order { BLOCK_BYTES } else { 2 * BLOCK_BYTES };
        let widest = sizes().fold(item_size, usize::max);
        let tile_len = (block / widest).min(TILE_BYTES / sizes().sum::<usize>());
        Ok(Zip { chunks: Grid { bounds: first.region(), cell }, tile_len, inputs })
    }

    /// Arranges for `take` to get each element of `region` once, from all inputs together.
    pub fn plan<'a>(
        &'a self,
        region: &Region,
        take: impl Fn(&Region, &[&[u8]]) -> Result<()> + Send + Sync + 'a,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        if let [only] = &self.inputs[..] {
            let sink = sink_fn(move |block| take(block.region, &[block.bytes]));
            return only.source.plan(region, sink, plan);
        }
        let join = Arc::new(Join::new(self, region.clone(), plan.pool(), Box::new(take)));
        (0..self.inputs.len()).try_for_each(|index| {
            let sink = Arc::new(Input { join: join.clone(), index });
            plan.add_in_step(&self.inputs, index, region, sink)
        })
    }

    fn tiles_in(&self, region: &Region) -> Vec<Region> {
        let mut tiles = Vec::new();
        for chunk in self.chunks.cells_in(region) {
            let slabs = Grid::slabs(self.chunks.clipped_cell(chunk), 1, self.tile_len);
            let part = slabs.bounds.intersect(region).expect("the region touches the chunk");
            tiles.extend(slabs.cells_in(&part).into_iter().map(|slab| slabs.clipped_cell(slab)));
        }
        tiles
    }
}

struct Combined<F> {
    zip: Zip,
    item_size: usize,
    combine: F,
}

impl<F: Fn(&Region, &[&[u8]], &mut [u8]) -> Result<()> + Send + Sync> ArraySource for Combined<F> {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let combined = move |region: &Region, inputs: &[&[u8]]| {
            with_buffer(region.len() * self.item_size, |bytes| {
                (self.combine)(region, inputs, bytes)?;
                sink.put(Block { region, bytes })
            })
        };
        self.zip.plan(region, combined, plan)
    }

    fn is_sequential(&self) -> bool {
        let Zip { inputs, chunks, .. } = &self.zip;
        match &inputs[..] {
            [only] => only.source.is_sequential(),
            _ if chunks.bounds.is_empty() => true,
            _ => chunks.clipped_cell(0).is_run_in(&chunks.bounds),
        }
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        self.zip.inputs.iter().find_map(|input| input.source.chunk_shape())
    }
}

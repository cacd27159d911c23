//! The same elements with their axes in another order.

use std::sync::{Arc, Mutex, OnceLock};

use splashdown_base::{Error, Result, context, parallel::lock};

use crate::pool::TilePool;
use crate::region::{Block, Grid, Region, contiguous_strides, gather, permute};
use crate::source::reorder::{Order, Tiler};
use crate::source::{
    ArraySource, BLOCK_BYTES, BlockSink, Fill, LazyArray, PlainBytes, ReadPlan, SharedSink, sink_fn,
};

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
        let shape = permute(&self.shape, axes);
        if let Some(PlainBytes::Memory(_)) = self.source.plain_bytes() {
            let strides = contiguous_strides(&self.shape, 1);
            let strides: Vec<_> = axes.iter().map(|&axis| strides[axis] as isize).collect();
            return self.strided(&shape, &strides);
        }
        let gathers = self.would_scatter(axes);
        let view = Transpose { original: self.clone(), axes: axes.to_vec(), gathers };
        LazyArray::new(self.dtype, &shape, view)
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
    /// Whether the elements are gathered first, so that the result comes in runs.
    gathers: bool,
}

impl Transpose {
    /// Puts a value for each axis of the result into the original's order.
    fn restored(&self, values: &[usize]) -> Vec<usize> {
        let mut restored = values.to_vec();
        self.axes.iter().zip(values).for_each(|(&original, &value)| restored[original] = value);
        restored
    }

    /// Gives `sink` the transposition of `block`, in runs of at most `run_bytes`.
    fn emit(&self, block: Block, run_bytes: usize, sink: &SharedSink) -> Result<()> {
        let Region { start, shape } = block.region;
        let strides = permute(&contiguous_strides(shape, 1), &self.axes);
        let whole = Region { start: permute(start, &self.axes), shape: permute(shape, &self.axes) };
        if let Some(done) = sink.put_strided(Block { region: &whole, bytes: block.bytes }, &strides)
        {
            return done;
        }
        let runs = Grid::slabs(whole, block.item_size(), run_bytes);
        (0..runs.len()).try_for_each(|run| {
            context::check()?;
            let region = &runs.clipped_cell(run);
            let part = region.relative_to(&runs.bounds.start);
            gather_part(block.bytes, block.item_size(), &part, &strides, |bytes| {
                sink.put(Block { region, bytes })
            })
        })
    }
}

/// As [`gather`], for only `part` of the array.
fn gather_part<T>(
    source: &[u8],
    item_size: usize,
    part: &Region,
    strides: &[usize],
    take: impl FnOnce(&[u8]) -> T,
) -> T {
    let first: usize = part.start.iter().zip(strides).map(|(at, stride)| at * stride).sum();
    gather(&source[first * item_size..], item_size, &part.shape, strides, take)
}

/// Gathers `region` of the `original` for `sink`. If memory allows, that is done in one buffer, which
/// a file can be read straight into. Otherwise it is done in `tiles`, which can wait on the disk.
struct Gathering<'a> {
    region: Region,
    original: &'a LazyArray,
    pool: Arc<TilePool>,
    /// It is decided by the first block.
    whole: OnceLock<Option<Mutex<Whole>>>,
    tiles: Tiler<'a>,
    sink: SharedSink<'a>,
}

struct Whole {
    bytes: Vec<u8>,
    /// How many elements have yet to come.
    missing: usize,
}

impl Gathering<'_> {
    /// Has `write` put `part` into the one buffer, if there is one, and sends that on once it is full.
    fn add(
        &self,
        part: &Region,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Option<Result<()>> {
        let take = || {
            let missing = self.region.len();
            let bytes = self.pool.take(missing * self.original.dtype.size())?;
            Some(Mutex::new(Whole { bytes, missing }))
        };
        let mut whole = lock(self.whole.get_or_init(take).as_ref()?);
        Some(write(&mut whole.bytes).and_then(|()| {
            whole.missing -= part.len();
            if whole.missing == 0 {
                self.sink.put(Block { region: &self.region, bytes: &whole.bytes })?;
                self.pool.give_back(std::mem::take(&mut whole.bytes));
            }
            Ok(())
        }))
    }
}

impl BlockSink for Gathering<'_> {
    fn put(&self, block: Block) -> Result<()> {
        let added = self.add(block.region, |bytes| {
            block.copy_into(&self.region, bytes);
            Ok(())
        });
        added.unwrap_or_else(|| self.tiles.put(block))
    }

    fn write_in_place(&self, part: &Region, fill: Fill) -> Option<Result<()>> {
        // The buffer is locked meanwhile, so nothing that has to be decoded or fetched goes this way.
        let source = self.original.source.plain_bytes()?;
        let is_local = matches!(source, PlainBytes::File(file, _) if !file.is_remote());
        (is_local && part.is_run_in(&self.region)).then_some(())?;
        let span = part.span_in(&self.region);
        let item_size = self.original.dtype.size();
        self.add(part, |bytes| fill(&mut bytes[span.start * item_size..span.end * item_size]))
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
        if !self.gathers {
            let transposed = sink_fn(move |block| self.emit(block, usize::MAX, &sink));
            return self.original.source.plan(&below, transposed, plan);
        }
        let runs = Grid::slabs(region.clone(), self.original.dtype.size(), BLOCK_BYTES);
        let tiles = Grid { bounds: below.clone(), cell: self.restored(&runs.cell) };
        let transposed = sink_fn(move |block| self.emit(block, BLOCK_BYTES, &sink));
        let gathering = Gathering {
            region: below.clone(),
            original: &self.original,
            pool: plan.pool(),
            whole: OnceLock::new(),
            tiles: Tiler::new(tiles, Order::Any, plan.pool(), transposed.clone()),
            sink: transposed,
        };
        self.original.source.plan(&below, Arc::new(gathering), plan)
    }

    fn is_sequential(&self) -> bool {
        self.gathers
    }
}

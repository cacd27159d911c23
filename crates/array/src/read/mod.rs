//! Reading the data of many leaves in one pass, in parallel, in bounded memory.

mod fill;
mod gather;
mod lockstep;
mod plain_in_step;
mod rounds;
mod schedule;
mod sizes;
mod small;
#[cfg(test)]
mod tests;
mod whole;

use std::{
    ops::Range,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use splashdown_base::{Error, Result, Unit, context, parallel};

use crate::pool::TilePool;
use crate::region::{Block, Grid, Region, boxes_of};
use crate::source::reorder::{Order, tiled};
use crate::source::{BLOCK_BYTES, Event, LazyArray, Observer, SharedSink, sink_fn};
use crate::tree::Leaf;
use crate::view::Zip;
pub use gather::{ChunkCache, Positions};

/// Blocks that arrive scattered are gathered into contiguous runs of this size, so that a writer
/// makes few, large writes.
const RUN_BYTES: usize = 4 << 20;
/// A thread's approximate memory: a block, its copies in views, a decoder's window and a run.
const THREAD_BYTES: usize = 8 << 20;

/// Reads leaves.
///
/// Every method takes all its leaves at once, so that each stored chunk is decoded once and near
/// ranges share a request, and passes over leaves without data. To read a part of a leaf, pass
/// its [`Leaf::slice`]. Callbacks get the leaf's position in the list, and run on several threads.
/// A chunk's damage may show only at its end: trust what they got once the method has succeeded.
///
/// ```
/// use splashdown_array::{Key, Leaf, Reader};
///
/// let leaf = Leaf::from_f32(Key::split("layer.bias"), &[2], vec![1.0, 2.0])?;
/// let mut bytes = [0; 8];
/// Reader::new().threads(2).fill(&[leaf], vec![&mut bytes])?;
/// assert_eq!(bytes[4..], 2f32.to_le_bytes());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Reader<'a> {
    threads: Option<usize>,
    memory: usize,
    spill_folder: Option<PathBuf>,
    progress: Option<&'a (dyn Fn(u64) -> bool + Sync)>,
    observer: Option<Observer<'a>>,
    /// Whether the data is uploaded to a bucket. An upload buffers each part until it is full.
    uploads: bool,
    is_brief: bool,
    /// Whether all its work is to copy stored bytes into buffers.
    only_copies: bool,
}

impl std::fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Reader { threads, memory, .. } = self;
        f.debug_struct("Reader")
            .field("threads", threads)
            .field("memory", memory)
            .finish_non_exhaustive()
    }
}

impl Default for Reader<'_> {
    fn default() -> Self {
        Reader::new()
    }
}

impl<'a> Reader<'a> {
    /// A reader within the limits of the current [`Context`](splashdown_base::Context). By default it
    /// uses all cores and 192 MiB, or less if the system limits the process to little.
    pub fn new() -> Self {
        Reader {
            threads: context::threads(),
            memory: context::memory().data_bytes() as usize,
            spill_folder: None,
            progress: None,
            observer: None,
            uploads: false,
            is_brief: false,
            only_copies: false,
        }
    }

    /// Uses at most `threads` threads, the calling one among them. Arrays that are read in step, as
    /// for a comparison or an average, still take a thread each.
    pub fn threads(self, threads: usize) -> Self {
        Reader { threads: Some(threads.max(1)), ..self }
    }

    /// Keeps about `bytes` of array data in memory at most. It also limits the threads.
    /// Remote data that has been fetched and not yet decoded takes up to two thirds as much again.
    pub fn memory(self, bytes: usize) -> Self {
        Reader { memory: bytes, ..self }
    }

    /// Where data that must be reordered waits if memory is short. By default the system's
    /// temporary folder. The file has no name, so nothing is ever left behind.
    pub fn spill_folder(self, folder: impl Into<PathBuf>) -> Self {
        Reader { spill_folder: Some(folder.into()), ..self }
    }

    /// Calls `progress` with the size of each block that is read; the sizes add up to the leaves'
    /// [`Leaf::bytes`]. If it returns `false`, reading stops with
    /// [`ErrorKind::Interrupted`](splashdown_base::ErrorKind::Interrupted).
    pub fn progress(self, progress: &'a (dyn Fn(u64) -> bool + Sync)) -> Self {
        Reader { progress: Some(progress), ..self }
    }

    /// Reports a damaged leaf to `observer` and carries on with the others, instead of failing.
    #[doc(hidden)]
    pub fn observed(self, observer: &'a (dyn Fn(usize, Event) + Sync)) -> Self {
        Reader { observer: Some(observer), ..self }
    }

    /// A brief reader is for a thread that nothing can cancel. If a read could take long, it fails
    /// with [`ErrorKind::Interrupted`](splashdown_base::ErrorKind::Interrupted) before any chunk
    /// is decoded.
    #[doc(hidden)]
    pub fn brief(self, is_brief: bool) -> Self {
        Reader { is_brief, ..self }
    }

    /// This reader with the defaults that suit a writer. For a `local` output it spills onto the
    /// output's disk, because the temporary folder is often memory. For a bucket it takes more
    /// threads, because they spend their time waiting for uploads.
    #[doc(hidden)]
    pub fn for_output(self, local: Option<&std::path::Path>) -> Self {
        const UPLOADS: usize = 12;
        let threads = self.threads.or(local.is_none().then_some(UPLOADS));
        let spill_folder = self.spill_folder.or(local.map(PathBuf::from));
        Reader { threads, spill_folder, uploads: local.is_none(), ..self }
    }

    /// How many threads to use on data that is in memory.
    #[doc(hidden)]
    pub fn local_threads(&self) -> usize {
        self.thread_count(false, 1)
    }

    /// Runs `work` with a reader that reports its progress through `leaves` under `label`. Fails at
    /// once if the lists of leaves take too much of the job's memory.
    #[doc(hidden)]
    pub fn reporting<T>(
        label: &str,
        leaves: &[Leaf],
        work: impl FnOnce(&Reader) -> Result<T>,
    ) -> Result<T> {
        context::memory().share_out()?;
        let total = leaves.iter().fold(0, |sum: u64, leaf| sum.saturating_add(leaf.bytes()));
        let (progress, done) = (context::start(label, Unit::Bytes), Mutex::new(0));
        work(&Reader::new().progress(&|bytes| {
            // The lock keeps the reports in order.
            let mut done = parallel::lock(&done);
            *done += bytes;
            progress.set(*done, total);
            true
        }))
    }

    /// Gives `take` each element once, in blocks, in whatever order they are stored.
    pub fn blocks(
        &self,
        leaves: &[Leaf],
        take: impl Fn(usize, Block) -> Result<()> + Sync,
    ) -> Result<()> {
        let take = &take;
        self.run(leaves, &self.pool(), |index, _| sink_fn(move |block| take(index, block)))
    }

    /// Decodes each leaf into its buffer, in C order. A leaf without data takes an empty one.
    pub fn fill(&self, leaves: &[Leaf], buffers: Vec<&mut [u8]>) -> Result<()> {
        let sizes = buffers.iter().map(|buffer| buffer.len() as u64);
        let faulty = || leaves.iter().find_map(Leaf::fault);
        if !sizes.eq(leaves.iter().map(Leaf::bytes)) {
            return Err(
                faulty().unwrap_or(Error::invalid("the buffers differ from the leaves in size"))
            );
        }
        let buffers: Vec<_> = buffers.into_iter().map(Mutex::new).collect();
        let done = small::read(self, leaves, |index, bytes| {
            parallel::lock(&buffers[index]).copy_from_slice(bytes);
            Ok(())
        })?;
        if !done.contains(&false) {
            return Ok(());
        }
        let threads = self.local_threads();
        let mut arrays = leaves.iter().filter(|it| it.bytes() > 0).filter_map(|it| it.array().ok());
        let reader = Reader { only_copies: arrays.all(|it| it.source.is_copied()), ..self.clone() };
        reader.run_rest(leaves, &done, &self.pool(), |index, array| {
            let buffer = std::mem::take(&mut *parallel::lock(&buffers[index]));
            Arc::new(fill::Buffer::of(array, buffer, threads))
        })
    }

    /// Gives `take` each leaf's C-order bytes from first to last, in runs of whole elements, each
    /// with its offset. Calls for one leaf never overlap; those for different leaves do.
    pub fn in_order(
        &self,
        leaves: &[Leaf],
        take: impl Fn(usize, u64, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.read_runs(leaves, Order::Ascending, &take)
    }

    /// As [`Reader::in_order`], but in any order, which is cheaper: for sinks that can seek.
    #[doc(hidden)]
    pub fn runs(
        &self,
        leaves: &[Leaf],
        take: impl Fn(usize, u64, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        self.read_runs(leaves, Order::Any, &take)
    }

    /// As [`Reader::runs`], for only the ranges of each leaf's bytes that `wanted` gives. They hold
    /// whole elements. The other bytes count towards the progress at once.
    #[doc(hidden)]
    pub fn runs_within(
        &self,
        leaves: &[Leaf],
        wanted: impl Fn(usize) -> Vec<Range<u64>>,
        take: impl Fn(usize, u64, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let is_whole = |index: usize| match &wanted(index)[..] {
            [all] => *all == (0..leaves[index].bytes()),
            others => others.is_empty() && leaves[index].bytes() == 0,
        };
        if (0..leaves.len()).all(is_whole) {
            return self.runs(leaves, take);
        }
        let (mut parts, mut places) = (Vec::new(), Vec::new());
        for (index, leaf) in leaves.iter().enumerate() {
            let (array, ranges) = (leaf.array()?, wanted(index));
            let item_size = array.dtype.size();
            self.skip(leaf.bytes() - ranges.iter().map(|it| it.end - it.start).sum::<u64>())?;
            let elements =
                ranges.iter().map(|it| it.start as usize / item_size..it.end as usize / item_size);
            for (region, run) in elements.flat_map(|run| boxes_of(run, &array.shape)) {
                parts.push(leaf.slice(&region)?);
                places.push((index, (run.start * item_size) as u64));
            }
        }
        self.runs(&parts, |part, offset, bytes| {
            take(places[part].0, places[part].1 + offset, bytes)
        })
    }

    /// Counts `bytes` that need not be read towards the progress.
    #[doc(hidden)]
    pub fn skip(&self, bytes: u64) -> Result<()> {
        context::check()?;
        self.progress
            .is_none_or(|progress| progress(bytes))
            .then_some(())
            .ok_or_else(Error::interrupted)
    }

    /// Gives `take` each leaf cut into tiles of `tile_shape(leaf)`, whole, in any order. Tiles at
    /// the edges are clipped. Each thread may hold one, so keep them to a few MiB.
    #[doc(hidden)]
    pub fn tiles(
        &self,
        leaves: &[Leaf],
        tile_shape: impl Fn(usize) -> Vec<usize>,
        take: impl Fn(usize, Block) -> Result<()> + Sync,
    ) -> Result<()> {
        let (pool, take) = (self.pool(), &take);
        self.run(leaves, &pool, |index, array| {
            let grid = Grid { bounds: array.region(), cell: tile_shape(index) };
            let tiles = sink_fn(move |tile| take(index, tile));
            tiled(grid, array.dtype.size(), Order::Any, pool.clone(), tiles)
        })
    }

    /// Gives `take` the same elements of each leaf and of its `partners`, which have its shape, in
    /// any order. The leaf's bytes come first. This is [`LazyArray::zip`] for work that makes no
    /// array, and its progress counts the partners' bytes too.
    #[doc(hidden)]
    pub fn in_step(
        &self,
        leaves: &[Leaf],
        partners: impl Fn(usize) -> Vec<LazyArray>,
        take: impl Fn(usize, &Region, &[&[u8]]) -> Result<()> + Sync,
    ) -> Result<()> {
        let inputs = |(index, leaf): (usize, &Leaf)| {
            Ok([vec![leaf.array()?.clone()], partners(index)].concat())
        };
        let inputs: Vec<Result<_>> = leaves.iter().enumerate().map(inputs).collect();
        let take = |index, region: &Region, inputs: &[&[u8]]| {
            take(index, region, inputs)?;
            self.skip(inputs.iter().map(|bytes| bytes.len() as u64).sum())
        };
        let take = &take;
        let done = plain_in_step::read(self, leaves, &inputs, take)?;
        let zip = |(inputs, done): (Result<_>, bool)| (!done).then(|| Zip::new(inputs?, 1));
        let zips: Vec<_> = inputs.into_iter().zip(done).map(zip).collect();
        rounds::plan(
            self,
            leaves,
            &self.pool(),
            |index, array, plan| {
                let Some(zip) = &zips[index] else { return Ok(()) };
                let zip = zip.as_ref().map_err(Error::clone)?;
                zip.plan(&array.region(), move |region, inputs| take(index, region, inputs), plan)
            },
            move |tasks| schedule::run(self, leaves, tasks),
        )
    }

    fn read_runs(
        &self,
        leaves: &[Leaf],
        order: Order,
        take: &(impl Fn(usize, u64, &[u8]) -> Result<()> + Sync),
    ) -> Result<()> {
        let done = small::read(self, leaves, |index, bytes| take(index, 0, bytes))?;
        let pool = self.pool();
        self.run_rest(leaves, &done, &pool, |index, array| {
            let (whole, item_size) = (array.region(), array.dtype.size());
            let sequential = array.source.is_sequential();
            let size = if sequential { BLOCK_BYTES } else { RUN_BYTES };
            let grid = Grid::slabs(whole.clone(), item_size, size);
            let runs = sink_fn(move |run| {
                take(index, (run.region.span_in(&whole).start * item_size) as u64, run.bytes)
            });
            if sequential && order == Order::Any {
                return runs;
            }
            tiled(grid, item_size, order, pool.clone(), runs)
        })
    }

    /// Half of the memory is for data that waits to be reordered, and half for the threads.
    fn pool(&self) -> Arc<TilePool> {
        let folder = self.spill_folder.clone().unwrap_or_else(std::env::temp_dir);
        Arc::new(TilePool::new(self.memory / 2, folder))
    }

    /// How many threads to use if up to `at_once` of them have to work side by side.
    fn thread_count(&self, remote: bool, at_once: usize) -> usize {
        // Other threads fetch, but a decoder still waits for what it has to ask for by itself.
        let useful = || parallel::cores().max(if remote { 4 } else { 1 });
        self.threads.unwrap_or_else(useful).max(at_once).min(self.memory / 2 / THREAD_BYTES).max(1)
    }

    fn run<'s>(
        &'s self,
        leaves: &'s [Leaf],
        pool: &Arc<TilePool>,
        sink: impl FnMut(usize, &'s LazyArray) -> SharedSink<'s>,
    ) -> Result<()> {
        self.run_rest(leaves, &[], pool, sink)
    }

    /// Plans and reads the leaves that are not `done` already.
    fn run_rest<'s>(
        &'s self,
        leaves: &'s [Leaf],
        done: &[bool],
        pool: &Arc<TilePool>,
        mut sink: impl FnMut(usize, &'s LazyArray) -> SharedSink<'s>,
    ) -> Result<()> {
        rounds::plan(
            self,
            leaves,
            pool,
            |index, array, plan| {
                if done.get(index) == Some(&true) {
                    return Ok(());
                }
                let sink = rounds::counted(self, sink(index, array), array.dtype.size());
                array.source.plan(&array.region(), sink, plan)
            },
            move |tasks| schedule::run(self, leaves, tasks),
        )
    }

    /// Tells the observer of the failure, or returns it if reading must stop.
    fn fail(&self, leaves: &[Leaf], index: usize, error: Error) -> Result<()> {
        match self.observer {
            Some(observer) if error.is_damaged_or_unsupported() => {
                observer(index, Event::Failed(error.in_leaf(leaves[index].name())));
                Ok(())
            }
            _ if error.kind() == splashdown_base::ErrorKind::Interrupted => Err(error),
            _ => Err(error.in_leaf(leaves[index].name())),
        }
    }
}

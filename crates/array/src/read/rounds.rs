//! Planning a read of many leaves, a bounded number of chunks at a time.

use std::sync::Arc;

use splashdown_base::{Error, Result};

use super::Reader;
use crate::pool::TilePool;
use crate::region::{Block, Region};
use crate::source::{BlockSink, DecodeTask, Fill, LazyArray, ReadPlan, SharedSink};
use crate::tree::Leaf;

/// A plan is run once it has this many chunks, so that its own size does not grow with the read.
const ROUND_CHUNKS: usize = 1 << 14;

/// Calls `add` to plan each leaf, and `run` to run the plan, in several rounds if it is large.
pub(super) fn plan<'a>(
    reader: &Reader<'a>,
    leaves: &'a [Leaf],
    pool: &Arc<TilePool>,
    mut add: impl FnMut(usize, &'a LazyArray, &mut ReadPlan<'a>) -> Result<()>,
    run: impl Fn(Vec<DecodeTask<'a>>) -> Result<()> + 'a,
) -> Result<()> {
    let mut plan = ReadPlan::new(pool.clone(), Box::new(run));
    plan.is_brief = reader.is_brief;
    // Slices that are read together share their failures, which an observer wants leaf by leaf.
    if reader.observer.is_none() {
        plan.start_deferring();
    }
    let run = |plan: &mut ReadPlan<'a>| {
        for slices in plan.take_deferred() {
            let leaf = slices.leaf;
            plan.add_slices(slices).or_else(|error| reader.fail(leaves, leaf, error))?;
            if plan.task_count() >= ROUND_CHUNKS {
                plan.run()?;
            }
        }
        plan.run()
    };
    for (index, leaf) in leaves.iter().enumerate() {
        if leaf.bytes() == 0 && leaf.fault().is_none() {
            continue;
        }
        plan.begin_leaf(index);
        let planned = leaf.array().and_then(|array| add(index, array, &mut plan));
        planned.or_else(|error| reader.fail(leaves, index, error))?;
        // Slices of one leaf may share chunks, which a round between them would decode again.
        let has_more_slices = || leaves.get(index + 1).is_some_and(|it| it.name() == leaf.name());
        if plan.task_count() >= ROUND_CHUNKS && !has_more_slices() {
            run(&mut plan)?;
        }
    }
    run(&mut plan)
}

/// Wraps `sink` so that the blocks it receives count towards the reader's progress.
pub(super) fn counted<'a>(
    reader: &Reader<'a>,
    sink: SharedSink<'a>,
    item_size: usize,
) -> SharedSink<'a> {
    match reader.progress {
        Some(progress) => Arc::new(Counted { sink, item_size, progress }),
        None => sink,
    }
}

struct Counted<'a> {
    sink: SharedSink<'a>,
    item_size: usize,
    progress: &'a (dyn Fn(u64) -> bool + Sync),
}

impl Counted<'_> {
    fn count(&self, region: &Region) -> Result<()> {
        let go_on = (self.progress)((region.len() * self.item_size) as u64);
        go_on.then_some(()).ok_or_else(Error::interrupted)
    }
}

impl BlockSink for Counted<'_> {
    fn put(&self, block: Block) -> Result<()> {
        self.sink.put(block).and_then(|()| self.count(block.region))
    }

    fn write_in_place(&self, region: &Region, fill: Fill) -> Option<Result<()>> {
        Some(self.sink.write_in_place(region, fill)?.and_then(|()| self.count(region)))
    }

    fn put_strided(&self, block: Block, strides: &[usize]) -> Option<Result<()>> {
        Some(self.sink.put_strided(block, strides)?.and_then(|()| self.count(block.region)))
    }
}

//! Planning a read of many leaves, a bounded number of chunks at a time.

use splashdown_storage::{Error, Result};

use super::Reader;
use crate::region::{Block, Region};
use crate::source::{BlockSink, DecodeTask, Fill, LazyArray, ReadPlan, SharedSink};
use crate::tree::Leaf;

/// A plan is run once it has this many chunks, so that its own size does not grow with the read.
const ROUND_CHUNKS: usize = 1 << 15;

/// Plans the reading of `leaves`, and gives `run` the plan: in several rounds, if it is large.
pub(super) fn plan<'a>(
    reader: &Reader<'a>,
    leaves: &'a [Leaf],
    mut sink: impl FnMut(usize, &'a LazyArray) -> SharedSink<'a>,
    mut run: impl FnMut(Vec<DecodeTask<'a>>) -> Result<()>,
) -> Result<()> {
    let mut plan = ReadPlan::default();
    for (index, leaf) in leaves.iter().enumerate() {
        if leaf.bytes() == 0 && leaf.fault().is_none() {
            continue;
        }
        plan.begin_leaf(index);
        let planned = leaf.array().and_then(|array| {
            let mut sink = sink(index, array);
            if let Some(progress) = reader.progress {
                sink =
                    std::sync::Arc::new(Counted { sink, item_size: array.dtype.size(), progress });
            }
            array.source.plan(&array.region(), sink, &mut plan)
        });
        planned.or_else(|error| reader.fail(leaves, index, error))?;
        if plan.task_count() >= ROUND_CHUNKS {
            run(std::mem::take(&mut plan).into_tasks())?;
        }
    }

    run(plan.into_tasks())
}

/// Reports the bytes that pass to `progress`.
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
}

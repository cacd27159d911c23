//! Which stored pieces a read needs, and who wants what of each.

use std::collections::{HashMap, hash_map::Entry};

use super::{BlockEmitter, Reader};
use crate::array::{BlockSink, Fill, LazyArray, SharedSink};
use crate::storage::Blob;
use crate::{Block, Error, Leaf, Region, Result};

/// A part of a stored array that one thread decodes in one pass.
#[derive(Clone)]
pub(crate) struct Chunk {
    /// The elements that it holds, any overhang included.
    pub region: Region,
    /// The bytes that an element takes.
    pub item_size: usize,
    /// Where it lies; `None` if it is not stored.
    pub blob: Option<Blob>,
}

impl Chunk {
    pub fn bytes(&self) -> u64 {
        (self.region.len() * self.item_size) as u64
    }
}

/// A format's way to decode the pieces of one array.
pub(crate) trait Decode: Sync {
    /// Pours the piece's elements into `emitter`.
    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()>;

    /// Checks what can be checked, without decoding, of a piece that has a file to itself. `size`
    /// is `None` if that file does not exist.
    fn check_file(&self, _piece: &Chunk, size: Option<u64>) -> Result<()> {
        size.map(drop).ok_or_else(|| Error::damaged("the file is missing"))
    }
}

/// One leaf's claim on a part of a piece.
pub(super) struct ChunkRequest<'a> {
    pub leaf: usize,
    pub region: Region,
    pub sink: SharedSink<'a>,
}

pub(super) struct DecodeTask<'a> {
    pub decoder: &'a dyn Decode,
    pub chunk: Chunk,
    pub requests: Vec<ChunkRequest<'a>>,
}

impl DecodeTask<'_> {
    /// `error` with the file of the piece.
    pub fn blame(&self, error: Error) -> Error {
        self.chunk.blob.iter().fold(error, |error, blob| blob.blame(error))
    }
}

#[derive(Default)]
pub(crate) struct ReadPlan<'a> {
    tasks: Vec<DecodeTask<'a>>,
    /// The job for each piece, by its decoder's address and its number.
    known: HashMap<(usize, usize), usize>,
    /// The leaf that is being planned.
    leaf: usize,
}

/// A plan is run once it has this many pieces, so that its own size does not grow with the read.
const ROUND_CHUNKS: usize = 1 << 15;

impl<'a> ReadPlan<'a> {
    /// Plans the reading of `leaves`, and gives `run` the plan: in several rounds, if it is large.
    pub(super) fn in_rounds(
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
            plan.leaf = index;
            let planned = leaf.array().and_then(|array| {
                let mut sink = sink(index, array);
                if let Some(progress) = reader.progress {
                    sink = std::sync::Arc::new(Counted {
                        sink,
                        item_size: array.dtype.size(),
                        progress,
                    });
                }
                array.source.plan(&array.region(), sink, &mut plan)
            });
            planned.or_else(|error| reader.fail(leaves, index, error))?;
            if plan.tasks.len() >= ROUND_CHUNKS {
                run(std::mem::take(&mut plan).tasks)?;
            }
        }
        drop(plan.known);
        run(plan.tasks)
    }

    /// Sends `sink` what `region` has in common with the piece numbered `number` of `decoder`.
    /// `locate` is called the first time that the piece is wanted, and should do no I/O.
    pub fn add(
        &mut self,
        decoder: &'a dyn Decode,
        number: usize,
        region: &Region,
        sink: &SharedSink<'a>,
        locate: impl FnOnce() -> Result<Chunk>,
    ) -> Result<()> {
        let task = match self.known.entry((std::ptr::from_ref(decoder).addr(), number)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                self.tasks.push(DecodeTask {
                    decoder,
                    chunk: locate()?,
                    requests: Vec::with_capacity(1),
                });
                *unknown.insert(self.tasks.len() - 1)
            }
        };
        let task = &mut self.tasks[task];
        if let Some(region) = task.chunk.region.intersect(region) {
            task.requests.push(ChunkRequest { leaf: self.leaf, region, sink: sink.clone() });
        }
        Ok(())
    }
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

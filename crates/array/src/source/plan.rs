//! Lists the stored chunks that a read needs, and the part of each that each sink wants.

use std::collections::{HashMap, hash_map::Entry};
use std::{ops::Range, sync::Arc};

use splashdown_base::{Error, Result};

use splashdown_storage::{Blob, Wanted};

use super::emit::{BlockEmitter, blocks_around};
use super::slices::{Deferred, Slices};
use super::{LazyArray, SharedSink};
use crate::pool::TilePool;
use crate::region::Region;

/// A plan that reaches this many chunks is run at once, even in the middle of a leaf.
const MAX_CHUNKS: usize = 1 << 17;

pub(crate) type RunTasks<'a> = Box<dyn Fn(Vec<DecodeTask<'a>>) -> Result<()> + 'a>;

/// A part of a stored array that one thread decodes in one pass.
#[derive(Clone)]
pub struct Chunk {
    /// The elements that it holds, any overhang included.
    pub region: Region,
    /// The size of one element in bytes.
    pub item_size: usize,
    /// Where it lies; `None` if it is not stored.
    pub blob: Option<Blob>,
}

impl Chunk {
    /// The size of its decoded data, any overhang included.
    pub fn bytes(&self) -> u64 {
        (self.region.len() * self.item_size) as u64
    }
}

/// A format's way to decode the chunks of one array.
pub trait Decode: Sync {
    /// Decodes the chunk, and gives its elements to `emitter`.
    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()>;

    /// Whether a chunk's blob is its elements as they are, so that a part can be read alone.
    fn is_raw(&self) -> bool {
        false
    }

    /// Checks what can be checked, without decoding, of a chunk that has a file to itself. `size`
    /// is `None` if that file does not exist.
    fn check_file(&self, _chunk: &Chunk, size: Option<u64>) -> Result<()> {
        size.map(drop).ok_or_else(|| Error::damaged("the file is missing"))
    }
}

/// The part of a chunk that one leaf needs, and the sink to send it to.
pub(crate) struct ChunkRequest<'a> {
    pub leaf: usize,
    pub region: Region,
    pub sink: SharedSink<'a>,
}

/// The input of a zip for which a chunk is read. The zip and the input are known by their addresses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ZipInput {
    /// Identifies the zip. Where zips are nested, it is the outermost one.
    pub zip: usize,
    /// Identifies the input of the innermost zip.
    pub input: usize,
    /// How many arrays are read in step, with those of nested zips.
    pub inputs: usize,
}

pub(crate) struct DecodeTask<'a> {
    /// Set if the chunk's elements will wait for those of other arrays.
    pub zipped: Option<ZipInput>,
    pub decoder: &'a dyn Decode,
    pub chunk: Chunk,
    pub requests: Vec<ChunkRequest<'a>>,
}

impl DecodeTask<'_> {
    /// The elements of `region`, in its C order, from the first that is wanted to the last.
    pub fn wanted_span(&self, region: &Region) -> Option<Range<usize>> {
        let parts = self.requests.iter().filter_map(|request| request.region.intersect(region));
        parts.map(|part| part.span_in(region)).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// Which of the chunk's stored bytes the decoder is likely to read.
    pub fn expected_read(&self) -> Option<Wanted> {
        let (Chunk { region, item_size, blob }, estimate) = (&self.chunk, self.chunk.bytes());
        let (blob, span) = (blob.clone()?, self.wanted_span(region)?);
        let bytes = blocks_around(region, *item_size, &span).1;
        let part = match &blob {
            _ if bytes == (0..estimate) => 0..u64::MAX,
            _ if self.decoder.is_raw() => bytes,
            // A compressed chunk is read from its start, and perhaps only as far as it is wanted.
            Blob::Part(_, stored) => {
                let share = 1.05 * bytes.end as f64 / estimate as f64;
                0..((stored.end - stored.start) as f64 * share) as u64
            }
            _ => 0..bytes.end,
        };
        Some(Wanted { blob, part, estimate })
    }

    /// Adds the name of the chunk's file to `error`.
    pub fn blame(&self, error: Error) -> Error {
        match &self.chunk.blob {
            Some(blob) => blob.blame(error),
            None => error,
        }
    }
}

/// The chunks that a read needs, each once, with the sinks that want a part of each.
pub struct ReadPlan<'a> {
    tasks: Vec<DecodeTask<'a>>,
    /// The task for each chunk, by its decoder's address and its number.
    known: HashMap<(usize, usize), usize>,
    pub(super) leaf: usize,
    /// The input of a zip that is being planned.
    pub(super) zipped: Option<ZipInput>,
    /// The slices that have been put off; `None` while none may be.
    pub(super) deferred: Option<Deferred<'a>>,
    pub(crate) is_brief: bool,
    pool: Arc<TilePool>,
    run: RunTasks<'a>,
}

impl<'a> ReadPlan<'a> {
    pub(crate) fn new(pool: Arc<TilePool>, run: RunTasks<'a>) -> Self {
        ReadPlan {
            tasks: Vec::new(),
            known: HashMap::new(),
            leaf: 0,
            zipped: None,
            deferred: None,
            is_brief: false,
            pool,
            run,
        }
    }

    /// A source calls this before it asks a server for anything as it plans. It fails if the reader
    /// is [brief](crate::Reader::brief).
    pub fn check_may_wait(&self) -> Result<()> {
        if self.is_brief { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub(crate) fn pool(&self) -> Arc<TilePool> {
        self.pool.clone()
    }

    /// Plans `region` of `inputs[index]`, and marks its chunks to be decoded in step with those of
    /// the other inputs.
    pub(crate) fn add_in_step(
        &mut self,
        inputs: &'a [LazyArray],
        index: usize,
        region: &Region,
        sink: SharedSink<'a>,
    ) -> Result<()> {
        let (outer, input) = (self.zipped, &inputs[index]);
        let zip = outer.map_or(inputs.as_ptr().addr(), |outer| outer.zip);
        let count = inputs.len().saturating_mul(outer.map_or(1, |outer| outer.inputs));
        self.zipped =
            Some(ZipInput { zip, input: std::ptr::from_ref(input).addr(), inputs: count });
        let planned = input.source.plan(region, sink, self);
        self.zipped = outer;
        planned
    }

    /// Says that the regions which are added from now on are for the leaf at position `leaf`.
    pub(crate) fn begin_leaf(&mut self, leaf: usize) {
        self.leaf = leaf;
    }

    /// Lets thin slices be put off from now on.
    pub(crate) fn start_deferring(&mut self) {
        self.deferred = Some(Deferred::default());
    }

    /// The slices that were put off. Each group is to be given to [`ReadPlan::add_slices`].
    pub(crate) fn take_deferred(&mut self) -> Vec<Slices<'a>> {
        self.deferred.as_mut().map(Deferred::take).unwrap_or_default()
    }

    pub(crate) fn add_slices(&mut self, slices: Slices<'a>) -> Result<()> {
        let deferred = self.deferred.take();
        self.leaf = slices.leaf;
        self.zipped = slices.zipped;
        let planned = slices.plan(self);
        self.zipped = None;
        self.deferred = deferred;
        planned
    }

    pub(crate) fn task_count(&self) -> usize {
        self.tasks.len()
    }

    /// Runs what has been planned so far. A chunk that is wanted again later is decoded again.
    pub(crate) fn run(&mut self) -> Result<()> {
        self.known.clear();
        (self.run)(std::mem::take(&mut self.tasks))
    }

    /// Sends `sink` what `region` has in common with the chunk numbered `number` of `decoder`.
    /// `locate` is called the first time that the chunk is wanted, and should do no I/O.
    pub fn add(
        &mut self,
        decoder: &'a dyn Decode,
        number: usize,
        region: &Region,
        sink: &SharedSink<'a>,
        locate: impl FnOnce() -> Result<Chunk>,
    ) -> Result<()> {
        if self.tasks.len() >= MAX_CHUNKS {
            self.run()?;
        }
        let task = match self.known.entry((std::ptr::from_ref(decoder).addr(), number)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                self.tasks.push(DecodeTask {
                    zipped: self.zipped,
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

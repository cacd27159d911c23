//! Cuts a chunk's decoded stream into blocks, and passes them to the sinks.

use std::{io::Read, ops::Range};

use splashdown_base::{Error, Result};

use splashdown_storage::Blob;

use super::BLOCK_BYTES;
use super::plan::DecodeTask;
use crate::codec;
use crate::codec::{Context, Decoded, Encoding};
use crate::region::{Block, Grid, Region};

/// A block that is only copied need not stay in the cache. It pushes our own code out of that, which
/// makes each step between two blocks slow.
const COPIED_BLOCK_BYTES: usize = 4 << 20;

/// Something that was noticed while a leaf's chunks were read.
#[derive(Clone)]
pub enum Event {
    /// A chunk is damaged or unsupported.
    Failed(Error),
    /// A chunk decoded, but has no checksum to show that it is what was written.
    Unchecked,
    /// A chunk was not stored and read as the fill value.
    Omitted,
}

/// A callback for each event, which also gets the index of the leaf.
pub(crate) type Observer<'a> = &'a (dyn Fn(usize, Event) + Sync);

/// A callback that gets each block's size before it is decoded. It may block or cancel the read.
pub(crate) type Gate<'a> = &'a dyn Fn(usize) -> Result<()>;

/// The buffers that a thread keeps from one chunk to the next, because the page faults of fresh
/// memory cost more than the decoding does.
#[derive(Default)]
pub(crate) struct Scratch {
    block: Vec<u8>,
    context: Context,
}

/// Takes the decoded elements of one chunk from its format, and hands them to the sinks as blocks.
pub struct BlockEmitter<'o> {
    route: Route<'o>,
    scratch: &'o mut Scratch,
    /// Whether the chunk's bytes are only copied into a buffer.
    pub(crate) only_copies: bool,
}

#[derive(Clone, Copy)]
struct Route<'o> {
    task: &'o DecodeTask<'o>,
    observer: Option<Observer<'o>>,
    gate: Gate<'o>,
}

impl<'o> BlockEmitter<'o> {
    pub(crate) fn new(
        task: &'o DecodeTask<'o>,
        observer: Option<Observer<'o>>,
        scratch: &'o mut Scratch,
        gate: Gate<'o>,
    ) -> Self {
        BlockEmitter { route: Route { task, observer, gate }, scratch, only_copies: false }
    }

    /// Hands on the elements of `region`, whose C-order bytes `blob` holds in `encoding`.
    pub fn emit_stored(
        &mut self,
        region: &Region,
        blob: &Blob,
        encoding: impl Into<Encoding>,
    ) -> Result<()> {
        let encoding = encoding.into();
        let (route, item_size) = (self.route, self.route.task.chunk.item_size);
        let Some(wanted) = route.task.wanted_span(region) else { return Ok(()) };
        let bytes = (region.len() * item_size) as u64;
        let partial = wanted.len() < region.len();
        let is_copied = self.only_copies && !partial && route.task.requests.len() == 1;
        let block_bytes = if is_copied { COPIED_BLOCK_BYTES } else { BLOCK_BYTES };
        let blocks = Grid::slabs(region.clone(), item_size, block_bytes);
        let span = |block: usize| blocks.clipped_cell(block).span_in(region);
        let mut needed = 0..blocks.len();
        let mut blob = std::borrow::Cow::Borrowed(blob);
        if partial && encoding.is_raw() {
            codec::check_length(blob.len()?, bytes)?;
            let stored;
            (needed, stored) = blocks_around(region, item_size, &wanted);
            blob = std::borrow::Cow::Owned(blob.slice(stored));
        }

        let Scratch { block: buffer, context } = &mut *self.scratch;
        let Decoded { mut stream, has_checksum } = encoding.open(&blob, bytes, context)?;
        if !has_checksum
            && !route.is_inline()
            && !route.check_file(&blob, wanted.len() * item_size)?
        {
            route.report(&Event::Unchecked);
        }
        let last = needed.end - 1;
        for block in needed {
            // The rest of the chunk is not wanted. It would be decoded only to reach a checksum at
            // its end, and this one has none.
            if partial && !has_checksum && span(block).start >= wanted.end {
                return Ok(());
            }
            let cell = blocks.clipped_cell(block);
            let mut left = cell.len() * item_size;
            route.deliver(&cell, buffer, &mut |out| {
                stream.read_exact(out).map_err(|error| codec::explain(error, bytes))?;
                left -= out.len();
                // The checksum comes before the last block leaves. Otherwise a job that is killed
                // in between would resume with all of a damaged chunk taken for done.
                if block == last && left == 0 { check_end(&mut stream, bytes) } else { Ok(()) }
            })?;
        }
        Ok(())
    }

    /// Hands on a block that has been made in memory.
    pub(crate) fn emit_block(&mut self, block: Block) -> Result<()> {
        (self.route.gate)(block.bytes.len())?;
        self.route.distribute(block)
    }

    /// Hands on `element` for all of `region`, which was not stored.
    pub fn emit_fill(&mut self, region: &Region, element: &[u8]) -> Result<()> {
        let route = self.route;
        if route.task.wanted_span(region).is_none() {
            return Ok(());
        }
        route.report(&Event::Omitted);
        let blocks = Grid::slabs(region.clone(), element.len(), BLOCK_BYTES);
        let mut cells = std::collections::BTreeSet::new();
        for part in
            route.task.requests.iter().filter_map(|request| request.region.intersect(region))
        {
            cells.extend(blocks.cells_in(&part));
        }
        cells.into_iter().try_for_each(|block| {
            route.deliver(&blocks.clipped_cell(block), &mut self.scratch.block, &mut |out| {
                out.chunks_exact_mut(element.len()).for_each(|out| out.copy_from_slice(element));
                Ok(())
            })
        })
    }
}

/// Fails unless `stream` ends after its `bytes`. A decoder checks its checksum at that point.
fn check_end(stream: &mut impl Read, bytes: u64) -> Result<()> {
    match stream.read(&mut [0]).map_err(|error| codec::explain(error, bytes))? {
        0 => Ok(()),
        _ => Err(Error::damaged(format!("a chunk holds more than its declared {bytes} bytes"))),
    }
}

/// The blocks of `region` that hold its elements `span`, and the bytes that those blocks cover.
pub(super) fn blocks_around(
    region: &Region,
    item_size: usize,
    span: &Range<usize>,
) -> (Range<usize>, Range<u64>) {
    let blocks = Grid::slabs(region.clone(), item_size, BLOCK_BYTES);
    let elements = Grid { bounds: region.clone(), cell: vec![1; region.shape.len()] };
    let [first, last] =
        [span.start, span.end - 1].map(|at| blocks.cells_in(&elements.full_cell(at))[0]);
    let [from, to] = [first, last].map(|block| blocks.clipped_cell(block).span_in(region));
    (first..last + 1, (from.start * item_size) as u64..(to.end * item_size) as u64)
}

impl Route<'_> {
    /// Whether the chunk came out of an index, whose checksum covers it.
    fn is_inline(&self) -> bool {
        matches!(self.task.chunk.blob, Some(Blob::Memory(..)))
    }

    /// Verifies the file of `blob` against its archive's checksum, and returns whether it did. That
    /// is skipped if few bytes are `wanted`, unless an observer asks for every event.
    fn check_file(&self, blob: &Blob, wanted: usize) -> Result<bool> {
        let wanted = if self.observer.is_some() { u64::MAX } else { wanted as u64 };
        blob.file()
            .or(self.task.chunk.blob.as_ref().and_then(Blob::file))
            .map_or(Ok(false), |file| file.check(wanted))
    }

    fn report(&self, event: &Event) {
        if let Some(observer) = self.observer {
            self.task.requests.iter().for_each(|request| observer(request.leaf, event.clone()));
        }
    }

    /// Calls `fill` to decode `region`, and gives each sink its part.
    fn deliver(&self, region: &Region, buffer: &mut Vec<u8>, fill: super::Fill) -> Result<()> {
        let length = region.len() * self.task.chunk.item_size;
        (self.gate)(length)?;
        if let [only] = &self.task.requests[..]
            && only.region.contains(region)
            && let Some(done) = only.sink.write_in_place(region, fill)
        {
            return done;
        }
        if buffer.len() < length {
            buffer.resize(length, 0);
        }
        fill(&mut buffer[..length])?;
        self.distribute(Block { region, bytes: &buffer[..length] })
    }

    fn distribute(&self, block: Block) -> Result<()> {
        let region = block.region;
        for request in &self.task.requests {
            if request.region.contains(region) {
                request.sink.put(block)?;
            } else if let Some(part) = request.region.intersect(region) {
                block.with_part(&part, |part| request.sink.put(part))?;
            }
        }
        Ok(())
    }
}

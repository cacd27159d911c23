//! Lazy arrays, through which formats, views and readers meet. The crate's introduction explains
//! how a read goes through them.

mod emit;
mod plan;
pub(crate) mod reorder;
mod slices;

use std::{cell::RefCell, sync::Arc};

use splashdown_base::{Error, Result};

use splashdown_storage::{Blob, Location};

use crate::codec::Codec;
use crate::dtype::DType;
use crate::limits;
use crate::region::{Block, Grid, Region};
pub use emit::{BlockEmitter, Event};
pub(crate) use emit::{Gate, Observer, Scratch};
pub use plan::{Chunk, Decode, ReadPlan};
pub(crate) use plan::{ChunkRequest, DecodeTask};

/// The size of a block: large enough to cost nothing, small enough to stay in the cache.
pub const BLOCK_BYTES: usize = 1 << 20;

/// An array that has not been read yet.
#[derive(Clone)]
pub struct LazyArray {
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Arc<[usize]>,
    /// Where the elements come from.
    pub source: Arc<dyn ArraySource>,
}

/// Where an array's elements come from.
///
/// A format adds its stored chunks to the plan. A view asks the array below it, with the region
/// mapped down and a sink that maps each block back up. The plan decodes each chunk once, however
/// many views and leaves want parts of it.
pub trait ArraySource: Send + Sync {
    /// Arranges for `sink` to get each element of `region`, which is not empty, exactly once.
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()>;

    /// Whether each block of a whole read is one contiguous run of the array's C order. If it is, a
    /// writer can put blocks straight into a file. Saying no is always safe, and costs a copy.
    fn is_sequential(&self) -> bool {
        false
    }

    /// The shape of the chunks in which the array is stored, if it is a stored one.
    fn chunk_shape(&self) -> Option<&[usize]> {
        None
    }

    /// Where the array's C-order bytes lie, if they are stored as they are. Small reads of such an
    /// array need no plan.
    fn plain_bytes(&self) -> Option<PlainBytes<'_>> {
        None
    }

    /// Whether reading the array only copies its stored bytes, and perhaps checks them.
    fn is_copied(&self) -> bool {
        self.plain_bytes().is_some()
    }
}

/// Where the bytes of an array start.
#[derive(Clone, Copy)]
pub enum PlainBytes<'a> {
    /// At the start of this memory.
    Memory(&'a [u8]),
    /// At this offset of a file.
    File(&'a Location, u64),
}

impl PlainBytes<'_> {
    /// The place that lies `bytes` further on.
    pub fn skip(self, bytes: usize) -> Option<Self> {
        Some(match self {
            PlainBytes::Memory(all) => PlainBytes::Memory(all.get(bytes..)?),
            PlainBytes::File(file, offset) => PlainBytes::File(file, offset + bytes as u64),
        })
    }
}

/// Takes blocks in any order, from any thread. A closure with the signature of `put` implements it.
pub trait BlockSink: Send + Sync {
    /// Takes one block.
    fn put(&self, block: Block) -> Result<()>;

    /// Lets `fill` decode the bytes of `region` straight into their final place, which saves a
    /// copy. Returns `None` if the sink has no such place. `fill` may be called for several
    /// stretches in turn, each of whole elements.
    fn write_in_place(&self, _region: &Region, _fill: Fill) -> Option<Result<()>> {
        None
    }

    /// Takes a block whose axes step through its bytes by `strides` elements, which saves putting them
    /// in C order first. Returns `None` if the sink cannot.
    fn put_strided(&self, _block: Block, _strides: &[usize]) -> Option<Result<()>> {
        None
    }
}

/// Decodes the next bytes into the buffer that it is given.
pub type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;
/// A sink that the tasks of several chunks share.
pub type SharedSink<'a> = Arc<dyn BlockSink + 'a>;

impl<F: Fn(Block) -> Result<()> + Send + Sync> BlockSink for F {
    fn put(&self, block: Block) -> Result<()> {
        self(block)
    }
}

/// Wraps a closure as a shared sink.
pub fn sink_fn<'a>(put: impl Fn(Block) -> Result<()> + Send + Sync + 'a) -> SharedSink<'a> {
    Arc::new(put)
}

/// Interns `shape` in a small cache, because a large tree has few distinct shapes.
pub fn shared_shape(shape: &[usize]) -> Arc<[usize]> {
    const SLOTS: usize = 61;
    thread_local!(static LATEST: RefCell<[Option<Arc<[usize]>>; SLOTS]> = const { RefCell::new([const { None }; SLOTS]) });
    let slot = shape.iter().fold(0, |hash, dim| (hash * 31 + dim % SLOTS + 1) % SLOTS);
    LATEST.with_borrow_mut(|latest| {
        latest[slot].take_if(|known| **known != *shape);
        latest[slot].get_or_insert_with(|| shape.into()).clone()
    })
}

impl LazyArray {
    /// Fails if the shape is beyond the limits.
    pub fn new(
        dtype: DType,
        shape: &[usize],
        source: impl ArraySource + 'static,
    ) -> Result<LazyArray> {
        limits::array_bytes(dtype, shape)?;
        Ok(LazyArray { dtype, shape: shared_shape(shape), source: Arc::new(source) })
    }

    /// The array whose C-order bytes are `blob`.
    pub fn plain(dtype: DType, shape: &[usize], blob: Blob) -> Result<LazyArray> {
        let (needed, found) = (limits::array_bytes(dtype, shape)?, blob.len()?);
        if needed != found {
            let cause = format!("{dtype} {shape:?} takes {needed} bytes, but there are {found}");
            return Err(Error::damaged(cause));
        }
        let shape = shared_shape(shape);
        let source = Plain { blob, shape: shape.clone(), item_size: dtype.size() };
        Ok(LazyArray { dtype, shape, source: Arc::new(source) })
    }

    /// The array whose C-order `bytes` are in memory.
    pub fn from_bytes(
        dtype: DType,
        shape: &[usize],
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<LazyArray> {
        LazyArray::plain(dtype, shape, Blob::memory(bytes))
    }

    /// The region of all elements.
    pub fn region(&self) -> Region {
        Region::whole(&self.shape)
    }

    /// The size of the decoded data.
    pub fn bytes(&self) -> u64 {
        (self.shape.iter().product::<usize>() * self.dtype.size()) as u64
    }
}

/// Plain bytes are cut into chunks of this size, so that threads can share one large array.
pub(crate) const PLAIN_CHUNK_BYTES: usize = 16 << 20;
/// About how much all the plain arrays that are read in step give in one turn.
const TURN_BYTES: usize = 2 << 20;
/// Huge arrays get larger chunks, so that one plan still holds the chunks of all of them.
const MAX_CHUNKS_IN_STEP: usize = 1 << 14;

struct Plain {
    blob: Blob,
    shape: Arc<[usize]>,
    item_size: usize,
}

impl Plain {
    /// The size of the chunks, a power of two. Local arrays that are read in step take turns in small
    /// chunks, so that they meet while they are still in the cache, and none needs its own thread.
    fn chunk_bytes(&self, plan: &ReadPlan) -> usize {
        let is_local = || self.blob.file().is_none_or(|file| !file.is_remote());
        let Some(zipped) = plan.zipped.filter(|_| is_local()) else { return PLAIN_CHUNK_BYTES };
        let bytes = self.shape.iter().product::<usize>() * self.item_size;
        let fewest = bytes.saturating_mul(zipped.inputs) / MAX_CHUNKS_IN_STEP;
        let chunk = (TURN_BYTES / zipped.inputs).max(fewest).clamp(32 << 10, PLAIN_CHUNK_BYTES);
        chunk.next_power_of_two()
    }
}

impl ArraySource for Plain {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let bytes = self.chunk_bytes(plan);
        let slabs = Grid::slabs(Region::whole(&self.shape), self.item_size, bytes);
        if plan.defer_slice(self, &slabs, self.item_size, region, &sink) {
            return Ok(());
        }
        for slab in slabs.cells_in(region) {
            // One plan may cut the array in several ways, whose chunks must have different numbers.
            let number = slab * usize::BITS as usize + bytes.ilog2() as usize;
            plan.add(self, number, region, &sink, || {
                let region = slabs.clipped_cell(slab);
                let span = region.span_in(&slabs.bounds);
                let bytes =
                    (span.start * self.item_size) as u64..(span.end * self.item_size) as u64;
                Ok(Chunk { region, item_size: self.item_size, blob: Some(self.blob.slice(bytes)) })
            })?;
        }
        Ok(())
    }

    fn is_sequential(&self) -> bool {
        true
    }

    fn plain_bytes(&self) -> Option<PlainBytes<'_>> {
        Some(match &self.blob {
            Blob::Memory(bytes, range) => PlainBytes::Memory(&(**bytes).as_ref()[range.clone()]),
            Blob::Part(file, range) => {
                let span = range.start as usize..range.end as usize;
                let held = file.held().and_then(|bytes| bytes.get(span));
                held.map_or(PlainBytes::File(file, range.start), PlainBytes::Memory)
            }
            Blob::File(file) => PlainBytes::File(file, 0),
        })
    }
}

impl Decode for Plain {
    fn is_raw(&self) -> bool {
        true
    }

    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        let blob = chunk.blob.as_ref().expect("every slab is stored");
        emitter.emit_stored(&chunk.region, blob, Codec::Raw)
    }
}

//! Lazy arrays: the seam between formats, views and whatever reads them.

use std::sync::Arc;

use crate::read::{Codec, Decode, Outlet, Piece, Plan};
use crate::region::Grid;
use crate::storage::Blob;
use crate::{Block, DType, Error, Region, Result, limits};

/// An array that has not been read yet.
#[derive(Clone)]
pub(crate) struct Array {
    pub dtype: DType,
    pub shape: Arc<[usize]>,
    pub source: Arc<dyn Source>,
}

/// Where an array's elements come from.
///
/// A format adds its stored pieces to the plan. A view asks the array below it, with the region
/// mapped down and a sink that maps each block back up. The plan decodes each piece once, however
/// many views and leaves want parts of it.
pub(crate) trait Source: Send + Sync {
    /// Arranges for `sink` to get each element of `region`, which is not empty, exactly once.
    fn plan<'a>(&'a self, region: &Region, sink: Tap<'a>, plan: &mut Plan<'a>) -> Result<()>;

    /// Whether, when all of the array is read, each block is one run of its C order. Saying no
    /// is always safe, and costs a copy.
    fn is_sequential(&self) -> bool {
        false
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        None
    }
}

/// Takes blocks in any order, from any thread. Any suitable closure is one.
pub(crate) trait Sink: Send + Sync {
    fn put(&self, block: Block) -> Result<()>;

    /// Lets `fill` write the bytes of `region` at their final place, if the sink has such a place.
    /// It may be called for several stretches in turn, each of whole elements.
    fn lend(&self, _region: &Region, _fill: Fill) -> Option<Result<()>> {
        None
    }
}

pub(crate) type Fill<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;
pub(crate) type Tap<'a> = Arc<dyn Sink + 'a>;

impl<F: Fn(Block) -> Result<()> + Send + Sync> Sink for F {
    fn put(&self, block: Block) -> Result<()> {
        self(block)
    }
}

/// A closure as a sink.
pub(crate) fn tap<'a>(put: impl Fn(Block) -> Result<()> + Send + Sync + 'a) -> Tap<'a> {
    Arc::new(put)
}

impl Array {
    /// Fails if the shape is beyond the limits.
    pub fn new(dtype: DType, shape: &[usize], source: impl Source + 'static) -> Result<Array> {
        limits::array_bytes(dtype, shape)?;
        Ok(Array { dtype, shape: shape.into(), source: Arc::new(source) })
    }

    /// The array whose C-order bytes are `blob`.
    pub fn plain(dtype: DType, shape: &[usize], blob: Blob) -> Result<Array> {
        let (needed, found) = (limits::array_bytes(dtype, shape)?, blob.len()?);
        if needed != found {
            let cause = format!("{dtype} {shape:?} takes {needed} bytes, but there are {found}");
            return Err(Error::damaged(cause));
        }
        let slabs = Grid::slabs(Region::whole(shape), dtype.size(), PLAIN_PIECE_BYTES);
        Array::new(dtype, shape, Plain { blob, slabs, item: dtype.size() })
    }

    pub fn from_bytes(
        dtype: DType,
        shape: &[usize],
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Array> {
        Array::plain(dtype, shape, Blob::memory(bytes))
    }

    pub fn region(&self) -> Region {
        Region::whole(&self.shape)
    }

    pub fn bytes(&self) -> u64 {
        (self.shape.iter().product::<usize>() * self.dtype.size()) as u64
    }
}

/// Plain bytes are cut into pieces of this size, so that threads can share one large array.
const PLAIN_PIECE_BYTES: usize = 16 << 20;

struct Plain {
    blob: Blob,
    slabs: Grid,
    item: usize,
}

impl Source for Plain {
    fn plan<'a>(&'a self, region: &Region, sink: Tap<'a>, plan: &mut Plan<'a>) -> Result<()> {
        for slab in self.slabs.cells_in(region) {
            plan.add(self, slab, region, &sink, || {
                let region = self.slabs.clipped_cell(slab);
                let span = region.span_in(&self.slabs.bounds);
                let bytes = (span.start * self.item) as u64..(span.end * self.item) as u64;
                Ok(Piece { region, item: self.item, blob: Some(self.blob.slice(bytes)) })
            })?;
        }
        Ok(())
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

impl Decode for Plain {
    fn decode(&self, piece: &Piece, outlet: &mut Outlet) -> Result<()> {
        let blob = piece.blob.as_ref().expect("every slab is stored");
        outlet.pour(&piece.region, blob, Codec::Raw)
    }
}

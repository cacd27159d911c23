//! An array that lies in one stream, which can only be decoded from its start.

use splashdown_array::{
    ArraySource, BlockEmitter, Chunk, Codec, DType, Decode, LazyArray, ReadPlan, Region, SharedSink,
};
use splashdown_base::Result;
use splashdown_storage::Blob;

/// The array whose C-order bytes `blob` holds under `codec`.
pub(crate) fn streamed(
    dtype: DType,
    shape: &[usize],
    blob: Blob,
    codec: Codec,
) -> Result<LazyArray> {
    let chunk = Chunk { region: Region::whole(shape), item_size: dtype.size(), blob: Some(blob) };
    LazyArray::new(dtype, shape, Streamed { chunk, codec })
}

struct Streamed {
    chunk: Chunk,
    codec: Codec,
}

impl ArraySource for Streamed {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        plan.add(self, 0, region, &sink, || Ok(self.chunk.clone()))
    }

    fn is_sequential(&self) -> bool {
        true
    }

    fn is_copied(&self) -> bool {
        matches!(self.codec, Codec::Zip { member, .. } if !member.deflated)
    }
}

impl Decode for Streamed {
    fn decode(&self, chunk: &Chunk, emitter: &mut BlockEmitter) -> Result<()> {
        emitter.emit_stored(&chunk.region, chunk.blob.as_ref().expect("it is stored"), self.codec)
    }
}

//! Lazy views of arrays. Each maps a requested region to its source, and the blocks back.

pub mod cast;
mod float8;
mod in_memory;
mod mean;
mod rearrange;
mod reshape;
#[cfg(test)]
mod tests;
mod transpose;
mod zip;

use std::sync::Arc;

use splashdown_base::{Error, Result};

use crate::dtype::DType;
use crate::region::{Block, Region, with_buffer};
use crate::simd::vectorized;
use crate::source::{ArraySource, BlockSink, Fill, LazyArray, ReadPlan, SharedSink, sink_fn};
pub(crate) use zip::Zip;

/// The axis that `index` names among `rank` of them. A negative one counts from the last.
pub fn axis(index: isize, rank: usize) -> Result<usize> {
    let axis = if index < 0 { rank.checked_add_signed(index) } else { Some(index as usize) };
    let absent = || Error::invalid(format!("there is no axis {index} among {rank}"));
    axis.filter(|&axis| axis < rank).ok_or_else(absent)
}

impl LazyArray {
    /// The axis that `index` names. A negative one counts from the last.
    pub fn axis(&self, index: isize) -> Result<usize> {
        axis(index, self.shape.len())
    }

    /// The elements of `region`.
    pub fn slice(&self, region: &Region) -> Result<LazyArray> {
        let same_rank = [&region.start, &region.shape].map(Vec::len) == [self.shape.len(); 2];
        if !same_rank || !self.region().contains(region) {
            let (ranges, shape) = (region.ranges().collect::<Vec<_>>(), &self.shape);
            return Err(Error::invalid(format!("{ranges:?} lies outside its shape {shape:?}")));
        }
        if *region == self.region() {
            return Ok(self.clone());
        }
        LazyArray::new(
            self.dtype,
            &region.shape,
            Slice { whole: self.clone(), region: region.clone() },
        )
    }

    /// The array of `dtype` that `convert(bytes, out)` makes of this one, element by element.
    pub fn map(
        &self,
        dtype: DType,
        convert: impl Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> LazyArray {
        self.map_blocks(dtype, move |block, out| convert(block.bytes, out))
    }

    /// As [`LazyArray::map`], for a conversion that needs to know where the elements lie.
    pub fn map_blocks(
        &self,
        dtype: DType,
        convert: impl Fn(Block, &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> LazyArray {
        let source = Arc::new(Map { original: self.clone(), item_size: dtype.size(), convert });
        LazyArray { dtype, shape: self.shape.clone(), source }
    }

    /// This array, which is real, as `float32`.
    pub fn to_f32(&self) -> LazyArray {
        let dtype = self.dtype;
        if dtype == DType::F32 {
            return self.clone();
        }
        self.map(DType::F32, move |bytes, out| {
            dtype.decode_f32(bytes, bytemuck::cast_slice_mut(out));
            Ok(())
        })
    }

    /// The little-endian array that this one's big-endian bytes stand for.
    pub fn swap_bytes(&self) -> LazyArray {
        let width = self.dtype.part().size();
        self.map(self.dtype, move |bytes, out| {
            macro_rules! swap {
                ($word:ty) => {
                    for (out, &word) in out.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0) {
                        *out = <$word>::from_be_bytes(word).to_le_bytes();
                    }
                };
            }
            vectorized(
                #[inline(always)]
                || match width {
                    1 => swap!(u8),
                    2 => swap!(u16),
                    4 => swap!(u32),
                    8 => swap!(u64),
                    _ => unreachable!("no number has a wider part"),
                },
            );
            Ok(())
        })
    }
}

struct Slice {
    whole: LazyArray,
    region: Region,
}

impl ArraySource for Slice {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let origin = &self.region.start;
        self.whole.source.plan(
            &region.offset_by(origin),
            Arc::new(SliceSink { sink, origin }),
            plan,
        )
    }

    fn is_sequential(&self) -> bool {
        self.whole.source.is_sequential()
    }
}

/// Counts regions from a slice's `origin`. The bytes do not change, so they can be decoded in place.
struct SliceSink<'a> {
    sink: SharedSink<'a>,
    origin: &'a [usize],
}

impl BlockSink for SliceSink<'_> {
    fn put(&self, block: Block) -> Result<()> {
        self.sink.put(Block { region: &block.region.relative_to(self.origin), bytes: block.bytes })
    }

    fn write_in_place(&self, region: &Region, fill: Fill) -> Option<Result<()>> {
        self.sink.write_in_place(&region.relative_to(self.origin), fill)
    }
}

struct Map<F> {
    original: LazyArray,
    item_size: usize,
    convert: F,
}

impl<F: Fn(Block, &mut [u8]) -> Result<()> + Send + Sync> ArraySource for Map<F> {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let converted = sink_fn(move |block| {
            with_buffer(block.region.len() * self.item_size, |bytes| {
                (self.convert)(block, bytes)?;
                sink.put(Block { region: block.region, bytes })
            })
        });
        self.original.source.plan(region, converted, plan)
    }

    fn is_sequential(&self) -> bool {
        self.original.source.is_sequential()
    }

    fn chunk_shape(&self) -> Option<&[usize]> {
        self.original.source.chunk_shape()
    }
}

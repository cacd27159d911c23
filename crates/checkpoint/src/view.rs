//! The lazy views that reading itself needs. Those that only rules need live with the rules.

use std::sync::Arc;

use crate::array::{Array, Source, Tap, tap};
use crate::read::Plan;
use crate::region::{for_each_offset, strides};
use crate::{Block, DType, Error, Region, Result};

impl Array {
    /// The elements of `region`.
    pub fn slice(&self, region: &Region) -> Result<Array> {
        let same_rank = [&region.start, &region.shape].map(Vec::len) == [self.shape.len(); 2];
        if !same_rank || !self.region().contains(region) {
            let (ranges, shape) = (region.ranges().collect::<Vec<_>>(), &self.shape);
            return Err(Error::invalid(format!("{ranges:?} lies outside its shape {shape:?}")));
        }
        if *region == self.region() {
            return Ok(self.clone());
        }
        Array::new(self.dtype, &region.shape, Slice { whole: self.clone(), region: region.clone() })
    }

    /// The array whose axis `i` is this one's axis `axes[i]`, as with `numpy.transpose`.
    pub fn transpose(&self, axes: &[usize]) -> Result<Array> {
        let rank = self.shape.len();
        if axes.len() != rank || !(0..rank).all(|axis| axes.contains(&axis)) {
            let cause = format!("{axes:?} is no order of the axes of {:?}", self.shape);
            return Err(Error::invalid(cause));
        }
        if axes.is_sorted() {
            return Ok(self.clone());
        }
        let view = Transpose { original: self.clone(), axes: axes.to_vec() };
        Array::new(self.dtype, &permute(&self.shape, axes), view)
    }

    /// The array of `dtype` that `convert(bytes, out)` makes of this one, element by element.
    pub fn map(
        &self,
        dtype: DType,
        convert: impl Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Array {
        let source = Arc::new(Map { original: self.clone(), item: dtype.size(), convert });
        Array { dtype, shape: self.shape.clone(), source }
    }

    /// This array, which is real, as `float32`.
    pub fn to_f32(&self) -> Array {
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
    pub fn swap_bytes(&self) -> Array {
        let width = self.dtype.part().size();
        self.map(self.dtype, move |bytes, out| {
            out.copy_from_slice(bytes);
            out.chunks_exact_mut(width).for_each(<[u8]>::reverse);
            Ok(())
        })
    }
}

struct Slice {
    whole: Array,
    region: Region,
}

impl Source for Slice {
    fn plan<'a>(&'a self, region: &Region, sink: Tap<'a>, plan: &mut Plan<'a>) -> Result<()> {
        let origin = &self.region.start;
        let moved = tap(move |block| {
            sink.put(Block { region: &block.region.relative_to(origin), bytes: block.bytes })
        });
        self.whole.source.plan(&region.offset_by(origin), moved, plan)
    }

    fn is_sequential(&self) -> bool {
        self.whole.source.is_sequential()
    }
}

struct Map<F> {
    original: Array,
    item: usize,
    convert: F,
}

impl<F: Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync> Source for Map<F> {
    fn plan<'a>(&'a self, region: &Region, sink: Tap<'a>, plan: &mut Plan<'a>) -> Result<()> {
        let converted = tap(move |block| {
            // Words, so that `convert` may view its output as any type of number.
            let length = block.region.len() * self.item;
            let mut words = vec![0u64; length.div_ceil(8)];
            let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..length];
            (self.convert)(block.bytes, bytes)?;
            sink.put(Block { region: block.region, bytes })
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

struct Transpose {
    original: Array,
    axes: Vec<usize>,
}

impl Source for Transpose {
    fn plan<'a>(&'a self, region: &Region, sink: Tap<'a>, plan: &mut Plan<'a>) -> Result<()> {
        let mut below = region.clone();
        for (axis, &original) in self.axes.iter().enumerate() {
            below.start[original] = region.start[axis];
            below.shape[original] = region.shape[axis];
        }
        let turned = tap(move |block| {
            let Region { start, shape } = block.region;
            let steps = permute(&strides(shape, 1), &self.axes);
            let (start, shape) = (permute(start, &self.axes), permute(shape, &self.axes));
            let bytes = gather(block.bytes, block.item(), &shape, &steps);
            sink.put(Block { region: &Region { start, shape }, bytes: &bytes })
        });
        self.original.source.plan(&below, turned, plan)
    }
}

fn permute(values: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|&axis| values[axis]).collect()
}

/// The C-order bytes of the array of `shape` whose axes step through `source` by `steps` elements.
pub(crate) fn gather(source: &[u8], item: usize, shape: &[usize], steps: &[usize]) -> Vec<u8> {
    let mut out = vec![0; shape.iter().product::<usize>() * item];
    match item {
        1 => gather_elements::<1>(source, shape, steps, &mut out),
        2 => gather_elements::<2>(source, shape, steps, &mut out),
        4 => gather_elements::<4>(source, shape, steps, &mut out),
        8 => gather_elements::<8>(source, shape, steps, &mut out),
        16 => gather_elements::<16>(source, shape, steps, &mut out),
        _ => unreachable!("no dtype takes {item} bytes"),
    }
    out
}

fn gather_elements<const N: usize>(
    source: &[u8],
    shape: &[usize],
    steps: &[usize],
    out: &mut [u8],
) {
    /// Rows of the source that are read side by side. They are often a power of two apart, and
    /// more would evict each other from the cache.
    const STRIP: usize = 8;
    let (source, out) = (source.as_chunks::<N>().0, out.as_chunks_mut::<N>().0);
    let Some(last) = shape.iter().rposition(|&side| side != 1) else {
        out[0] = source[0];
        return;
    };
    let (width, step, out_steps) = (shape[last], steps[last], strides(shape, 1));
    let strip = if step <= 1 { width.max(1) } else { STRIP };
    for first in (0..width).step_by(strip) {
        let count = strip.min(width - first);
        for_each_offset(&shape[..last], steps, &out_steps, &mut |from, to| {
            let row = &source[from + first * step..];
            for (index, element) in out[to + first..][..count].iter_mut().enumerate() {
                *element = row[index * step];
            }
        });
    }
}

//! Lazy concatenation and flipping of arrays.

use splashdown_base::{Error, Result};

use crate::region::{Block, Region, contiguous_strides};
use crate::source::{ArraySource, LazyArray, ReadPlan, SharedSink, sink_fn};

impl LazyArray {
    /// `parts` one after the other along `axis`. They must agree in type and on all other axes.
    pub fn concat(parts: Vec<LazyArray>, axis: usize) -> Result<LazyArray> {
        let (dtype, mut shape) = (parts[0].dtype, parts[0].shape.to_vec());
        let end = |sum: &mut usize, part: &LazyArray| {
            *sum = sum.saturating_add(part.shape[axis]);
            Some(*sum)
        };
        let ends: Vec<usize> = parts.iter().scan(0, end).collect();
        shape[axis] = ends[ends.len() - 1];
        LazyArray::new(dtype, &shape, Concat { parts, ends, axis })
    }

    /// The array with each of `axes` reversed, as with `numpy.flip`.
    pub fn flip(&self, axes: &[usize]) -> Result<LazyArray> {
        if (1..axes.len()).any(|index| axes[..index].contains(&axes[index])) {
            return Err(Error::invalid(format!("{axes:?} has an axis twice")));
        }
        LazyArray::new(
            self.dtype,
            &self.shape,
            Flip { original: self.clone(), axes: axes.to_vec() },
        )
    }
}

struct Concat {
    parts: Vec<LazyArray>,
    /// Where on the axis each part ends.
    ends: Vec<usize>,
    axis: usize,
}

impl ArraySource for Concat {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let start = region.start[self.axis];
        let first = self.ends.partition_point(|&end| end <= start);
        for (part, end) in self.parts[first..].iter().zip(&self.ends[first..]) {
            let (mut origin, sink) = (vec![0; region.shape.len()], sink.clone());
            origin[self.axis] = end - part.shape[self.axis];
            if origin[self.axis] >= start + region.shape[self.axis] {
                break;
            }
            let Some(common) = part.region().offset_by(&origin).intersect(region) else { continue };
            let below = common.relative_to(&origin);
            let moved = sink_fn(move |block| {
                sink.put(Block { region: &block.region.offset_by(&origin), ..block })
            });
            part.source.plan(&below, moved, plan)?;
        }
        Ok(())
    }

    fn is_sequential(&self) -> bool {
        self.parts[0].shape[..self.axis].iter().all(|&dim| dim == 1)
            && self.parts.iter().all(|part| part.source.is_sequential())
    }
}

struct Flip {
    original: LazyArray,
    axes: Vec<usize>,
}

impl Flip {
    fn mirror(&self, region: &Region) -> Region {
        let mut mirrored = region.clone();
        for &axis in &self.axes {
            mirrored.start[axis] =
                self.original.shape[axis] - region.start[axis] - region.shape[axis];
        }
        mirrored
    }
}

impl ArraySource for Flip {
    fn plan<'a>(
        &'a self,
        region: &Region,
        sink: SharedSink<'a>,
        plan: &mut ReadPlan<'a>,
    ) -> Result<()> {
        let flipped = sink_fn(move |block| {
            let mut bytes = block.bytes.to_vec();
            let strides = contiguous_strides(&block.region.shape, block.item_size());
            for &axis in self.axes.iter().filter(|&&axis| block.region.shape[axis] > 1) {
                // Reversing all bytes of a line also reverses the bytes inside each of its cells,
                // so each cell is then reversed again.
                bytes
                    .chunks_exact_mut(strides[axis] * block.region.shape[axis])
                    .for_each(<[u8]>::reverse);
                bytes.chunks_exact_mut(strides[axis]).for_each(<[u8]>::reverse);
            }
            sink.put(Block { region: &self.mirror(block.region), bytes: &bytes })
        });
        self.original.source.plan(&self.mirror(region), flipped, plan)
    }

    fn is_sequential(&self) -> bool {
        self.original.source.is_sequential()
    }
}

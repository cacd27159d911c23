//! Lazy concatenation and flipping of arrays.

use splashdown_base::{Error, Result};

use crate::region::{Block, Region, contiguous_strides, gather_signed};
use crate::source::{ArraySource, LazyArray, ReadPlan, SharedSink, sink_fn};

/// The most parts that are read in step. With more, each would be read in pieces that are too small.
const MAX_IN_STEP: usize = 128;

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
        let are_runs = parts.iter().all(|part| part.source.is_sequential());
        LazyArray::new(dtype, &shape, Concat { parts, ends, axis, are_runs })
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
    /// Whether each part is read in runs of its own C order.
    are_runs: bool,
}

impl Concat {
    /// Whether the parts take turns in the C order, instead of each being one run of it.
    fn interleaves(&self) -> bool {
        self.parts[0].shape[..self.axis].iter().any(|&dim| dim != 1)
    }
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
        // Were such parts read one after the other, all of the result would wait for the last.
        let is_in_step = self.are_runs && self.interleaves() && self.parts.len() <= MAX_IN_STEP;
        for index in first..self.parts.len() {
            let (part, end) = (&self.parts[index], self.ends[index]);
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
            match is_in_step {
                true => plan.add_in_step(&self.parts, index, &below, moved)?,
                false => part.source.plan(&below, moved, plan)?,
            }
        }
        Ok(())
    }

    fn is_sequential(&self) -> bool {
        self.are_runs && !self.interleaves()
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
            let shape = &block.region.shape;
            let strides = contiguous_strides(shape, 1).into_iter().enumerate();
            let strides = strides.map(|(axis, stride)| match self.axes.contains(&axis) {
                true => -(stride as isize),
                false => stride as isize,
            });
            gather_signed(block.bytes, block.item_size(), shape, strides, |bytes| {
                sink.put(Block { region: &self.mirror(block.region), bytes })
            })
        });
        self.original.source.plan(&self.mirror(region), flipped, plan)
    }

    fn is_sequential(&self) -> bool {
        self.original.source.is_sequential()
    }
}

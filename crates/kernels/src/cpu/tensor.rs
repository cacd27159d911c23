//! The CPU's layout of a tensor.

use std::{ops::Range, sync::Arc};

use rayon::prelude::*;

use super::{
    memory::{Buffer, Pool},
    simd::{LANES, Line, floats, floats_mut, lines_for},
};
use crate::{Array, Result, Shape};

/// Channels last, each position filled up with zeros to whole lines. Each picture has a buffer of
/// its own, so that frames can be regrouped without a copy.
#[derive(Clone)]
pub struct CpuTensor {
    pub shape: Shape,
    /// The rows that are held: all of them, unless a memory limit has the work done in bands.
    pub rows: Range<usize>,
    pub pictures: Vec<Arc<Buffer>>,
}

/// Lines that `rows` rows of one picture take.
pub fn picture_lines(shape: Shape, rows: usize) -> usize {
    rows.saturating_mul(shape.width).saturating_mul(lines_for(shape.channels))
}

impl CpuTensor {
    /// The number of cache lines that one position's channels take.
    pub fn lines(&self) -> usize {
        lines_for(self.shape.channels)
    }

    #[inline(always)]
    pub fn row(&self, picture: usize, y: usize) -> &[Line] {
        let length = self.shape.width * self.lines();
        &self.pictures[picture][(y - self.rows.start) * length..][..length]
    }

    /// A tensor of these pictures, which shares their memory.
    pub fn some_pictures(&self, range: Range<usize>) -> Self {
        let shape = Shape { pictures: range.len(), ..self.shape };
        Self { shape, rows: self.rows.clone(), pictures: self.pictures[range].to_vec() }
    }

    /// The pictures of whole tensors of one size, in turn. Nothing is copied.
    pub fn joined<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let join = |mut all: Self, part: Self| {
            all.shape.pictures += part.shape.pictures;
            all.pictures.extend(part.pictures);
            all
        };
        parts.cloned().reduce(join).expect("a tensor is never empty")
    }

    /// A whole tensor, made in parallel by `fill(picture, y, row)`.
    pub fn by_rows(
        pool: &Arc<Pool>,
        shape: Shape,
        fill: impl Fn(usize, usize, &mut [Line]) + Sync,
    ) -> Self {
        Self::by_spans(pool, shape, shape.width, fill)
    }

    /// The same for runs of `positions` positions, which may cross from one row to the next.
    pub fn by_spans(
        pool: &Arc<Pool>,
        shape: Shape,
        positions: usize,
        fill: impl Fn(usize, usize, &mut [Line]) + Sync,
    ) -> Self {
        let picture = |index| {
            let mut buffer = pool.take(picture_lines(shape, shape.height));
            let spans = buffer.par_chunks_mut(positions * lines_for(shape.channels));
            spans.enumerate().for_each(|(span, lines)| fill(index, span, lines));
            Arc::new(buffer)
        };
        let pictures = (0..shape.pictures).into_par_iter().map(picture).collect();
        Self { shape, rows: 0..shape.height, pictures }
    }

    pub fn from_array(pool: &Arc<Pool>, array: &Array) -> Self {
        let shape = array.shape();
        let stride = lines_for(shape.channels) * LANES;
        Self::by_rows(pool, shape, |picture, y, row| {
            row.fill(Line::default());
            for channel in 0..shape.channels {
                let start = ((picture * shape.channels + channel) * shape.height + y) * shape.width;
                let places = floats_mut(row)[channel..].iter_mut().step_by(stride);
                places.zip(&array.values()[start..]).for_each(|(place, value)| *place = *value);
            }
        })
    }

    pub fn to_array(&self) -> Result<Array> {
        let Shape { pictures, channels, height, width } = self.shape;
        let mut values = vec![0.0; pictures * channels * height * width];
        values.par_chunks_mut(width).enumerate().for_each(|(index, out)| {
            let (plane, y) = (index / height, index % height);
            let row = &floats(self.row(plane / channels, y))[plane % channels..];
            let found = row.iter().step_by(self.lines() * LANES);
            out.iter_mut().zip(found).for_each(|(place, value)| *place = *value);
        });
        Array::new(self.shape, values)
    }

    /// `x * (1 + scale) + shift`, with the scales and then the shifts in each picture's vector.
    pub fn modulated(&self, pool: &Arc<Pool>, vectors: &Self) -> Self {
        let (channels, lines) = (self.shape.channels, self.lines());
        Self::by_rows(pool, self.shape, |picture, y, row| {
            let (scales, shifts) = floats(vectors.row(picture, 0)).split_at(channels);
            row.copy_from_slice(self.row(picture, y));
            for position in row.chunks_mut(lines) {
                for ((x, scale), shift) in floats_mut(position).iter_mut().zip(scales).zip(shifts) {
                    *x = *x * (1.0 + scale) + shift;
                }
            }
        })
    }

    /// These channels of each tensor, side by side.
    pub fn gather(pool: &Arc<Pool>, shape: Shape, parts: &[(&Self, Range<usize>)]) -> Self {
        Self::by_rows(pool, shape, |picture, y, row| {
            for (x, position) in row.chunks_mut(lines_for(shape.channels)).enumerate() {
                let mut rest = floats_mut(position);
                for (part, channels) in parts {
                    let found = floats(&part.row(picture, y)[x * part.lines()..]);
                    let (place, after) = rest.split_at_mut(channels.len());
                    place.copy_from_slice(&found[channels.clone()]);
                    rest = after;
                }
                rest.fill(0.0);
            }
        })
    }
}

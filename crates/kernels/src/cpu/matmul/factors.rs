//! How the two factors of a product lie in memory.

use std::ops::Range;

use rayon::prelude::*;

use super::balanced;
use crate::cpu::simd::{LANES, Line, Vector, floats};

/// The left factor. Its numbers are read one at a time, and one of its strides must be 1.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub row_stride: usize,
    pub depth_stride: usize,
    /// What the caller will read next. It is prefetched a little at a time during the product.
    pub ahead: &'a [Line],
    /// If the factors are [`balanced`], the rows lie in groups, and this has a line for each group: its
    /// rows' corrections to each chunk, and then their scales.
    pub terms: &'a [Line],
}

impl<'a> Left<'a> {
    /// A matrix of `rows` rows that fills `lines`.
    pub fn plain(lines: &'a [Line], rows: usize) -> Self {
        let values = floats(lines);
        Self::strided(values, rows, [values.len() / rows, 1])
    }

    pub fn strided(values: &'a [f32], rows: usize, [row_stride, depth_stride]: [usize; 2]) -> Self {
        Self { values, rows, row_stride, depth_stride, ahead: &[], terms: &[] }
    }

    /// The columns from `first` on, which is where a chunk starts.
    pub fn columns_from(self, first: usize) -> Self {
        let stride = if self.terms.is_empty() { self.depth_stride } else { balanced::GROUP };
        Self { values: &self.values[first * stride..], ..self }
    }
}

/// The right factor, as panels a few lines wide, each cut along the depth into chunks.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    pub(super) lines: &'a [Line],
    pub(super) depth: usize,
    pub(super) panels: usize,
    pub(super) width: usize,
    pub(super) chunk: usize,
    pub(super) is_balanced: bool,
    pub(super) depth_stride: usize,
    pub(super) chunk_stride: usize,
    pub(super) panel_stride: usize,
    /// How far on the first chunk of the next product lies.
    pub(super) next: usize,
}

/// How a series of right factors of one size is laid out: `[panel][chunk][matrix][depth][line]`.
/// Each chunk is contiguous, and so is all that one thread writes while packing.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    matrices: usize,
    depth: usize,
    chunk: usize,
    /// Rows before the first depth of each chunk, for a [`balanced`] product's terms.
    pub head: usize,
    pub panels: usize,
    /// Lines in a panel.
    pub width: usize,
}

/// What one thread packs: these depths and lines of every matrix, each matrix `stride` lines after
/// the one before.
pub struct Cell<'a> {
    pub depths: Range<usize>,
    pub lines: Range<usize>,
    pub stride: usize,
    pub out: &'a mut [Line],
}

/// The widest panel that divides `lines`. Only 32 vector registers have room for more than one.
fn panel_width<V: Vector>(lines: usize) -> usize {
    let widest = if V::REGISTERS >= 32 { 4 } else { 1 };
    (1..=widest).rev().find(|&width| lines.is_multiple_of(width)).unwrap_or(1)
}

/// Equal chunks of a depth, each of which fills at most half of a 32 KiB first-level cache, where
/// it stays while all the rows pass over it. Summing by chunks is also more accurate.
fn chunk_depth(depth: usize, width: usize) -> usize {
    depth.div_ceil(depth.div_ceil(256 / width))
}

impl<'a> Right<'a> {
    /// A matrix as it lies, row after row.
    pub fn plain<V: Vector>(lines: &'a [Line], depth: usize, row: usize) -> Self {
        let Packing { chunk, panels, width, .. } = Packing::new::<V>(1, depth, row);
        let (depth_stride, chunk_stride, next) = (row, chunk * row, depth * row);
        Self {
            lines,
            depth,
            panels,
            width,
            chunk,
            is_balanced: false,
            depth_stride,
            chunk_stride,
            panel_stride: width,
            next,
        }
    }
}

impl Packing {
    pub fn new<V: Vector>(matrices: usize, depth: usize, lines: usize) -> Self {
        let width = panel_width::<V>(lines);
        let chunk = chunk_depth(depth, width);
        Self { matrices, depth, chunk, head: 0, panels: lines / width, width }
    }

    /// For [`balanced`] factors of a size that [fits](balanced::fits).
    pub fn balanced(matrices: usize, depth: usize, lines: usize) -> Self {
        let width = balanced::WIDTH;
        let chunk = chunk_depth(depth, width).next_multiple_of(LANES);
        Self { matrices, depth, chunk, head: balanced::HEAD, panels: lines / width, width }
    }

    /// The layout of one chunk of this `depth`, of some of the matrices and panels.
    pub fn of_one_chunk(&self, matrices: usize, depth: usize, panels: usize) -> Self {
        Self { matrices, depth, panels, ..*self }
    }

    pub fn chunks(&self) -> usize {
        self.depth.div_ceil(self.chunk)
    }

    /// The depths of each chunk.
    pub fn depths(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.depth).step_by(self.chunk).map(|first| first..self.depth.min(first + self.chunk))
    }

    /// Lines that one chunk of one panel of one matrix takes.
    pub fn chunk_lines(&self) -> usize {
        (self.head + self.chunk) * self.width
    }

    /// Lines that one chunk of one panel of all the matrices takes.
    pub fn cell_lines(&self) -> usize {
        self.matrices * self.chunk_lines()
    }

    /// Lines that all the matrices take.
    pub fn size(&self) -> usize {
        self.panels * self.chunks() * self.cell_lines()
    }

    pub fn cells<'a>(&self, packed: &'a mut [Line]) -> impl ParallelIterator<Item = Cell<'a>> {
        let (Self { depth, chunk, width, .. }, chunks) = (*self, self.chunks());
        let stride = self.chunk_lines();
        packed.par_chunks_mut(self.cell_lines()).enumerate().map(move |(index, out)| {
            let (line, first) = (index / chunks * width, index % chunks * chunk);
            let depths = first..depth.min(first + chunk);
            Cell { depths, lines: line..line + width, stride, out }
        })
    }

    /// Some panels of one matrix. The same panels of the following matrix are expected next.
    pub fn right<'a>(&self, packed: &'a [Line], matrix: usize, panels: Range<usize>) -> Right<'a> {
        let (next, panel_stride) = (self.chunk_lines(), self.chunks() * self.cell_lines());
        Right {
            lines: &packed[panels.start * panel_stride + matrix * next..],
            depth: self.depth,
            panels: panels.len(),
            width: self.width,
            chunk: self.chunk,
            is_balanced: self.head > 0,
            depth_stride: self.width,
            chunk_stride: self.cell_lines(),
            panel_stride,
            next,
        }
    }
}

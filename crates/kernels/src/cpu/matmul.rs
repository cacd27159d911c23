//! Matrix multiplication, which takes nearly all of a model's time.

use std::ops::Range;

use rayon::prelude::*;

use super::simd::{Isa, IsaTask, Line, Vector, floats, prefetch};

/// Steps along the depth in one turn of the innermost loop. A step is twenty instructions for AVX2,
/// in six cycles, which leaves no room for counting and addresses at every step.
const UNROLL: usize = 4;

/// The left factor. Its numbers are read one at a time, and one of its strides must be 1.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub row_stride: usize,
    pub depth_stride: usize,
    /// What the caller will read next. It is prefetched a little at a time during the product.
    pub ahead: &'a [Line],
}

impl<'a> Left<'a> {
    /// A matrix of `rows` rows that fills `lines`.
    pub fn plain(lines: &'a [Line], rows: usize) -> Self {
        let values = floats(lines);
        Self { values, rows, row_stride: values.len() / rows, depth_stride: 1, ahead: &[] }
    }
}

/// The right factor, as panels a few lines wide, each cut along the depth into chunks.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    lines: &'a [Line],
    depth: usize,
    panels: usize,
    width: usize,
    chunk: usize,
    depth_stride: usize,
    chunk_stride: usize,
    panel_stride: usize,
    /// How far on the first chunk of the next product lies.
    next: usize,
}

/// How a series of right factors of one size is laid out: `[panel][chunk][matrix][depth][line]`.
/// Each chunk is contiguous, and so is all that one thread writes while packing.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    matrices: usize,
    depth: usize,
    chunk: usize,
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
        Self { matrices, depth, chunk: chunk_depth(depth, width), panels: lines / width, width }
    }

    fn chunks(&self) -> usize {
        self.depth.div_ceil(self.chunk)
    }

    /// The depths of each chunk.
    pub fn depths(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.depth).step_by(self.chunk).map(|first| first..self.depth.min(first + self.chunk))
    }

    /// Lines that one chunk of one panel of all the matrices takes.
    pub fn cell_lines(&self) -> usize {
        self.matrices * self.chunk * self.width
    }

    /// Lines that all the matrices take.
    pub fn size(&self) -> usize {
        self.panels * self.chunks() * self.cell_lines()
    }

    pub fn cells<'a>(&self, packed: &'a mut [Line]) -> impl ParallelIterator<Item = Cell<'a>> {
        let (Self { depth, chunk, width, .. }, chunks) = (*self, self.chunks());
        packed.par_chunks_mut(self.cell_lines()).enumerate().map(move |(index, out)| {
            let (line, first) = (index / chunks * width, index % chunks * chunk);
            let depths = first..depth.min(first + chunk);
            Cell { depths, lines: line..line + width, stride: chunk * width, out }
        })
    }

    /// Some panels of one matrix. The same panels of the following matrix are expected next.
    pub fn right<'a>(&self, packed: &'a [Line], matrix: usize, panels: Range<usize>) -> Right<'a> {
        let (next, panel_stride) = (self.chunk * self.width, self.chunks() * self.cell_lines());
        Right {
            lines: &packed[panels.start * panel_stride + matrix * next..],
            depth: self.depth,
            panels: panels.len(),
            width: self.width,
            chunk: self.chunk,
            depth_stride: self.width,
            chunk_stride: self.cell_lines(),
            panel_stride,
            next,
        }
    }
}

/// Writes `left * right` to `out`, row after row, or adds it if `accumulate`.
pub fn multiply<V: Vector>(left: Left, right: Right, out: &mut [Line], accumulate: bool) {
    // Each step loads one number for each row and one vector for each line, to do rows x lines
    // multiply-adds. The sums must leave registers for those loads, and need to be at least eight
    // to hide the multiply-add's latency. More than eight rows run out of address registers.
    match (V::REGISTERS, right.width) {
        (32, 4) => in_blocks::<V, 6, 4>(left, right, out, accumulate),
        (32, 3) => in_blocks::<V, 8, 3>(left, right, out, accumulate),
        (32, 2) => in_blocks::<V, 8, 2>(left, right, out, accumulate),
        (32, _) => in_blocks::<V, 8, 1>(left, right, out, accumulate),
        (8, _) => in_blocks::<V, 6, 1>(left, right, out, accumulate),
        _ => in_blocks::<V, 2, 1>(left, right, out, accumulate),
    }
}

/// As [`multiply`], for factors in which each float stands for a pair of bfloat16 along the depth.
pub fn multiply_pairs(left: Left, right: Right, out: &mut [Line], accumulate: bool) {
    struct Product<'a>(Left<'a>, Right<'a>, &'a mut [Line], bool);
    impl IsaTask for Product<'_> {
        type Output = ();
        fn run<V: Vector>(self) {
            multiply::<V>(self.0, self.1, self.2, self.3);
        }
    }
    Isa::run_on_pairs(Product(left, right, out, accumulate));
}

fn in_blocks<V: Vector, const ROWS: usize, const WIDTH: usize>(
    left: Left,
    right: Right,
    out: &mut [Line],
    accumulate: bool,
) {
    assert!(right.width == WIDTH && left.rows > 0 && out.len() >= left.rows * right.panels * WIDTH);
    let last = (left.rows - 1) * left.row_stride + (right.depth - 1) * left.depth_stride;
    assert!(last < left.values.len());
    // Each case has constant strides, which compile to immediate offsets.
    if (left.depth_stride, right.depth_stride) == (1, WIDTH) {
        V::enter(
            #[inline(always)]
            || {
                let (left, right) =
                    (Left { depth_stride: 1, ..left }, Right { depth_stride: WIDTH, ..right });
                // SAFETY: by the assertions above.
                unsafe { in_chunks::<V, ROWS, WIDTH>(left, right, out, accumulate) }
            },
        );
    } else {
        assert_eq!(left.row_stride, 1);
        V::enter(
            #[inline(always)]
            // SAFETY: by the assertions above.
            || unsafe {
                in_chunks::<V, ROWS, WIDTH>(Left { row_stride: 1, ..left }, right, out, accumulate)
            },
        );
    }
}

/// # Safety
/// `left` and `out` must hold all their rows, and `right` must be `WIDTH` wide.
#[inline(always)]
unsafe fn in_chunks<V: Vector, const ROWS: usize, const WIDTH: usize>(
    left: Left,
    right: Right,
    out: &mut [Line],
    accumulate: bool,
) {
    let chunks = right.depth.div_ceil(right.chunk);
    // The fetching of the next chunk is spread evenly over the passes through this one.
    let ahead_stride = (UNROLL * size_of::<Line>()).div_ceil(left.rows.div_ceil(ROWS)).min(64);
    let passes = right.panels * chunks * left.rows.div_ceil(ROWS);
    let mut left_ahead = left.ahead.chunks(left.ahead.len().div_ceil(passes).max(1));
    for panel in 0..right.panels {
        for chunk in 0..chunks {
            let start = panel * right.panel_stride + chunk * right.chunk_stride;
            let next = match (chunk + 1 < chunks, panel + 1 < right.panels) {
                (true, _) => start + right.chunk_stride,
                (false, true) => (panel + 1) * right.panel_stride,
                (false, false) => right.next,
            };
            let first = chunk * right.chunk;
            let depth = right.chunk.min(right.depth - first);
            let mut block = Block {
                left: left.values[first * left.depth_stride..].as_ptr(),
                row_stride: left.row_stride,
                left_stride: left.depth_stride,
                right: right.lines[start..][..(depth - 1) * right.depth_stride + WIDTH].as_ptr(),
                right_stride: right.depth_stride,
                depth,
                out: out[panel * WIDTH..].as_mut_ptr(),
                out_stride: right.panels * WIDTH,
                accumulate: accumulate || chunk > 0,
                ahead: right.lines.as_ptr().wrapping_add(next).cast(),
                ahead_stride,
            };
            let mut rows = left.rows;
            while rows > 0 {
                for line in left_ahead.next().unwrap_or_default() {
                    prefetch(line);
                }
                // SAFETY: the caller's promise and the slicing above cover `left.rows` rows of this
                // chunk and panel, and no call takes more rows than are left.
                rows -= unsafe {
                    match rows {
                        // Two blocks of four keep the units busier than six and two.
                        8 if ROWS == 6 => block.run::<V, 4, WIDTH>(),
                        _ if rows >= ROWS => block.run::<V, ROWS, WIDTH>(),
                        4.. if ROWS > 4 => block.run::<V, 4, WIDTH>(),
                        2.. if ROWS > 2 => block.run::<V, 2, WIDTH>(),
                        _ => block.run::<V, 1, WIDTH>(),
                    }
                };
            }
        }
    }
}

/// One chunk of one panel, and the rows that have yet to pass over it.
struct Block {
    left: *const f32,
    row_stride: usize,
    left_stride: usize,
    right: *const Line,
    right_stride: usize,
    depth: usize,
    out: *mut Line,
    out_stride: usize,
    accumulate: bool,
    ahead: *const u8,
    ahead_stride: usize,
}

impl Block {
    /// Computes the next `ROWS` rows with all their sums in registers, and returns their number.
    ///
    /// # Safety
    /// The pointers must be good for that many rows, `depth` steps and `WIDTH` lines.
    #[inline(always)]
    unsafe fn run<V: Vector, const ROWS: usize, const WIDTH: usize>(&mut self) -> usize {
        let mut sums = [[V::splat(0.0); WIDTH]; ROWS];
        for turn in 0..self.depth / UNROLL {
            for _ in 0..WIDTH {
                prefetch(self.ahead);
                self.ahead = self.ahead.wrapping_add(self.ahead_stride);
            }
            // SAFETY: within the bounds that the caller promises.
            unsafe {
                self.step(turn * UNROLL, &mut sums);
                self.step(turn * UNROLL + 1, &mut sums);
                self.step(turn * UNROLL + 2, &mut sums);
                self.step(turn * UNROLL + 3, &mut sums);
            }
        }
        for at in self.depth / UNROLL * UNROLL..self.depth {
            // SAFETY: likewise.
            unsafe { self.step(at, &mut sums) };
        }
        for sums in sums {
            // SAFETY: likewise.
            let out = unsafe { &mut *self.out.cast::<[Line; WIDTH]>() };
            for i in 0..WIDTH {
                out[i] = if self.accumulate { sums[i] + V::load(&out[i]) } else { sums[i] }.line();
            }
            self.out = self.out.wrapping_add(self.out_stride);
        }
        self.left = self.left.wrapping_add(ROWS * self.row_stride);
        ROWS
    }

    /// # Safety
    /// As for `run`, and `at` must be less than the depth.
    #[inline(always)]
    unsafe fn step<V: Vector, const ROWS: usize, const WIDTH: usize>(
        &self,
        at: usize,
        sums: &mut [[V; WIDTH]; ROWS],
    ) {
        let mut lines = [V::splat(0.0); WIDTH];
        for (i, line) in lines.iter_mut().enumerate() {
            // SAFETY: within the bounds that the caller promises.
            *line = V::load(unsafe { &*self.right.add(at * self.right_stride + i) });
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: likewise.
            let factor = V::splat(unsafe {
                *self.left.add(row * self.row_stride).add(at * self.left_stride)
            });
            for i in 0..WIDTH {
                sums[i] = factor.mul_add(lines[i], sums[i]);
            }
        }
    }
}

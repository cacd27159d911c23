//! Products in which additions take the place of multiplications, after Winograd's inner product.
//!
//! `a1 b1 + a2 b2` is `(a1 + b2)(a2 + b1) - a1 a2 - b1 b2`. The last two terms each belong to one
//! factor, so they are summed once for each row and column, and are *corrections* to the product.
//! Two multiplications have then become one and two additions. That pays where adders run beside the
//! multipliers, as on AMD's Zen.
//!
//! A sum of an `a` and a `b` loses the digits of the smaller. So both factors are first *balanced*:
//! each row of the left one, and each row and column of the right one, is scaled to the same size.
//! The product's rounding error then does not depend on any of their scales.

use std::ops::Range;

use rayon::prelude::*;

use super::{Cell, Left};
use crate::cpu::simd::{LANES, Line, Vector, floats, math};

/// Lines in a panel. A pair's step holds twice as many lines of the right factor as a plain step, and
/// two lines by eight rows leave it the registers for them.
pub const WIDTH: usize = 2;
/// Rows before each chunk of the right factor: the columns' corrections, and their scales.
pub const HEAD: usize = 2;
/// Rows of the left factor that are multiplied together. They lie as `[group][line][row]`.
pub const GROUP: usize = 8;
/// In each line of the depth, lane `i` below this is paired with lane `i + PAIRS`. That leaves six
/// plain steps, and so eleven multiplications to ten additions.
pub const PAIRS: usize = 5;

/// The lane that each of the first `PAIRS` is paired with.
const PARTNERS: [u32; LANES] = [5, 6, 7, 8, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

const SECOND_HALF: [u32; LANES] = [8, 9, 10, 11, 12, 13, 14, 15, 8, 9, 10, 11, 12, 13, 14, 15];
const FIRST_HALVES: [u32; LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];

/// A scale is at least this, so that its reciprocal and the square of that are finite.
const LEAST_SCALE: f32 = 1e-18;

/// Whether a right factor of this size can be balanced.
pub fn fits(depth: usize, columns: usize) -> bool {
    depth.is_multiple_of(LANES) && columns.is_multiple_of(WIDTH * LANES)
}

/// The sizes of the rows and the columns of some right factors, by which all of them are divided.
pub struct Scales {
    /// For each depth. The left factor is multiplied by these in turn.
    pub depths: Vec<Line>,
    pub columns: Vec<Line>,
}

impl Scales {
    /// Measures matrices in C order that lie one after another, such as a kernel's taps.
    pub fn of<V: Vector>(matrices: &[f32], depth: usize, columns: usize) -> Self {
        let count = matrices.len() / (depth * columns);
        let of_line = |line: usize| {
            let mut scales = Line::default();
            let mut squares = vec![Line::default(); columns / LANES];
            for (lane, scale) in scales.0.iter_mut().enumerate() {
                let first = (line * LANES + lane) * columns;
                let rows = matrices[first..].chunks(depth * columns).map(|it| &it[..columns]);
                let size = measure_depth::<V>(rows, count * columns, &mut squares);
                // Numbers of one sign would make the corrections far larger than the product, unless
                // every other pair changes its sign.
                *scale = if lane < PAIRS && (line + lane) % 2 == 1 { -size } else { size };
            }
            (scales, squares)
        };
        let (depths, squares): (_, Vec<_>) =
            (0..depth / LANES).into_par_iter().map(of_line).unzip();
        let column = |line: usize| {
            let sum = squares.iter().fold(V::splat(0.0), |sum, it| sum + V::load(&it[line]));
            Line(sum.line().0.map(|sum| (sum / (count * depth) as f32).sqrt()))
        };
        Self { depths, columns: (0..columns / LANES).map(column).collect() }
    }

    /// Balances `pieces`, each of which holds one line of `depths` of one panel of a matrix.
    pub fn divide<V: Vector>(
        &self,
        depths: Range<usize>,
        lines: &Range<usize>,
        pieces: &mut [Line],
    ) {
        V::enter(
            #[inline(always)]
            || {
                let of_depths = reciprocals::<V>(&self.depths[depths.start / LANES]).line().0;
                let of_columns = [0, 1].map(
                    #[inline(always)]
                    |i| reciprocals::<V>(&self.columns[lines.start + i]),
                );
                for piece in pieces.as_chunks_mut::<WIDTH>().0.as_chunks_mut::<LANES>().0 {
                    for (row, of_depth) in piece.iter_mut().zip(of_depths) {
                        for i in 0..WIDTH {
                            row[i] = (V::load(&row[i]) * V::splat(of_depth) * of_columns[i]).line();
                        }
                    }
                }
            },
        );
    }

    /// Writes the head of each matrix of a cell, whose other rows have been scaled and packed.
    pub fn finish<V: Vector>(&self, cell: Cell) {
        V::enter(
            #[inline(always)]
            || {
                for matrix in cell.out.chunks_mut(cell.stride) {
                    let rows = matrix.as_chunks_mut::<WIDTH>().0;
                    let mut sums = [V::splat(0.0); WIDTH];
                    for rows in rows[HEAD..][..cell.depths.len()].as_chunks::<LANES>().0 {
                        for i in 0..WIDTH {
                            let mut sum = V::splat(0.0);
                            for pair in 0..PAIRS {
                                let b1 = V::load(&rows[pair][i]);
                                sum = b1.mul_add(V::load(&rows[pair + PAIRS][i]), sum);
                            }
                            sums[i] = sums[i] - sum;
                        }
                    }
                    for i in 0..WIDTH {
                        rows[0][i] = sums[i].line();
                        rows[1][i] = self.columns[cell.lines.start + i];
                    }
                }
            },
        );
    }
}

/// A column of zeros has the scale zero, which makes its products exactly zero.
#[inline(always)]
fn reciprocals<V: Vector>(scales: &Line) -> V {
    let mut reciprocals = *scales;
    for scale in &mut reciprocals.0 {
        *scale = if *scale == 0.0 { 0.0 } else { scale.recip() };
    }
    V::load(&reciprocals)
}

/// Returns the root mean square of the `count` numbers in `rows`, and adds the squares of the
/// numbers over it to those of their `columns`.
fn measure_depth<'a, V: Vector>(
    rows: impl Iterator<Item = &'a [f32]> + Clone,
    count: usize,
    columns: &mut [Line],
) -> f32 {
    V::enter(
        #[inline(always)]
        || {
            // One sum would wait for its last multiply-add at each step.
            let mut squares = [V::splat(0.0); WIDTH];
            for row in rows.clone() {
                for lines in row.as_chunks::<LANES>().0.as_chunks::<WIDTH>().0 {
                    for i in 0..WIDTH {
                        let values = V::load(&Line(lines[i]));
                        squares[i] = values.mul_add(values, squares[i]);
                    }
                }
            }
            let size = (math::total(squares[0] + squares[1]) / count as f32).sqrt();
            let size = if size < LEAST_SCALE { LEAST_SCALE } else { size };
            for row in rows {
                for (line, sum) in row.as_chunks().0.iter().zip(&mut *columns) {
                    let values = V::load(&Line(*line)) * V::splat(size.recip());
                    *sum = values.mul_add(values, V::load(sum)).line();
                }
            }
            size
        },
    )
}

/// Lines that `rows` rows of `width` lines take once they are balanced.
pub fn left_lines(rows: usize, width: usize) -> usize {
    rows.div_ceil(GROUP) * (GROUP * width + 1)
}

/// The left factor that [`balance_rows`] has written.
pub fn left(lines: &[Line], rows: usize, width: usize) -> Left<'_> {
    let (values, terms) = lines.split_at(rows.next_multiple_of(GROUP) * width);
    Left { terms, ..Left::strided(floats(values), rows, [width * LANES, 1]) }
}

/// Scales each row of a left factor by the right one's `depths`, and then to the `size` of that one's
/// numbers, for a product that is summed in so many `chunks`. `out` has [room](left_lines) for them.
pub fn balance_rows<V: Vector>(
    rows: &[Line],
    depths: &[Line],
    size: f32,
    chunks: usize,
    out: &mut [Line],
) {
    let (width, count) = (depths.len(), rows.len() / depths.len());
    let (groups, terms) = out.split_at_mut(count.next_multiple_of(GROUP) * width);
    let groups = groups.as_chunks_mut::<GROUP>().0;
    let mean = 1.0 / ((width * LANES) as f32 * size * size);
    let mut share = Line::default();
    share.0[..PAIRS].fill(-1.0 / chunks as f32);
    V::enter(
        #[inline(always)]
        || {
            for index in 0..count.div_ceil(GROUP) {
                let group = &mut groups[index * width..][..width];
                let mut sources = [depths; GROUP];
                for row in 0..GROUP {
                    // The last row stands in for those that the last group lacks.
                    sources[row] = &rows[(index * GROUP + row).min(count - 1) * width..][..width];
                }
                // Each row's pairs, and then each row's squares.
                let mut sums = [V::splat(0.0); LANES];
                for line in 0..width {
                    for row in 0..GROUP {
                        let values = V::load(&sources[row][line]) * V::load(&depths[line]);
                        sums[row] = values.mul_add(values.pick(values, &PARTNERS), sums[row]);
                        sums[GROUP + row] = values.mul_add(values, sums[GROUP + row]);
                        group[line][row] = values.line();
                    }
                }
                for pairs in &mut sums[..GROUP] {
                    *pairs = *pairs * V::load(&share);
                }
                let totals = math::totals(sums);
                let mut scales = (totals.pick(totals, &SECOND_HALF) * V::splat(mean)).line();
                for scale in &mut scales.0 {
                    *scale = scale.sqrt();
                }
                let factors = V::splat(1.0) / V::splat(LEAST_SCALE).max(V::load(&scales));
                terms[index] =
                    (totals * factors * factors).pick(V::load(&scales), &FIRST_HALVES).line();
                let factors = factors.line().0;
                for lines in group {
                    for row in 0..GROUP {
                        lines[row] = (V::load(&lines[row]) * V::splat(factors[row])).line();
                    }
                }
            }
        },
    );
}

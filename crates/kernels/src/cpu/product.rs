//! The matrix product on its own, for plain slices outside any graph.

use std::ops::Range;

use super::{
    matmul::{Left, Packing, multiply},
    simd::{Isa, IsaTask, LANES, Line, Vector, floats, floats_mut, lines_for},
};
use crate::Result;

/// The rows of the product that are computed at a time.
const TILE_ROWS: usize = 24;
/// The lines of the product that are computed at a time, so that a tile stays in the first-level
/// cache. Every width of a panel divides it.
const TILE_LINES: usize = 12;
/// Wider matrices are padded to a multiple of this many lines, which is the fastest panel.
const WIDEST_PANEL: usize = 4;

/// The right factor of a product, packed once for any number of left factors.
///
/// An element of the product has the same bits whichever rows and columns are computed with it.
pub struct RightFactor {
    isa: Isa,
    depth: usize,
    packing: Packing,
    lines: Vec<Line>,
}

impl RightFactor {
    /// Packs a matrix in C order. It has `columns` columns and is not empty.
    pub fn new(values: &[f32], columns: usize) -> Result<Self> {
        struct Choose(usize, usize);
        impl IsaTask for Choose {
            type Output = Packing;
            fn run<V: Vector>(self) -> Packing {
                Packing::new::<V>(1, self.0, self.1)
            }
        }
        let isa = Isa::choose(None)?;
        let depth = values.len() / columns;
        let row_lines = match lines_for(columns) {
            few @ ..WIDEST_PANEL => few,
            many => many.next_multiple_of(WIDEST_PANEL),
        };
        let packing = isa.run(Choose(depth, row_lines));
        let mut lines = vec![Line::default(); packing.size()];
        let (panel_columns, packed) = (packing.width * LANES, floats_mut(&mut lines));
        let panel_size = packed.len() / packing.panels;
        for (at, row) in values.chunks(columns).enumerate() {
            for (panel, part) in row.chunks(panel_columns).enumerate() {
                let start = panel * panel_size + at * panel_columns;
                packed[start..][..part.len()].copy_from_slice(part);
            }
        }
        Ok(Self { isa, depth, packing, lines })
    }

    /// Adds `scale` times some `columns` of the product with `left`, a matrix in C order, to `out`,
    /// whose rows start `stride` apart. Each element's terms are summed before it is added.
    pub fn add_product(
        &self,
        left: &[f32],
        columns: Range<usize>,
        scale: f32,
        out: &mut [f32],
        stride: usize,
    ) {
        self.isa.run(AddProduct { right: self, left, columns, scale, out, stride });
    }
}

struct AddProduct<'a> {
    right: &'a RightFactor,
    left: &'a [f32],
    columns: Range<usize>,
    scale: f32,
    out: &'a mut [f32],
    stride: usize,
}

impl IsaTask for AddProduct<'_> {
    type Output = ();

    fn run<V: Vector>(self) {
        let Self { right, left, columns, scale, out, stride } = self;
        let RightFactor { depth, packing, lines, .. } = right;
        let panel_columns = packing.width * LANES;
        let panels = columns.start / panel_columns..columns.end.div_ceil(panel_columns);
        let tile_panels = TILE_LINES / packing.width;
        let tile_rows = TILE_ROWS.min(left.len() / depth);
        let mut tile =
            vec![Line::default(); tile_rows * tile_panels.min(panels.len()) * packing.width];
        for (values, out) in left.chunks(TILE_ROWS * depth).zip(out.chunks_mut(TILE_ROWS * stride))
        {
            let rows = values.len() / depth;
            let left = Left::strided(values, rows, [*depth, 1]);
            for first in panels.clone().step_by(tile_panels) {
                let end = panels.end.min(first + tile_panels);
                multiply::<V>(left, packing.right(lines, 0, first..end), &mut tile, false);
                let made = first * panel_columns..end * panel_columns;
                let wanted = columns.start.max(made.start)..columns.end.min(made.end);
                V::enter(
                    #[inline(always)]
                    || {
                        for row in 0..rows {
                            let from = row * made.len() + wanted.start - made.start;
                            let sums = &floats(&tile)[from..][..wanted.len()];
                            let out = &mut out[row * stride + wanted.start - columns.start..];
                            for (out, sum) in out.iter_mut().zip(sums) {
                                *out += scale * sum;
                            }
                        }
                    },
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_part_of_a_product_is_right_and_has_the_bits_of_the_whole() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..60 {
            let [rows, depth, columns] = [60, 300, 330].map(|most| rng.usize(1..most));
            let left: Vec<f32> = (0..rows * depth).map(|_| rng.f32() - 0.5).collect();
            let values: Vec<f32> = (0..depth * columns).map(|_| rng.f32() - 0.5).collect();
            let right = RightFactor::new(&values, columns).unwrap();
            let mut whole = vec![1.0; rows * columns];
            right.add_product(&left, 0..columns, 0.5, &mut whole, columns);
            let (row, column) = (rng.usize(..rows), rng.usize(..columns));
            let term =
                |at: usize| f64::from(left[row * depth + at] * values[at * columns + column]);
            let exact = 1.0 + 0.5 * (0..depth).map(term).sum::<f64>();
            assert!((f64::from(whole[row * columns + column]) - exact).abs() < 1e-5);

            let wanted = column..rng.usize(column + 1..=columns);
            let mut part = vec![1.0; (rows - row) * wanted.len()];
            right.add_product(&left[row * depth..], wanted.clone(), 0.5, &mut part, wanted.len());
            for (part, whole) in part.chunks(wanted.len()).zip(whole.chunks(columns).skip(row)) {
                assert_eq!(part, &whole[wanted.clone()]);
            }
        }
    }
}

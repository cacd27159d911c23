//! Packs right factors, and multiplies plain matrices by them.

use std::sync::Arc;

use rayon::prelude::*;

use super::{PANEL_LINES, Product, RUN, STRIP, Unit};
use crate::cpu::{
    memory::{Buffer, Pool},
    simd::{LANES, Line, Vector},
};

/// One run of the depth by one panel's columns, in float32.
pub struct Square([[[Line; 2]; PANEL_LINES]; LANES]);

impl Square {
    /// Columns `16 * half..` at one depth. Lines that will be paired lie side by side.
    #[inline(always)]
    pub fn line(&mut self, depth: usize, half: usize) -> &mut Line {
        &mut self.0[depth % LANES][half][depth / LANES]
    }
}

/// Fills the 32 lines that a panel has for one step. `fill` is given a square of zeros.
#[inline(always)]
pub fn pack_square(unit: Unit, out: &mut [Line], fill: impl FnOnce(&mut Square)) {
    let mut square = Square([[[Line::default(); 2]; PANEL_LINES]; LANES]);
    fill(&mut square);
    unit.round(square.0.iter().map(|halves| halves.as_flattened()), out, STRIP);
}

/// A right factor, as `[panel][run][line]`.
pub struct Matrix {
    unit: Unit,
    runs: usize,
    panels: usize,
    packed: Buffer,
}

impl Matrix {
    /// Packs a matrix in C order, which has `depth` rows.
    pub fn pack<V: Vector>(unit: Unit, pool: &Arc<Pool>, plain: &[Line], depth: usize) -> Self {
        let width = plain.len() / depth;
        let (runs, panels) = (depth.div_ceil(RUN), width.div_ceil(PANEL_LINES));
        let mut packed = pool.take(panels * runs * RUN);
        packed.par_chunks_mut(runs * RUN).enumerate().for_each(|(panel, out)| {
            for (rows, out) in plain.chunks(RUN * width).zip(out.chunks_mut(RUN)) {
                V::enter(
                    #[inline(always)]
                    || {
                        pack_square(
                            unit,
                            out,
                            #[inline(always)]
                            |square| {
                                for (depth, row) in rows.chunks(width).enumerate() {
                                    for (half, line) in row[panel * PANEL_LINES..]
                                        .iter()
                                        .take(PANEL_LINES)
                                        .enumerate()
                                    {
                                        *square.line(depth, half) = *line;
                                    }
                                }
                            },
                        );
                    },
                );
            }
        });
        Self { unit, runs, panels, packed }
    }

    /// Lines of working memory that [`multiply`](Self::multiply) needs.
    pub fn scratch_lines(&self) -> usize {
        2 * STRIP * (self.runs + self.panels * PANEL_LINES)
    }

    /// Writes the product of the `rows` in `left` with this to `out`, or adds it if `accumulate`.
    pub fn multiply<V: Vector>(
        &self,
        left: &[Line],
        rows: usize,
        scratch: &mut [Line],
        out: &mut [Line],
        accumulate: bool,
    ) {
        let (multiplier, lines) = (self.unit.multiplier(), left.len() / rows);
        let (width, wanted) = (self.panels * PANEL_LINES, out.len() / rows);
        let (rounded, sums) = scratch.split_at_mut(2 * STRIP * self.runs);
        let offsets: Vec<_> = (0..self.runs).map(|run| run * 2 * STRIP).collect();
        for top in (0..rows).step_by(2 * STRIP) {
            let own = left[top * lines..].chunks(lines).take(2 * STRIP);
            self.unit.round(own, rounded, 2 * STRIP);
            let panels = self.packed.chunks(self.runs * RUN);
            for (index, panel) in panels.enumerate() {
                let strips = [&*rounded, &rounded[STRIP..]];
                let product = Product { strips, offsets: &offsets, panel, ahead: &[] };
                multiplier.multiply(product, &mut sums[index * PANEL_LINES..], width);
            }
            V::enter(
                #[inline(always)]
                || {
                    let results = sums.chunks(width).take(2 * STRIP);
                    for (out, sums) in out[top * wanted..].chunks_mut(wanted).zip(results) {
                        for (out, sum) in out.iter_mut().zip(sums) {
                            let known = if accumulate { V::load(out) } else { V::splat(0.0) };
                            *out = (known + V::load(sum)).line();
                        }
                    }
                },
            );
        }
    }
}

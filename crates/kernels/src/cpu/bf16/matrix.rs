//! Packs right factors, and multiplies plain matrices by them.

use std::{ops::Range, sync::Arc};

use rayon::prelude::*;

use super::{PANEL_LINES, Product, RUN, STRIP, Unit};
use crate::cpu::{
    memory::{Buffer, Pool},
    simd::{LANES, Line},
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

/// A series of right factors of one size, as `[matrix][panel][run][line]`.
pub struct Matrices {
    unit: Unit,
    runs: usize,
    panels: usize,
    packed: Buffer,
}

impl Matrices {
    /// `fill(matrix, depths, columns, square)` gives the numbers. At the edges its ranges are short.
    pub fn pack(
        unit: Unit,
        pool: &Arc<Pool>,
        [count, depth, columns]: [usize; 3],
        fill: impl Fn(usize, Range<usize>, Range<usize>, &mut Square) + Sync,
    ) -> Self {
        let (runs, panels) = (depth.div_ceil(RUN), columns.div_ceil(RUN));
        let nth = |index: usize, end: usize| index * RUN..end.min((index + 1) * RUN);
        let mut packed = pool.take(count * panels * runs * RUN);
        packed.par_chunks_mut(runs * RUN).enumerate().for_each(|(index, out)| {
            let (matrix, panel) = (index / panels, index % panels);
            for (run, out) in out.chunks_mut(RUN).enumerate() {
                pack_square(unit, out, |square| {
                    fill(matrix, nth(run, depth), nth(panel, columns), square)
                });
            }
        });
        Self { unit, runs, panels, packed }
    }

    /// Lines of working memory that [`multiply`](Self::multiply) needs.
    pub fn scratch_lines(&self) -> usize {
        2 * STRIP * (self.runs + self.panels * PANEL_LINES)
    }

    /// Multiplies `rows` rows of floats by one of the matrices, and calls `emit` with the index and
    /// the lines of each row of the result, in which the last panel is filled up with zeros.
    pub fn multiply(
        &self,
        matrix: usize,
        left: &[Line],
        rows: usize,
        scratch: &mut [Line],
        mut emit: impl FnMut(usize, &[Line]),
    ) {
        let (multiplier, lines) = (self.unit.multiplier(), left.len() / rows);
        let (width, size) = (self.panels * PANEL_LINES, self.panels * self.runs * RUN);
        let (rounded, sums) = scratch.split_at_mut(2 * STRIP * self.runs);
        let offsets: Vec<_> = (0..self.runs).map(|run| run * 2 * STRIP).collect();
        for top in (0..rows).step_by(2 * STRIP) {
            let own = left[top * lines..].chunks(lines).take(2 * STRIP);
            self.unit.round(own, rounded, 2 * STRIP);
            let panels = self.packed[matrix * size..][..size].chunks(self.runs * RUN);
            for (index, panel) in panels.enumerate() {
                let strips = [&*rounded, &rounded[STRIP..]];
                let product = Product { strips, offsets: &offsets, panel, ahead: &[] };
                multiplier.multiply(product, &mut sums[index * PANEL_LINES..], width);
            }
            let results = (top..rows).zip(sums.chunks(width)).take(2 * STRIP);
            results.for_each(|(row, sums)| emit(row, sums));
        }
    }
}

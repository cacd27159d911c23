//! The piece of a kernel that a streamed convolution holds in the cache.

use std::ops::Range;

use super::{
    method::Winograd,
    pack::{self, DEPTHS},
};
use crate::cpu::{
    matmul::{Cell, Packing, balanced::Scales},
    simd::{LANES, Line, Vector},
};

/// One chunk of the depth of some panels, at one of the taps along time.
pub struct Chunk<'a> {
    pub method: &'a Winograd,
    pub packing: &'a Packing,
    /// The whole kernel, as `(*window, in, out)`.
    pub weights: &'a [f32],
    pub scales: Option<&'a Scales>,
    pub frame: usize,
    pub depths: Range<usize>,
    pub lines: Range<usize>,
}

impl Chunk<'_> {
    /// Lines that its taps take, that one row of its points takes, and that it needs between the two.
    pub fn scratch_lengths(&self) -> [usize; 3] {
        let panels = self.lines.len() / self.packing.width * self.packing.chunk_lines();
        let across = self.taps().len().isqrt() * DEPTHS * self.packing.width;
        [self.taps().len() * panels, self.method.tiling.points() * panels, across]
    }

    /// The parts of the weights that it is made from.
    pub fn rows_of_weights(&self) -> impl Iterator<Item = &[f32]> {
        let (inputs, outputs) =
            (self.method.layer.input.channels, self.method.layer.output.channels);
        let rows = self
            .taps()
            .flat_map(move |tap| self.depths.clone().map(move |depth| tap * inputs + depth));
        let columns = self.lines.start * LANES..outputs.min(self.lines.end * LANES);
        rows.map(move |row| &self.weights[row * outputs..][columns.clone()])
    }

    /// Copies its weights to `out`, as `[piece][panel][tap]`.
    pub fn gather<V: Vector>(&self, mut out: &mut [Line]) {
        for (depths, panel) in self.pieces() {
            let out =
                out.split_off_mut(..self.piece_lines(&depths)).expect("the caller makes room");
            let part = [depths, self.lines_of(panel)];
            pack::gather_taps::<V>(self.method, self.weights, self.scales, self.taps(), part, out);
        }
    }

    /// Takes the gathered `taps` to one row of the points, packed as `[panel][point]`.
    pub fn to_row_of_points<V: Vector>(
        &self,
        mut taps: &[Line],
        row: usize,
        across: &mut [Line],
        out: &mut [Line],
    ) {
        let Packing { head, width, .. } = *self.packing;
        let stride = self.packing.chunk_lines();
        let of_panel = self.method.tiling.points() * stride;
        for (depths, panel) in self.pieces() {
            let plane = taps.split_off(..self.piece_lines(&depths)).expect("they were gathered");
            let out =
                &mut out[panel * of_panel + (head + depths.start - self.depths.start) * width..];
            pack::to_row_of_points::<V>(self.method, plane, row, across, out, stride);
        }
        let Some(scales) = self.scales else { return };
        for (panel, out) in out.chunks_mut(of_panel).enumerate() {
            scales.finish::<V>(Cell {
                depths: self.depths.clone(),
                lines: self.lines_of(panel),
                stride,
                out,
            });
        }
    }

    fn taps(&self) -> Range<usize> {
        let area = self.method.tiling.scheme().kernel.columns.pow(2);
        let first = pack::taps(self.method).start + self.frame * area;
        first..first + area
    }

    /// The depths that are transformed together, with each panel.
    fn pieces(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let panels = 0..self.lines.len() / self.packing.width;
        self.depths.clone().step_by(DEPTHS).flat_map(move |first| {
            panels.clone().map(move |panel| (first..self.depths.end.min(first + DEPTHS), panel))
        })
    }

    fn piece_lines(&self, depths: &Range<usize>) -> usize {
        self.taps().len() * depths.len() * self.packing.width
    }

    fn lines_of(&self, panel: usize) -> Range<usize> {
        let first = self.lines.start + panel * self.packing.width;
        first..first + self.packing.width
    }
}

//! The piece of a kernel that a streamed convolution holds in the cache.

use std::ops::Range;

use super::{
    method::Winograd,
    pack::{self, DEPTHS},
};
use crate::cpu::{
    conv::{layer::Timing, mix::to_rows_of_points},
    matmul::{Cell, Packing, balanced::Scales},
    simd::{LANES, Line, Vector},
};

/// One chunk of the depth of some panels, at some of the points in time.
pub struct Chunk<'a> {
    pub method: &'a Winograd,
    pub packing: &'a Packing,
    /// The whole kernel, as `(*window, in, out)`.
    pub weights: &'a [f32],
    pub scales: Option<&'a Scales>,
    /// One tap along time, or all the points of a tile.
    pub times: Range<usize>,
    pub depths: Range<usize>,
    pub lines: Range<usize>,
}

impl Chunk<'_> {
    /// Lines that its planes take, that so many `rows` of its points take, and that it needs to gather.
    pub fn scratch_lengths(&self, rows: usize) -> [usize; 3] {
        let panels = self.lines.len() / self.packing.width * self.packing.chunk_lines();
        let working = self.taps().len() * DEPTHS * self.packing.width;
        [
            self.times.len() * self.area() * panels,
            rows * self.method.tiling.points() * panels,
            working,
        ]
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

    /// Copies its weights to `out`, as `[piece][panel][time][tap]`.
    pub fn gather<V: Vector>(&self, working: &mut [Line], mut out: &mut [Line]) {
        for (depths, panel) in self.pieces() {
            let length = self.times.len() * self.plane_lines(&depths);
            let out = out.split_off_mut(..length).expect("the caller makes room");
            let (kernel, part) = ((self.weights, self.scales), [depths, self.lines_of(panel)]);
            pack::gather_planes::<V>(self.method, kernel, self.taps(), part, working, out);
        }
    }

    /// Takes the gathered `planes` at one time to some rows of the points, packed as `[panel][point]`.
    pub fn to_rows_of_points<V: Vector>(
        &self,
        mut planes: &[Line],
        time: usize,
        rows: Range<usize>,
        out: &mut [Line],
    ) {
        let Packing { head, width, .. } = *self.packing;
        let stride = self.packing.chunk_lines();
        let of_panel = rows.len() * self.method.tiling.points() * stride;
        for (depths, panel) in self.pieces() {
            let length = self.plane_lines(&depths);
            let piece = planes.split_off(..self.times.len() * length).expect("they were gathered");
            let plane = &piece[(time - self.times.start) * length..][..length];
            let out =
                &mut out[panel * of_panel + (head + depths.start - self.depths.start) * width..];
            to_rows_of_points::<V>(self.method.tiling, plane, rows.clone(), out, stride);
        }
        let Some(scales) = self.scales else { return };
        for (panel, out) in out.chunks_mut(of_panel).take(self.lines.len() / width).enumerate() {
            scales.finish::<V>(Cell {
                depths: self.depths.clone(),
                lines: self.lines_of(panel),
                stride,
                out,
            });
        }
    }

    /// The taps in a plane.
    fn area(&self) -> usize {
        self.method.tiling.scheme().kernel.columns.pow(2)
    }

    fn taps(&self) -> Range<usize> {
        let all = pack::taps(self.method);
        let first = all.start + self.times.start * self.area();
        if matches!(self.method.layer.time, Timing::Tile(_)) {
            all
        } else {
            first..first + self.area()
        }
    }

    /// The depths that are transformed together, with each panel.
    fn pieces(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        let panels = 0..self.lines.len() / self.packing.width;
        self.depths.clone().step_by(DEPTHS).flat_map(move |first| {
            panels.clone().map(move |panel| (first..self.depths.end.min(first + DEPTHS), panel))
        })
    }

    fn plane_lines(&self, depths: &Range<usize>) -> usize {
        self.area() * depths.len() * self.packing.width
    }

    fn lines_of(&self, panel: usize) -> Range<usize> {
        let first = self.lines.start + panel * self.packing.width;
        first..first + self.packing.width
    }
}

//! The host's side of `product.wgsl` and `matrices.wgsl`.

use splashdown_kernels::Result;

use crate::{
    recorder::{Arguments, Recorder},
    shader::{Shader, Tile, binding},
};

/// Each tile, with a guess at the share of the peak rate that it reaches: the more sums a thread
/// holds, the fewer reads of workgroup memory each multiplication takes.
const TILES: [(Tile, f64); 7] = [
    // 128 rows by 128, 64 and 32 channels.
    (Tile { down: 16, across: 16, rows_each: 8, quads_each: 2 }, 1.0),
    (Tile { down: 16, across: 8, rows_each: 8, quads_each: 2 }, 0.9),
    (Tile { down: 16, across: 8, rows_each: 8, quads_each: 1 }, 0.7),
    // 32 and 8 rows by 128 channels, for small pictures and dense layers.
    (Tile { down: 4, across: 16, rows_each: 8, quads_each: 2 }, 0.75),
    (Tile { down: 1, across: 32, rows_each: 8, quads_each: 1 }, 0.3),
    // 32 by 32, to spread a small product over the whole device.
    (Tile { down: 8, across: 8, rows_each: 4, quads_each: 1 }, 0.4),
    // 64 by 4, for the last layer's three colours.
    (Tile { down: 64, across: 1, rows_each: 1, quads_each: 1 }, 0.15),
];

/// The size of a batch of products.
#[derive(Clone, Copy)]
pub struct Product {
    pub batches: usize,
    pub rows: usize,
    /// Of the result.
    pub quads: usize,
    /// In quads, at each tap.
    pub depth: usize,
    pub taps: usize,
}

/// A batch of matrices, whose rows are runs of quads.
#[derive(Clone, Copy)]
pub struct Matrices<'a> {
    pub buffer: &'a wgpu::Buffer,
    /// The first matrix's start, and the steps to the next matrix and the next row, in quads.
    pub strides: [usize; 3],
}

impl<'a> Matrices<'a> {
    /// Matrices that follow one another from the start of a buffer.
    pub fn dense(buffer: &'a wgpu::Buffer, rows: usize, quads: usize) -> Self {
        Self { buffer, strides: [0, rows * quads, quads] }
    }
}

/// See `matrices.wgsl`.
pub struct Operands<'a> {
    pub left: Matrices<'a>,
    pub right: Matrices<'a>,
    pub result: Matrices<'a>,
    pub right_rows: usize,
    pub frame_rows: usize,
    pub first_frame: isize,
    /// If there are any, the product is added to the result's rows times these.
    pub factors: Option<&'a wgpu::Buffer>,
    pub half: bool,
}

impl Product {
    pub fn flops(self) -> f64 {
        32.0 * (self.batches * self.rows) as f64 * (self.quads * self.depth * self.taps) as f64
    }

    fn groups(self, tile: Tile) -> usize {
        let down = self.rows.div_ceil(tile.down * tile.rows_each);
        self.batches * down * self.quads.div_ceil(tile.across * tile.quads_each)
    }

    /// The tile that wastes least on padding and on idle cores.
    fn tile(self, cores: usize) -> Tile {
        let time = |&(tile, rate): &(Tile, f64)| {
            let area = tile.down * tile.rows_each * tile.across * tile.quads_each;
            (self.groups(tile).max(cores) * area) as f64 / rate
        };
        TILES.into_iter().min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(TILES[0]).0
    }

    /// `operands` are the arguments of the file that says what they are.
    pub fn dispatch<'a>(
        self,
        recorder: &mut Recorder,
        shader: impl Fn(Tile) -> Shader,
        operands: impl IntoIterator<Item = Arguments<'a>>,
    ) -> Result<()> {
        let tile = self.tile(recorder.device.limits.cores);
        let size = [self.batches, self.rows, self.quads, self.depth];
        let arguments: Vec<_> =
            operands.into_iter().chain([Arguments::at(binding::PRODUCT).words(size)]).collect();
        recorder.dispatch_work(shader(tile), self.groups(tile), self.flops(), &arguments)
    }

    pub fn multiply(self, recorder: &mut Recorder, operands: Operands) -> Result<()> {
        let Operands { left, right, result, factors, half, .. } = operands;
        let mut job = Arguments::at(binding::JOB);
        for Matrices { buffer, strides } in [left, right, result] {
            job = job.words(strides).words([1]).buffer(buffer);
        }
        let job = job
            .words([operands.right_rows, self.taps, operands.frame_rows])
            .words([operands.first_frame])
            .words([factors.is_some()])
            .buffer(factors);
        self.dispatch(recorder, |tile| Shader::Matrices { tile, half }, [job])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The suite's `products_fill_each_kind_of_tile` has these sizes.
    #[test]
    fn the_suite_meets_every_tile() {
        let sizes = [(250, 250), (250, 60), (250, 30), (30, 250), (7, 250), (30, 30), (60, 3)];
        let chosen = sizes.map(|(rows, channels): (usize, usize)| {
            Product { batches: 1, rows, quads: channels.div_ceil(4), depth: 1, taps: 1 }.tile(1)
        });
        assert_eq!(chosen, TILES.map(|(tile, _)| tile));
    }
}

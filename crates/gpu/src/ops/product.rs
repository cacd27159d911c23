//! The host's side of `product.wgsl` and `matrices.wgsl`.

use splashdown_kernels::Result;

use crate::{
    recorder::{Arguments, Recorder},
    shader::{Shader, binding},
    tile::{Cooperative, Tile},
};

/// The size of a batch of products.
#[derive(Clone, Copy)]
pub struct Product {
    pub batches: usize,
    pub rows: usize,
    /// The width of the result, in quads.
    pub quads: usize,
    /// The inner dimension at each tap, in quads.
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
    /// If set, each row of the result is scaled by its factor before the product is added.
    pub factors: Option<&'a wgpu::Buffer>,
    pub half: bool,
}

impl Product {
    pub fn flops(self) -> f64 {
        32.0 * (self.batches * self.rows) as f64 * (self.quads * self.depth * self.taps) as f64
    }

    fn groups(self, tile: Tile) -> usize {
        self.batches * self.rows.div_ceil(tile.rows()) * self.quads.div_ceil(tile.quads())
    }

    /// The tile that wastes least on padding and on idle cores.
    fn tile(self, cores: usize, cooperative: Option<Cooperative>) -> Tile {
        let time = |&(tile, rate): &(Tile, f64)| {
            (self.groups(tile).max(cores) * tile.rows() * tile.quads()) as f64 / rate
        };
        let choices = Tile::choices(cooperative).into_iter();
        choices.min_by(|a, b| time(a).total_cmp(&time(b))).expect("there are tiles").0
    }

    /// `operands` are the arguments of the WGSL file that loads the two factors.
    pub fn dispatch<'a>(
        self,
        recorder: &mut Recorder,
        half: bool,
        shader: impl Fn(Tile) -> Shader,
        operands: impl IntoIterator<Item = Arguments<'a>>,
    ) -> Result<()> {
        let device = &recorder.device;
        let tile = self.tile(device.limits.cores, device.cooperative.filter(|_| half));
        let size = [self.batches, self.rows, self.quads, self.depth];
        let arguments: Vec<_> =
            operands.into_iter().chain([Arguments::at(binding::PRODUCT).words(size)]).collect();
        recorder.dispatch_work(shader(tile), self.groups(tile), self.flops(), &arguments)
    }

    pub fn multiply(self, recorder: &mut Recorder, operands: Operands) -> Result<()> {
        let Operands { left, right, result, factors, half, .. } = operands;
        let mut params = Arguments::at(binding::PARAMS);
        for Matrices { buffer, strides } in [left, right, result] {
            params = params.words(strides).words([1]).buffer(buffer);
        }
        let params = params
            .words([operands.right_rows, self.taps, operands.frame_rows])
            .words([operands.first_frame])
            .words([factors.is_some()])
            .buffer(factors);
        self.dispatch(recorder, half, |tile| Shader::Matrices { tile, half }, [params])
    }
}

#[cfg(test)]
mod tests {
    use splashdown_reference::operators::PRODUCT_SIZES;

    use super::*;

    #[test]
    fn the_suite_meets_every_tile() {
        let chosen = |kind| {
            PRODUCT_SIZES.map(|(rows, channels)| {
                let quads = channels.div_ceil(4);
                Product { batches: 1, rows, quads, depth: 1, taps: 1 }.tile(1, kind)
            })
        };
        let tiles = |kind| Vec::from_iter(Tile::choices(kind).into_iter().map(|(tile, _)| tile));
        assert_eq!(chosen(None)[..], tiles(None));
        for kind in [8, 16].map(|dim| Some(Cooperative { dim, threads: 128 })) {
            assert!(tiles(kind).iter().all(|tile| chosen(kind).contains(tile)), "{kind:?}");
        }
    }
}

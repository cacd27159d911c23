//! Chooses the tiles of one convolution, and how many of them make a block.

use crate::{
    Padding, Window,
    cpu::{
        Units,
        bf16::Unit,
        conv::{
            blocks::Grid,
            layer::{Layer, Timing},
            tiling::Tiling,
        },
        matmul::{Packing, balanced},
        simd::{LANES, Line, Vector, lines_for},
    },
};

#[derive(Clone, Copy, Debug)]
pub struct Winograd {
    pub layer: Layer,
    pub tiling: Tiling,
    /// Zeros above and to the left of the picture.
    pub padding: usize,
    pub factors: Factors,
}

/// The form in which the inputs and the kernel are multiplied at the points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factors {
    Plain,
    /// Scaled for a [`balanced`] product.
    Balanced,
    /// Rounded to pairs of bfloat16 by this unit.
    Pairs(Unit),
}

impl Winograd {
    /// A bfloat16 unit is one of dot products, and is used where its rounding is bearable.
    pub fn new(layer: Layer, units: Units) -> Self {
        // A transform multiplies the rounding error: by 2.2 for each axis in tiles of four, by 3.3 if
        // it upsamples, and by 4.5 in tiles of six. Two axes of four are as much as bfloat16 bears.
        let is_bearable = match layer.window {
            Window::Up => false,
            Window::Same => layer.time != Timing::Tile(Tiling::Four),
            Window::Point | Window::Down(_) | Window::Transposed(_) => true,
        };
        let has_whole_pairs = lines_for(layer.input.channels).is_multiple_of(2);
        let pairs = units.bf16.filter(|_| is_bearable && has_whole_pairs);
        let narrower = layer.input.channels.min(layer.output.channels);
        // Balancing takes a pass over each factor, which a narrow layer or a small picture does not
        // win back.
        let balances = units.has_adders
            && balanced::fits(layer.input.channels, layer.output.channels)
            && narrower >= 96
            && layer.output.area() >= 16 * 16;
        let factors = match pairs {
            Some(unit) => Factors::Pairs(unit),
            None if balances => Factors::Balanced,
            None => Factors::Plain,
        };
        let shorter = layer.output.height.min(layer.output.width);
        // Tiles of six save a fifth of the multiplications, for nearly twice the transformed kernel
        // and four times the rounding error. If that kernel goes through memory, the two sizes break
        // even at 64x64. That of a wide layer is streamed instead, which costs a third as much.
        // That of a narrow one stays in the cache, and only the tiles' overhang counts against it.
        let least = match layer.time {
            Timing::Apart if narrower >= 512 => 60,
            Timing::Apart if is_narrow(&layer) => 48,
            _ => 96,
        };
        let large = shorter >= least && pairs.is_none();
        // For a few tiles, transforming or reading the kernel counts as about three more of them.
        let cost = |tiling: Tiling| {
            let sides = [layer.output.height, layer.output.width];
            let [down, across] = sides.map(|side| side.div_ceil(tiling.outputs()) as f64);
            (down * across + 3.0) * tiling.points().pow(2) as f64
        };
        let (tiling, padding) = match layer.window {
            Window::Point => (Tiling::Point, 0),
            Window::Same if cost(Tiling::Two) < cost(Tiling::Four) => (Tiling::Two, 1),
            Window::Same if large => (Tiling::Six, 1),
            Window::Same => (Tiling::Four, 1),
            Window::Up if large => (Tiling::UpSix, 1),
            Window::Up => (Tiling::UpFour, 1),
            Window::Down(padding) => {
                let tiling = if shorter >= 96 { Tiling::DownThree } else { Tiling::Down };
                (tiling, usize::from(padding == Padding::Around))
            }
            Window::Transposed(Padding::After) => (Tiling::Spread, 1),
            Window::Transposed(Padding::Around) => (Tiling::SpreadAround, 0),
        };
        Self { layer, tiling, padding, factors }
    }

    /// Points in a tile of one picture.
    pub fn points(&self) -> usize {
        self.tiling.points().pow(2)
    }

    pub fn packing<V: Vector>(&self) -> Packing {
        let Layer { input, output, .. } = self.layer;
        let matrices = self.points() * self.layer.time_points();
        let lines = lines_for(output.channels);
        match self.factors {
            Factors::Plain => Packing::new::<V>(matrices, input.channels, lines),
            Factors::Balanced => Packing::balanced(matrices, input.channels, lines),
            Factors::Pairs(_) => {
                Packing::new::<V>(matrices, lines_for(input.channels) / 2 * LANES, lines)
            }
        }
    }

    /// Lines that the packed kernel takes. A balanced one ends with the scales of its depths.
    pub fn kernel_lines<V: Vector>(&self) -> usize {
        let is_balanced = self.factors == Factors::Balanced;
        self.packing::<V>().size() + usize::from(is_balanced) * lines_for(self.layer.input.channels)
    }

    /// How large the kernel's numbers are at a point and a point in time, beside its weights.
    pub fn kernel_gain(&self, point: usize, time: usize) -> f32 {
        let (tiling, side) = (self.tiling, self.tiling.points());
        let in_time = match self.layer.time {
            Timing::Tile(tiling) => tiling.kernel_gain(time),
            Timing::Apart | Timing::Taps { .. } => 1.0,
        };
        tiling.kernel_gain(point / side) * tiling.kernel_gain(point % side) * in_time
    }

    pub fn grid(&self) -> Grid {
        let Self { tiling, padding, .. } = *self;
        // Neighbouring tiles share two rows and columns of input, so a patch should be square, and
        // 16 tiles of 512 channels fill the second-level cache already.
        // Narrow layers take wider ones, since their rows are otherwise too short to pay for a call.
        let patch = match (tiling, is_narrow(&self.layer)) {
            (Tiling::Point, true) => [4, 64],
            (Tiling::Point, false) | (_, true) => [4, 16],
            _ => [4, 4],
        };
        let (outputs, inputs, stride) = (tiling.outputs(), tiling.inputs(), tiling.scheme().stride);
        Grid { outputs: [outputs; 2], inputs, stride, padding, patch }
    }

    /// Whether the points of a block's tiles are too many to stay in the last-level cache.
    pub(super) fn has_large_tiles(&self) -> bool {
        self.tile_bytes() >= 96 << 10
    }

    /// The room that the points of one tile take in a block.
    fn tile_bytes(&self) -> usize {
        let layer = &self.layer;
        let lines = lines_for(layer.input.channels.max(layer.output.channels));
        (self.points() + 1) * layer.frames()[0] * lines * size_of::<Line>()
    }

    /// How many tiles a block should have. Each block reads the whole transformed kernel, so more
    /// tiles spread that cost; but the tiles' own points should stay in the second-level cache.
    pub(super) fn ideal_tiles(&self, packing: &Packing, l2_bytes: usize) -> usize {
        let (layer, tile_bytes) = (&self.layer, self.tile_bytes());
        let kernel_bytes = packing.size() * size_of::<Line>();
        let room = l2_bytes * 3 / 4;
        match (room.saturating_sub(kernel_bytes) / tile_bytes, room / tile_bytes) {
            // The kernel fits in the cache too, so nothing is gained past a few register blocks.
            (beside_kernel @ 16.., _) => beside_kernel.min(48),
            (_, alone @ 32..) => alone.min(96),
            // Neither fits. At 48 tiles the kernel arrives faster than it is used, even from memory.
            // Only AVX-512 has wide panels, and it uses the kernel twice as fast.
            _ if layer.time == Timing::Apart => 48 * packing.width.min(2),
            // A clip's tile has several frames, and more tiles would outgrow the last-level cache.
            _ if packing.width > 1 => 48,
            _ => 32,
        }
    }
}

fn is_narrow(layer: &Layer) -> bool {
    layer.input.channels.max(layer.output.channels) <= 64
}

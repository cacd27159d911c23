//! Chooses how one convolution is computed. The choice depends on shapes alone, and never on the
//! batch or the threads, so neither changes a result.

use std::ops::Range;

use super::tiling::Tiling;
use crate::{
    Conv, Padding, Shape, Window,
    cpu::{
        matmul::Packing,
        simd::{Vector, lines_for},
    },
    graph::Time,
};

#[derive(Clone, Copy, Debug)]
pub struct Method {
    pub input: Shape,
    pub output: Shape,
    pub tiling: Tiling,
    /// Zeros above and to the left of the picture.
    pub padding: usize,
    pub time: Timing,
}

/// What happens along the pictures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timing {
    /// Nothing: each picture is by itself.
    Apart,
    /// Three taps, of which the first `skipped` would only ever meet the zeros before the clip.
    Taps { stride: usize, skipped: usize },
    /// All the frames are one Winograd tile.
    Tile(Tiling),
}

impl Method {
    pub fn new(conv: &Conv, input: Shape, output: Shape) -> Self {
        let shorter = output.height.min(output.width);
        // Tiles of six save a fifth of the multiplications, for nearly twice the transformed kernel
        // and four times the rounding error. Transforming costs as much as 36 tiles, so on a picture
        // of 64x64 the two draw.
        let large = shorter >= 96;
        let (tiling, padding) = match conv.window {
            Window::Point => (Tiling::Point, 0),
            // With so few tiles the time goes to reading the kernel, which small tiles keep small.
            Window::Same if shorter <= 4 => (Tiling::Two, 1),
            Window::Same if large => (Tiling::Six, 1),
            Window::Same => (Tiling::Four, 1),
            Window::Up if large => (Tiling::UpSix, 1),
            Window::Up => (Tiling::UpFour, 1),
            Window::Down(Padding::After) => (Tiling::Down, 0),
            Window::Down(Padding::Around) => (Tiling::Down, 1),
            Window::Transposed(Padding::After) => (Tiling::Spread, 1),
            Window::Transposed(Padding::Around) => (Tiling::SpreadAround, 0),
        };
        let time = match conv.time {
            None => Timing::Apart,
            Some(Time { stride: 1, frames: 4 }) if input.pictures > 4 => Timing::Tile(Tiling::Four),
            Some(Time { stride: 1, frames: 2 }) if input.pictures > 2 => Timing::Tile(Tiling::Two),
            Some(Time { stride, .. }) => {
                Timing::Taps { stride, skipped: 3usize.saturating_sub(input.pictures) }
            }
        };
        Self { input, output, tiling, padding, time }
    }

    /// Points in a tile of one picture.
    pub fn points(&self) -> usize {
        self.tiling.points().pow(2)
    }

    /// Matrices of weights at each of those points.
    pub fn time_points(&self) -> usize {
        match self.time {
            Timing::Apart => 1,
            Timing::Taps { skipped, .. } => 3 - skipped,
            Timing::Tile(tiling) => tiling.points(),
        }
    }

    /// How many pictures are read together, and how many they yield.
    pub fn frames(&self) -> [usize; 2] {
        let frames = self.output.pictures;
        match self.time {
            Timing::Apart => [1, 1],
            Timing::Taps { stride, .. } => {
                [self.input.pictures.min((frames - 1) * stride + 3), frames]
            }
            Timing::Tile(tiling) => [tiling.inputs(), frames],
        }
    }

    pub fn packing<V: Vector>(&self) -> Packing {
        let matrices = self.points() * self.time_points();
        Packing::new::<V>(matrices, self.input.channels, lines_for(self.output.channels))
    }

    /// The tiles, down and across, that are transformed together. Neighbours share two rows and
    /// columns of input, so a patch should be square, and 16 tiles of 512 channels fill the
    /// second-level cache already.
    pub fn patch(&self) -> [usize; 2] {
        if self.tiling == Tiling::Point { [4, 16] } else { [4, 4] }
    }

    /// The rows of tiles that hold these rows of the output.
    pub fn tile_rows(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start / self.tiling.outputs()..rows.end.div_ceil(self.tiling.outputs())
    }

    /// The rows of the input that it takes to compute these rows of the output.
    pub fn input_rows(&self, rows: &Range<usize>) -> Range<usize> {
        let (tiles, stride) = (self.tile_rows(rows), self.tiling.scheme().stride);
        let end = (tiles.end - 1) * stride + self.tiling.inputs() - self.padding;
        (tiles.start * stride).saturating_sub(self.padding)..end.min(self.input.height)
    }

    /// The floating-point operations in the matrix products for these rows of the output.
    pub fn flops(&self, rows: &Range<usize>) -> f64 {
        let tiles = self.tile_rows(rows).len() * self.output.width.div_ceil(self.tiling.outputs());
        let products = match self.time {
            Timing::Apart => self.output.pictures,
            Timing::Taps { .. } => (0..3).map(|tap| self.frames_at_tap(tap).0.len()).sum(),
            Timing::Tile(tiling) => tiling.points(),
        };
        let channels = self.input.channels * self.output.channels;
        2.0 * (tiles * self.points() * products) as f64 * channels as f64
    }

    /// The output frames for which a tap meets a real frame, and which of the frames read it meets
    /// for the first of them.
    pub fn frames_at_tap(&self, tap: usize) -> (Range<usize>, usize) {
        let Timing::Taps { stride, .. } = self.time else { return (0..1, 0) };
        let [read, frames] = self.frames();
        let zeros = (frames - 1) * stride + 3 - read;
        let first = zeros.saturating_sub(tap).div_ceil(stride).min(frames);
        (first..frames, (first * stride + tap).saturating_sub(zeros))
    }
}

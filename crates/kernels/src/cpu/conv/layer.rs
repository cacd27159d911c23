//! A convolution's shapes, and how it moves along the frames of a clip.

use std::{fmt, ops::Range};

use super::tiling::Tiling;
use crate::{Conv, Shape, Window, graph::Time};

/// All that decides how a convolution is computed.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub input: Shape,
    pub output: Shape,
    pub window: Window,
    pub time: Timing,
}

/// How a convolution treats the time axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timing {
    /// Each picture is convolved by itself.
    Apart,
    /// Three taps, of which the first `skipped` would only ever meet the zeros before the clip.
    Taps { stride: usize, skipped: usize },
    /// All the frames are one Winograd tile.
    Tile(Tiling),
}

impl Layer {
    pub fn new(conv: &Conv, input: Shape, output: Shape) -> Self {
        let time = match conv.time {
            None => Timing::Apart,
            Some(Time { stride: 1, frames: 4 }) if input.pictures > 4 => Timing::Tile(Tiling::Four),
            Some(Time { stride: 1, frames: 2 }) if input.pictures > 2 => Timing::Tile(Tiling::Two),
            Some(Time { stride, .. }) => {
                Timing::Taps { stride, skipped: 3usize.saturating_sub(input.pictures) }
            }
        };
        Self { input, output, window: conv.window, time }
    }

    /// How many planes of weights there are along time.
    pub fn time_points(&self) -> usize {
        match self.time {
            Timing::Apart => 1,
            Timing::Taps { skipped, .. } => 3 - skipped,
            Timing::Tile(tiling) => tiling.points(),
        }
    }

    /// How many times, over all the pictures, one such plane is applied to a picture.
    pub fn time_products(&self) -> usize {
        match self.time {
            Timing::Apart => self.output.pictures,
            Timing::Taps { .. } => (0..3).map(|tap| self.frames_at_tap(tap).0.len()).sum(),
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

    /// Which of the input's pictures is this one of the frames read for a patch of `picture`. There
    /// is none for the zeros before the clip.
    pub fn input_picture(&self, picture: usize, frame: usize) -> Option<usize> {
        if self.time == Timing::Apart {
            return Some(picture);
        }
        (self.input.pictures + frame).checked_sub(self.frames()[0])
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

/// Formats the suffix of a method's name in a profile.
impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Apart => Ok(()),
            Self::Taps { .. } => f.write_str(" x 3 taps"),
            Self::Tile(tiling) => write!(f, " x {tiling:?}"),
        }
    }
}

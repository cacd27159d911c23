//! Weights that the video VAE's graphs name, and that are computed instead of being stored.

use std::sync::Arc;

use splashdown_kernels::{
    Conv, Graph, Padding, Result, Weight, Weights, Window, plan::copy_weight,
};

use crate::{digest::Samples, weights::Leaves};

/// This suffix selects a causal kernel's taps on the current frame. A still picture needs no
/// others, since all the frames before it are zeros.
pub const PRESENT: &str = "[-1]";

pub struct Derived {
    pub leaves: Leaves,
    pub fixed: Vec<Shortcut>,
    pub samples: Samples,
}

impl Weights for Derived {
    fn read(&self, name: &str) -> Result<Arc<Vec<f32>>> {
        if let Some(whole) = name.strip_suffix(PRESENT) {
            let taps = self.read(whole)?;
            return Ok(Arc::new(taps[taps.len() / 3 * 2..].to_vec()));
        }
        if let Some(shortcut) = self.fixed.iter().find(|shortcut| shortcut.name() == name) {
            return Ok(Arc::new(shortcut.kernel()));
        }
        let values = self.leaves.read(name)?;
        self.samples.note(name, self.leaves.shape(name).unwrap_or_default(), &values);
        Ok(values)
    }

    fn read_into(&self, weight: &Weight, out: &mut [f32]) -> Result<()> {
        let Some(shape) = self.leaves.shape(&weight.name) else {
            return copy_weight(weight, &self.read(&weight.name)?, out);
        };
        self.leaves.read_into(weight, out)?;
        self.samples.note(&weight.name, shape, out);
        Ok(())
    }
}

/// One frame's part in the shortcut around a level of Wan 2.2.
///
/// Downsampling turns a box of frames, rows and columns into channels, and averages groups of them.
/// Upsampling repeats channels, and spreads them over such a box. Both are linear, so each is a
/// convolution with a fixed kernel and needs no operator of its own.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut {
    pub window: Window,
    pub inputs: usize,
    pub outputs: usize,
    /// The number of frames in the box. `frame` is the index of this part's frame.
    pub frames: usize,
    pub frame: usize,
}

impl Shortcut {
    pub const DOWN: Window = Window::Down(Padding::After);
    pub const UP: Window = Window::Transposed(Padding::After);

    pub fn name(&self) -> String {
        format!("{self:?}")
    }

    pub fn conv(self, graph: &Graph) -> Conv {
        let shape = [self.taps(), self.taps(), self.inputs, self.outputs];
        Conv::new(self.window, graph.weight(self.name(), &shape))
    }

    /// Whether the channels divide evenly, as diffusers requires.
    pub fn is_even(self) -> bool {
        let [many, few] = self.box_channels();
        many.is_multiple_of(few)
    }

    fn taps(self) -> usize {
        if self.window == Window::Point { 1 } else { 3 }
    }

    /// The rows in the box, and its columns.
    pub fn side(self) -> usize {
        if self.window == Window::Point { 1 } else { 2 }
    }

    /// The channels of the whole box on the finer side, and those of a position on the coarser one.
    fn box_channels(self) -> [usize; 2] {
        let volume = self.frames * self.side() * self.side();
        match self.window {
            Self::UP => [self.outputs * volume, self.inputs],
            _ => [self.inputs * volume, self.outputs],
        }
    }

    fn kernel(self) -> Vec<f32> {
        let (Self { inputs, outputs, frames, frame, .. }, side) = (self, self.side());
        let [many, few] = self.box_channels();
        let taps = self.taps();
        let run = many / few;
        let mut kernel = vec![0.0; taps * taps * inputs * outputs];
        for place in (0..many).filter(|place| place / (side * side) % frames == frame) {
            let y = place / side % side;
            let x = place % side;
            let fine = place / (frames * side * side);
            let coarse = place / run;
            // A transposed convolution gives even rows and columns its last tap, and odd ones the middle.
            let (tap, input, output, weight) = match self.window {
                Self::UP => ((2 - y) * taps + 2 - x, coarse, fine, 1.0),
                _ => (y * taps + x, fine, coarse, 1.0 / run as f32),
            };
            kernel[(tap * inputs + input) * outputs + output] = weight;
        }
        kernel
    }
}

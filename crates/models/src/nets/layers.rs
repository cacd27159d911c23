//! Layers with Flax's names and shapes for their weights.

use std::fmt::Display;

use splashdown_kernels::{Conv, Graph, Value, Weight, Window};

use crate::formula::Real;

/// A place in a model's tree of weights. The code's nesting mirrors the checkpoint's names.
#[derive(Clone)]
pub struct Scope<'g> {
    pub graph: &'g Graph,
    prefix: String,
    /// Whether attention with one head names its folded weights instead of the stored ones.
    pub folds: bool,
}

impl<'g> Scope<'g> {
    pub fn root(graph: &'g Graph) -> Self {
        Self { graph, prefix: String::new(), folds: false }
    }

    pub fn folding(self) -> Self {
        Self { folds: true, ..self }
    }

    pub fn at(&self, name: impl Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    pub fn weight(&self, name: &str, shape: &[usize]) -> Weight {
        self.graph.weight(format!("{}{name}", self.prefix), shape)
    }

    /// A convolution with a bias, whose kernel has the shape `(*taps, in, out)`.
    pub fn kernel(&self, window: Window, taps: &[usize], inputs: usize, outputs: usize) -> Conv {
        let kernel = self.weight("kernel", &[taps, &[inputs, outputs]].concat());
        Conv::new(window, kernel).bias(self.weight("bias", &[outputs]))
    }

    pub fn conv(&self, x: Value<'g>, window: Window, outputs: usize) -> Value<'g> {
        let taps = if window == Window::Point { [1, 1] } else { [3, 3] };
        x.conv(self.kernel(window, &taps, x.shape().channels, outputs))
    }

    pub fn dense(&self, x: Value<'g>, outputs: usize) -> Value<'g> {
        x.conv(self.kernel(Window::Point, &[], x.shape().channels, outputs))
    }

    pub fn group_norm(&self, x: Value<'g>, groups: usize, epsilon: f32) -> Value<'g> {
        let shape = [x.shape().channels];
        x.group_norm(groups, epsilon, self.weight("scale", &shape), self.weight("bias", &shape))
    }

    /// `x` as it is if it has this many channels, or else through a 1x1 convolution.
    pub fn shortcut(&self, x: Value<'g>, outputs: usize) -> Value<'g> {
        if x.shape().channels == outputs { x } else { self.conv(x, Window::Point, outputs) }
    }
}

/// Sines and cosines of a time, at frequencies that fall geometrically.
#[derive(Clone, Copy)]
pub struct TimeFeatures {
    pub width: usize,
    pub scale: f64,
    pub max_period: f64,
    pub frequency_shift: f64,
    pub sin_first: bool,
}

impl TimeFeatures {
    pub fn of(self, time: f32) -> impl Iterator<Item = f32> {
        (0..2).flat_map(move |half| {
            self.frequencies().map(move |frequency| self.wave(half, time.into(), frequency) as f32)
        })
    }

    /// The frequency of each feature in one half of them.
    pub fn frequencies(self) -> impl Iterator<Item = f64> {
        let count = self.width / 2;
        let exponent = move |index| index as f64 / (count as f64 - self.frequency_shift);
        (0..count).map(move |index| self.max_period.powf(-exponent(index)))
    }

    /// A feature of the first half or of the second.
    pub fn wave<T: Real>(self, half: usize, time: T, frequency: T) -> T {
        let angle = T::constant(self.scale) * time * frequency;
        if (half == 0) == self.sin_first { angle.sin() } else { angle.cos() }
    }
}

//! The operators by their definitions, in float64.

use splashdown_kernels::{Activation, Array, Padding, Shape, Window};

/// Taps along each axis of a picture.
pub fn kernel_size(window: Window) -> usize {
    if window == Window::Point { 1 } else { 3 }
}

#[derive(Clone)]
pub struct RefTensor {
    pub shape: Shape,
    pub values: Vec<f64>,
}

impl RefTensor {
    pub fn of(array: &Array) -> Self {
        Self { shape: array.shape(), values: array.values().iter().map(|&v| v.into()).collect() }
    }

    fn from_fn(shape: Shape, value: impl Fn(usize, usize, usize, usize) -> f64) -> Self {
        let [pictures, channels, height, width] = shape.dims();
        let at = |i| {
            value(
                i / width / height / channels,
                i / width / height % channels,
                i / width % height,
                i % width,
            )
        };
        Self { shape, values: (0..pictures * channels * height * width).map(at).collect() }
    }

    fn at(&self, n: usize, c: usize, y: usize, x: usize) -> f64 {
        self.values[((n * self.shape.channels + c) * self.shape.height + y) * self.shape.width + x]
    }

    /// `time` is the number of frames and their stride.
    pub fn conv(
        &self,
        window: Window,
        time: Option<(usize, usize)>,
        kernel: &[f64],
        bias: &[f64],
    ) -> Self {
        // The input that output `at` meets through `tap`, along an axis of this size.
        let meets = |at: usize, tap: usize, size: usize| {
            let input = match window {
                Window::Point => Some(at),
                Window::Same => (at + tap).checked_sub(1),
                Window::Down(Padding::After) => Some(2 * at + tap),
                Window::Down(_) => (2 * at + tap).checked_sub(1),
                Window::Up => (at + tap).checked_sub(1).map(|doubled| doubled / 2),
                Window::Transposed(padding) => {
                    let spread =
                        (at + tap).checked_sub(if padding == Padding::After { 2 } else { 1 });
                    spread.filter(|spread| spread % 2 == 0).map(|spread| spread / 2)
                }
                _ => unimplemented!(),
            };
            input.filter(|&input| input < size)
        };
        let resized = |size: usize| match window {
            Window::Point | Window::Same => size,
            Window::Down(_) => size / 2,
            _ => size * 2,
        };
        let Shape { pictures, channels, height, width } = self.shape;
        let (extent, taps) = (kernel_size(window), time.map_or(1, |_| 3));
        let (frames, stride) = time.unwrap_or((pictures, 1));
        let shape = [frames, bias.len(), resized(height), resized(width)].into();
        Self::from_fn(shape, |n, out, y, x| {
            let mut sum = bias[out];
            for tap in 0..taps * extent * extent {
                let frame = (pictures + tap / extent / extent)
                    .checked_sub((frames - 1 - n) * stride + taps);
                let place =
                    meets(y, tap / extent % extent, height).zip(meets(x, tap % extent, width));
                if let Some((frame, (y, x))) = frame.zip(place) {
                    for c in 0..channels {
                        sum += self.at(frame, c, y, x)
                            * kernel[(tap * channels + c) * bias.len() + out];
                    }
                }
            }
            sum
        })
    }

    pub fn group_norm(&self, groups: usize, epsilon: f64, scale: &[f64], bias: &[f64]) -> Self {
        let width = self.shape.channels / groups;
        let moments = |group: &[f64]| {
            let mean = group.iter().sum::<f64>() / group.len() as f64;
            (mean, group.iter().map(|v| (v - mean).powi(2)).sum::<f64>() / group.len() as f64)
        };
        let moments: Vec<_> = self.values.chunks(width * self.shape.area()).map(moments).collect();
        Self::from_fn(self.shape, |n, c, y, x| {
            let (mean, variance) = moments[n * groups + c / width];
            (self.at(n, c, y, x) - mean) / (variance + epsilon).sqrt() * scale[c] + bias[c]
        })
    }

    pub fn rms_norm(&self, gamma: &[f64]) -> Self {
        Self::from_fn(self.shape, |n, c, y, x| {
            let length = (0..gamma.len()).map(|c| self.at(n, c, y, x).powi(2)).sum::<f64>().sqrt();
            self.at(n, c, y, x) / length.max(1e-12) * (gamma.len() as f64).sqrt() * gamma[c]
        })
    }

    pub fn activate(&self, activation: Activation) -> Self {
        let function = |x: f64| match activation {
            Activation::Silu => x / (1.0 + (-x).exp()),
            Activation::Gelu => {
                let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
                0.5 * x * (1.0 + inner.tanh())
            }
            Activation::Relu => x.max(0.0),
            Activation::Clamp => x.clamp(-1.0, 1.0),
            _ => unimplemented!(),
        };
        Self { shape: self.shape, values: self.values.iter().map(|&x| function(x)).collect() }
    }

    pub fn add(&self, other: &Self) -> Self {
        let Shape { height, width, .. } = other.shape;
        Self::from_fn(self.shape, |n, c, y, x| {
            self.at(n, c, y, x) + other.at(n, c, y % height, x % width)
        })
    }

    pub fn modulate(&self, vectors: &Self) -> Self {
        Self::from_fn(self.shape, |n, c, y, x| {
            let [scale, shift] = [c, self.shape.channels + c].map(|c| vectors.at(n, c, 0, 0));
            self.at(n, c, y, x) * (1.0 + scale) + shift
        })
    }

    pub fn concat(&self, other: &Self) -> Self {
        let first = self.shape.channels;
        let shape = Shape { channels: first + other.shape.channels, ..self.shape };
        Self::from_fn(shape, |n, c, y, x| match c.checked_sub(first) {
            None => self.at(n, c, y, x),
            Some(c) => other.at(n, c, y, x),
        })
    }

    pub fn channels(&self, range: std::ops::Range<usize>) -> Self {
        let shape = Shape { channels: range.len(), ..self.shape };
        Self::from_fn(shape, |n, c, y, x| self.at(n, range.start + c, y, x))
    }

    pub fn pictures(picks: &[(&Self, usize)]) -> Self {
        let shape = Shape { pictures: picks.len(), ..picks[0].0.shape };
        Self::from_fn(shape, |n, c, y, x| picks[n].0.at(picks[n].1, c, y, x))
    }

    pub fn attend(&self, keys: &Self, values: &Self) -> Self {
        let (channels, width, area) = (self.shape.channels, self.shape.width, self.shape.area());
        let weights = |query: usize| {
            let (n, query) = (query / area, query % area);
            let score = |key: usize| {
                let product = |c| self.at(n, c, 0, query) * keys.at(n, c, 0, key);
                (0..channels).map(product).sum::<f64>() / (channels as f64).sqrt()
            };
            (0..area).map(|key| score(key).exp()).collect::<Vec<_>>()
        };
        let weights: Vec<_> = (0..self.shape.pictures * area).map(weights).collect();
        Self::from_fn(self.shape, |n, c, y, x| {
            let weights = &weights[n * area + y * width + x];
            let sum: f64 = (0..area).map(|key| weights[key] * values.at(n, c, 0, key)).sum();
            sum / weights.iter().sum::<f64>()
        })
    }
}

//! The backward pass through an activation, a group norm and a concatenation.
//!
//! With `c = x - mean`, the view was `activation(c * factor + bias)`. A first pass takes the
//! gradient through the activation, to `g`, and sums `g` and `g * c` for each channel. The gradient
//! of `x` is then `g * factor + c * slope + level`, where the last two are what `x` does through
//! its group's variance and mean. A second pass writes that, while the picture is still in a cache.

use std::sync::Arc;

use rayon::prelude::*;

use crate::{
    Activation,
    cpu::{
        conv::add,
        memory::{Buffer, with_scratch},
        moments::{Moments, standardize},
        simd::{Line, Vector, floats, math, to_lines},
        sink::Sink,
        tensor::CpuTensor,
    },
};

/// A group norm as the forward pass applied it.
pub struct Normed<'a> {
    /// The moments of each concatenated part.
    pub moments: Vec<&'a Moments>,
    pub groups: usize,
    pub epsilon: f32,
    pub scale: &'a [f32],
    pub bias: &'a [f32],
}

/// Writes each part's gradient to its sink, if it has one. Returns the gradients of the norm's bias
/// and scale.
pub fn through_view<V: Vector>(
    parts: &[&CpuTensor],
    norm: Option<&Normed>,
    activation: Option<Activation>,
    gradient: CpuTensor,
    sinks: &[Option<Sink>],
) -> [Vec<f32>; 2] {
    let shape = gradient.shape;
    let of_picture = |(index, buffer): (usize, Arc<Buffer>)| {
        let mut buffer = Arc::into_inner(buffer).expect("a gradient made just now");
        let picture = Picture { parts, index, channels: shape.channels };
        picture.run::<V>(norm, activation, &mut buffer, sinks)
    };
    let each: Vec<_> = gradient.pictures.into_par_iter().enumerate().map(of_picture).collect();
    let both = |[a, b]: [Vec<f32>; 2], [c, d]: [Vec<f32>; 2]| [add(a, c), add(b, d)];
    each.into_iter().reduce(both).expect("a tensor is never empty")
}

struct Picture<'a> {
    parts: &'a [&'a CpuTensor],
    index: usize,
    channels: usize,
}

impl Picture<'_> {
    fn run<V: Vector>(
        &self,
        norm: Option<&Normed>,
        activation: Option<Activation>,
        gradient: &mut [Line],
        sinks: &[Option<Sink>],
    ) -> [Vec<f32>; 2] {
        let [zeros, ones] = [0.0, 1.0].map(|value| self.each_channel(|_| value));
        let Some(norm) = norm else {
            if activation.is_some() {
                self.through_activation::<V>(activation, [&zeros, &ones, &zeros], gradient);
            }
            self.write::<V>([&zeros, &ones, &zeros, &zeros], gradient, sinks);
            return Default::default();
        };
        let (area, size) = (self.parts[0].shape.area(), self.channels / norm.groups);
        let standard = standardize(&norm.moments, self.index, area, (norm.groups, norm.epsilon));
        let (scale, reciprocal) =
            (|c: usize| f64::from(norm.scale[c]), |c: usize| standard[c / size][1]);
        let mean = self.each_channel(|c| standard[c / size][0]);
        let factor = self.each_channel(|c| scale(c) * reciprocal(c));
        let sums = self.through_activation::<V>(
            activation,
            [&mean, &factor, &to_lines(norm.bias)],
            gradient,
        );
        let [plain, centred] = sums.each_ref().map(|sums| &floats(sums)[..self.channels]);
        let [of_plain, of_centred] = [plain, centred].map(|sums| {
            let weighted = |c: usize| scale(c) * f64::from(sums[c]) / (area * size) as f64;
            let of_group = |group: usize| (group * size..(group + 1) * size).map(weighted).sum();
            (0..norm.groups).map(of_group).collect::<Vec<f64>>()
        });
        let slope = self.each_channel(|c| -reciprocal(c).powi(3) * of_centred[c / size]);
        let level = self.each_channel(|c| -reciprocal(c) * of_plain[c / size]);
        self.write::<V>([&mean, &factor, &slope, &level], gradient, sinks);
        [plain.to_vec(), (0..self.channels).map(|c| centred[c] * reciprocal(c) as f32).collect()]
    }

    fn each_channel(&self, value: impl Fn(usize) -> f64) -> Vec<Line> {
        to_lines(&(0..self.channels).map(|channel| value(channel) as f32).collect::<Vec<_>>())
    }

    /// Each part with the first of its lines among all of them.
    fn placed_parts(&self) -> impl Iterator<Item = (&CpuTensor, usize)> {
        self.parts
            .iter()
            .scan(0, |next, &part| Some((part, std::mem::replace(next, *next + part.lines()))))
    }

    /// The first pass takes the gradient through the activation, and sums it for each channel.
    fn through_activation<V: Vector>(
        &self,
        activation: Option<Activation>,
        [mean, factor, bias]: [&[Line]; 3],
        gradient: &mut [Line],
    ) -> [Vec<Line>; 2] {
        let (lines, width) = (mean.len(), self.parts[0].shape.width);
        let mut totals = [(); 2].map(|()| vec![Line::default(); lines]);
        for (y, gradient) in gradient.chunks_mut(width * lines).enumerate() {
            for (part, first) in self.placed_parts() {
                let (row, own) = (part.row(self.index, y), part.lines());
                V::enter(
                    #[inline(always)]
                    || {
                        for line in first..first + own {
                            let (mean, factor, bias) = (
                                V::load(&mean[line]),
                                V::load(&factor[line]),
                                V::load(&bias[line]),
                            );
                            let (mut plain, mut centred) = (V::splat(0.0), V::splat(0.0));
                            for x in 0..width {
                                let place = &mut gradient[x * lines + line];
                                let centre = V::load(&row[x * own + line - first]) - mean;
                                let through = V::load(place)
                                    * math::slope(activation, centre.mul_add(factor, bias));
                                (plain, centred) =
                                    (plain + through, through.mul_add(centre, centred));
                                *place = through.line();
                            }
                            totals[0][line] = (V::load(&totals[0][line]) + plain).line();
                            totals[1][line] = (V::load(&totals[1][line]) + centred).line();
                        }
                    },
                );
            }
        }
        totals
    }

    /// The second pass writes the gradient of each part.
    fn write<V: Vector>(
        &self,
        [mean, factor, slope, level]: [&[Line]; 4],
        gradient: &[Line],
        sinks: &[Option<Sink>],
    ) {
        let (lines, width) = (mean.len(), self.parts[0].shape.width);
        for ((part, first), sink) in self.placed_parts().zip(sinks) {
            let (Some(sink), own) = (sink, part.lines()) else { continue };
            with_scratch([width * own], |[out]| {
                for (y, gradient) in gradient.chunks(width * lines).enumerate() {
                    let row = part.row(self.index, y);
                    V::enter(
                        #[inline(always)]
                        || {
                            for line in first..first + own {
                                let (mean, factor) = (V::load(&mean[line]), V::load(&factor[line]));
                                let (slope, level) = (V::load(&slope[line]), V::load(&level[line]));
                                for x in 0..width {
                                    let at = x * own + line - first;
                                    let of_group = (V::load(&row[at]) - mean).mul_add(slope, level);
                                    out[at] = V::load(&gradient[x * lines + line])
                                        .mul_add(factor, of_group)
                                        .line();
                                }
                            }
                        },
                    );
                    // SAFETY: each picture is written by one thread, and each of its rows once.
                    unsafe { sink.write::<V>((self.index, y, 0), 0..own, out, &mut None) };
                }
            });
        }
    }
}

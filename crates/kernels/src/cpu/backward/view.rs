//! The backward pass through an activation, a group norm and a concatenation.
//!
//! With `c = x - mean`, the view was `activation(c * factor + bias)`. As each row of its gradient is
//! made, it is taken through the activation to `g`, and `g * factor` is written as the gradient of `x`.
//! Meanwhile `g` and `g * c` are summed for each channel. From those sums, a second pass adds
//! `c * slope + level`, which is what `x` does through its group's variance and mean.

use std::sync::Arc;

use rayon::prelude::*;

use crate::{
    Activation, Shape,
    cpu::{
        conv::Rows,
        moments::{Moments, standardize},
        simd::{LANES, Line, Vector, lines_for, math, to_lines},
        sink::Sink,
        tensor::CpuTensor,
        weights::Values,
    },
    plan::joined,
};

/// A group norm as the forward pass applied it.
pub struct Normed<'a> {
    /// The moments of each concatenated part.
    pub moments: Vec<&'a Moments>,
    pub groups: usize,
    pub epsilon: f32,
    pub scale: Arc<Values>,
    pub bias: Arc<Values>,
}

/// The gradient of a view, on its way to the parts.
pub struct ViewGradient<'a> {
    shape: Shape,
    parts: Vec<&'a CpuTensor>,
    norm: Option<Normed<'a>>,
    activation: Option<Activation>,
    /// The sink of each part that needs a gradient.
    sinks: Vec<Option<Sink>>,
    pictures: Vec<Picture>,
}

/// How one picture was normed.
struct Picture {
    /// Each channel's reciprocal deviation.
    reciprocals: Vec<f64>,
    mean: Vec<Line>,
    factor: Vec<Line>,
    bias: Vec<Line>,
}

/// For each picture and line of channels, the sums of `g` and of `g * c`.
pub type Sums = Vec<[Line; 2]>;

/// One task's share of the first pass.
pub struct Taker<'a> {
    view: &'a ViewGradient<'a>,
    pub sums: Sums,
    /// One part's lines of a row.
    row: Vec<Line>,
}

impl<'a> ViewGradient<'a> {
    pub fn new(
        parts: Vec<&'a CpuTensor>,
        norm: Option<Normed<'a>>,
        activation: Option<Activation>,
        sinks: Vec<Option<Sink>>,
    ) -> Self {
        let shape = joined(parts.iter().map(|part| part.shape));
        let pictures = (0..shape.pictures).map(|index| Picture::new(shape, norm.as_ref(), index));
        Self { pictures: pictures.collect(), shape, parts, norm, activation, sinks }
    }

    pub fn taker(&self) -> Taker<'_> {
        let sums = vec![Default::default(); self.shape.pictures * lines_for(self.shape.channels)];
        Taker { view: self, sums, row: Vec::new() }
    }

    /// The first pass, for a view's gradient that is stored.
    pub fn take_whole<V: Vector>(&self, gradient: &CpuTensor) -> Vec<Sums> {
        let of_picture = |picture| {
            let mut taker = self.taker();
            for y in 0..self.shape.height {
                // SAFETY: each picture is taken by one thread.
                unsafe { taker.take::<V>((picture, y, 0), &mut gradient.row(picture, y).to_vec()) };
            }
            taker.sums
        };
        (0..self.shape.pictures).into_par_iter().map(of_picture).collect()
    }

    /// The second pass. Returns each part's gradient, and those of the norm's bias and scale.
    pub fn finish<V: Vector>(self, sums: Vec<Sums>) -> (Vec<Option<CpuTensor>>, [Vec<f32>; 2]) {
        let Self { shape, parts, norm, sinks, pictures, .. } = self;
        let mut gradients: Vec<_> = sinks.into_iter().map(|sink| sink.map(Sink::finish)).collect();
        let Some(norm) = norm else { return (gradients, Default::default()) };
        let (channels, size) = (shape.channels, shape.channels / norm.groups);
        let [mut of_bias, mut of_scale] = [(); 2].map(|()| vec![0.0; channels]);
        for (index, picture) in pictures.iter().enumerate() {
            let total = |which: usize, c: usize| {
                let line = index * lines_for(channels) + c / LANES;
                sums.iter().map(|sums| f64::from(sums[line][which].0[c % LANES])).sum::<f64>()
            };
            let [mut plain, mut centred] = [(); 2].map(|()| vec![0.0; norm.groups]);
            for c in 0..channels {
                let weight = f64::from(norm.scale[c]) / (shape.area() * size) as f64;
                plain[c / size] += weight * total(0, c);
                centred[c / size] += weight * total(1, c);
                of_bias[c] += total(0, c) as f32;
                of_scale[c] += (total(1, c) * picture.reciprocals[c]) as f32;
            }
            let slope =
                each_channel(shape, |c| -picture.reciprocals[c].powi(3) * centred[c / size]);
            let level = each_channel(shape, |c| -picture.reciprocals[c] * plain[c / size]);
            for ((part, first), gradient) in placed(&parts).zip(&mut gradients) {
                let Some(gradient) = gradient else { continue };
                let out = Arc::get_mut(&mut gradient.pictures[index]).expect("it was just made");
                let own = [&picture.mean, &slope, &level].map(|all| &all[first..][..part.lines()]);
                add_through_group::<V>(&part.pictures[index], own, out);
            }
        }
        (gradients, [of_bias, of_scale])
    }
}

impl Picture {
    fn new(shape: Shape, norm: Option<&Normed>, index: usize) -> Self {
        let Some(norm) = norm else {
            let [mean, factor, bias] = [0.0, 1.0, 0.0].map(|value| each_channel(shape, |_| value));
            return Self { reciprocals: Vec::new(), mean, factor, bias };
        };
        let standard = standardize(&norm.moments, index, shape.area(), (norm.groups, norm.epsilon));
        let size = shape.channels / norm.groups;
        let reciprocals: Vec<_> = (0..shape.channels).map(|c| standard[c / size][1]).collect();
        Self {
            mean: each_channel(shape, |c| standard[c / size][0]),
            factor: each_channel(shape, |c| f64::from(norm.scale[c]) * reciprocals[c]),
            bias: to_lines(&norm.bias),
            reciprocals,
        }
    }
}

impl Rows for Taker<'_> {
    unsafe fn take<V: Vector>(&mut self, place: (usize, usize, usize), values: &mut [Line]) {
        let (Self { view, sums, row }, (index, y, x)) = (self, place);
        let (lines, activation) = (lines_for(view.shape.channels), view.activation);
        if y >= view.shape.height {
            return;
        }
        if let ([Some(sink)], None, None) = (&view.sinks[..], &view.norm, activation) {
            // SAFETY: the caller promises that these positions are this thread's.
            return unsafe { sink.write::<V>(place, 0..lines, values, &mut None) };
        }
        let count = (values.len() / lines).min(view.shape.width - x);
        let (picture, sums) = (&view.pictures[index], &mut sums[index * lines..]);
        for ((part, first), sink) in placed(&view.parts).zip(&view.sinks) {
            let own = part.lines();
            let inputs = &part.row(index, y)[x * own..];
            row.resize(row.len().max(count * own), Line::default());
            let (row, values) = (&mut row[..count * own], &*values);
            V::enter(
                #[inline(always)]
                || {
                    for line in first..first + own {
                        let mean = V::load(&picture.mean[line]);
                        let factor = V::load(&picture.factor[line]);
                        let bias = V::load(&picture.bias[line]);
                        let (mut plain, mut centred) = (V::splat(0.0), V::splat(0.0));
                        for x in 0..count {
                            let at = x * own + line - first;
                            let centre = V::load(&inputs[at]) - mean;
                            let through = V::load(&values[x * lines + line])
                                * math::slope(activation, centre.mul_add(factor, bias));
                            plain = plain + through;
                            centred = through.mul_add(centre, centred);
                            row[at] = (through * factor).line();
                        }
                        sums[line][0] = (V::load(&sums[line][0]) + plain).line();
                        sums[line][1] = (V::load(&sums[line][1]) + centred).line();
                    }
                },
            );
            if let Some(sink) = sink {
                // SAFETY: the caller promises that these positions are this thread's.
                unsafe { sink.write::<V>(place, 0..own, row, &mut None) };
            }
        }
    }
}

/// Adds `(x - mean) * slope + level` to the gradient of a picture `x`.
fn add_through_group<V: Vector>(x: &[Line], [mean, slope, level]: [&[Line]; 3], out: &mut [Line]) {
    let lines = mean.len();
    // A task of so many positions is long enough to be worth another thread's start.
    let span = 1024 * lines;
    out.par_chunks_mut(span).zip(x.par_chunks(span)).for_each(|(out, x)| {
        V::enter(
            #[inline(always)]
            || {
                for (out, x) in out.chunks_exact_mut(lines).zip(x.chunks_exact(lines)) {
                    for i in 0..lines {
                        let centre = V::load(&x[i]) - V::load(&mean[i]);
                        let of_group = centre.mul_add(V::load(&slope[i]), V::load(&level[i]));
                        out[i] = (V::load(&out[i]) + of_group).line();
                    }
                }
            },
        );
    });
}

fn each_channel(shape: Shape, value: impl Fn(usize) -> f64) -> Vec<Line> {
    to_lines(&(0..shape.channels).map(|channel| value(channel) as f32).collect::<Vec<_>>())
}

/// Each part with the first of its lines among all of them.
fn placed<'a>(parts: &[&'a CpuTensor]) -> impl Iterator<Item = (&'a CpuTensor, usize)> {
    parts.iter().scan(0, |next, &part| Some((part, std::mem::replace(next, *next + part.lines()))))
}

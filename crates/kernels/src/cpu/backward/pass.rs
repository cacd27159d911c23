//! Takes one group of pictures back through a plan, step by step.

use std::ops::Range;

use rayon::prelude::*;

use super::{
    Gradients,
    adjoint::{adjoint, adjoint_window},
    view::{Normed, ViewGradient},
};
use crate::{
    Error, Result, Shape,
    cpu::{
        conv::{Backward, add},
        execute::{Run, copy},
        memory::Buffer,
        profile::Record,
        simd::{Line, Vector, floats, floats_mut, to_lines},
        sink::{Sink, Target},
        source::Source,
        tensor::CpuTensor,
    },
    plan::{Norm, Plan, Slot, Work},
};

/// Refuses a plan with a step that has no gradient.
pub fn check(plan: &Plan) -> Result<()> {
    let has_gradient = |work: &Work| match work {
        Work::Apply { view, conv, .. } => {
            let of_norm = match view.norm {
                None | Some(Norm::Group { .. }) => true,
                Some(Norm::Rms { .. }) => false,
            };
            of_norm && conv.as_ref().is_none_or(|conv| adjoint_window(conv.window).is_some())
        }
        Work::Input | Work::Channels(_) => true,
        Work::Pictures(_) | Work::Attention(_) | Work::Modulate(_) => false,
    };
    if plan.keeps_pictures_apart() && plan.steps.iter().all(|step| has_gradient(&step.work)) {
        return Ok(());
    }
    Err(Error::Device("the graph has an operator whose gradient is not implemented".into()))
}

pub struct Pass<'a> {
    /// The forward run, with all that its steps read.
    run: Run<'a>,
    /// The packed adjoint of each convolution whose input needs a gradient.
    adjoints: &'a [Option<Buffer>],
    /// The gradient of each slot, summed over the steps that have been taken back so far.
    gradients: Vec<Option<CpuTensor>>,
    result: Gradients,
}

impl<'a> Pass<'a> {
    pub fn new(run: Run<'a>, adjoints: &'a [Option<Buffer>]) -> Self {
        Self { gradients: vec![None; adjoints.len()], run, adjoints, result: Gradients::default() }
    }

    /// `count` is how many numbers the whole batch's error is a mean of.
    pub fn run<V: Vector>(mut self, target: &CpuTensor, count: usize) -> Result<Gradients> {
        let plan = self.run.plan;
        self.begin::<V>(plan.outputs[0], target, count);
        for (slot, step) in plan.steps.iter().enumerate().rev() {
            self.run.tensors[slot] = None;
            let Some(gradient) = self.gradients[slot].take() else { continue };
            match &step.work {
                Work::Apply { .. } => self.apply::<V>(slot, gradient)?,
                Work::Channels(parts) => self.scatter::<V>(parts, &gradient),
                Work::Input => {}
                Work::Pictures(_) | Work::Attention(_) | Work::Modulate(_) => {
                    unreachable!("`check` refuses these")
                }
            }
        }
        Ok(self.result)
    }

    fn begin<V: Vector>(&mut self, output: Slot, target: &CpuTensor, count: usize) {
        let (found, factor) = (self.run.tensor(output), 2.0 / count as f32);
        let gradient = CpuTensor::by_rows(&self.run.cpu.pool, target.shape, |picture, y, row| {
            let pairs = floats(found.row(picture, y)).iter().zip(floats(target.row(picture, y)));
            for (slope, (found, wanted)) in floats_mut(row).iter_mut().zip(pairs) {
                *slope = (found - wanted) * factor;
            }
        });
        let squares = channel_sums::<V>(
            &gradient,
            #[inline(always)]
            |x| x * x,
        )
        .into_iter()
        .flatten();
        self.result.loss = squares.map(f64::from).sum::<f64>() * count as f64 / 4.0;
        self.gradients[output] = Some(gradient);
    }

    fn apply<V: Vector>(&mut self, slot: Slot, gradient: CpuTensor) -> Result<()> {
        let (cpu, steps) = (self.run.cpu, &self.run.plan.steps);
        let Work::Apply { conv, addend, .. } = &steps[slot].work else { unreachable!() };
        let mut record = Record::begin_backward();
        let sums = channel_sums::<V>(
            &gradient,
            #[inline(always)]
            |x| x,
        );
        if let Some(bias) = conv.as_ref().and_then(|conv| conv.bias.as_ref()) {
            self.result.include(&bias.name, sums.iter().cloned().reduce(add).expect("a picture"));
        }
        record.tasks = self.through_view::<V>(slot, &gradient)?;
        self.run.record(slot, &gradient.rows, record);
        match *addend {
            Some(addend) if steps[addend].shape == gradient.shape => {
                self.include::<V>(addend, gradient)
            }
            Some(vectors) => {
                let fill = |picture: usize, _, row: &mut [Line]| {
                    row.copy_from_slice(&to_lines(&sums[picture]))
                };
                self.include::<V>(
                    vectors,
                    CpuTensor::by_rows(&cpu.pool, steps[vectors].shape, fill),
                );
            }
            None => {}
        }
        Ok(())
    }

    /// From the gradient of a step's result to those of its kernel, its norm and its view's parts.
    /// Returns how many tasks that took.
    fn through_view<V: Vector>(&mut self, slot: Slot, gradient: &CpuTensor) -> Result<usize> {
        let (cpu, steps) = (self.run.cpu, &self.run.plan.steps);
        let Work::Apply { view, conv, .. } = &steps[slot].work else { unreachable!() };
        let mut sinks = Vec::new();
        for &part in &view.parts {
            let target = Target::whole(steps[part].shape, self.gradients[part].take());
            // An input needs no gradient, as no weight comes before it.
            sinks.push((!steps[part].work.is_input()).then(|| Sink::new(&cpu.pool, target, None)));
        }
        let norm = match &view.norm {
            Some(Norm::Group { groups, epsilon, scale, bias }) => Some(Normed {
                moments: self.run.moments_of(view),
                groups: *groups,
                epsilon: *epsilon,
                scale: cpu.cache.values(scale)?,
                bias: cpu.cache.values(bias)?,
            }),
            Some(Norm::Rms { .. }) => unreachable!("`check` refuses it"),
            None => None,
        };
        let parts = view.parts.iter().map(|&part| self.run.tensor(part)).collect();
        let of_view = ViewGradient::new(parts, norm, view.activation, sinks);
        let sums: Vec<_> = match conv.as_ref().zip(self.run.methods[slot]) {
            Some((conv, method)) => {
                let backward = Backward {
                    method: &adjoint(method.layer()),
                    kernel: self.adjoints[slot].as_deref(),
                    gradient: &Source::plain(gradient),
                    input: &self.run.source(view)?,
                };
                let (of_kernel, takers) = backward.run::<V, _>(&cpu.pool, || of_view.taker());
                self.result.include(&conv.kernel.name, of_kernel);
                takers.into_iter().map(|taker| taker.sums).collect()
            }
            None => of_view.take_whole::<V>(gradient),
        };
        let tasks = sums.len();
        let (of_parts, [of_bias, of_scale]) = of_view.finish::<V>(sums);
        if let Some(Norm::Group { scale, bias, .. }) = &view.norm {
            self.result.include(&bias.name, of_bias);
            self.result.include(&scale.name, of_scale);
        }
        for (&part, gradient) in view.parts.iter().zip(of_parts) {
            if let Some(gradient) = gradient {
                self.include::<V>(part, gradient);
            }
        }
        Ok(tasks)
    }

    /// Gives each part's channels their gradient, and its other channels none.
    fn scatter<V: Vector>(&mut self, parts: &[(Slot, Range<usize>)], gradient: &CpuTensor) {
        let mut first = 0;
        for (slot, channels) in parts {
            let shape = self.run.plan.steps[*slot].shape;
            let spread = CpuTensor::by_rows(&self.run.cpu.pool, shape, |picture, y, row| {
                row.fill(Line::default());
                let positions = gradient.row(picture, y).chunks(gradient.lines());
                for (out, position) in row.chunks_mut(row.len() / shape.width).zip(positions) {
                    let own = &floats(position)[first..][..channels.len()];
                    floats_mut(out)[channels.clone()].copy_from_slice(own);
                }
            });
            self.include::<V>(*slot, spread);
            first += channels.len();
        }
    }

    fn include<V: Vector>(&mut self, slot: Slot, gradient: CpuTensor) {
        self.gradients[slot] = Some(match self.gradients[slot].take() {
            None => gradient,
            known => {
                let sink =
                    Sink::new(&self.run.cpu.pool, Target::whole(gradient.shape, known), None);
                copy::<V>(&Source::plain(&gradient), &sink);
                sink.finish()
            }
        });
    }
}

/// For each picture and channel, the sum over the positions of `term`.
fn channel_sums<V: Vector>(tensor: &CpuTensor, term: impl Fn(V) -> V + Sync) -> Vec<Vec<f32>> {
    let (Shape { pictures, channels, height, .. }, lines) = (tensor.shape, tensor.lines());
    let of_picture = |picture| {
        let mut totals = vec![Line::default(); lines];
        V::enter(
            #[inline(always)]
            || {
                for y in 0..height {
                    let row = tensor.row(picture, y);
                    for (line, total) in totals.iter_mut().enumerate() {
                        let (mut sum, mut at) = (V::splat(0.0), line);
                        while at < row.len() {
                            (sum, at) = (sum + term(V::load(&row[at])), at + lines);
                        }
                        *total = (V::load(total) + sum).line();
                    }
                }
            },
        );
        floats(&totals)[..channels].to_vec()
    };
    (0..pictures).into_par_iter().map(of_picture).collect()
}

//! Differentiates a plan: runs it forwards, keeping what its steps read, and then backwards.

mod adjoint;
mod pass;
mod view;

use std::{collections::BTreeMap, ops::Range};

use rayon::prelude::*;

use self::{adjoint::Adjoint, pass::Pass};
use super::{
    Cpu,
    conv::add,
    execute::Run,
    schedule::{self, Schedule},
    simd::{Generic, Vector},
    stored::Stored,
};
use crate::{Error, Graph, Result, Tensor, plan::Plan};

/// Positions in the pictures that go forwards and backwards together. All that they leave behind
/// then fits a last-level cache, and still each kernel is read for at least 64 tiles.
const POSITIONS: usize = 1 << 14;

/// A loss, and how it changes with each weight.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Gradients {
    /// The mean squared error.
    pub loss: f64,
    /// For each weight that the loss depends on, by name and in the weight's own layout.
    pub weights: BTreeMap<String, Vec<f32>>,
}

impl Gradients {
    fn include(&mut self, name: &str, terms: Vec<f32>) {
        let sums = match self.weights.remove(name) {
            Some(known) => add(known, terms),
            None => terms,
        };
        self.weights.insert(name.to_owned(), sums);
    }
}

impl Cpu {
    /// The gradients of the mean squared difference between a graph's one output and `target`.
    ///
    /// Every weight is read afresh, since training changes them from one call to the next. The
    /// number of threads changes no bit of the result. Attention, RMS norms, upsampling and
    /// whatever mixes pictures have no gradient, and are refused.
    pub fn gradients(
        &self,
        graph: &Graph,
        inputs: Vec<Tensor>,
        target: Tensor,
    ) -> Result<Gradients> {
        let plan = Plan::new(graph);
        plan.check_inputs(&inputs)?;
        let outputs: Vec<_> = plan.outputs.iter().map(|&slot| plan.steps[slot].shape).collect();
        if outputs != [target.shape()] {
            let target = target.shape();
            return Err(Error::Shape(format!("the graph must have one output, of shape {target}")));
        }
        pass::check(&plan)?;
        let inputs = inputs.iter().map(|input| input.storage()).collect::<Result<_>>()?;
        let batch = Batch { cpu: self, plan: &plan, inputs, target: target.storage()? };
        self.store.forget();
        self.threads.install(|| self.isa.run(batch))
    }
}

struct Batch<'a> {
    cpu: &'a Cpu,
    plan: &'a Plan,
    inputs: Vec<&'a Stored>,
    target: &'a Stored,
}

impl Generic for Batch<'_> {
    type Output = Result<Gradients>;

    fn run<V: Vector>(self) -> Self::Output {
        let (Self { cpu, plan, .. }, shape) = (&self, self.target.shape);
        let groups = shape.pictures.div_ceil((POSITIONS / shape.area()).max(1));
        self.check_memory(groups)?;
        let methods = schedule::methods(plan);
        let prepare = |(step, method): (&crate::plan::Step, &Option<_>)| {
            let Some((conv, method)) = step.work.conv().zip(method.as_ref()) else {
                return Ok(None);
            };
            let adjoint =
                Adjoint::new::<V>(conv, method, &cpu.store.values(&conv.kernel)?, &cpu.pool);
            cpu.store.kernel::<V>(&conv.kernel, method, &cpu.pool)?;
            Ok(Some(adjoint))
        };
        let steps = plan.steps.par_iter().zip(&methods).with_max_len(1);
        let adjoints: Vec<_> = steps.map(prepare).collect::<Result<_>>()?;
        self.sum::<V>(0..shape.pictures, groups, &adjoints)
    }
}

impl Batch<'_> {
    fn check_memory(&self, groups: usize) -> Result<()> {
        let Self { cpu, plan, target, .. } = self;
        let group = plan.for_pictures(target.shape.pictures.div_ceil(groups));
        let sizes = group.steps.iter().map(|step| schedule::bytes(step.shape, step.shape.height));
        // Gradients come as the tensors go, and never take half as much.
        let kept = sizes.fold(0, usize::saturating_add) / 2 * 3;
        let (needed, limit) =
            (kept.saturating_mul(groups.min(cpu.machine.threads)), cpu.memory_limit);
        cpu.pool.allow(limit);
        if needed > limit { Err(Error::Memory { needed, limit }) } else { Ok(()) }
    }

    /// Over these pictures, in so many groups. Halving them fixes the order of the additions.
    fn sum<V: Vector>(
        &self,
        pictures: Range<usize>,
        groups: usize,
        adjoints: &[Option<Adjoint>],
    ) -> Result<Gradients> {
        if groups == 1 {
            return self.of_group::<V>(pictures, adjoints);
        }
        let middle = pictures.start + pictures.len() * (groups / 2) / groups;
        let (first, second) = rayon::join(
            || self.sum::<V>(pictures.start..middle, groups / 2, adjoints),
            || self.sum::<V>(middle..pictures.end, groups - groups / 2, adjoints),
        );
        let (mut first, second) = (first?, second?);
        first.loss += second.loss;
        second.weights.into_iter().for_each(|(name, terms)| first.include(&name, terms));
        Ok(first)
    }

    fn of_group<V: Vector>(
        &self,
        pictures: Range<usize>,
        adjoints: &[Option<Adjoint>],
    ) -> Result<Gradients> {
        let plan = self.plan.for_pictures(pictures.len());
        let inputs = self.inputs.iter().map(|input| input.some_pictures(pictures.clone()));
        let mut run = Run::new(self.cpu, &plan, inputs.collect());
        let read_again: Vec<_> = plan.steps.iter().flat_map(|step| step.work.viewed()).collect();
        for mut task in Schedule::whole(&plan, &run.methods).tasks {
            task.spent.retain(|slot| !read_again.contains(&slot));
            run.perform::<V>(&task)?;
        }
        let count = self.target.shape.dims().iter().product();
        Pass::new(run, adjoints).run::<V>(&self.target.some_pictures(pictures), count)
    }
}

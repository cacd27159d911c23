//! Differentiates a plan: runs it forwards, keeping what its steps read, and then backwards.

mod adjoint;
mod budget;
mod pass;
mod view;

use std::{collections::BTreeMap, ops::Range};

use rayon::prelude::*;

use self::{adjoint::pack_adjoint, budget::Fit, pass::Pass};
use super::{
    Cpu, Units,
    batch::{Batch, groups},
    conv::{Method, add},
    memory::Buffer,
    schedule::{self, Schedule},
    simd::{IsaTask, Vector},
    tensor::CpuTensor,
};
use crate::{
    Error, Graph, Result, Tensor,
    plan::{Plan, Step, Work},
};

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
    /// Fails if the [gradients](Self::gradients) of a graph would not fit in memory.
    #[doc(hidden)]
    pub fn check_gradients(&self, graph: &Graph) -> Result<()> {
        let plan = Plan::new(graph);
        pass::check(&plan)?;
        self.isa.run(Fit { cpu: self, plan: &plan })
    }

    /// Gives up the weights, the kernels and the idle buffers that earlier runs have left.
    #[doc(hidden)]
    pub fn release_memory(&self) {
        self.cache.forget();
        self.cache.pool.allow(0);
        self.pool.allow(0);
    }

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
        if self.units.bf16.is_some() {
            return Err(Error::Device("gradients are computed only in float32".into()));
        }
        let inputs = inputs.iter().map(|input| input.storage().cloned()).collect::<Result<_>>()?;
        let (batch, target) = (Batch { cpu: self, plan: &plan, inputs }, target.storage()?);
        self.cache.forget();
        self.threads.install(|| self.isa.run(GradientJob { groups: groups(&plan), batch, target }))
    }
}

/// A batch whose gradients are wanted, with the output that it should give.
struct GradientJob<'a> {
    batch: Batch<'a>,
    groups: Vec<Range<usize>>,
    target: &'a CpuTensor,
}

impl IsaTask for GradientJob<'_> {
    type Output = Result<Gradients>;

    fn run<V: Vector>(self) -> Self::Output {
        let Batch { cpu, plan, .. } = self.batch;
        Fit { cpu, plan }.run::<V>()?;
        let adjoint = |(step, method): (&Step, Option<Method>)| {
            let Some((conv, method)) = step.work.conv().zip(method) else { return Ok(None) };
            // A convolution's input needs no gradient if no weight comes before it.
            let reads_inputs =
                step.work.viewed().iter().all(|&part| plan.steps[part].work.is_input());
            if reads_inputs && matches!(&step.work, Work::Apply { view, .. } if view.norm.is_none())
            {
                return Ok(None);
            }
            Ok(Some(pack_adjoint::<V>(method.layer(), &cpu.cache.values(&conv.kernel)?, &cpu.pool)))
        };
        let steps =
            plan.steps.par_iter().zip(schedule::methods(plan, Units::default())).with_max_len(1);
        let adjoints: Vec<_> = steps.map(adjoint).collect::<Result<_>>()?;
        self.batch.pack_kernels::<V>()?;
        self.sum::<V>(&self.groups, &adjoints)
    }
}

impl GradientJob<'_> {
    /// Sums the groups' gradients as a binary tree, so that the order of the additions does not
    /// depend on which thread finishes first.
    fn sum<V: Vector>(
        &self,
        groups: &[Range<usize>],
        adjoints: &[Option<Buffer>],
    ) -> Result<Gradients> {
        if let [pictures] = groups {
            return self.of_group::<V>(pictures, adjoints);
        }
        let (first, second) = groups.split_at(groups.len() / 2);
        let (first, second) =
            rayon::join(|| self.sum::<V>(first, adjoints), || self.sum::<V>(second, adjoints));
        let (mut first, second) = (first?, second?);
        first.loss += second.loss;
        second.weights.into_iter().for_each(|(name, terms)| first.include(&name, terms));
        Ok(first)
    }

    fn of_group<V: Vector>(
        &self,
        pictures: &Range<usize>,
        adjoints: &[Option<Buffer>],
    ) -> Result<Gradients> {
        let plan = self.batch.plan.for_pictures(pictures.len());
        let mut run = self.batch.begin(&plan, pictures, self.groups.len());
        let read_again: Vec<_> = plan.steps.iter().flat_map(|step| step.work.viewed()).collect();
        for mut task in Schedule::whole(&plan, &run.methods).tasks {
            task.spent.retain(|slot| !read_again.contains(&slot));
            run.perform::<V>(&task)?;
        }
        let count = self.target.shape.dims().iter().product();
        Pass::new(run, adjoints).run::<V>(&self.target.some_pictures(pictures.clone()), count)
    }
}

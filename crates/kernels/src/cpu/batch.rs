//! Runs a batch of small pictures as groups, each from the first step to the last.
//!
//! A group's tensors stay in the caches from one step to the next, and no thread waits for another
//! at the end of a step. Pictures have no effect on each other, so the numbers are the same.

use std::ops::Range;

use rayon::prelude::*;

use super::{
    Cpu,
    budget::Fit,
    execute::Run,
    schedule::{self, Schedule},
    simd::{IsaTask, Vector},
    tensor::CpuTensor,
};
use crate::{
    Result, Reuse,
    plan::{Plan, Step},
};

/// Positions in the pictures of a group. With fewer, the time goes to reading the kernels; with
/// more, the group's tensors no longer fit a last-level cache.
const POSITIONS: Range<usize> = 1 << 12..1 << 14;

/// A plan with its inputs.
pub struct Batch<'a> {
    pub cpu: &'a Cpu,
    pub plan: &'a Plan,
    pub inputs: Vec<CpuTensor>,
}

impl IsaTask for Batch<'_> {
    type Output = Result<Vec<CpuTensor>>;

    fn run<V: Vector>(self) -> Self::Output {
        let (cpu, plan) = (self.cpu, self.plan);
        let tasks = Fit { cpu, plan }.run::<V>()?.tasks;
        let splits = cpu.reuse(plan) == Reuse::Kernels
            && plan.keeps_pictures_apart()
            && tasks.len() == plan.steps.len();
        let groups = if splits { groups(plan) } else { Vec::new() };
        if groups.len() < 2 {
            return Run::new(cpu, plan, self.inputs, 1).finish::<V>(&tasks);
        }
        self.pack_kernels::<V>()?;
        let of_group = |pictures: &Range<usize>| {
            let plan = plan.for_pictures(pictures.len());
            let run = self.begin(&plan, pictures, groups.len());
            let tasks = Schedule::whole(&plan, &run.methods).tasks;
            run.finish::<V>(&tasks)
        };
        let parts: Vec<_> =
            groups.par_iter().with_max_len(1).map(of_group).collect::<Result<_>>()?;
        let joined = |output: usize| CpuTensor::joined(parts.iter().map(|part| &part[output]));
        Ok((0..plan.outputs.len()).map(joined).collect())
    }
}

impl<'a> Batch<'a> {
    /// Packs every kernel once, before the groups start, so that each group does not repeat it.
    pub fn pack_kernels<V: Vector>(&self) -> Result<()> {
        let Cpu { cache, pool, .. } = self.cpu;
        let steps = self
            .plan
            .steps
            .par_iter()
            .zip(schedule::methods(self.plan, self.cpu.units))
            .with_max_len(1);
        steps.try_for_each(|(step, method)| match step.work.conv().zip(method) {
            Some((conv, method)) if method.reuse::<V>(Reuse::Kernels) == Reuse::Kernels => {
                cache.kernel::<V>(&conv.kernel, &method, pool, Reuse::Kernels).map(drop)
            }
            _ => Ok(()),
        })
    }

    /// Starts a run of the plan on these pictures, with the threads shared among `groups` runs.
    pub fn begin(&self, plan: &'a Plan, pictures: &Range<usize>, groups: usize) -> Run<'a> {
        let inputs = self.inputs.iter().map(|input| input.some_pictures(pictures.clone()));
        Run::new(self.cpu, plan, inputs.collect(), groups)
    }
}

/// Equal runs of the pictures. They depend on the shapes alone, since gradients are summed
/// group by group. An even number keeps two threads busy to the end.
pub fn groups(plan: &Plan) -> Vec<Range<usize>> {
    let Some(&Step { shape, .. }) = plan.steps.first() else { return Vec::new() };
    let positions = shape.pictures * shape.area();
    let count =
        if positions < 2 * POSITIONS.start { 1 } else { positions.div_ceil(2 * POSITIONS.end) * 2 };
    let count = count.min(shape.pictures);
    let edge = |index: usize| index * shape.pictures / count;
    (0..count).map(|index| edge(index)..edge(index + 1)).collect()
}

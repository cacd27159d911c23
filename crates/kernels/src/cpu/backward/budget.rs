//! Works out the memory that gradients take.

use std::collections::HashSet;

use super::adjoint::adjoint;
use crate::{
    Error, Result,
    cpu::{
        Cpu,
        batch::groups,
        budget::overhead,
        schedule,
        simd::{IsaTask, Line, Vector},
    },
    plan::{Plan, Step},
};

/// Gradients of tensors that are alive at once, as that many of the largest: a block's result, its
/// middle, and the two parts that it joined. Later ones take the place of tensors that are freed.
const LIVE_GRADIENTS: usize = 4;

/// Fails if a plan's gradients exceed the limit, and otherwise tells the pools how much they may keep.
pub struct Fit<'a> {
    pub cpu: &'a Cpu,
    pub plan: &'a Plan,
}

impl IsaTask for Fit<'_> {
    type Output = Result<()>;

    fn run<V: Vector>(self) -> Self::Output {
        let Self { cpu, plan } = self;
        let (groups, threads) = (groups(plan), cpu.machine.threads);
        let at_once = groups.len().min(threads);
        let size = |step: &Step| schedule::bytes(step.shape, step.shape.height);
        let total = |sizes: Vec<usize>| sizes.into_iter().fold(0, usize::saturating_add);

        let group = plan.for_pictures(groups.iter().map(|group| group.len()).max().unwrap_or(0));
        let read_again: HashSet<_> = plan.steps.iter().flat_map(|it| it.work.viewed()).collect();
        let kept = total(read_again.iter().map(|&&slot| size(&group.steps[slot])).collect());
        let largest = group.steps.iter().map(size).max().unwrap_or(0);
        let of_group = kept.saturating_add(largest.saturating_mul(LIVE_GRADIENTS));
        let inputs = plan.steps.iter().filter(|step| step.work.is_input());
        let given = total(
            inputs.chain(plan.outputs.iter().map(|&slot| &plan.steps[slot])).map(size).collect(),
        );

        let (mut kernels, mut sums) = (0, 0);
        for method in schedule::methods(plan, cpu.units).into_iter().flatten() {
            let of_adjoint = adjoint(method.layer()).kernel_lines::<V>() * size_of::<Line>();
            kernels += method.kernel_lines::<V>() * size_of::<Line>() + of_adjoint;
            sums = of_adjoint.max(sums);
        }
        let pooled = total(vec![of_group.saturating_mul(at_once), given, kernels, threads * sums]);
        // Each running group has gradients for all the weights, and so has each level of their sum.
        let copies = 1 + at_once + groups.len().max(1).ilog2() as usize;
        let unpooled = overhead(cpu, plan).saturating_add(copies * plan.weight_bytes());

        let (needed, limit) = (pooled.saturating_add(unpooled), cpu.memory_limit);
        if needed > limit {
            return Err(Error::Memory { needed, limit });
        }
        cpu.pool.allow(limit - unpooled);
        cpu.cache.pool.allow(plan.weight_bytes());
        Ok(())
    }
}

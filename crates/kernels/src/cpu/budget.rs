//! Shares the memory limit out among weights, threads and tensors.

use super::{
    Cpu, ahead,
    schedule::{self, Schedule},
    simd::{IsaTask, Line, Vector},
};
use crate::{Error, Result, Reuse, plan::Plan};

/// Working memory that a thread may come to hold.
const THREAD_BYTES: usize = 16 << 20;
/// The memory that is reserved for the program's code and other overhead.
const OTHER_BYTES: usize = 24 << 20;
/// Idle buffers worth keeping for a later run, which will want the same sizes again. A clip's runs
/// are too long and too few to win back the time that so much more fresh memory takes.
const SPARE_BYTES: usize = 256 << 20;

/// Bytes that a run takes besides its weights and its tensors.
pub fn overhead(cpu: &Cpu, plan: &Plan) -> usize {
    (cpu.machine.threads * THREAD_BYTES + OTHER_BYTES + plan.beside).saturating_add(plan.held)
}

/// Finds a schedule that fits, and tells the pool how much it may hold on to.
pub struct Fit<'a> {
    pub cpu: &'a Cpu,
    pub plan: &'a Plan,
}

impl IsaTask for Fit<'_> {
    type Output = Result<Schedule>;

    fn run<V: Vector>(self) -> Self::Output {
        let Self { cpu: Cpu { machine, memory_limit, pool, units, cache, .. }, plan } = self;
        let reuse = self.cpu.reuse(plan);
        let (limit, methods) = (*memory_limit, schedule::methods(plan, *units));
        let (mut kept, mut passing, mut dropped) = (0, 0, 0);
        for (step, method) in plan.steps.iter().zip(&methods) {
            let Some((conv, method)) = step.work.conv().zip(*method) else { continue };
            let bytes = method.kernel_lines::<V>() * size_of::<Line>();
            if method.reuse::<V>(reuse) == Reuse::Kernels {
                kept += bytes;
                dropped += conv.kernel.bytes();
            } else {
                passing = bytes.max(passing);
            }
        }
        let kernels = kept + passing;
        let unpooled = |schedule: &Schedule| {
            let weights = match reuse {
                Reuse::Nothing => ahead::most_held(plan, &schedule.tasks, machine.threads),
                Reuse::Weights => plan.weight_bytes(),
                // A kernel's weights are dropped once it is packed, and only the small ones stay.
                Reuse::Kernels => {
                    let held = ahead::most_held(plan, &schedule.tasks, machine.threads);
                    plan.weight_bytes().saturating_sub(dropped.saturating_sub(held))
                }
            };
            schedule
                .footprint
                .mapped
                .saturating_add(weights)
                .saturating_add(overhead(self.cpu, plan))
        };
        let needs = |schedule: &Schedule| {
            // A sixteenth is added, because the pool may lend a larger buffer than was asked for.
            let tensors = schedule.footprint.pooled.div_ceil(16).saturating_mul(17);
            tensors.saturating_add(kernels).saturating_add(unpooled(schedule))
        };
        let schedule = Schedule::within(plan, &methods, limit, needs)
            .map_err(|needed| Error::Memory { needed, limit })?;
        let keeps_spare = reuse != Reuse::Nothing && !plan.has_history();
        let spare = if keeps_spare { SPARE_BYTES } else { 0 };
        // What other graphs have left, such as a VAE's other half or a denoiser's kernels for another
        // size, stays if it fits or has been counted.
        let others = cache.trim_others(plan, &methods, limit - needs(&schedule) + plan.beside);
        let room = limit - unpooled(&schedule) - others.saturating_sub(plan.beside);
        pool.allow((schedule.footprint.pooled + kernels + spare).min(room));
        cache.pool.allow(ahead::most_held(plan, &schedule.tasks, machine.threads));
        Ok(schedule)
    }
}

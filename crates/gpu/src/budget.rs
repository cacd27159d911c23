//! How much of the device's memory a plan takes.

use splashdown_kernels::{
    Error, Result, Reuse, Shape,
    plan::{Plan, Step, Work},
};

use crate::{
    block::ROW_UNIT,
    device::Device,
    ops::{Method, last_readers},
    options::GpuOptions,
    tensor::row_bytes,
};

/// Idle buffers worth keeping beyond the peak, so that a later run allocates nothing.
const SPARE_BYTES: usize = 256 << 20;

fn tensor_bytes(shape: Shape) -> usize {
    row_bytes(shape).saturating_mul(shape.height).saturating_mul(shape.pictures)
}

/// The bytes that the pool may hold, idle buffers included. Fails if the plan cannot be run.
pub fn pool_bytes(plan: &Plan, device: &Device, options: &GpuOptions) -> Result<usize> {
    let mut kernels = Vec::new();
    for step in &plan.steps {
        let band = row_bytes(step.shape).saturating_mul(step.shape.height.min(ROW_UNIT));
        device.check_binding(&format!("a band of a tensor of shape {}", step.shape), band)?;
        kernels.extend(Method::of(plan, step, device)?.map(|method| method.kernel_bytes()));
    }
    let kernels = match options.reuse {
        Reuse::Kernels => kernels.into_iter().sum(),
        _ => kernels.into_iter().max().unwrap_or(0),
    };
    // The pool rounds sizes up by as much as an eighth.
    let pooled = (peak(plan, device.limits.scratch).saturating_add(kernels) / 8).saturating_mul(9);
    let needed = pooled.saturating_add(plan.weight_bytes());
    // Sizes saturate, so even with no limit they must be held to what can be addressed.
    let limit = options.memory_limit.unwrap_or(usize::MAX).min(isize::MAX as usize);
    if needed > limit {
        return Err(Error::memory(needed, limit));
    }
    Ok(pooled + (limit - needed).min(pooled / 2 + SPARE_BYTES))
}

/// The most bytes that tensors and scratch buffers take at once.
fn peak(plan: &Plan, scratch_limit: usize) -> usize {
    let (steps, last_readers) = (&plan.steps, last_readers(plan));
    let during = |(index, step): (usize, &Step)| {
        // An input is there from the start, however late the graph declares it.
        let is_made = |slot: usize| slot <= index || steps[slot].work.is_input();
        let live = (0..steps.len()).filter(|&slot| is_made(slot) && last_readers[slot] >= index);
        let scratch = scratch_bytes(plan, step).map(|bytes| bytes.min(scratch_limit));
        live.map(|slot| tensor_bytes(steps[slot].shape))
            .chain(scratch)
            .fold(0, usize::saturating_add)
    };
    steps.iter().enumerate().map(during).max().unwrap_or(0)
}

/// What the buffers that live only during a step would take, were the step not cut into bands.
fn scratch_bytes(plan: &Plan, step: &Step) -> [usize; 3] {
    let output = tensor_bytes(step.shape);
    match (&step.work, plan.conv_of(step)) {
        // Winograd's points on both sides, and a gathered copy of the input.
        (Work::Apply { .. }, Some((_, input))) => {
            let input = tensor_bytes(input);
            [output.saturating_mul(3), input.saturating_mul(3).max(output), input]
        }
        // The scores, the transposed keys, and a gathered copy of the values.
        (Work::Attention(_), _) => {
            let scores = step.shape.area().saturating_pow(2).saturating_mul(size_of::<f32>());
            [scores.saturating_mul(step.shape.pictures), output, output]
        }
        (
            Work::Input
            | Work::Apply { .. }
            | Work::Channels(_)
            | Work::Pictures(_)
            | Work::Modulate(_),
            _,
        ) => [output, 0, 0],
    }
}

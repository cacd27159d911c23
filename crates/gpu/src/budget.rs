//! How much of the device's memory a plan takes.

use splashdown_kernels::{
    Error, Result, Reuse, Shape,
    plan::{Plan, Work},
};

use crate::{
    GpuOptions,
    block::ROW_UNIT,
    device::Device,
    ops::{Method, joined, last_readers},
    stored::row_bytes,
};

/// Idle buffers worth keeping beyond the peak, so that a later run allocates nothing.
const SPARE_BYTES: usize = 256 << 20;

fn tensor_bytes(shape: Shape) -> usize {
    row_bytes(shape).saturating_mul(shape.height).saturating_mul(shape.pictures)
}

/// The bytes that the pool may hold, idle buffers included. Fails if the plan cannot be run.
pub fn pool_bytes(plan: &Plan, device: &Device, options: &GpuOptions) -> Result<usize> {
    let (last_readers, scratch_limit) = (last_readers(plan), device.limits.scratch);
    let mut ends = vec![0usize; plan.steps.len() + 1];
    let (mut live, mut peak, mut kernels) = (0usize, 0, Vec::new());
    for (slot, step) in plan.steps.iter().enumerate() {
        let band = row_bytes(step.shape).saturating_mul(step.shape.height.min(ROW_UNIT));
        device.check_binding(&format!("a band of a tensor of shape {}", step.shape), band)?;
        let bytes = tensor_bytes(step.shape);
        let scratch = match &step.work {
            Work::Apply { view, conv: Some(conv), .. } => {
                let input = joined(view.parts.iter().map(|&part| plan.steps[part].shape));
                kernels.push(Method::new(conv, input, step.shape, device)?.kernel_bytes());
                // Winograd's points on both sides, and a gathered copy of the input.
                let input = tensor_bytes(input);
                [bytes.saturating_mul(3), input.saturating_mul(3).max(bytes), input]
            }
            Work::Attention(_) => {
                let scores = step.shape.area().saturating_pow(2).saturating_mul(4);
                [scores.saturating_mul(step.shape.pictures), bytes, bytes]
            }
            _ => [bytes, 0, 0],
        };
        let scratch: usize = scratch.map(|bytes| bytes.min(scratch_limit)).iter().sum();
        live = live.saturating_add(bytes);
        peak = live.saturating_add(scratch).max(peak);
        ends[last_readers[slot]] = ends[last_readers[slot]].saturating_add(bytes);
        live = live.saturating_sub(ends[slot]);
    }
    let kernels = match options.reuse {
        Reuse::Kernels => kernels.into_iter().sum(),
        _ => kernels.into_iter().max().unwrap_or(0),
    };
    let weights: usize = plan.weights().iter().map(|weight| weight.size() * size_of::<f32>()).sum();
    // The pool rounds sizes up by as much as an eighth.
    let pooled = (peak.saturating_add(kernels) / 8).saturating_mul(9);
    let (needed, limit) =
        (pooled.saturating_add(weights), options.memory_limit.unwrap_or(usize::MAX));
    if needed > limit {
        return Err(Error::memory(needed, limit));
    }
    Ok(pooled + (limit - needed).min(pooled / 2 + SPARE_BYTES))
}

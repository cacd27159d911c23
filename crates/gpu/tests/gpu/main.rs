//! Every shader against the reference operators. These tests need an adapter, and a software one will do.

mod half;
mod running;

use std::sync::{Arc, OnceLock};

use splashdown_gpu::{Gpu, GpuOptions, Limits};
use splashdown_kernels::{Array, Backend, Weights};
use splashdown_reference::Case;

splashdown_reference::operator_tests!(
    whole_and_in_pieces,
    ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"
);

fn whole_and_in_pieces(weights: Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)> {
    let gpus = [("whole tensors", whole(weights.clone())), ("pieces", in_pieces(weights))];
    gpus.map(|(name, gpu)| (name.into(), Box::new(gpu) as _)).into()
}

/// With the adapter's own limits, and a product's tile chosen for its shape alone.
fn whole(weights: Arc<dyn Weights>) -> Gpu {
    static KEPT: OnceLock<Gpu> = OnceLock::new();
    open_and_keep(&KEPT, weights, |options| options.limits.cores = 1)
}

/// Every tensor and every step is cut as small as it can be, and each dispatch is folded.
fn in_pieces(weights: Arc<dyn Weights>) -> Gpu {
    static KEPT: OnceLock<Gpu> = OnceLock::new();
    open_and_keep(&KEPT, weights, |GpuOptions { limits, .. }| {
        let (piece, scratch, workgroups, subgroups) = (1, 4096, 11, false);
        *limits = Limits { piece, scratch, staging: 4 << 10, workgroups, subgroups, ..*limits };
    })
}

fn run_whole(case: &Case) -> Array {
    case.run_on(&whole(case.source())).unwrap()
}

/// Holding a device open spares every later test from compiling its shaders.
fn open_and_keep(
    kept: &OnceLock<Gpu>,
    weights: Arc<dyn Weights>,
    change: fn(&mut GpuOptions),
) -> Gpu {
    kept.get_or_init(|| open(weights.clone(), change));
    open(weights, change)
}

fn open(weights: Arc<dyn Weights>, change: impl FnOnce(&mut GpuOptions)) -> Gpu {
    let mut options = GpuOptions::default();
    change(&mut options);
    Gpu::new(weights, options).unwrap()
}

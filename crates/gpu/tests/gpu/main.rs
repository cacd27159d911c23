//! Every shader against the slow twins. These tests need an adapter, and a software one will do.

mod running;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use splashdown_gpu::{Gpu, GpuOptions, Limits};
use splashdown_kernels::{Backend, Weights};

splashdown_twins::operator_tests!(whole_and_in_pieces);

/// With the adapter's own limits, and a product's tile chosen for its shape alone. Tests share the
/// devices, so that each shader is compiled once.
static WHOLE: LazyLock<Gpu> = LazyLock::new(|| open(|options| options.limits.cores = 1));

/// Every tensor and every step is cut as small as it can be, and each dispatch is folded.
static IN_PIECES: LazyLock<Gpu> = LazyLock::new(|| {
    open(|GpuOptions { limits, .. }| {
        let (piece, scratch, workgroups, subgroups) = (1, 4096, 11, false);
        *limits = Limits { piece, scratch, workgroups, subgroups, ..*limits };
    })
});

fn open(change: impl FnOnce(&mut GpuOptions)) -> Gpu {
    let mut options = GpuOptions::default();
    change(&mut options);
    Gpu::new(Arc::new(HashMap::new()), options).unwrap_or_else(|error| {
        panic!("{error}\nTo leave out the GPU's tests, add `--exclude splashdown-gpu`.")
    })
}

fn whole_and_in_pieces(weights: Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)> {
    let backend = |gpu: &Gpu| Box::new(gpu.with_weights(weights.clone()).unwrap()) as _;
    vec![("whole tensors".into(), backend(&WHOLE)), ("pieces".into(), backend(&IN_PIECES))]
}

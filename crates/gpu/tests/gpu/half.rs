//! Float16 products, in registers and in cooperative matrices.

use std::sync::Arc;

use splashdown_gpu::{Adapter, Gpu, GpuOptions};
use splashdown_kernels::{Array, Backend, Graph, Padding, Weights, Window};
use splashdown_reference::{Case, hourglass, operators::PRODUCT_SIZES};

use crate::{open, run_whole};

fn relative_error(found: &Array, wanted: &Array) -> f32 {
    let pairs = || found.values().iter().zip(wanted.values());
    let error: f32 = pairs().map(|(found, wanted)| (found - wanted).powi(2)).sum();
    (error / pairs().map(|(_, wanted)| wanted.powi(2)).sum::<f32>()).sqrt()
}

/// Registers and then cooperative matrices, but for what the adapter lacks and must refuse.
fn ways(weights: &Arc<dyn Weights>) -> Vec<Gpu> {
    let adapter = Adapter::preferred().unwrap();
    let way = |cooperative: bool| {
        let mut options = GpuOptions::default();
        options.half_precision = true;
        (options.limits.cooperative, options.limits.cores) = (cooperative, 1);
        let gpu = Gpu::new(weights.clone(), options);
        let lack = if !adapter.half_precision {
            "has no float16 arithmetic"
        } else if cooperative && !adapter.cooperative_matrices {
            "has no cooperative matrices"
        } else {
            return Some(gpu.unwrap());
        };
        assert!(gpu.err().unwrap().to_string().ends_with(lack));
        None
    };
    [false, true].into_iter().filter_map(way).collect()
}

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn half_precision_is_close_and_not_the_same() {
    let graph = Graph::new();
    let case = hourglass(&graph, [3, 5], 32);
    let wanted = run_whole(&case);
    for gpu in ways(&case.source()) {
        let error = relative_error(&case.run_on(&gpu).unwrap(), &wanted);
        assert!((1e-4..1e-2).contains(&error), "{error}");
    }
}

/// Float16 holds small whole numbers and their sums, so one product out of place shows.
#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn whole_numbers_are_exact_in_each_kind_of_tile() {
    let points = PRODUCT_SIZES.map(|(width, out)| (Window::Point, [1, 37, 1, width], out));
    let windows = [
        Window::Same,
        Window::Up,
        Window::Down(Padding::After),
        Window::Transposed(Padding::After),
    ];
    let patches = windows.map(|window| (window, [2, 21, 6, 14], 19));
    // These hold the devices open, with their compiled shaders.
    let mut kept = Vec::new();
    for (window, shape, out) in points.into_iter().chain(patches) {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 5);
        let x = case.input_with(shape, f32::round);
        let y = case.conv(&x, window, None, out);
        case.finish(y.0);
        for values in case.weights.values_mut() {
            *values = Arc::new(values.iter().map(|_| case.rng.i8(-3..=3).into()).collect());
        }
        let wanted = run_whole(&case);
        let gpus = ways(&case.source());
        for gpu in &gpus {
            assert!(case.run_on(gpu).unwrap() == wanted, "{window:?} of {shape:?} to {out}");
        }
        kept.extend(gpus);
    }
}

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn cooperative_matrices_give_the_same_bits_in_pieces_and_round_less() {
    let graph = Graph::new();
    let case = hourglass(&graph, [3, 5], 32);
    let [registers, cooperative] = &ways(&case.source())[..] else {
        return assert!(!Adapter::preferred().unwrap().cooperative_matrices);
    };
    let [coarse, fine] = [registers, cooperative].map(|gpu| case.run_on(gpu).unwrap());
    let wanted = run_whole(&case);
    assert!(relative_error(&fine, &wanted) < relative_error(&coarse, &wanted));

    let pieces = open(case.source(), |options| {
        (options.half_precision, options.profile, options.limits.cooperative) = (true, true, true);
        (options.limits.scratch, options.limits.workgroups) = (40_000, 11);
    });
    assert!(case.run_on(&pieces).unwrap() == fine);
    assert!(pieces.profile().unwrap().contains("with cooperative matrices"));
}

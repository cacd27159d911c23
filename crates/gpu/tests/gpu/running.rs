//! Limits and kept kernels change how a graph is run, and hardly what it gives.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use splashdown_kernels::{
    Activation, Backend, Error, Graph, Padding, Result, Reuse, Weights, Window,
};
use splashdown_reference::{Case, conv, hourglass, norm};

use crate::{open, run_whole, whole};

/// wgpu holds the device to the limits that it was opened with, so overstepping one is an error.
#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn tensors_beyond_the_binding_limit_give_the_same_bits() {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 1);
    let x = case.input([3, 32, 22, 14]).0;
    let x = conv(&graph, x, Window::Up, 32);
    let h = norm(&graph, x.concat(x), 4).activate(Activation::Silu);
    let h = conv(&graph, h, Window::Point, 32);
    let x = conv(&graph, h, Window::Same, 32) + x;
    let x = conv(&graph, x, Window::Down(Padding::Around), 9);
    case.finish(conv(&graph, x, Window::Transposed(Padding::After), 40).channels(1..38));

    let gpu = open(case.source(), |options| {
        (options.limits.binding, options.limits.workgroups) = (150_000, 9);
        (options.limits.work, options.profile) = (1e7, true);
    });
    assert!(case.run_on(&gpu).unwrap() == run_whole(&case));

    let profile = gpu.profile().unwrap();
    let total = profile.lines().find(|line| line.starts_with("total")).unwrap();
    let counts: Vec<usize> = total.split_whitespace().filter_map(|n| n.parse().ok()).collect();
    assert!(profile.contains("Winograd 3x3 up") && counts[2] > 2 * counts[0], "{profile}");

    let graph = Graph::new();
    graph.output(graph.input([1, 32, 4, 300]).activate(Activation::Relu));
    assert!(gpu.check(&graph).unwrap_err().to_string().ends_with("binds at most 150000"));
}

/// This takes 131,072 workgroups, and an axis has room for 65,535.
#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn a_dispatch_too_long_for_one_axis_is_folded() {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 2);
    let x = case.input([1, 3, 2048, 2048]).0;
    graph.output(x.channels(1..3));
    assert!(run_whole(&case).values() == &case.inputs[0].values()[2048 * 2048..]);
}

/// Raises the flag as it is read, which is after a run has begun.
struct Interrupting(Arc<dyn Weights>, Arc<AtomicBool>);

impl Weights for Interrupting {
    fn read(&self, name: &str) -> Result<Arc<Vec<f32>>> {
        self.1.store(true, Ordering::Relaxed);
        self.0.read(name)
    }
}

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn an_interrupted_run_leaves_no_unfilled_kernel_for_the_next() {
    let (graph, flag) = (Graph::new(), Arc::new(AtomicBool::new(false)));
    let mut case = Case::new(&graph, 3);
    let x = case.input([1, 5, 6, 7]).0;
    case.finish(conv(&graph, x, Window::Same, 3));
    let gpu = open(Arc::new(Interrupting(case.source(), flag.clone())), |options| {
        (options.reuse, options.interrupt) = (Reuse::Kernels, Some(flag.clone()));
    });
    assert!(matches!(case.run_on(&gpu), Err(Error::Interrupted)));

    // These would be interrupted too, if a weight went up a second time.
    flag.store(false, Ordering::Relaxed);
    assert!((0..2).all(|_| case.run_on(&gpu).unwrap() == run_whole(&case)));
}

/// The video VAE declares its history layer by layer, and all of it is there from the start.
#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn inputs_take_memory_before_they_are_declared() {
    const INPUT_BYTES: usize = 4 << 20;
    let graph = Graph::new();
    let input = || graph.input([1, 16, 256, 256]);
    graph.output((1..20).fold(input(), |sum, _| sum + input()));
    let gpu = open(Case::new(&graph, 4).source(), |options| {
        options.memory_limit = Some(20 * INPUT_BYTES);
    });
    assert!(matches!(gpu.check(&graph), Err(Error::Memory { .. })));
}

#[test]
#[ignore = "needs a GPU adapter, such as mesa-vulkan-drivers"]
fn failures_are_errors_that_name_their_cause() {
    let graph = Graph::new();
    let mut case = hourglass(&graph, [3, 4], 16);
    let small = open(case.source(), |options| options.memory_limit = Some(1000));
    assert!(matches!(small.check(&graph), Err(Error::Memory { limit: 1000, .. })));

    let foreign = small.upload(&case.inputs[0]).unwrap();
    let refusal = whole(case.source()).download(&foreign).unwrap_err();
    assert_eq!(refusal.to_string(), "the tensor belongs to another device");

    let failure = |case: &Case| case.run_on(&whole(case.source())).unwrap_err().to_string();
    case.weights.insert("w4".into(), Arc::new(vec![0.0; 5]));
    assert!(failure(&case).starts_with("w4 has 5 numbers"));
    case.weights.remove("w4");
    assert_eq!(failure(&case), "there is no weight named w4");
}

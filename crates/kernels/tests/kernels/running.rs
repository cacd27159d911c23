//! Threads, memory limits and kept weights change how a graph is run, and never what it gives.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use splashdown_kernels::{
    Array, Backend, Conv, Cpu, Error, Graph, Isa, Padding, Reuse, Weights, Window,
};
use splashdown_reference::{Case, conv, hourglass, random_graph, stage};

use crate::{OnCpu, least_memory, options, total_calls};

fn fastest() -> Isa {
    Isa::available().pop().unwrap()
}

/// Weights of so many zeros, which count how often they are read.
struct Counting(AtomicUsize, usize);

impl Weights for Counting {
    fn read(&self, _: &str) -> Result<Arc<Vec<f32>>, Error> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(vec![0.0; self.1]))
    }
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    let graph = Graph::new();
    let case = hourglass(&graph, [9, 11], 128);
    let alone = case.run(options(fastest(), 1));
    for threads in [2, 3, 64] {
        assert!(case.run(options(fastest(), threads)) == alone, "{threads} threads");
    }
}

#[test]
fn a_memory_limit_gives_the_same_bits_or_says_what_it_takes() {
    let graph = Graph::new();
    let case = hourglass(&graph, [123, 25], 64);
    let within = |limit| {
        let mut options = options(fastest(), 2);
        (options.memory_limit, options.profile) = (Some(limit), true);
        let cpu = case.backend(options);
        case.run_on(&cpu).map(|result| (result, total_calls(&cpu.profile().unwrap())))
    };
    let (whole, steps) = within(usize::MAX).unwrap();
    let Err(Error::Memory { needed, limit: 1000, .. }) = within(1000) else { panic!("no refusal") };
    for limit in [needed, needed + (8 << 20)] {
        let (banded, tasks) = within(limit).unwrap();
        assert!(tasks > steps, "{limit} bytes did not call for bands");
        assert!(banded == whole, "{limit} bytes");
    }
}

#[test]
fn random_graphs_give_the_same_bits_in_the_least_memory() {
    for seed in 0..100 {
        let graph = Graph::new();
        let (mut case, last) = random_graph(&graph, seed);
        case.finish(last.0);
        let mut lean = options(fastest(), 3);
        lean.reuse = [Reuse::Nothing, Reuse::Weights, Reuse::Kernels][seed as usize % 3];
        lean.memory_limit = Some(least_memory(&case, lean.clone()));
        assert!(case.run(lean) == case.run(options(fastest(), 1)), "seed {seed}");
    }
}

#[test]
fn a_history_that_does_not_fit_waits_on_disk_and_changes_no_bit() {
    const LAYERS: usize = 12;
    const FRAME: [usize; 4] = [1, 16, 64, 64];
    let graph = Graph::new();
    let mut case = Case::new(&graph, 8);
    let mut x = case.input(FRAME).0;
    for _ in 0..LAYERS {
        let earlier = case.input([2, 16, 64, 64]).0;
        graph.output(graph.pictures(&[(earlier, 1), (x, 0)]));
        let seen = graph.pictures(&[(earlier, 0), (earlier, 1), (x, 0)]);
        let kernel = graph.weight("kernel", &[3, 1, 1, 16, 16]);
        x = seen.conv(Conv::new(Window::Point, kernel).causal(1, 1)) + x;
    }
    case.finish(x);
    let two_chunks = |options| {
        let cpu = case.backend(options);
        let mut tensors: Vec<_> = case.inputs.iter().map(|it| cpu.upload(it).unwrap()).collect();
        for _ in 0..2 {
            tensors = cpu.run(&graph, tensors).unwrap();
            // The result is the last output, and is taken for the next chunk's frame.
            tensors.rotate_right(1);
        }
        tensors.iter().map(|it| cpu.download(it).unwrap()).collect::<Vec<_>>()
    };
    let mut lean = options(fastest(), 2);
    let needed = least_memory(&case, lean.clone());
    lean.memory_limit = Some(needed);
    assert!(two_chunks(lean.clone()) == two_chunks(options(fastest(), 2)));

    let empty = Graph::new();
    let mut nothing = Case::new(&empty, 8);
    let x = nothing.input([1; 4]).0;
    nothing.finish(x);
    let frames = (needed - least_memory(&nothing, lean)) / (4 * FRAME.iter().product::<usize>());
    assert!(frames < LAYERS / 2, "{frames} frames are in memory at once");
}

#[test]
fn a_history_within_one_run_waits_on_disk_too() {
    const LAYERS: usize = 12;
    let graph = Graph::new();
    let mut case = Case::new(&graph, 8);
    let mut x = case.input([1, 16, 64, 64]).0;
    let mut history: Vec<_> = (0..LAYERS).map(|_| case.input([2, 16, 64, 64]).0).collect();
    for _ in 0..3 {
        for earlier in &mut history {
            let seen = graph.pictures(&[(*earlier, 0), (*earlier, 1), (x, 0)]);
            *earlier = graph.pictures(&[(*earlier, 1), (x, 0)]);
            let kernel = graph.weight("kernel", &[3, 1, 1, 16, 16]);
            x = seen.conv(Conv::new(Window::Point, kernel).causal(1, 1)) + x;
        }
    }
    history.into_iter().for_each(|frames| graph.output(frames));
    case.finish(x);
    let outputs = |options| {
        let cpu = case.backend(options);
        let inputs = case.inputs.iter().map(|it| cpu.upload(it).unwrap()).collect();
        let outputs = cpu.run(&graph, inputs).unwrap();
        outputs.iter().map(|it| cpu.download(it).unwrap()).collect::<Vec<_>>()
    };
    let mut lean = options(fastest(), 2);
    let needed = least_memory(&case, lean.clone());
    lean.memory_limit = Some(needed);
    assert!(outputs(lean.clone()) == outputs(options(fastest(), 2)));

    let empty = Graph::new();
    let mut nothing = Case::new(&empty, 8);
    let x = nothing.input([1; 4]).0;
    nothing.finish(x);
    let frames = (needed - least_memory(&nothing, lean)) / (4 * 16 * 64 * 64);
    assert!(frames < LAYERS, "{frames} frames are in memory at once");
}

#[test]
fn a_streamed_tile_of_frames_has_the_bits_of_a_packed_one() {
    // The frames given and made, and the channels. The first of each pair lacks a frame of history.
    for (given, made, channels) in [(3, 2, 96), (4, 2, 160), (5, 4, 160), (6, 4, 70)] {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 9);
        let x = case.input([given, channels, 16, 17]).0;
        let kernel = graph.weight("kernel", &[3, 3, 3, channels, 192]);
        case.finish(x.conv(Conv::new(Window::Same, kernel).causal(made, 1)));
        let mut packing = options(fastest(), 2);
        packing.reuse = Reuse::Kernels;
        assert!(case.run(options(fastest(), 3)) == case.run(packing), "{given} of {channels}");
    }
}

#[test]
fn weights_that_are_dropped_after_use_need_not_fit_together() {
    const KERNEL_BYTES: usize = 4 << 20;
    let graph = Graph::new();
    let mut case = Case::new(&graph, 4);
    let x = case.input([1, 1024, 1, 1]).0;
    graph.output((0..100).fold(x, |x, _| conv(&graph, x, Window::Point, 1024)));
    let [dropped, kept, packed] = [Reuse::Nothing, Reuse::Weights, Reuse::Kernels].map(|reuse| {
        let mut options = options(fastest(), 2);
        options.reuse = reuse;
        least_memory(&case, options)
    });
    assert!(kept > 100 * KERNEL_BYTES && kept - dropped > 85 * KERNEL_BYTES, "{dropped}, {kept}");
    // The packed kernels take the place of the weights, and are as large.
    assert!(packed > 100 * KERNEL_BYTES && packed < kept + 15 * KERNEL_BYTES, "{packed}, {kept}");
}

#[test]
fn the_weights_of_another_graph_stay_only_if_they_fit() {
    let [first, second] = ["first", "second"].map(|name| {
        let graph = Graph::new();
        let kernel = graph.weight(name, &[1024, 1024]);
        graph.output(graph.input([1, 1024, 1, 1]).conv(Conv::new(Window::Point, kernel)));
        graph
    });
    let least = least_memory(&Case::new(&first, 0), options(fastest(), 2));
    for (limit, reads) in [(least, 3), (least + (4 << 20), 2)] {
        let (weights, mut options) =
            (Arc::new(Counting(0.into(), 1024 * 1024)), options(fastest(), 2));
        options.memory_limit = Some(limit);
        let cpu = Cpu::new(weights.clone(), options).unwrap();
        let x = cpu.upload(&Array::new([1, 1024, 1, 1], vec![0.0; 1024]).unwrap()).unwrap();
        for graph in [&first, &second, &first] {
            cpu.run(graph, vec![x.clone()]).unwrap();
        }
        assert_eq!(weights.0.load(Ordering::Relaxed), reads);
    }
}

#[test]
fn the_kernels_for_another_size_stay_only_if_they_fit() {
    // The two sizes take tiles of four and of two.
    let [large, small] = [16, 2].map(|side| {
        let graph = Graph::new();
        let kernel = graph.weight("kernel", &[3, 3, 128, 128]);
        graph.output(graph.input([1, 128, side, side]).conv(Conv::new(Window::Same, kernel)));
        (graph, Array::new([1, 128, side, side], vec![0.0; 128 * side * side]).unwrap())
    });
    let mut keeping = options(fastest(), 2);
    keeping.reuse = Reuse::Kernels;
    let least = least_memory(&Case::new(&large.0, 0), keeping.clone());
    for (limit, reads) in [(least, 3), (least + (4 << 20), 2)] {
        let weights = Arc::new(Counting(0.into(), 9 * 128 * 128));
        keeping.memory_limit = Some(limit);
        let cpu = Cpu::new(weights.clone(), keeping.clone()).unwrap();
        for (graph, x) in [&large, &small, &large] {
            cpu.run(graph, vec![cpu.upload(x).unwrap()]).unwrap();
        }
        assert_eq!(weights.0.load(Ordering::Relaxed), reads);
    }
}

#[test]
fn weights_that_were_streamed_stay_beside_their_packed_kernel_only_if_they_fit() {
    let [many, few] = [32, 8].map(|side| {
        let graph = Graph::new();
        let kernel = graph.weight("kernel", &[3, 3, 256, 256]);
        graph.output(graph.input([1, 256, side, side]).conv(Conv::new(Window::Same, kernel)));
        (graph, Array::new([1, 256, side, side], vec![0.0; 256 * side * side]).unwrap())
    });
    let mut keeping = options(fastest(), 2);
    keeping.reuse = Reuse::Kernels;
    let least = least_memory(&Case::new(&many.0, 0), keeping.clone());
    for (limit, reads) in [(least + (1 << 20), 3), (least + (16 << 20), 2)] {
        let weights = Arc::new(Counting(0.into(), 9 * 256 * 256));
        keeping.memory_limit = Some(limit);
        let cpu = Cpu::new(weights.clone(), keeping.clone()).unwrap();
        for (graph, x) in [&many, &few, &many, &few] {
            cpu.run(graph, vec![cpu.upload(x).unwrap()]).unwrap();
        }
        assert_eq!(weights.0.load(Ordering::Relaxed), reads);
    }
}

#[test]
fn a_last_run_keeps_no_kernel() {
    let [kept, last] = [false, true].map(|is_last| {
        let mut graph = Graph::new();
        graph.is_last = is_last;
        let mut case = Case::new(&graph, 4);
        let x = case.input([1, 256, 16, 16]).0;
        graph.output((0..40).fold(x, |x, _| conv(&graph, x, Window::Same, 256)));
        let mut options = options(fastest(), 2);
        options.reuse = Reuse::Kernels;
        least_memory(&case, options)
    });
    assert!(last < kept / 2, "{last}, {kept}");
}

#[test]
fn a_large_kernel_for_a_few_tiles_is_kept_as_weights() {
    let [few, many] = [8, 40].map(|side| {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 4);
        let x = case.input([1, 512, side, side]).0;
        graph.output((0..20).fold(x, |x, _| conv(&graph, x, Window::Same, 512)));
        let mut options = options(fastest(), 2);
        options.reuse = Reuse::Kernels;
        least_memory(&case, options)
    });
    assert!(few < many / 2, "{few}, {many}");
}

#[test]
fn a_kept_kernel_is_not_taken_for_one_of_another_shape() {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 5);
    let dense = |shape: [usize; 2]| Conv::new(Window::Point, graph.weight("shared", &shape));
    let x = case.input([1, 16, 2, 2]).0;
    case.finish(x.conv(dense([16, 32])).conv(dense([32, 16])));
    let mut keeping = options(fastest(), 2);
    keeping.reuse = Reuse::Kernels;
    assert!(case.run(keeping) == case.run(options(fastest(), 2)));
}

#[test]
#[should_panic(expected = "belongs to another graph")]
fn an_output_from_another_graph_is_refused() {
    let graphs = [Graph::new(), Graph::new()];
    let inputs = graphs.each_ref().map(|graph| graph.input([1, 1, 1, 1]));
    graphs[0].output(inputs[1]);
}

#[test]
fn an_empty_graph_gives_nothing() {
    let (graph, mut options) = (Graph::new(), options(fastest(), 2));
    options.reuse = Reuse::Kernels;
    assert!(Case::new(&graph, 6).backend(options).run(&graph, Vec::new()).unwrap().is_empty());
}

#[test]
fn a_batch_run_in_groups_gives_the_same_bits() {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 3);
    let x = case.input([7, 8, 40, 36]).0;
    let h = stage(&graph, x, 8);
    case.finish(stage(&graph, h, 8) + x);
    let mut grouped = options(fastest(), 2);
    (grouped.reuse, grouped.profile) = (Reuse::Kernels, true);
    let cpu = case.backend(grouped);
    assert!(case.run_on(&cpu).unwrap() == case.run(options(fastest(), 2)));
    assert_eq!(total_calls(&cpu.profile().unwrap()), 4, "two steps in each of two groups");
}

/// The smallest layers of the image VAE at 512x512, and its attention.
#[test]
fn one_picture_makes_a_task_for_each_of_64_cores() {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 2);
    let x = case.input([1, 16, 64, 64]).0;
    let x = conv(&graph, x, Window::Same, 512);
    let x = conv(&graph, x, Window::Point, 16);
    case.finish(x.attend(x, x));
    let mut options = options(fastest(), 64);
    options.profile = true;
    let cpu = case.backend(options);
    case.run_on(&cpu).unwrap();
    let profile = cpu.profile().unwrap();
    let tasks =
        |line: &str| line.split_whitespace().rev().nth(4).unwrap().parse::<usize>().unwrap();
    let rows = profile.lines().filter(|line| line.contains("1x64x64"));
    assert_eq!(rows.map(|line| tasks(line) >= 64).collect::<Vec<_>>(), [true; 3], "{profile}");
}

/// Threads take tasks in waves, and those that get none in the last wave are idle.
#[test]
fn few_of_32_cores_are_idle_in_any_layer() {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 2);
    let x = case.input([1, 16, 64, 64]).0;
    let x = conv(&graph, x.attend(x, x), Window::Same, 512);
    let x = conv(&graph, x, Window::Up, 384);
    case.finish(conv(&graph, x, Window::Down(Padding::After), 32));
    let mut options = options(fastest(), 32);
    options.profile = true;
    let cpu = case.backend(options);
    case.run_on(&cpu).unwrap();
    let profile = cpu.profile().unwrap();
    for line in profile.lines().filter(|line| line.contains(", 1x")) {
        let tasks: usize = line.split_whitespace().rev().nth(4).unwrap().parse().unwrap();
        assert!(4 * tasks >= 3 * tasks.next_multiple_of(32), "{profile}");
    }
}

#[test]
fn whatever_is_kept_a_second_run_gives_the_same() {
    let graph = Graph::new();
    let case = hourglass(&graph, [3, 4], 16);
    let wanted = case.run(options(fastest(), 2));
    for reuse in [Reuse::Nothing, Reuse::Weights, Reuse::Kernels] {
        let mut options = options(fastest(), 2);
        options.reuse = reuse;
        let cpu = case.backend(options);
        assert!((0..2).all(|_| case.run_on(&cpu).unwrap() == wanted), "{reuse:?}");
    }
}

#[test]
fn failures_are_errors_that_name_their_cause() {
    let graph = Graph::new();
    let mut case = hourglass(&graph, [3, 4], 16);
    let failure =
        |case: &Case, options| case.run_on(&case.backend(options)).unwrap_err().to_string();

    let mut interrupted = options(fastest(), 2);
    interrupted.interrupt = Some(Arc::new(AtomicBool::new(true)));
    assert_eq!(failure(&case, interrupted), "interrupted");

    case.weights.insert("w4".into(), Arc::new(vec![0.0; 5]));
    assert!(failure(&case, options(fastest(), 2)).starts_with("w4 has 5 numbers"));
    case.weights.remove("w4");
    assert_eq!(failure(&case, options(fastest(), 2)), "there is no weight named w4");
    case.inputs.clear();
    assert_eq!(failure(&case, options(fastest(), 2)), "the graph takes [[1, 8, 3, 4]], not []");
}

//! Multiplying in bfloat16, on the software stand-in for AMX and on each unit that is here.

use std::sync::Arc;

use splashdown_kernels::{Backend, Conv, Cpu, CpuOptions, Graph, Isa, Reuse, Weights, Window};
use splashdown_reference::{Case, WINDOWS, hourglass, random_graph, stage};

use crate::{OnCpu, least_memory, options, total_calls};

/// A product of two rounded factors is off by up to 2^-8 of itself, and sums average that down.
const ROUNDED: f64 = 1e-2;
/// Winograd's tiles of four multiply that error by 2.2 for a second axis, and for time by 1.3 more.
const TRANSFORMED: f64 = 3.0 * ROUNDED;

fn units(threads: usize) -> Vec<(String, CpuOptions)> {
    let with = |isa, emulate_amx| {
        let mut options = options(isa, threads);
        (options.bfloat16, options.emulate_amx) = (true, emulate_amx);
        options
    };
    let real = Isa::available().into_iter().filter(|isa| isa.has_bfloat16());
    let emulated = ("software".into(), with(Isa::available().pop().unwrap(), true));
    real.map(|isa| (isa.to_string(), with(isa, false))).chain([emulated]).collect()
}

/// AMX and its stand-in if `has_tiles`, and else AVX-512's dot products, where they are.
fn backends(weights: Arc<dyn Weights>, has_tiles: bool) -> Vec<(String, Box<dyn Backend>)> {
    let backend = |options| Box::new(Cpu::new(weights.clone(), options).unwrap()) as _;
    let wanted = units(2)
        .into_iter()
        .filter(|(name, _)| ["amx", "software"].contains(&name.as_str()) == has_tiles);
    wanted.map(|(name, options)| (name, backend(options))).collect()
}

fn tile_units(weights: Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)> {
    backends(weights, true)
}

fn dot_units(weights: Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)> {
    backends(weights, false)
}

fn every_unit(weights: Arc<dyn Weights>) -> Vec<(String, Box<dyn Backend>)> {
    tile_units(weights.clone()).into_iter().chain(dot_units(weights)).collect()
}

/// Inputs and weights that bfloat16 holds exactly, so that the tolerance can be float32's. Only dot
/// products round even these, since they transform both axes of a picture first.
fn check_exactly(shape: [usize; 4], window: Window, time: Option<(usize, usize)>, out: usize) {
    let graph = Graph::new();
    let mut case = Case::new(&graph, shape.iter().sum::<usize>() as u64);
    case.quantum = Some(1.0 / 32.0);
    let x = case.input(shape);
    let y = case.conv(&x, window, time, out);
    let what = format!("{window:?} of {shape:?} to {out}, time {time:?}");
    case.check(tile_units, &y, 2e-5, &what);
    let is_transformed = window != Window::Point || time == Some((2, 1));
    case.check(dot_units, &y, if is_transformed { TRANSFORMED } else { 2e-5 }, &what);
}

/// Narrow layers stay in float32, so these have more than 16 channels on both sides.
#[test]
fn every_window_on_ragged_shapes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for window in WINDOWS.repeat(6) {
        let unit = if matches!(window, Window::Down(_)) { 2 } else { 1 };
        let [height, width] = [(); 2].map(|()| unit * rng.usize(1..20));
        let shape = [rng.usize(1..4), rng.usize(17..40), height, width];
        check_exactly(shape, window, None, rng.usize(17..50));
    }
}

#[test]
fn several_patches_runs_and_groups_of_panels() {
    for window in WINDOWS {
        check_exactly([1, 17, 18, 70], window, None, 17);
        check_exactly([2, 70, 4, 6], window, None, 168);
    }
    // So many channels call for narrower patches.
    check_exactly([1, 450, 3, 35], Window::Same, None, 40);
}

/// Wide layers take Winograd tiles down the picture, whose transforms leave no number exact.
#[test]
fn wide_layers_in_tiles() {
    for (window, shape, time) in [
        (Window::Same, [2, 128, 17, 3], None),
        (Window::Same, [1, 64, 16, 33], None),
        (Window::Same, [1, 130, 35, 2], None),
        (Window::Up, [1, 128, 9, 2], None),
        (Window::Same, [3, 128, 18, 1], Some((3, 1))),
    ] {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 6);
        let x = case.input(shape);
        let y = case.conv(&x, window, time, 72);
        case.check(tile_units, &y, ROUNDED, &format!("{window:?} of {shape:?}"));
        case.check(dot_units, &y, TRANSFORMED, &format!("{window:?} of {shape:?}"));
    }
}

#[test]
fn causal_convolutions_with_any_history() {
    for window in [Window::Same, Window::Point] {
        for (frames, stride) in [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (1, 2), (2, 2)] {
            for history in 0..4 {
                let shape = [(frames - 1) * stride + 1 + history, 35, 4, 19];
                if (frames, stride) != (4, 1) {
                    check_exactly(shape, window, Some((frames, stride)), 40);
                    continue;
                }
                // Four frames are transformed along time, which leaves no number exact.
                let graph = Graph::new();
                let mut case = Case::new(&graph, 2);
                let x = case.input(shape);
                let y = case.conv(&x, window, Some((frames, stride)), 40);
                case.check(every_unit, &y, ROUNDED, &format!("{window:?} after {history}"));
            }
        }
    }
}

#[test]
fn factors_are_rounded_to_the_nearest_with_ties_to_even() {
    let step = 2f32.powi(-7);
    let given = [1.0 + 0.4 * step, 1.0 + 0.5 * step, 1.0 + 0.6 * step, -1.0 - 1.5 * step];
    let graph = Graph::new();
    let mut case = Case::new(&graph, 3);
    let x = case.input_with([1, 32, 1, 4], |_| 0.0).0;
    case.inputs[0].values_mut()[..4].copy_from_slice(&given);
    case.weights.insert("one".into(), Arc::new(vec![1.0 + 0.3 * step; 32 * 32]));
    case.finish(x.conv(Conv::new(Window::Point, graph.weight("one", &[32, 32]))));
    for (name, options) in units(1) {
        assert_eq!(
            case.run(options).values()[..4],
            [1.0, 1.0, 1.0 + step, -1.0 - 2.0 * step],
            "{name}"
        );
    }
}

#[test]
fn attention_over_one_block_and_several() {
    for shape in [[1, 5, 1, 1], [3, 20, 5, 7], [1, 140, 8, 8], [2, 6, 23, 25]] {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 4);
        // The scores are then exact, and only the softmax's weights are rounded.
        case.quantum = Some(1.0 / 32.0);
        let [q, k, v] = [(); 3].map(|()| case.input(shape));
        let y = (q.0.attend(k.0, v.0), q.1.attend(&k.1, &v.1));
        case.check(every_unit, &y, ROUNDED / 2.0, &format!("{shape:?}"));
    }
}

#[test]
fn random_graphs() {
    for seed in 0..16 {
        let graph = Graph::new();
        let (case, last) = random_graph(&graph, seed);
        case.check(every_unit, &last, 5.0 * ROUNDED, &format!("seed {seed}"));
    }
}

#[test]
fn threads_and_memory_change_no_bit() {
    let graph = Graph::new();
    let case = hourglass(&graph, [35, 5], 52);
    for ((name, alone), (_, mut lean)) in units(1).into_iter().zip(units(7)) {
        (lean.memory_limit, lean.profile) = (Some(least_memory(&case, lean.clone())), true);
        let cpu = case.backend(lean);
        assert!(case.run_on(&cpu).unwrap() == case.run(alone), "{name}");
        let profile = cpu.profile().unwrap();
        assert!(total_calls(&profile) > 20 && profile.contains("conv bf16"), "{profile}");
    }
}

#[test]
fn a_picture_has_the_same_bits_in_any_batch() {
    fn batch(graph: &Graph, pictures: usize) -> Case<'_> {
        let mut case = Case::new(graph, 5);
        let x = graph.input([pictures, 20, 22, 21]);
        let h = stage(graph, x, 20);
        case.finish(stage(graph, h.attend(h, h), 20) + x);
        // The weights are drawn first, so they and the first picture are the same for any batch.
        case.inputs = vec![case.array(x.shape())];
        case
    }
    let graphs = [Graph::new(), Graph::new()];
    let (alone, many) = (batch(&graphs[0], 1), batch(&graphs[1], 19));
    for (name, mut options) in units(2) {
        options.reuse = Reuse::Kernels;
        let wanted = alone.run(options.clone());
        assert!(many.run(options).pictures().next() == Some(wanted.values()), "{name}");
    }
}

#[test]
fn an_instruction_set_without_bfloat16_computes_in_float32() {
    let graph = Graph::new();
    let case = hourglass(&graph, [3, 4], 32);
    let mut asked = options(Isa::Scalar, 1);
    asked.bfloat16 = true;
    assert!(case.run(asked) == case.run(options(Isa::Scalar, 1)));
}

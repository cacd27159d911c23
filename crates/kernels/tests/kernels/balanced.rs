//! Layers that are wide enough for balanced products, which only AMD's Zen 4 and later compute.

use std::sync::Arc;

use splashdown_kernels::{Backend, Conv, Graph, Isa, Padding, Reuse, Window};
use splashdown_reference::{Case, conv};

use crate::{OnCpu, every_instruction_set, options};

/// As for every other method.
const TOLERANCE: f64 = 2e-5;

#[test]
fn convolutions_in_space_and_time() {
    let cases = [
        // Two chunks of depth, the second shorter, and a last group of rows that is not full.
        (Window::Same, None, [1, 144, 17, 19], 96),
        (Window::Point, None, [2, 272, 16, 17], 160),
        (Window::Up, None, [1, 96, 9, 8], 96),
        (Window::Down(Padding::After), None, [1, 96, 32, 34], 96),
        (Window::Same, Some((1, 1)), [2, 96, 16, 16], 96),
        (Window::Same, Some((2, 1)), [4, 96, 16, 16], 96),
        (Window::Point, Some((4, 1)), [5, 96, 16, 17], 96),
        (Window::Point, Some((3, 1)), [4, 96, 17, 17], 96),
        (Window::Point, Some((2, 2)), [5, 96, 17, 17], 96),
    ];
    for (window, time, shape, out) in cases {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 1);
        let x = case.input(shape);
        let y = case.conv(&x, window, time, out);
        case.check(
            every_instruction_set,
            &y,
            TOLERANCE,
            &format!("{window:?} {time:?} of {shape:?}"),
        );
    }
}

#[test]
fn attention_over_a_block_and_a_part() {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 2);
    let [q, k, v] = [3.0, 2.0, 1.0].map(|scale| case.input_with([1, 128, 23, 25], |x| x * scale));
    let result = (q.0.attend(k.0, v.0), q.1.attend(&k.1, &v.1));
    case.check(every_instruction_set, &result, TOLERANCE, "attention");
}

/// A trained network may move any factor between a channel and its weights, and its positions and
/// outputs differ in size by orders of magnitude. Each output must be as exact as if they did not.
#[test]
fn no_scale_of_a_channel_or_a_position_costs_digits() {
    let (inputs, outputs, area) = (128, 96, 16 * 16);
    let graph = Graph::new();
    let mut case = Case::new(&graph, 3);
    // Positive inputs, as after an activation, make the corrections largest.
    let x = case.input_with([1, inputs, 16, 16], f32::abs).0;
    case.finish(x.conv(Conv::new(Window::Point, graph.weight("kernel", &[inputs, outputs]))));
    let wanted = case.run(options(Isa::Scalar, 1));

    let mut scales =
        |count| (0..count).map(|_| 2f32.powi(case.rng.i32(-12..=12))).collect::<Vec<_>>();
    let [of_input, mut of_output, mut of_position] = [inputs, outputs, area].map(&mut scales);
    (of_output[5], of_position[7]) = (0.0, 0.0);
    for (index, value) in case.inputs[0].values_mut().iter_mut().enumerate() {
        *value *= of_input[index / area] * of_position[index % area];
    }
    let kernel = Arc::make_mut(case.weights.get_mut("kernel").unwrap());
    for (index, value) in kernel.iter_mut().enumerate() {
        *value *= of_output[index % outputs] / of_input[index / outputs];
    }
    for isa in Isa::available() {
        let found = case.run(options(isa, 2));
        for (index, (found, wanted)) in found.values().iter().zip(wanted.values()).enumerate() {
            let scale = of_output[index / area] * of_position[index % area];
            assert!(
                (found - wanted * scale).abs() <= 1e-5 * scale,
                "{isa}: {found}, not {wanted} x {scale}"
            );
        }
    }
}

#[test]
fn a_streamed_kernel_gives_the_bits_of_a_packed_one() {
    for isa in Isa::available().into_iter().filter(|&isa| isa != Isa::Scalar) {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 4);
        let x = conv(&graph, case.input([3, 272, 18, 25]).0, Window::Point, 272);
        let causal = Conv::new(Window::Same, graph.weight("causal", &[3, 3, 3, 272, 192]));
        case.finish(conv(&graph, x.conv(causal.causal(1, 1)), Window::Same, 256));
        let mut packing = options(isa, 2);
        (packing.reuse, packing.profile) = (Reuse::Kernels, true);
        let cpu = case.backend(packing);
        let packed = case.run_on(&cpu).unwrap();
        assert_eq!(cpu.profile().unwrap().contains("balanced"), isa == Isa::Zen4);
        for threads in [1, 2, 40] {
            assert!(case.run(options(isa, threads)) == packed, "{isa} on {threads} threads");
        }
    }
}

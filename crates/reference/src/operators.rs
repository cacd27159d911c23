//! The suite. Each function becomes a test through [`operator_tests`](crate::operator_tests).

use splashdown_kernels::{Graph, Padding, Window};

use crate::random::{ACTIVATIONS, WINDOWS};
use crate::{Backends, Case, random_graph};

/// The error allowed, as a share of the largest value.
/// A wrong tap, edge or channel is off by a thousand times this.
const TOLERANCE: f64 = 2e-5;

/// Ragged numbers of positions and channels that each suit one shape of a GPU's workgroups.
pub const PRODUCT_SIZES: [(usize, usize); 7] =
    [(250, 250), (250, 60), (250, 30), (30, 250), (7, 250), (30, 30), (60, 3)];

pub fn convolutions_of_ragged_shapes(backends: Backends) {
    for seed in 0..70 {
        let (graph, window) = (Graph::new(), WINDOWS[seed % WINDOWS.len()]);
        let mut case = Case::new(&graph, seed as u64);
        let unit = if matches!(window, Window::Down(_)) { 2 } else { 1 };
        let [height, width] = [(); 2].map(|()| unit * case.rng.usize(1..20));
        let shape = [case.rng.usize(1..4), case.rng.usize(1..24), height, width];
        let (x, out) = (case.input(shape), case.rng.usize(1..70));
        let y = case.conv(&x, window, None, out);
        case.check(backends, &y, TOLERANCE, &format!("{window:?} of {shape:?} to {out}"));
    }
}

pub fn convolutions_of_wide_layers_and_large_pictures(backends: Backends) {
    let cases = [
        // More than one chunk of depth, the last one short, and several panels of each width.
        (Window::Same, [1, 131, 9, 7], 128),
        (Window::Point, [2, 259, 5, 19], 96),
        (Window::Up, [1, 140, 3, 5], 160),
        // Large pictures take larger tiles.
        (Window::Same, [1, 5, 131, 130], 3),
        (Window::Up, [1, 5, 67, 65], 3),
        (Window::Down(Padding::After), [1, 5, 194, 200], 3),
        (Window::Down(Padding::Around), [1, 5, 196, 192], 3),
    ];
    for (window, shape, out) in cases {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 1);
        let x = case.input(shape);
        let y = case.conv(&x, window, None, out);
        case.check(backends, &y, TOLERANCE, &format!("{window:?} of {shape:?} to {out}"));
    }
}

pub fn products_fill_each_kind_of_tile(backends: Backends) {
    for (width, out) in PRODUCT_SIZES {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 10);
        let x = case.input([1, 37, 1, width]);
        let y = case.conv(&x, Window::Point, None, out);
        case.check(backends, &y, TOLERANCE, &format!("{width} positions to {out}"));
    }
}

/// Wide enough for every back end to use Winograd's method, in space and with a history.
pub fn wide_convolutions_of_ragged_shapes(backends: Backends) {
    for seed in 0..14 {
        let graph = Graph::new();
        let mut case = Case::new(&graph, seed);
        let window = [Window::Same, Window::Up][seed as usize % 2];
        let [height, width] = [(); 2].map(|()| case.rng.usize(1..12));
        let shape = [case.rng.usize(1..6), case.rng.usize(32..40), height, width];
        let is_causal = window == Window::Same && seed > 3;
        let time = is_causal.then(|| (case.rng.usize(1..=shape[0]), 1));
        let (x, out) = (case.input(shape), case.rng.usize(32..70));
        let h = case.rms_norm(&x);
        let y = case.conv(&h, window, time, out);
        case.check(
            backends,
            &y,
            TOLERANCE,
            &format!("{window:?} of {shape:?} to {out}, time {time:?}"),
        );
    }
}

pub fn causal_convolutions_with_any_history(backends: Backends) {
    for window in [Window::Same, Window::Point] {
        for (frames, stride) in [(1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (1, 2), (2, 2)] {
            for history in 0..4 {
                let graph = Graph::new();
                let mut case = Case::new(&graph, 2);
                let x = case.input([(frames - 1) * stride + 1 + history, 7, 6, 19]);
                let y = case.conv(&x, window, Some((frames, stride)), 18);
                let what = format!("{window:?}: {frames} frames {stride} apart after {history}");
                case.check(backends, &y, TOLERANCE, &what);
            }
        }
    }
}

pub fn activations_over_a_wide_range(backends: Backends) {
    for activation in ACTIVATIONS {
        for scale in [1.0, 10.0, 1e4] {
            let graph = Graph::new();
            let mut case = Case::new(&graph, 3);
            let x = case.input_with([1, 19, 8, 9], |x| x * scale);
            let y = (x.0.activate(activation), x.1.activate(activation));
            case.check(backends, &y, 3e-7, &format!("{activation:?} at {scale}"));
        }
    }
}

pub fn group_norm_minds_its_epsilon_and_a_large_mean(backends: Backends) {
    // At a variance of 1e-6, an epsilon of 1e-5 in place of 1e-6 halves the result.
    for (offset, scale, tolerance) in [(0.0, 1e-3, 1e-6), (1000.0, 1.0, 1e-4)] {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 4);
        let x = case.input_with([2, 24, 33, 20], |x| x * scale + offset);
        let y = case.group_norm(&x, 4, 1e-6);
        case.check(backends, &y, tolerance, &format!("a mean of {offset}"));
    }
}

pub fn rms_norm_leaves_a_zero_vector_at_zero(backends: Backends) {
    for (channels, threshold) in [(3, 1.0), (40, -2.0)] {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 5);
        let x = case.input_with([2, channels, 7, 9], |x| if x < threshold { 0.0 } else { x });
        let y = case.rms_norm(&x);
        case.check(backends, &y, 1e-6, "rms");
    }
}

pub fn attention_over_one_block_and_several(backends: Backends) {
    for shape in [[1, 5, 1, 1], [3, 20, 5, 7], [1, 140, 8, 8], [2, 6, 23, 47]] {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 6);
        let [q, k, v] = [3.0, 2.0, 1.0].map(|scale| case.input_with(shape, |x| x * scale));
        case.check(
            backends,
            &(q.0.attend(k.0, v.0), q.1.attend(&k.1, &v.1)),
            TOLERANCE,
            &format!("{shape:?}"),
        );
    }
}

/// Concatenation, norm, activation, convolution and addition, in the ways that they get fused.
pub fn fused_blocks(backends: Backends) {
    for (seed, (first, second)) in [(16, 8), (32, 16), (6, 10), (3, 21)].into_iter().enumerate() {
        let graph = Graph::new();
        let mut case = Case::new(&graph, seed as u64);
        let (a, b) = (case.input([2, first, 18, 21]), case.input([2, second, 18, 21]));
        let (vectors, activation) = (case.input([2, 12, 1, 1]), ACTIVATIONS[seed]);
        let x = (a.0.concat(b.0), a.1.concat(&b.1));
        let h = case.group_norm(&x, 4, 1e-6);
        let h = (h.0.activate(activation), h.1.activate(activation));
        let h = case.conv(&h, Window::Same, None, 12);
        let h = case.group_norm(&(h.0 + vectors.0, h.1.add(&vectors.1)), 3, 1e-5);
        let (h, skip) =
            (case.conv(&h, Window::Same, None, 20), case.conv(&x, Window::Point, None, 20));
        let sum = (h.0 + skip.0, h.1.add(&skip.1));
        // A convolution of the very tensor that it is added to must not overwrite it.
        let again = case.conv(&sum, Window::Same, None, 20);
        let sum = (again.0 + sum.0, again.1.add(&sum.1));
        let twice = (sum.0.activate(activation).activate(activation), sum.1.activate(activation));
        let y = (twice.0 + sum.0, twice.1.activate(activation).add(&sum.1));
        case.check(
            backends,
            &(y.0.channels(3..17), y.1.channels(3..17)),
            TOLERANCE,
            &format!("{first}+{second}"),
        );
    }
}

pub fn a_modulated_norm_of_many_narrow_tensors(backends: Backends) {
    for widths in [[8, 8, 8, 8], [3, 1, 17, 6]] {
        let graph = Graph::new();
        let mut case = Case::new(&graph, 11);
        let parts = widths.map(|channels| case.input([3, channels, 9, 5]));
        let wanted = parts.iter().map(|part| part.1.clone()).reduce(|all, part| all.concat(&part));
        let joined = (graph.side_by_side(&parts.map(|part| part.0)), wanted.unwrap());
        let h = case.group_norm(&joined, 1, 1e-6);
        let vectors = case.input([3, 2 * h.1.shape.channels, 1, 1]);
        let h = (h.0.modulate(vectors.0), h.1.modulate(&vectors.1));
        let y = case.conv(&h, Window::Same, None, 5);
        case.check(backends, &y, TOLERANCE, &format!("{widths:?}"));
    }
}

pub fn a_norm_of_three_tensors_side_by_side(backends: Backends) {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 9);
    let [a, b, c] = [16, 16, 7].map(|channels| case.input([3, channels, 9, 5]));
    let h = case.group_norm(&(a.0.concat(b.0).concat(c.0), a.1.concat(&b.1).concat(&c.1)), 3, 1e-6);
    let (h, vectors) = (case.conv(&h, Window::Same, None, 33), case.input([3, 33, 1, 1]));
    case.check(backends, &(h.0 + vectors.0, h.1.add(&vectors.1)), TOLERANCE, "three parts");
}

pub fn pictures_are_regrouped_in_the_order_asked(backends: Backends) {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 7);
    let (a, b) = (case.input([2, 3, 2, 2]), case.input([3, 3, 2, 2]));
    graph.output(graph.pictures(&[(b.0, 2), (a.0, 0), (b.0, 2)]));
    let picture = |input: usize, index| case.inputs[input].pictures().nth(index).unwrap();
    let wanted = [picture(1, 2), picture(0, 0), picture(1, 2)].concat();
    for (name, backend) in backends(case.source()) {
        assert_eq!(case.run_on(&*backend).unwrap().values(), wanted, "{name}");
    }
}

/// The convolution must not wait to be fused with it.
pub fn a_sum_that_leads_nowhere_is_left_out(backends: Backends) {
    let graph = Graph::new();
    let mut case = Case::new(&graph, 8);
    let x = case.input([1, 3, 4, 5]);
    let y = case.conv(&x, Window::Same, None, 3);
    let _unread = y.0 + x.0;
    case.check(backends, &y, TOLERANCE, "an unread sum");
}

pub fn random_graphs(backends: Backends) {
    for seed in 0..16 {
        let graph = Graph::new();
        let (case, last) = random_graph(&graph, seed);
        case.check(backends, &last, 10.0 * TOLERANCE, &format!("seed {seed}"));
    }
}

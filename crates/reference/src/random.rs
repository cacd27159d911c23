//! Random graphs, which join operators in ways that no model does yet.

use splashdown_kernels::{Activation, Graph, Padding, Shape, Window};

use crate::{Case, Pair, RefTensor};

pub const WINDOWS: [Window; 7] = [
    Window::Point,
    Window::Same,
    Window::Up,
    Window::Down(Padding::After),
    Window::Down(Padding::Around),
    Window::Transposed(Padding::After),
    Window::Transposed(Padding::Around),
];
pub const ACTIVATIONS: [Activation; 4] =
    [Activation::Silu, Activation::Gelu, Activation::Relu, Activation::Clamp];
const OPERATORS: usize = 12;
/// Beyond these, the reference operators would take long.
const MOST_POSITIONS: usize = 600;
const MOST_CHANNELS: usize = 64;

/// A graph without an output yet, and its last value. Some of the others lead nowhere.
pub fn random_graph(graph: &Graph, seed: u64) -> (Case<'_>, Pair<'_>) {
    let mut case = Case::new(graph, seed);
    let (pictures, channels) = (case.rng.usize(1..4), some_channels(&mut case));
    let (height, width) = (case.rng.usize(2..48), case.rng.usize(2..7));
    let mut values = vec![case.input([pictures, channels, height, width])];
    while values.len() <= OPERATORS {
        let next = grow(&mut case, &values);
        values.extend(next);
    }
    let last = values.swap_remove(OPERATORS);
    (case, last)
}

/// On and off the boundaries of vectors, and on both sides of where a GPU takes up Winograd.
fn some_channels(case: &mut Case) -> usize {
    [3, 6, 16, 20, 32, 35][case.rng.usize(..6)]
}

/// Applies a random operator to a recent value, unless it does not suit that value's shape.
fn grow<'g>(case: &mut Case<'g>, values: &[Pair<'g>]) -> Option<Pair<'g>> {
    let x = &values[case.rng.usize(values.len().saturating_sub(2)..values.len())];
    let shape = x.1.shape;
    let mut rng = case.rng.fork();
    let mut any = |suits: &dyn Fn(Shape) -> bool| {
        let suited: Vec<_> = values.iter().filter(|value| suits(value.1.shape)).collect();
        suited[rng.usize(..suited.len())]
    };
    Some(match case.rng.usize(..14) {
        0..4 => convolve(case, x)?,
        4 => {
            let groups = case.rng.usize(1..4);
            shape.channels.is_multiple_of(groups).then(|| case.group_norm(x, groups, 0.1))?
        }
        5 => case.rms_norm(x),
        6 => {
            let activation = ACTIVATIONS[case.rng.usize(..ACTIVATIONS.len())];
            (x.0.activate(activation), x.1.activate(activation))
        }
        7 | 8 => {
            let other = any(&|other| other == shape);
            (x.0 + other.0, x.1.add(&other.1))
        }
        9 => {
            let vectors = case.input(Shape { height: 1, width: 1, ..shape });
            (x.0 + vectors.0, x.1.add(&vectors.1))
        }
        10 if shape.channels <= MOST_CHANNELS => {
            let other = any(&|other| Shape { channels: shape.channels, ..other } == shape);
            (x.0.concat(other.0), x.1.concat(&other.1))
        }
        11 if shape.channels > 3 => {
            let start = case.rng.usize(..shape.channels - 3);
            let range = start..case.rng.usize(start + 3..=shape.channels);
            (x.0.channels(range.clone()), x.1.channels(range))
        }
        12 => {
            let other = any(&|other| Shape { pictures: shape.pictures, ..other } == shape);
            let [first, second] = [x, other].map(|from| case.rng.usize(..from.1.shape.pictures));
            let value = case.graph.pictures(&[(x.0, first), (other.0, second), (x.0, first)]);
            (value, RefTensor::pictures(&[(&x.1, first), (&other.1, second), (&x.1, first)]))
        }
        // Without the norm, scores could be so large that rounding decides the result.
        13 if shape.area() <= MOST_POSITIONS / 4 => {
            let (keys, values) = (case.rms_norm(x), any(&|other| other == shape));
            (keys.0.attend(keys.0, values.0), keys.1.attend(&keys.1, &values.1))
        }
        _ => return None,
    })
}

fn convolve<'g>(case: &mut Case<'g>, x: &Pair<'g>) -> Option<Pair<'g>> {
    let (shape, window) = (x.1.shape, WINDOWS[case.rng.usize(..WINDOWS.len())]);
    let suits = match window {
        Window::Point | Window::Same => true,
        Window::Down(_) => shape.height.is_multiple_of(2) && shape.width.is_multiple_of(2),
        _ => 4 * shape.area() <= MOST_POSITIONS,
    };
    let stride = case.rng.usize(1..3);
    let frames = case.rng.usize(1..=shape.pictures.div_ceil(stride));
    let time = (case.rng.usize(..4) == 0).then_some((frames, stride));
    let out = if case.rng.bool() { shape.channels } else { some_channels(case) };
    suits.then(|| case.conv(x, window, time, out))
}

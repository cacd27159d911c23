//! Layers without reference values, for tests of whole graphs. [`Case::finish`] draws their weights.

use splashdown_kernels::{Activation, Conv, Graph, Padding, Value, Window};

use crate::{Case, case::next_weight, tensor::kernel_size};

pub fn conv<'g>(graph: &'g Graph, x: Value<'g>, window: Window, out: usize) -> Value<'g> {
    let kernel =
        next_weight(graph, &[kernel_size(window), kernel_size(window), x.shape().channels, out]);
    x.conv(Conv::new(window, kernel).bias(next_weight(graph, &[out])))
}

pub fn norm<'g>(graph: &'g Graph, x: Value<'g>, groups: usize) -> Value<'g> {
    let [scale, bias] = [(); 2].map(|()| next_weight(graph, &[x.shape().channels]));
    x.group_norm(groups, 1e-6, scale, bias)
}

/// Half of a residual block.
pub fn stage<'g>(graph: &'g Graph, x: Value<'g>, out: usize) -> Value<'g> {
    conv(graph, norm(graph, x, 4).activate(Activation::Silu), Window::Same, out)
}

/// Up, through residual blocks, and down again: large in the middle, as the VAEs are.
pub fn hourglass(graph: &Graph, [height, width]: [usize; 2], channels: usize) -> Case<'_> {
    let mut case = Case::new(graph, 1);
    let x = case.input([1, 8, height, width]).0;
    let x = conv(graph, x.attend(x, x), Window::Up, 8);
    let mut x = conv(graph, x, Window::Up, channels);
    for shortcut in [true, false] {
        let h = stage(graph, stage(graph, x, channels), channels);
        x = h + if shortcut { conv(graph, x, Window::Point, channels) } else { x };
    }
    let x = conv(graph, x, Window::Down(Padding::After), 16);
    case.finish(stage(graph, x, 3));
    case
}

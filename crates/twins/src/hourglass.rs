//! A small model, for tests of how a back end runs a whole graph.

use splashdown_kernels::{Activation, Conv, Graph, Padding, Value, Window};

use crate::Case;

/// A convolution with no bias and no twin.
pub fn conv<'g>(case: &mut Case<'g>, x: Value<'g>, window: Window, out: usize) -> Value<'g> {
    let side = if window == Window::Point { 1 } else { 3 };
    x.conv(Conv::new(window, case.weight(&[side, side, x.shape().channels, out]).0))
}

pub fn stage<'g>(case: &mut Case<'g>, x: Value<'g>, out: usize) -> Value<'g> {
    let [scale, bias] = [(); 2].map(|()| case.weight(&[x.shape().channels]).0);
    conv(case, x.group_norm(4, 1e-6, scale, bias).activate(Activation::Silu), Window::Same, out)
}

/// Up, through residual blocks, and down again: large in the middle, as the VAEs are.
pub fn hourglass(graph: &Graph, [height, width]: [usize; 2], channels: usize) -> Case<'_> {
    let mut case = Case::new(graph, 1);
    let x = case.input([1, 8, height, width]).0;
    let x = conv(&mut case, x.attend(x, x), Window::Up, 8);
    let mut x = conv(&mut case, x, Window::Up, channels);
    for shortcut in [true, false] {
        let h = stage(&mut case, x, channels);
        let h = stage(&mut case, h, channels);
        x = h + if shortcut { conv(&mut case, x, Window::Point, channels) } else { x };
    }
    let x = conv(&mut case, x, Window::Down(Padding::After), 16);
    graph.output(stage(&mut case, x, 3));
    case
}

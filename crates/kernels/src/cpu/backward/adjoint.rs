//! The gradient of a convolution's input, which is another convolution.

use std::sync::Arc;

use crate::{
    Window,
    cpu::{
        Units,
        conv::{Layer, Method, Winograd},
        memory::{Buffer, Pool},
        simd::Vector,
    },
};

/// The window of the convolution that gives this one's input gradient, if there is such a window.
pub fn adjoint_window(window: Window) -> Option<Window> {
    match window {
        Window::Point | Window::Same => Some(window),
        Window::Down(padding) => Some(Window::Transposed(padding)),
        Window::Transposed(padding) => Some(Window::Down(padding)),
        Window::Up => None,
    }
}

/// The method of a layer's adjoint.
pub fn adjoint(forward: &Layer) -> Winograd {
    let window = adjoint_window(forward.window).expect("the plan has been checked");
    let layer = Layer { input: forward.output, output: forward.input, window, ..*forward };
    Winograd::new(layer, Units::default())
}

/// Packs the adjoint's kernel, which is the layer's rotated by 180 degrees and with its inputs and
/// outputs swapped.
pub fn pack_adjoint<V: Vector>(forward: &Layer, kernel: &[f32], pool: &Arc<Pool>) -> Buffer {
    let method = Method::Winograd(adjoint(forward));
    let (inputs, outputs) = (forward.input.channels, forward.output.channels);
    let mut turned = Vec::with_capacity(kernel.len());
    for tap in kernel.chunks(inputs * outputs).rev() {
        for output in 0..outputs {
            turned.extend(tap.chunks_exact(outputs).map(|row| row[output]));
        }
    }
    let mut packed = pool.take(method.kernel_lines::<V>());
    method.pack::<V>(&turned, &mut packed);
    packed
}

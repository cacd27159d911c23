//! The gradient of a convolution's input, which is another convolution.

use std::sync::Arc;

use crate::{
    Shape, Window,
    cpu::{
        Machine, Units,
        conv::{Layer, Method},
        memory::{Buffer, Pool},
        simd::Vector,
        sink::{Sink, Target},
        source::Source,
        tensor::CpuTensor,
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

/// A kernel that is rotated by 180 degrees, has its inputs and outputs swapped, and is packed.
pub struct Adjoint {
    layer: Layer,
    packed: Buffer,
}

impl Adjoint {
    pub fn new<V: Vector>(forward: &Layer, kernel: &[f32], pool: &Arc<Pool>) -> Self {
        let window = adjoint_window(forward.window).expect("the plan has been checked");
        let layer = Layer { input: forward.output, output: forward.input, window, ..*forward };
        let method = Method::new(layer, Units::default());
        let (inputs, outputs) = (forward.input.channels, forward.output.channels);
        let mut turned = Vec::with_capacity(kernel.len());
        for tap in kernel.chunks(inputs * outputs).rev() {
            (0..outputs).for_each(|output| turned.extend(tap[output..].iter().step_by(outputs)));
        }
        let mut packed = pool.take(method.kernel_lines::<V>());
        method.pack::<V>(&turned, &mut packed);
        Self { layer, packed }
    }

    /// From the gradient of the convolution's result to that of its input, plus `addend`.
    pub fn apply<V: Vector>(
        &self,
        gradient: &Source,
        addend: Option<CpuTensor>,
        (pool, machine): (&Arc<Pool>, Machine),
    ) -> CpuTensor {
        let output = Shape { pictures: gradient.shape.pictures, ..self.layer.output };
        let method =
            Method::new(Layer { input: gradient.shape, output, ..self.layer }, Units::default());
        let sink = Sink::new(pool, Target::whole(output, addend), None);
        method.convolve::<V>(&self.packed, gradient, &sink, machine);
        sink.finish()
    }
}

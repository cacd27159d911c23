//! The gradient of a convolution's input, which is another convolution.

use std::sync::Arc;

use crate::{
    Conv, Shape, Window,
    cpu::{
        Machine,
        conv::{Method, convolve, pack},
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

/// A kernel turned half round, with its inputs and outputs swapped, and ready to run.
pub struct Adjoint {
    method: Method,
    packed: Buffer,
}

impl Adjoint {
    pub fn new<V: Vector>(conv: &Conv, forward: &Method, kernel: &[f32], pool: &Arc<Pool>) -> Self {
        let window = adjoint_window(conv.window).expect("the plan has been checked");
        let method = Method::new(&Conv { window, ..conv.clone() }, forward.output, forward.input);
        let (inputs, outputs) = (forward.input.channels, forward.output.channels);
        let mut turned = Vec::with_capacity(kernel.len());
        for tap in kernel.chunks(inputs * outputs).rev() {
            (0..outputs).for_each(|output| turned.extend(tap[output..].iter().step_by(outputs)));
        }
        let mut packed = pool.take(method.packing::<V>().size());
        pack::<V>(&method, &turned, &mut packed);
        Self { method, packed }
    }

    /// From the gradient of the convolution's result to that of its input, plus `addend`.
    pub fn apply<V: Vector>(
        &self,
        gradient: &Source,
        addend: Option<CpuTensor>,
        (pool, machine): (&Arc<Pool>, Machine),
    ) -> CpuTensor {
        let output = Shape { pictures: gradient.shape.pictures, ..self.method.output };
        let method = Method { input: gradient.shape, output, ..self.method };
        let sink = Sink::new(pool, Target::whole(output, addend), None);
        convolve::<V>(&method, &self.packed, (gradient, &sink), machine);
        sink.finish()
    }
}

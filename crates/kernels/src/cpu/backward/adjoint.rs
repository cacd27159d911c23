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
        stored::Stored,
    },
};

/// A kernel turned half round, with its inputs and outputs swapped, and ready to run.
pub struct Adjoint {
    method: Method,
    packed: Buffer,
}

impl Adjoint {
    pub fn new<V: Vector>(conv: &Conv, forward: &Method, kernel: &[f32], pool: &Arc<Pool>) -> Self {
        let window = match conv.window {
            Window::Down(padding) => Window::Transposed(padding),
            Window::Transposed(padding) => Window::Down(padding),
            other => other,
        };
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
        addend: Option<Stored>,
        (pool, machine): (&Arc<Pool>, Machine),
    ) -> Stored {
        let output = Shape { pictures: gradient.shape.pictures, ..self.method.output };
        let method = Method { input: gradient.shape, output, ..self.method };
        let sink = Sink::new(pool, Target::whole(output, addend), None);
        convolve::<V>(&method, &self.packed, (gradient, &sink), machine);
        sink.finish()
    }
}

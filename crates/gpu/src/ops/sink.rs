//! The host's side of `sink.wgsl`.

use splashdown_kernels::Result;

use crate::{
    block::Block,
    recorder::{Arguments, Recorder},
    shader::binding,
    tensor::{GpuTensor, Window, quads},
};

/// Where a step's result goes, and what is added to it.
pub struct Sink<'a> {
    pub output: &'a GpuTensor,
    pub bias: Option<wgpu::Buffer>,
    /// The addend has the output's shape, or is one vector for each picture.
    pub addend: Option<GpuTensor>,
}

/// A block of a sink, ready for a shader.
pub struct Writing<'a> {
    sink: &'a Sink<'a>,
    pub block: Block,
    output: Window,
    addend: Option<Window>,
}

impl Sink<'_> {
    /// Takes one of the output's [bands](GpuTensor::bands).
    pub fn open(
        &self,
        recorder: &mut Recorder,
        (block, output): (Block, Window),
    ) -> Result<Writing<'_>> {
        let addend = match &self.addend {
            None => None,
            Some(addend) if addend.shape == self.output.shape => {
                Some(addend.window(recorder, &block)?)
            }
            Some(vectors) => {
                let mut window =
                    vectors.window(recorder, &Block { rows: 0..1, ..block.clone() })?;
                window.strides[2..].fill(0);
                Some(window)
            }
        };
        Ok(Writing { sink: self, block, output, addend })
    }
}

impl Writing<'_> {
    pub fn arguments(&self) -> Arguments<'_> {
        let (Self { sink, block, output, addend }, shape) = (self, self.sink.output.shape);
        Arguments::at(binding::SINK)
            .words(output.strides)
            .words(addend.as_ref().map_or([0; 4], |addend| addend.strides))
            .words([block.pictures.len(), block.rows.len(), shape.width, quads(shape.channels)])
            .words([sink.bias.is_some(), addend.is_some()])
            .buffer(output.buffer())
            .buffer(sink.bias.as_ref())
            .buffer(addend.as_ref().map(Window::buffer))
    }
}

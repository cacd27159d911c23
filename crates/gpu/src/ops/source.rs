//! The host's side of `source.wgsl`.

use splashdown_kernels::{Result, Shape, plan::joined};

use crate::{
    block::Block,
    recorder::{Arguments, Recorder},
    shader::binding,
    tensor::{GpuTensor, Window, quads},
};

/// One tensor, or two whose channels are side by side.
pub struct Source {
    pub shape: Shape,
    pub parts: Vec<GpuTensor>,
}

/// A block of a source, ready for a shader.
pub struct SourceBlock {
    pub shape: Shape,
    pub block: Block,
    parts: Vec<Window>,
}

impl Source {
    pub fn new(parts: Vec<GpuTensor>) -> Self {
        Self { shape: joined(parts.iter().map(|part| part.shape)), parts }
    }

    pub fn open(&self, recorder: &mut Recorder, block: &Block) -> Result<SourceBlock> {
        let parts = self.parts.iter().map(|part| part.window(recorder, block));
        Ok(SourceBlock {
            shape: self.shape,
            block: block.clone(),
            parts: parts.collect::<Result<_>>()?,
        })
    }
}

impl SourceBlock {
    pub fn arguments(&self) -> Arguments<'_> {
        let (Self { shape, block, parts }, second) = (self, self.parts.get(1));
        let first_quads = parts[0].strides[3];
        Arguments::at(binding::SOURCE)
            .words(parts[0].strides)
            .words(second.map_or([0; 4], |second| second.strides))
            .words([block.pictures.len(), block.rows.len(), shape.width])
            .words([quads(shape.channels), first_quads])
            .buffer(parts[0].buffer())
            .buffer(second.map(Window::buffer))
    }
}

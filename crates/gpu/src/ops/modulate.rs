//! A scale and a shift for each channel of each picture.

use splashdown_kernels::Result;

use super::Run;
use crate::{
    block::Block,
    recorder::Arguments,
    shader::{Shader, binding},
    tensor::{GpuTensor, quads},
};

impl Run<'_> {
    pub(super) fn modulate(
        &mut self,
        [input, vectors]: &[GpuTensor; 2],
        output: &GpuTensor,
    ) -> Result<()> {
        let (shape, written) = (output.shape, 4 * quads(output.shape.channels));
        // The input has the output's shape, so a block of it fits wherever the output's does.
        for (block, to) in output.bands(|_, _| true) {
            let from = input.window(self.recorder, &block)?;
            let vectors = vectors.window(self.recorder, &Block { rows: 0..1, ..block.clone() })?;
            let params = Arguments::at(binding::PARAMS)
                .words(from.strides)
                .words(vectors.strides)
                .words(to.strides)
                .words([block.pictures.len(), block.rows.len(), shape.width, shape.channels])
                .buffer(from.buffer())
                .buffer(vectors.buffer())
                .buffer(to.buffer());
            let groups = Shader::Modulate.groups_for(block.lines() * shape.width * written, 1);
            self.recorder.dispatch(Shader::Modulate, groups, &[params])?;
        }
        Ok(())
    }
}

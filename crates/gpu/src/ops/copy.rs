//! Steps that only move numbers.

use std::ops::Range;

use splashdown_kernels::Result;

use super::Run;
use crate::{
    recorder::Arguments,
    shader::{Shader, binding},
    tensor::{GpuTensor, quads, row_bytes},
};

impl Run<'_> {
    /// Puts these channels of each part side by side.
    pub(super) fn channels(
        &mut self,
        parts: &[(GpuTensor, Range<usize>)],
        output: &GpuTensor,
    ) -> Result<()> {
        let (shape, limit) = (output.shape, self.recorder.device.limits.binding);
        let mut start = 0;
        for (input, range) in parts {
            let is_last = start + range.len() == shape.channels;
            let written = if is_last { 4 * quads(shape.channels) - start } else { range.len() };
            let fits = |pictures, rows| pictures * rows * row_bytes(input.shape) <= limit;
            for (block, to) in output.bands(fits) {
                let from = input.window(self.recorder, &block)?;
                let params = Arguments::at(binding::PARAMS)
                    .words(from.strides)
                    .words(to.strides)
                    .words([block.pictures.len(), block.rows.len(), shape.width])
                    .words([range.start, start, range.len(), written])
                    .buffer(from.buffer())
                    .buffer(to.buffer());
                let groups = Shader::Channels.groups_for(block.lines() * shape.width * written, 1);
                self.recorder.dispatch(Shader::Channels, groups, &[params])?;
            }
            start += range.len();
        }
        Ok(())
    }

    /// Takes one picture of each tensor.
    pub(super) fn pictures(
        &mut self,
        picks: &[(GpuTensor, usize)],
        output: &GpuTensor,
    ) -> Result<()> {
        for piece in &output.pieces {
            for picture in piece.block.pictures.clone() {
                let (input, its_picture) = &picks[picture];
                piece.fill(self.recorder, picture, (input, *its_picture))?;
            }
        }
        Ok(())
    }
}

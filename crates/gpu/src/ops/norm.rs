//! The reductions that norms need.

use splashdown_kernels::{Result, Shape, Weight};

use super::{
    Run,
    source::{Source, SourceBlock},
};
use crate::{
    pool::Lease,
    recorder::{Arguments, Recorder},
    shader::{Shader, binding},
    tensor::{QUAD_BYTES, quads},
};

/// The threads that share a position in `rms.wgsl`, and the quads of a workgroup in `moments.wgsl`.
const CACHE_LINE_QUADS: usize = 8;

/// What an RMS norm multiplies each position by.
pub fn rms_factors(recorder: &mut Recorder, source: &SourceBlock) -> Result<Lease> {
    let positions = source.block.lines() * source.shape.width;
    let factors = recorder.buffer(positions * size_of::<f32>())?;
    let params = Arguments::at(binding::PARAMS).words([source.shape.channels]).buffer(&*factors);
    let groups = Shader::Rms.groups_for(positions, CACHE_LINE_QUADS);
    recorder.dispatch(Shader::Rms, groups, &[params, source.arguments()])?;
    Ok(factors)
}

impl Run<'_> {
    /// A mean, a scale and a bias for each quad of each picture.
    pub(super) fn group_table(
        &mut self,
        source: &Source,
        groups: usize,
        epsilon: f32,
        weights: [&Weight; 2],
    ) -> Result<Lease> {
        let Shape { pictures, channels, height, .. } = source.shape;
        let (quads, moments) = (quads(channels), self.row_moments(source)?);
        let table = self.recorder.buffer(pictures * quads * 3 * QUAD_BYTES)?;
        let [scale, bias] = weights.map(|weight| self.cache.weight(weight));
        let params = Arguments::at(binding::PARAMS)
            .words([pictures, height, quads, groups, channels / groups])
            .float(epsilon)
            .buffer(&*moments)
            .buffer(&scale)
            .buffer(&bias)
            .buffer(&*table);
        self.recorder.dispatch(Shader::GroupNorm, pictures * groups, &[params])?;
        Ok(table)
    }

    /// A mean and a variance for each quad of each row of each picture.
    fn row_moments(&mut self, source: &Source) -> Result<Lease> {
        let Shape { pictures, channels, height, .. } = source.shape;
        let quads = quads(channels);
        let moments = self.recorder.buffer(pictures * height * quads * 2 * QUAD_BYTES)?;
        // By the pieces of the widest part, which are the smallest: the fewest are then gathered.
        let widest = source.parts.iter().max_by_key(|part| part.shape.channels);
        for block in widest.into_iter().flat_map(|part| &part.pieces).map(|piece| &piece.block) {
            let reading = source.open(self.recorder, block)?;
            let origin = (block.pictures.start * height + block.rows.start) * quads;
            let params = Arguments::at(binding::PARAMS).words([origin, height * quads, quads, 0]);
            let groups = block.lines() * quads.div_ceil(CACHE_LINE_QUADS);
            let arguments = [params.buffer(&*moments), reading.arguments()];
            self.recorder.dispatch(Shader::Moments, groups, &arguments)?;
        }
        Ok(moments)
    }
}

//! The host's side of `view.wgsl` and `map.wgsl`.

use splashdown_kernels::{
    Activation, Error, Result,
    plan::{self, Norm, joined},
};

use super::{
    Run, Sink,
    norm::rms_factors,
    source::{Source, SourceBlock},
};
use crate::{
    block::Block,
    pool::Lease,
    recorder::{Arguments, Recorder},
    shader::{Shader, binding},
    tensor::{GpuTensor, QUAD_BYTES, row_bytes},
};

/// A source with the norm and activation that a shader applies as it reads.
pub struct View {
    pub source: Source,
    norm: Option<Table>,
    /// The activation's number in `view.wgsl`.
    activation: usize,
}

enum Table {
    Group(Lease),
    Rms { gamma: wgpu::Buffer },
}

/// A block of a view, ready for a shader.
pub struct Reading<'a> {
    view: &'a View,
    source: SourceBlock,
    factors: Option<Lease>,
}

impl View {
    pub fn open(&self, recorder: &mut Recorder, block: &Block) -> Result<Reading<'_>> {
        let source = self.source.open(recorder, block)?;
        let factors = match self.norm {
            Some(Table::Rms { .. }) => Some(rms_factors(recorder, &source)?),
            _ => None,
        };
        Ok(Reading { view: self, source, factors })
    }
}

impl Reading<'_> {
    pub fn arguments(&self) -> [Arguments<'_>; 2] {
        let (norm, table) = match &self.view.norm {
            None => (0, None),
            Some(Table::Group(table)) => (1, Some(&**table)),
            Some(Table::Rms { gamma }) => (2, Some(gamma)),
        };
        let view = Arguments::at(binding::VIEW)
            .words([norm, self.view.activation, self.source.block.pictures.start])
            .buffer(table)
            .buffer(self.factors.as_deref());
        [self.source.arguments(), view]
    }
}

impl Run<'_> {
    pub(super) fn view(&mut self, view: &plan::View) -> Result<View> {
        let mut parts: Vec<_> = view.parts.iter().map(|&part| self.slot(part)).collect();
        // A shader has bindings for only two parts.
        if parts.len() > 2 {
            let rest = parts.split_off(1);
            let all = GpuTensor::new(self.recorder, joined(rest.iter().map(|part| part.shape)))?;
            let whole = |part: GpuTensor| (part.clone(), 0..part.shape.channels);
            self.channels(&rest.into_iter().map(whole).collect::<Vec<_>>(), &all)?;
            parts.push(all);
        }
        let source = Source::new(parts);
        let norm = match &view.norm {
            None => None,
            Some(Norm::Rms { gamma }) => Some(Table::Rms { gamma: self.cache.weight(gamma) }),
            Some(Norm::Group { groups, epsilon, scale, bias }) => {
                Some(Table::Group(self.group_table(&source, *groups, *epsilon, [scale, bias])?))
            }
        };
        let activation = match view.activation {
            None => 0,
            Some(Activation::Silu) => 1,
            Some(Activation::Gelu) => 2,
            Some(Activation::Relu) => 3,
            Some(Activation::Clamp) => 4,
            Some(other) => return Err(Error::Device(format!("no shader computes {other:?}"))),
        };
        Ok(View { source, norm, activation })
    }

    /// Applies a view's norm and activation, and stores the result.
    pub(super) fn map(&mut self, view: &View, sink: &Sink) -> Result<()> {
        for band in sink.output.bands(|_, _| true) {
            let writing = sink.open(self.recorder, band)?;
            let reading = view.open(self.recorder, &writing.block)?;
            let [source, view] = reading.arguments();
            let items = writing.block.lines() * row_bytes(sink.output.shape) / QUAD_BYTES;
            let groups = Shader::Map.groups_for(items, 1);
            self.recorder.dispatch(Shader::Map, groups, &[source, view, writing.arguments()])?;
        }
        Ok(())
    }
}

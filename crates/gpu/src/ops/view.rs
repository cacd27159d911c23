//! The host's side of `source.wgsl` and `view.wgsl`, and the reductions that norms need.

use splashdown_kernels::{
    Activation, Error, Result, Shape, Weight,
    plan::{self, Norm},
};

use super::{Run, Sink};
use crate::{
    block::Block,
    pool::Lease,
    recorder::{Arguments, Recorder},
    shader::{Shader, binding},
    stored::{QUAD_BYTES, Stored, Window, quads, row_bytes},
};

/// The threads that share a position in `rms.wgsl`, and the quads of a workgroup in `moments.wgsl`.
const CACHE_LINE_QUADS: usize = 8;

/// The shape of tensors whose channels are side by side.
pub fn joined(parts: impl Iterator<Item = Shape>) -> Shape {
    let join = |a: Shape, b: Shape| Shape { channels: a.channels + b.channels, ..a };
    parts.reduce(join).expect("a view has a part")
}

/// One tensor, or two whose channels are side by side.
pub struct Source {
    pub shape: Shape,
    parts: Vec<Stored>,
}

/// A block of a source, ready for a shader.
pub struct SourceBlock {
    shape: Shape,
    block: Block,
    parts: Vec<Window>,
}

impl Source {
    pub fn new(parts: Vec<Stored>) -> Self {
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

/// A source with the norm and activation that a shader applies as it reads.
pub struct View {
    pub source: Source,
    norm: Option<Table>,
    /// As `view.wgsl` numbers it.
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

fn rms_factors(recorder: &mut Recorder, source: &SourceBlock) -> Result<Lease> {
    let positions = source.block.lines() * source.shape.width;
    let factors = recorder.buffer(positions * size_of::<f32>())?;
    let job = Arguments::at(binding::JOB).words([source.shape.channels]).buffer(&*factors);
    let groups = Shader::Rms.groups_for(positions, CACHE_LINE_QUADS);
    recorder.dispatch(Shader::Rms, groups, &[job, source.arguments()])?;
    Ok(factors)
}

impl Run<'_> {
    pub(super) fn view(&mut self, view: &plan::View) -> Result<View> {
        let mut parts: Vec<_> = view.parts.iter().map(|&part| self.slot(part)).collect();
        if parts.len() > 2 {
            let rest = parts.split_off(1);
            let all = Stored::new(self.recorder, joined(rest.iter().map(|part| part.shape)))?;
            let whole = |part: Stored| (part.clone(), 0..part.shape.channels);
            self.channels(&rest.into_iter().map(whole).collect::<Vec<_>>(), &all)?;
            parts.push(all);
        }
        let source = Source::new(parts);
        let norm = match &view.norm {
            None => None,
            Some(Norm::Rms { gamma }) => Some(Table::Rms { gamma: self.store.weight(gamma) }),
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

    fn group_table(
        &mut self,
        source: &Source,
        groups: usize,
        epsilon: f32,
        weights: [&Weight; 2],
    ) -> Result<Lease> {
        let Shape { pictures, channels, height, .. } = source.shape;
        let (quads, moments) = (quads(channels), self.row_moments(source)?);
        let table = self.recorder.buffer(pictures * quads * 3 * QUAD_BYTES)?;
        let [scale, bias] = weights.map(|weight| self.store.weight(weight));
        let job = Arguments::at(binding::JOB)
            .words([pictures, height, quads, groups, channels / groups])
            .float(epsilon)
            .buffer(&*moments)
            .buffer(&scale)
            .buffer(&bias)
            .buffer(&*table);
        self.recorder.dispatch(Shader::GroupNorm, pictures * groups, &[job])?;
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
            let job = Arguments::at(binding::JOB).words([origin, height * quads, quads, 0]);
            let groups = block.lines() * quads.div_ceil(CACHE_LINE_QUADS);
            let arguments = [job.buffer(&*moments), reading.arguments()];
            self.recorder.dispatch(Shader::Moments, groups, &arguments)?;
        }
        Ok(moments)
    }

    /// Stores a view.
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

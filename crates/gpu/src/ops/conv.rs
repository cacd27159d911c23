//! Convolutions: Winograd's where it pays, and otherwise a product that gathers its own patches.

use std::sync::Arc;

use splashdown_kernels::{Conv, Result};

use super::{
    Method, Run, Sink,
    product::{Matrices, Operands, Product},
    sink::Writing,
    view::{Reading, View},
};
use crate::{
    block::{Block, ROW_UNIT},
    pool::Lease,
    recorder::{Arguments, Recorder},
    shader::{Shader, binding},
    tensor::{QUAD_BYTES, quads, row_bytes},
};

/// Outputs along the side of a Winograd tile.
const TILE: usize = ROW_UNIT;
/// The threads that share a quad of a tile in its transforms.
const TRANSFORM_TEAM: usize = 6;

struct Band<'a> {
    method: &'a Method,
    kernel: &'a wgpu::Buffer,
    input: Block,
    reading: Reading<'a>,
    writing: Writing<'a>,
    half: bool,
}

impl Run<'_> {
    pub(super) fn conv(&mut self, conv: &Conv, view: &View, sink: &Sink) -> Result<()> {
        let device = self.recorder.device.clone();
        let method = &Method::new(conv, view.source.shape, sink.output.shape, &device)?;
        let kernel = &self.kernel(conv, method)?;
        let fits = |pictures, rows| {
            let [read_pictures, read_rows] = method.input_size(pictures, rows);
            let product = product(method, pictures, rows);
            let scratch = match method.points {
                Some(_) => points_bytes(method, product, read_pictures, rows).into_iter().max(),
                None => None,
            };
            read_pictures * read_rows * row_bytes(method.input) <= device.limits.binding
                && scratch.unwrap_or(0) <= device.limits.scratch
                && product.flops() <= device.limits.work
        };
        for band in sink.output.bands(fits) {
            let input = method.input_block(&band.0);
            let reading = view.open(self.recorder, &input)?;
            let writing = sink.open(self.recorder, band)?;
            let band =
                Band { method, kernel, input, reading, writing, half: device.half_precision };
            match method.points {
                Some(_) => band.winograd(self.recorder)?,
                None => band.implicit(self.recorder)?,
            }
        }
        Ok(())
    }

    fn kernel(&mut self, conv: &Conv, method: &Method) -> Result<Arc<Lease>> {
        let half = self.recorder.device.half_precision;
        let (inputs, outputs) = (method.input.channels, method.output.channels);
        let rows = conv.kernel.size() / outputs;
        let (shader, rows_each) = match method.points {
            Some(_) => (Shader::WinogradKernel { doubled: method.shift == 1, half }, 9),
            None => (Shader::Pack { half }, 1),
        };
        self.cache.kernel(&conv.kernel, shader, |weight| {
            let kernel = self.recorder.buffer(method.kernel_bytes())?;
            let params = Arguments::at(binding::PARAMS).words([rows, outputs, inputs]);
            let groups = shader.groups_for(rows / rows_each * quads(outputs), 1);
            self.recorder.dispatch(shader, groups, &[params.buffer(weight).buffer(&*kernel)])?;
            Ok(kernel)
        })
    }
}

/// Winograd tiles down and across this many rows.
fn tiles(method: &Method, rows: usize) -> [usize; 2] {
    [rows.div_ceil(TILE), method.output.width.div_ceil(TILE)]
}

/// The products for this many pictures and rows of the output.
fn product(method: &Method, pictures: usize, rows: usize) -> Product {
    let [depth, quads] = [method.input.channels, method.output.channels].map(quads);
    let (batches, rows, taps) = match method.points {
        Some(points) => (points, tiles(method, rows).iter().product(), 1),
        None => {
            let phases = method.phases.pow(2);
            (
                phases,
                rows * method.output.width / phases,
                method.kernel_size.pow(2).div_ceil(phases),
            )
        }
    };
    Product { batches, rows: pictures * rows, quads, depth, taps: taps * method.live_taps() }
}

/// The bytes of the Winograd-domain buffers, before and after the products.
fn points_bytes(
    method: &Method,
    product: Product,
    read_pictures: usize,
    rows: usize,
) -> [usize; 2] {
    let read_tiles = read_pictures * tiles(method, rows).iter().product::<usize>();
    [read_tiles * product.depth * method.operand_bytes, product.rows * product.quads * QUAD_BYTES]
        .map(|bytes| product.batches * bytes)
}

impl Band<'_> {
    fn product(&self) -> Product {
        let Block { pictures, rows } = &self.writing.block;
        product(self.method, pictures.len(), rows.len())
    }

    /// The band's first input frame, counted from the first picture that is read.
    fn first_frame(&self) -> isize {
        self.method.first_frame(self.writing.block.pictures.start)
            - self.input.pictures.start.cast_signed()
    }

    fn implicit(&self, recorder: &mut Recorder) -> Result<()> {
        let Self { method, half, .. } = *self;
        let params = Arguments::at(binding::PARAMS)
            .words([method.kernel_size, method.stride, method.padding, method.shift, method.phases])
            .words([self.writing.block.rows.start, self.input.rows.start, method.input.channels])
            .words([method.live_taps(), method.frame_stride])
            .words([self.first_frame()])
            .words([method.skipped_taps])
            .buffer(self.kernel);
        let [source, view] = self.reading.arguments();
        let arguments = [params, source, view, self.writing.arguments()];
        self.product().dispatch(recorder, half, |tile| Shader::Patches { tile, half }, arguments)
    }

    fn winograd(&self, recorder: &mut Recorder) -> Result<()> {
        let Self { method, half, .. } = *self;
        let (product, rows, doubled) =
            (self.product(), &self.writing.block.rows, method.shift == 1);
        let tiles = tiles(method, rows.len());
        let frame_rows = tiles[0] * tiles[1];
        let read_rows = self.input.pictures.len() * frame_rows;
        let [before, after] = points_bytes(method, product, self.input.pictures.len(), rows.len());
        let (before, after) = (recorder.buffer(before)?, recorder.buffer(after)?);
        let params = || Arguments::at(binding::PARAMS).words(tiles);

        let shader = Shader::WinogradInput { doubled, half };
        let [source, view] = self.reading.arguments();
        let arguments =
            [params().words([rows.start, self.input.rows.start]).buffer(&*before), source, view];
        let groups = shader.groups_for(read_rows * product.depth, TRANSFORM_TEAM);
        recorder.dispatch(shader, groups, &arguments)?;

        let channels = method.input.channels;
        let mut right = Matrices::dense(self.kernel, method.frame_taps * channels, product.quads);
        right.strides[0] = method.skipped_taps * channels * product.quads;
        let operands = Operands {
            left: Matrices::dense(&before, read_rows, product.depth),
            right,
            result: Matrices::dense(&after, product.rows, product.quads),
            right_rows: channels,
            frame_rows,
            first_frame: self.first_frame(),
            factors: None,
            half,
        };
        product.multiply(recorder, operands)?;

        let shader = Shader::WinogradOutput { doubled };
        let groups = shader.groups_for(product.rows * product.quads, TRANSFORM_TEAM);
        recorder.dispatch(shader, groups, &[params().buffer(&*after), self.writing.arguments()])
    }
}

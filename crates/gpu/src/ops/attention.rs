//! Attention, a block of queries by a block of keys at a time, with a running softmax.
//!
//! Our heads are up to 512 channels wide, too wide for one workgroup to keep a tile of the result
//! in registers. So each block's scores pass through a scratch buffer, between two full-rate
//! products.

use splashdown_kernels::Result;

use super::{
    Run,
    product::{Matrices, Operands, Product},
    source::Source,
};
use crate::{
    block::{Block, most, runs},
    recorder::Arguments,
    shader::{Shader, binding},
    tensor::{GpuTensor, QUAD_BYTES, Window, quads},
};

/// Keys in a block. With as many queries, the scores take 64 MiB and keep every core busy.
const KEYS: usize = 4096;

/// Each picture of a window as a matrix with a row for each position.
fn matrices(window: &Window) -> Matrices<'_> {
    let [origin, picture, _, position] = window.strides;
    Matrices { buffer: window.buffer(), strides: [origin, picture, position] }
}

fn operands<'a>([left, right, result]: [Matrices<'a>; 3], right_rows: usize) -> Operands<'a> {
    Operands {
        left,
        right,
        result,
        right_rows,
        frame_rows: 0,
        first_frame: 0,
        factors: None,
        half: false,
    }
}

impl Run<'_> {
    pub(super) fn attention(
        &mut self,
        operands: &[GpuTensor; 3],
        output: &GpuTensor,
    ) -> Result<()> {
        let (shape, limits) = (output.shape, self.recorder.device.limits);
        let depth = quads(shape.channels);
        let fits = |pictures: usize, query_rows: usize, key_rows: usize| {
            let [rows, keys] = [query_rows, key_rows].map(|rows| rows * shape.width);
            let product = Product { batches: pictures, rows, quads: quads(keys), depth, taps: 1 };
            let largest = pictures * quads(keys) * rows.max(4 * depth) * QUAD_BYTES;
            largest <= limits.scratch && product.flops() <= limits.work
        };
        let key_rows = most(shape.height, |rows| rows * shape.width <= KEYS && fits(1, rows, rows));
        for band in output.bands(|pictures, rows| fits(pictures, rows, key_rows)) {
            self.attend(operands, band, key_rows)?;
        }
        Ok(())
    }

    fn attend(
        &mut self,
        [queries, keys, values]: &[GpuTensor; 3],
        (block, output): (Block, Window),
        key_rows: usize,
    ) -> Result<()> {
        let (shape, recorder) = (queries.shape, &mut *self.recorder);
        let (batches, rows) = (block.pictures.len(), block.rows.len() * shape.width);
        let (depth, keys) = (quads(shape.channels), Source::new(vec![keys.clone()]));
        let queries = queries.window(recorder, &block)?;
        let running = recorder.buffer(batches * rows * QUAD_BYTES)?;
        for key_rows in runs(&(0..shape.height), key_rows, 1) {
            let (is_first, count) = (key_rows.start == 0, key_rows.len() * shape.width);
            let (block, columns) = (Block { rows: key_rows, ..block.clone() }, quads(count));

            let keys = keys.open(recorder, &block)?;
            let transposed = recorder.buffer(batches * 4 * depth * columns * QUAD_BYTES)?;
            let arguments = [Arguments::at(binding::PARAMS).buffer(&*transposed), keys.arguments()];
            let groups = Shader::Transpose.groups_for(batches * depth * columns, 1);
            recorder.dispatch(Shader::Transpose, groups, &arguments)?;

            let buffer = recorder.buffer(batches * rows * columns * QUAD_BYTES)?;
            let scores = Matrices::dense(&buffer, rows, columns);
            let keys = Matrices::dense(&transposed, 4 * depth, columns);
            Product { batches, rows, quads: columns, depth, taps: 1 }
                .multiply(recorder, operands([matrices(&queries), keys, scores], shape.channels))?;

            let params = Arguments::at(binding::PARAMS)
                .words([batches * rows, count])
                .float((shape.channels as f32).sqrt().recip())
                .words([is_first])
                .buffer(scores.buffer)
                .buffer(&*running);
            recorder.dispatch(Shader::Softmax, batches * rows, &[params])?;

            let values = values.window(recorder, &block)?;
            let mut mix = operands([scores, matrices(&values), matrices(&output)], count);
            mix.factors = (!is_first).then_some(&running);
            Product { batches, rows, quads: depth, depth: columns, taps: 1 }
                .multiply(recorder, mix)?;
        }
        Ok(())
    }
}

//! Attention over a picture's positions, with only a small block of the scores in memory at a time.

use std::{f32::consts::LOG2_E, sync::Arc};

use rayon::prelude::*;

use super::{
    bf16::{Matrices, STRIP, Unit},
    matmul::{Left, Packing, multiply},
    memory::{Buffer, Pool, with_scratch},
    simd::{LANES, Line, Vector, floats, floats_mut, lines_for, math},
    tensor::CpuTensor,
};

/// Keys in a block. With 96 queries their scores take 192 KiB, and stay in the second-level cache
/// beside those queries and their results.
const KEYS: usize = 512;

/// Queries in a task. In float32, at 96 the keys and values arrive faster than they are used, even
/// from memory; bfloat16 uses them faster, and takes twice as many. Fewer are taken when there would
/// not be a task for each thread.
pub fn queries_per_task(queries: usize, threads: usize, bf16: Option<Unit>) -> usize {
    let (unit, most) = if bf16.is_some() { (2 * STRIP, 192) } else { (24, 96) };
    (queries / threads).clamp(unit, most) / unit * unit
}

/// Each task takes `span` queries. With a `bf16` unit, both products are in bfloat16.
pub fn attend<V: Vector>(
    pool: &Arc<Pool>,
    [queries, keys, values]: [&CpuTensor; 3],
    span: usize,
    bf16: Option<Unit>,
) -> CpuTensor {
    let (shape, lines) = (queries.shape, queries.lines());
    let (positions, block) = (shape.area(), KEYS.min(shape.area()));
    let blocks = Blocks { block, count: positions.div_ceil(block), positions };
    let (keys, values) = match bf16 {
        None => (blocks.pack_keys::<V>(pool, keys), blocks.pack_values::<V>(pool, values)),
        Some(unit) => {
            (blocks.round_keys(unit, pool, keys), blocks.round_values(unit, pool, values))
        }
    };
    let scale = LOG2_E / (shape.channels as f32).sqrt();
    CpuTensor::by_spans(pool, shape, span, |picture, index, out| {
        let (rows, score_lines) = (out.len() / lines, lines_for(block));
        let own = &queries.pictures[picture][index * span * lines..][..out.len()];
        let mut softmaxes = vec![Softmax { peak: f32::NEG_INFINITY, total: 0.0 }; rows];
        out.fill(Line::default());
        let lengths = [rows * score_lines, keys.scratch_lines().max(values.scratch_lines())];
        with_scratch(lengths, |[scores, scratch]| {
            for number in 0..blocks.count {
                let matrix = picture * blocks.count + number;
                keys.multiply::<V>(matrix, own, rows, scratch, scores, false);
                let each = scores.chunks_mut(score_lines).zip(out.chunks_mut(lines));
                for ((scores, out), softmax) in each.zip(&mut softmaxes) {
                    floats_mut(scores)[blocks.length(number)..].fill(f32::NEG_INFINITY);
                    softmax.include::<V>(scores, scale, out);
                }
                values.multiply::<V>(matrix, scores, rows, scratch, out, true);
            }
        });
        for (out, softmax) in out.chunks_mut(lines).zip(softmaxes) {
            floats_mut(out).iter_mut().for_each(|value| *value /= softmax.total);
        }
    })
}

/// The keys or the values, packed as one right factor for each block of each picture.
enum Factors {
    F32(Packing, Buffer),
    Bf16(Matrices),
}

impl Factors {
    fn scratch_lines(&self) -> usize {
        match self {
            Self::F32(..) => 0,
            Self::Bf16(matrices) => matrices.scratch_lines(),
        }
    }

    /// Writes `left` times one of the matrices to `out`, or adds it if `accumulate`.
    fn multiply<V: Vector>(
        &self,
        matrix: usize,
        left: &[Line],
        rows: usize,
        scratch: &mut [Line],
        out: &mut [Line],
        accumulate: bool,
    ) {
        match self {
            Self::F32(packing, packed) => {
                multiply::<V>(
                    Left::plain(left, rows),
                    packing.right(packed, matrix, 0..packing.panels),
                    out,
                    accumulate,
                );
            }
            Self::Bf16(matrices) => {
                let width = out.len() / rows;
                matrices.multiply(matrix, left, rows, scratch, |row, sums| {
                    V::enter(
                        #[inline(always)]
                        || {
                            for (out, sum) in out[row * width..][..width].iter_mut().zip(sums) {
                                let known = if accumulate { V::load(out) } else { V::splat(0.0) };
                                *out = (known + V::load(sum)).line();
                            }
                        },
                    );
                });
            }
        }
    }
}

/// A picture's positions, cut into blocks of keys. The last block is filled up with zeros.
struct Blocks {
    block: usize,
    count: usize,
    positions: usize,
}

impl Blocks {
    fn length(&self, number: usize) -> usize {
        self.block.min(self.positions - number * self.block)
    }

    /// The channels of a key or value in one of the matrices; `None` for padding.
    fn position<'a>(&self, tensor: &'a CpuTensor, matrix: usize, key: usize) -> Option<&'a [Line]> {
        let (picture, number) = (matrix / self.count, matrix % self.count);
        let start = (number * self.block + key) * tensor.lines();
        (key < self.length(number)).then(|| &tensor.pictures[picture][start..][..tensor.lines()])
    }

    /// Each block as a matrix of channels by keys.
    fn pack_keys<V: Vector>(&self, pool: &Arc<Pool>, keys: &CpuTensor) -> Factors {
        let matrices = keys.shape.pictures * self.count;
        let packing = Packing::new::<V>(matrices, keys.shape.channels, lines_for(self.block));
        let mut packed = pool.take(packing.size());
        packing.cells(&mut packed).for_each(|cell| {
            cell.out.fill(Line::default());
            for (matrix, out) in cell.out.chunks_mut(cell.stride).enumerate() {
                let stride = cell.lines.len() * LANES;
                for column in 0..stride {
                    let key = self.position(keys, matrix, cell.lines.start * LANES + column);
                    let channels = key.map_or(&[][..], |key| &floats(key)[cell.depths.clone()]);
                    let places = floats_mut(out).chunks_exact_mut(stride);
                    places.zip(channels).for_each(|(row, value)| row[column] = *value);
                }
            }
        });
        Factors::F32(packing, packed)
    }

    /// Each block as a matrix of keys by channels.
    fn pack_values<V: Vector>(&self, pool: &Arc<Pool>, values: &CpuTensor) -> Factors {
        let matrices = values.shape.pictures * self.count;
        let packing = Packing::new::<V>(matrices, self.block, values.lines());
        let mut packed = pool.take(packing.size());
        packing.cells(&mut packed).for_each(|cell| {
            for (matrix, out) in cell.out.chunks_mut(cell.stride).enumerate() {
                for (key, row) in cell.depths.clone().zip(out.chunks_mut(cell.lines.len())) {
                    match self.position(values, matrix, key) {
                        Some(value) => row.copy_from_slice(&value[cell.lines.clone()]),
                        None => row.fill(Line::default()),
                    }
                }
            }
        });
        Factors::F32(packing, packed)
    }

    /// As [`pack_keys`](Self::pack_keys), in bfloat16.
    fn round_keys(&self, unit: Unit, pool: &Arc<Pool>, keys: &CpuTensor) -> Factors {
        let size = [keys.shape.pictures * self.count, keys.shape.channels, self.block];
        Factors::Bf16(Matrices::pack(unit, pool, size, |matrix, channels, columns, square| {
            let present = columns.map_while(|key| self.position(keys, matrix, key));
            for (column, key) in present.enumerate() {
                for (depth, &value) in floats(key)[channels.clone()].iter().enumerate() {
                    square.line(depth, column / LANES).0[column % LANES] = value;
                }
            }
        }))
    }

    /// As [`pack_values`](Self::pack_values), in bfloat16.
    fn round_values(&self, unit: Unit, pool: &Arc<Pool>, values: &CpuTensor) -> Factors {
        let size = [values.shape.pictures * self.count, self.block, values.shape.channels];
        Factors::Bf16(Matrices::pack(unit, pool, size, |matrix, keys, channels, square| {
            let present = keys.map_while(|key| self.position(values, matrix, key));
            for (depth, value) in present.enumerate() {
                let lines = &value[channels.start / LANES..lines_for(channels.end)];
                for (half, line) in lines.iter().enumerate() {
                    *square.line(depth, half) = *line;
                }
            }
        }))
    }
}

/// One query's softmax over the keys seen so far.
#[derive(Clone, Copy)]
struct Softmax {
    peak: f32,
    total: f32,
}

impl Softmax {
    /// Turns scores into weights. If one exceeds the running maximum, `result` is rescaled.
    fn include<V: Vector>(&mut self, scores: &mut [Line], scale: f32, result: &mut [Line]) {
        V::enter(
            #[inline(always)]
            || {
                let mut peaks = V::splat(self.peak);
                for line in &*scores {
                    peaks = peaks.max(V::load(line));
                }
                let peak = math::largest(peaks);
                if peak > self.peak {
                    let shrink = ((self.peak - peak) * scale).exp2();
                    for line in result {
                        *line = (V::load(line) * V::splat(shrink)).line();
                    }
                    (self.peak, self.total) = (peak, self.total * shrink);
                }
                let mut totals = V::splat(0.0);
                for line in scores {
                    let weights = math::exp2((V::load(line) - V::splat(peak)) * V::splat(scale));
                    (*line, totals) = (weights.line(), totals + weights);
                }
                self.total += math::total(totals);
            },
        );
    }
}

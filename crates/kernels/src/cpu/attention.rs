//! Attention over a picture's positions, with only a small block of the scores in memory at a time.

use std::{f32::consts::LOG2_E, sync::Arc};

use rayon::prelude::*;

use super::{
    Units,
    bf16::{STRIP, Unit},
    factor::Factor,
    memory::{Pool, with_scratch},
    simd::{LANES, Line, Vector, floats_mut, lines_for, math},
    tensor::CpuTensor,
};

/// Keys in a block. With 96 queries their scores take 192 KiB, and stay in the second-level cache
/// beside those queries and their results.
const KEYS: usize = 512;

/// Queries in a task. In float32, at 96 the keys and values arrive faster than they are used, even
/// from memory; bfloat16 uses them faster, and takes twice as many. Fewer are taken so that each thread
/// has as many tasks.
pub fn queries_per_task(queries: usize, threads: usize, bf16: Option<Unit>) -> usize {
    let (unit, most) = if bf16.is_some() { (2 * STRIP, 192) } else { (8, 96) };
    let tasks = queries.div_ceil(most).next_multiple_of(threads);
    queries.div_ceil(tasks).next_multiple_of(unit)
}

/// Each task takes `span` queries. With a bfloat16 unit, both products are in bfloat16.
pub fn attend<V: Vector>(
    pool: &Arc<Pool>,
    [queries, keys, values]: [&CpuTensor; 3],
    span: usize,
    units: Units,
) -> CpuTensor {
    let (shape, lines) = (queries.shape, queries.lines());
    let (positions, block) = (shape.area(), KEYS.min(shape.area()));
    let (count, score_lines) = (positions.div_ceil(block), lines_for(block));
    let length = |number: usize| block.min(positions - number * block);
    // As in a convolution, few channels or positions do not win back the balancing.
    let units = Units { has_adders: units.has_adders && block >= 256 && lines >= 8, ..units };
    let of_block = |index: usize| {
        let (picture, number) = (index / count, index % count);
        let [keys, values] = [keys, values]
            .map(|all| &all.pictures[picture][number * block * lines..][..length(number) * lines]);
        let mut plain = pool.take(score_lines * LANES * lines);
        transpose::<V>(keys, lines, &mut plain);
        let keys =
            Factor::new::<V>(pool, &plain[..shape.channels * score_lines], shape.channels, units);
        // The last block is filled up with zeros.
        plain[..values.len()].copy_from_slice(values);
        plain[values.len()..].fill(Line::default());
        [keys, Factor::new::<V>(pool, &plain[..block * lines], block, units)]
    };
    let blocks: Vec<_> = (0..shape.pictures * count).into_par_iter().map(of_block).collect();
    let scale = LOG2_E / (shape.channels as f32).sqrt();
    CpuTensor::by_spans(pool, shape, span, |picture, index, out| {
        let (rows, blocks) = (out.len() / lines, &blocks[picture * count..][..count]);
        let own = &queries.pictures[picture][index * span * lines..][..out.len()];
        let mut softmaxes = vec![Softmax { peak: f32::NEG_INFINITY, total: 0.0 }; rows];
        out.fill(Line::default());
        let working = blocks[0].iter().map(|factor| factor.scratch_lines(rows)).sum();
        with_scratch([rows * score_lines, working], |[scores, scratch]| {
            for (number, [keys, values]) in blocks.iter().enumerate() {
                keys.multiply::<V>(own, rows, scratch, scores, false);
                let each = scores.chunks_mut(score_lines).zip(out.chunks_mut(lines));
                for ((scores, out), softmax) in each.zip(&mut softmaxes) {
                    floats_mut(scores)[length(number)..].fill(f32::NEG_INFINITY);
                    softmax.include::<V>(scores, scale, out);
                }
                values.multiply::<V>(scores, rows, scratch, out, true);
            }
        });
        V::enter(
            #[inline(always)]
            || {
                for (out, softmax) in out.chunks_mut(lines).zip(softmaxes) {
                    for line in out {
                        *line = (V::load(line) / V::splat(softmax.total)).line();
                    }
                }
            },
        );
    })
}

/// Fills `out` with the columns of `rows` of `width` lines, and with zeros for any rows that are lacking.
fn transpose<V: Vector>(rows: &[Line], width: usize, out: &mut [Line]) {
    let across = out.len() / (width * LANES);
    V::enter(
        #[inline(always)]
        || {
            for column in 0..across {
                for line in 0..width {
                    let mut square = [V::splat(0.0); LANES];
                    for (lane, row) in square.iter_mut().enumerate() {
                        if let Some(found) = rows.get((column * LANES + lane) * width + line) {
                            *row = V::load(found);
                        }
                    }
                    for (lane, row) in math::transposed(square).iter().enumerate() {
                        out[(line * LANES + lane) * across + column] = row.line();
                    }
                }
            }
        },
    );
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

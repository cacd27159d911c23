//! Takes a kernel to a method's points, laid out for the matrix product.

use std::ops::Range;

use rayon::prelude::*;

use super::method::{Factors, Winograd};
use crate::cpu::{
    conv::{
        layer::Timing,
        mix::{Role, Terms, mixer},
    },
    matmul::{Cell, balanced::Scales},
    memory::with_scratch,
    simd::{LANES, Line, Vector, prefetch},
};

/// Input channels transformed together: few enough to stay in a cache, and enough that each
/// point gets a run of lines.
const DEPTHS: usize = LANES;

/// `kernel` is `(*window, in, out)`, and `packed` has the method's [lines](Winograd::kernel_lines).
pub fn pack<V: Vector>(method: &Winograd, kernel: &[f32], packed: &mut [Line]) {
    let (packing, scales) = (method.packing::<V>(), scales::<V>(method, kernel));
    let (cells, end) = packed.split_at_mut(packing.size());
    end.copy_from_slice(scales.as_ref().map_or(&[], |scales| &scales.depths));
    packing.cells(cells).for_each(|cell| {
        let length = scratch_lengths(method, cell.lines.len()).iter().sum();
        with_scratch([length], |[scratch]| {
            pack_cell::<V>(method, kernel, scales.as_ref(), cell, scratch);
        });
    });
}

/// The scales of a kernel that is to be balanced.
pub fn scales<V: Vector>(method: &Winograd, kernel: &[f32]) -> Option<Scales> {
    let (inputs, outputs) = (method.layer.input.channels, method.layer.output.channels);
    let used = &kernel[taps(method).start * inputs * outputs..];
    (method.factors == Factors::Balanced).then(|| Scales::of::<V>(used, inputs, outputs))
}

/// The taps of the kernel that are used, counted over all its axes.
fn taps(method: &Winograd) -> Range<usize> {
    let area = method.tiling.scheme().kernel.columns.pow(2);
    match method.layer.time {
        Timing::Apart => 0..area,
        Timing::Taps { skipped, .. } => skipped * area..3 * area,
        Timing::Tile(_) => 0..3 * area,
    }
}

/// The parts of the working memory that a cell of `width` lines needs.
pub fn scratch_lengths(method: &Winograd, width: usize) -> [usize; 4] {
    let (size, points) = (method.tiling.scheme().kernel.columns, method.tiling.points());
    [taps(method).len(), method.layer.time_points() * size * size, points * size, points * points]
        .map(|runs| runs * DEPTHS * width * channels_at_a_depth(method))
}

pub fn pack_cell<V: Vector>(
    method: &Winograd,
    kernel: &[f32],
    scales: Option<&Scales>,
    cell: Cell,
    mut scratch: &mut [Line],
) {
    let (size, points) = (method.tiling.scheme().kernel.columns, method.tiling.points());
    let (times, area) = (method.layer.time_points(), size * size);
    let mix = mixer::<V>(method.tiling, Role::Kernel);
    let head = method.packing::<V>().head;
    let depth_lines = cell.lines.len() * channels_at_a_depth(method);
    let [gathered, timed, tall, whole] = scratch_lengths(method, cell.lines.len())
        .map(|length| scratch.split_off_mut(..length).expect("the caller makes room"));
    for first in cell.depths.clone().step_by(DEPTHS) {
        let depths = first..cell.depths.end.min(first + DEPTHS);
        let run = depths.len() * depth_lines;
        for (tap, out) in taps(method).zip(gathered.chunks_mut(run)) {
            gather::<V>(method, kernel, tap, [depths.clone(), cell.lines.clone()], out);
        }
        if let Some(scales) = scales {
            scales.divide::<V>(depths, &cell.lines, gathered);
        }
        let planes = if let Timing::Tile(tiling) = method.layer.time {
            let terms = Terms::new(area * run, 0);
            mixer::<V>(tiling, Role::Kernel)(gathered, &terms, timed, &terms, [1, area * run]);
            &*timed
        } else {
            &*gathered
        };
        for (time, plane) in planes.chunks(area * run).take(times).enumerate() {
            let rows = Terms::new(size * run, 0);
            mix(plane, &rows, tall, &rows, [1, size * run]);
            let start = time * cell.stride + (head + first - cell.depths.start) * cell.lines.len();
            let (out, stride) = (&mut cell.out[start..], times * cell.stride);
            let across = |out: &mut [Line], stride: usize| {
                let to = Terms::new(stride, points * stride);
                mix(tall, &Terms::new(run, size * run), out, &to, [points, run]);
            };
            let Factors::Pairs(unit) = method.factors else {
                across(out, stride);
                continue;
            };
            across(whole, run);
            for (point, lines) in whole.chunks(run).take(points * points).enumerate() {
                unit.round(std::iter::once(lines), &mut out[point * stride..], 1);
            }
        }
    }
    if let Some(scales) = scales {
        scales.finish::<V>(cell);
    }
}

fn channels_at_a_depth(method: &Winograd) -> usize {
    if matches!(method.factors, Factors::Pairs(_)) { 2 } else { 1 }
}

/// Copies these depths and lines of one tap, as `[depth][line][channel at that depth]`.
fn gather<V: Vector>(
    method: &Winograd,
    kernel: &[f32],
    tap: usize,
    [depths, lines]: [Range<usize>; 2],
    out: &mut [Line],
) {
    let (inputs, outputs) = (method.layer.input.channels, method.layer.output.channels);
    let (columns, each) =
        (lines.start * LANES..outputs.min(lines.end * LANES), channels_at_a_depth(method));
    // The reads are strided, so the hardware prefetcher cannot predict them.
    let ahead = DEPTHS * each * outputs;
    if each == 1 && columns.len() == lines.len() * LANES {
        let rows = kernel[(tap * inputs + depths.start) * outputs..].chunks(outputs);
        return V::enter(
            #[inline(always)]
            || {
                for (row, out) in rows.zip(out.chunks_exact_mut(lines.len())) {
                    for (line, out) in row[columns.clone()].as_chunks().0.iter().zip(out) {
                        prefetch(line.as_ptr().wrapping_add(ahead));
                        *out = V::load(&Line(*line)).line();
                    }
                }
            },
        );
    }
    for (depth, out) in depths.zip(out.chunks_mut(lines.len() * each)) {
        for half in 0..each {
            // A pair is made of the same lane of two lines that follow each other.
            let channel = (depth / LANES * each + half) * LANES + depth % LANES;
            let mut out = out[half..].iter_mut().step_by(each);
            if channel < inputs {
                let values = &kernel[(tap * inputs + channel) * outputs..][columns.clone()];
                let (whole, rest) = values.as_chunks();
                for (line, out) in whole.iter().zip(&mut out) {
                    out.0 = *line;
                }
                if let Some(out) = out.next() {
                    *out = Line::default();
                    out.0[..rest.len()].copy_from_slice(rest);
                }
            }
            out.for_each(|line| *line = Line::default());
        }
    }
}

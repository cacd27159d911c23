//! Takes a kernel to a method's points, laid out for the matrix product.

use std::ops::Range;

use rayon::prelude::*;

use super::method::{Factors, Winograd};
use crate::cpu::{
    conv::{
        layer::Timing,
        mix::{Kernel, Terms, mixer, to_rows_of_points},
    },
    matmul::{Cell, balanced::Scales},
    memory::with_scratch,
    simd::{LANES, Line, Vector, prefetch},
};

/// Input channels transformed together: few enough to stay in a cache, and enough that each
/// point gets a run of lines.
pub const DEPTHS: usize = LANES;

/// `kernel` is `(*window, in, out)`, and `packed` has the method's [lines](Winograd::kernel_lines).
pub fn pack<V: Vector>(method: &Winograd, kernel: &[f32], packed: &mut [Line]) {
    let (packing, scales) = (method.packing::<V>(), scales::<V>(method, kernel));
    let (cells, end) = packed.split_at_mut(packing.size());
    end.copy_from_slice(scales.as_ref().map_or(&[], |scales| &scales.depths));
    packing.cells(cells).for_each(|cell| {
        with_scratch(scratch_lengths(method, cell.lines.len()), |scratch| {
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
pub fn taps(method: &Winograd) -> Range<usize> {
    let area = method.tiling.scheme().kernel.columns.pow(2);
    match method.layer.time {
        Timing::Apart => 0..area,
        Timing::Taps { skipped, .. } => skipped * area..3 * area,
        Timing::Tile(_) => 0..3 * area,
    }
}

/// The parts of the working memory that a cell of `width` lines needs.
fn scratch_lengths(method: &Winograd, width: usize) -> [usize; 3] {
    let size = method.tiling.scheme().kernel.columns;
    [taps(method).len(), method.layer.time_points() * size * size, method.points()]
        .map(|runs| runs * DEPTHS * width * channels_at_a_depth(method))
}

fn pack_cell<V: Vector>(
    method: &Winograd,
    kernel: &[f32],
    scales: Option<&Scales>,
    cell: Cell,
    [gathered, planes, whole]: [&mut [Line]; 3],
) {
    let (size, points) = (method.tiling.scheme().kernel.columns, method.tiling.points());
    let (times, area) = (method.layer.time_points(), size * size);
    let head = method.packing::<V>().head;
    for first in cell.depths.clone().step_by(DEPTHS) {
        let depths = first..cell.depths.end.min(first + DEPTHS);
        let run = depths.len() * cell.lines.len() * channels_at_a_depth(method);
        let planes = &mut planes[..times * area * run];
        let part = [depths, cell.lines.clone()];
        gather_planes::<V>(method, (kernel, scales), taps(method), part, gathered, planes);
        let start = (head + first - cell.depths.start) * cell.lines.len();
        let stride = times * cell.stride;
        for (time, plane) in planes.chunks(area * run).enumerate() {
            let out = &mut cell.out[start + time * cell.stride..];
            let Factors::Pairs(unit) = method.factors else {
                to_rows_of_points::<V>(method.tiling, plane, 0..points, out, stride);
                continue;
            };
            to_rows_of_points::<V>(method.tiling, plane, 0..points, whole, run);
            for (point, lines) in whole.chunks(run).take(method.points()).enumerate() {
                unit.round(std::iter::once(lines), &mut out[point * stride..], 1);
            }
        }
    }
    if let Some(scales) = scales {
        scales.finish::<V>(cell);
    }
}

/// Fills `out` with [`DEPTHS`] depths at most and these lines of each of the `taps`, over their scales.
/// If the frames are a tile, the taps are first `gathered`, and `out` has them at its points in time.
pub fn gather_planes<V: Vector>(
    method: &Winograd,
    (kernel, scales): (&[f32], Option<&Scales>),
    taps: Range<usize>,
    [depths, lines]: [Range<usize>; 2],
    gathered: &mut [Line],
    out: &mut [Line],
) {
    let run = depths.len() * lines.len() * channels_at_a_depth(method);
    let fill = |out: &mut [Line]| {
        for (tap, out) in taps.clone().zip(out.chunks_mut(run)) {
            gather::<V>(method, kernel, tap, [depths.clone(), lines.clone()], out);
        }
        if let Some(scales) = scales {
            scales.divide::<V>(depths.clone(), &lines, out);
        }
    };
    let Timing::Tile(tiling) = method.layer.time else { return fill(out) };
    let plane = taps.len() / 3 * run;
    fill(&mut gathered[..3 * plane]);
    let terms = Terms::new(plane, 0);
    mixer::<V, Kernel>(tiling)(gathered, &terms, out, &terms, [1, plane]);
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

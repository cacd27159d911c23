//! Rounds a kernel to bfloat16, and lays it out in the order that the products read it.

use std::array;

use rayon::prelude::*;

use super::{axis::Tap, method::Direct};
use crate::cpu::{
    bf16::{PANEL_LINES, RUN, Square, pack_square},
    conv::layer::{Layer, Timing},
    simd::{LANES, Line, Vector, prefetch},
};

/// One step of a panel: a run of the input channels, of a weighted sum of the kernel's taps.
struct Step {
    /// Which of the panel's steps it is.
    index: usize,
    run: usize,
    terms: Vec<(usize, f32)>,
}

/// `kernel` is `(*window, in, out)`, and `packed` has the method's `kernel_lines`.
pub fn pack<V: Vector>(method: &Direct, kernel: &[f32], packed: &mut [Line]) {
    let steps = steps(method);
    packed.par_chunks_mut(method.panel_lines()).enumerate().for_each(|(panel, out)| {
        for step in &steps {
            let out = &mut out[step.index * RUN..][..RUN];
            V::enter(
                #[inline(always)]
                || {
                    pack_square(
                        method.unit,
                        out,
                        #[inline(always)]
                        |square| gather::<V>(&method.layer, kernel, step, panel, square),
                    )
                },
            );
        }
    });
}

fn steps(method: &Direct) -> Vec<Step> {
    let (layer, mut steps) = (&method.layer, Vec::new());
    let size = layer.window.kernel_size();
    let along_time = |point: usize| match layer.time {
        Timing::Apart => [1.0, 0.0, 0.0],
        Timing::Taps { skipped, .. } => array::from_fn(|tap| f32::from(tap == skipped + point)),
        Timing::Tile(tiling) => array::from_fn(|tap| tiling.scheme().kernel.entries[point][tap]),
    };
    let terms = |point, [down, across]: [Tap; 2]| {
        let time = along_time(point);
        let term = |[t, y, x]: [usize; 3]| {
            ((t * size + y) * size + x, time[t] * down.factors[y] * across.factors[x])
        };
        (0..27).map(|i| term([i / 9, i / 3 % 3, i % 3])).filter(|term| term.1 != 0.0).collect()
    };
    for taps in method.sums() {
        for point in 0..layer.time_points() {
            for run in 0..method.runs() {
                for &tap in &taps {
                    steps.push(Step { index: steps.len(), run, terms: terms(point, tap) });
                }
            }
        }
    }
    // The steps of one run read the same rows of the kernel, which then come from a cache.
    steps.sort_by_key(|step| step.run);
    steps
}

#[inline(always)]
fn gather<V: Vector>(
    layer: &Layer,
    kernel: &[f32],
    step: &Step,
    panel: usize,
    square: &mut Square,
) {
    let (inputs, outputs) = (layer.input.channels, layer.output.channels);
    let first = step.run * RUN;
    let columns = panel * RUN..outputs.min((panel + 1) * RUN);
    for &(tap, factor) in &step.terms {
        for depth in 0..RUN.min(inputs - first) {
            let row = &kernel[(tap * inputs + first + depth) * outputs..][columns.clone()];
            let mut filled_up = [0.0; RUN];
            let row = row.first_chunk().unwrap_or_else(|| {
                filled_up[..row.len()].copy_from_slice(row);
                &filled_up
            });
            for half in 0..PANEL_LINES {
                let (values, sum) = (&row.as_chunks::<LANES>().0[half], square.line(depth, half));
                // The reads are strided, so the hardware prefetcher cannot predict them.
                prefetch(values.as_ptr().wrapping_add(RUN * outputs));
                *sum = V::load(&Line(*values)).mul_add(V::splat(factor), V::load(sum)).line();
            }
        }
    }
}

//! Takes a kernel to a method's points, laid out for the matrix product.

use rayon::prelude::*;

use super::method::Winograd;
use crate::cpu::{
    conv::{
        layer::Timing,
        mix::{Role, Terms, mixer},
    },
    matmul::Cell,
    memory::with_scratch,
    simd::{LANES, Line, Vector, floats_mut, prefetch},
};

/// Input channels transformed together: few enough to stay in a cache, and enough that each
/// point gets a run of lines.
const DEPTHS: usize = 16;

/// `kernel` is `(*window, in, out)`, and `packed` has the size of the method's packing.
pub fn pack<V: Vector>(method: &Winograd, kernel: &[f32], packed: &mut [Line]) {
    method.packing::<V>().cells(packed).for_each(|cell| pack_cell::<V>(method, kernel, cell));
}

fn pack_cell<V: Vector>(method: &Winograd, kernel: &[f32], cell: Cell) {
    let (inputs, outputs) = (method.layer.input.channels, method.layer.output.channels);
    let (size, points) = (method.tiling.scheme().kernel.columns, method.tiling.points());
    let (times, area) = (method.layer.time_points(), size * size);
    let taps = match method.layer.time {
        Timing::Apart => 0..area,
        Timing::Taps { skipped, .. } => skipped * area..3 * area,
        Timing::Tile(_) => 0..3 * area,
    };
    let channels = cell.lines.start * LANES..outputs.min(cell.lines.end * LANES);
    let (width, mix) = (cell.lines.len(), mixer::<V>(method.tiling, Role::Kernel));
    let most = DEPTHS * width;
    let lengths = [taps.len() * most, times * area * most, points * size * most];
    with_scratch(lengths, |[gathered, timed, tall]| {
        for first in cell.depths.clone().step_by(DEPTHS) {
            let depths = first..cell.depths.end.min(first + DEPTHS);
            let run = depths.len() * width;
            let rows = taps.clone().flat_map(|tap| depths.clone().map(move |c| tap * inputs + c));
            for (row, out) in rows.zip(gathered.chunks_mut(width)) {
                let values = &kernel[row * outputs..][channels.clone()];
                // These are a line or a few from each row, so the processor cannot guess the next.
                for line in 0..width {
                    prefetch(values.as_ptr().wrapping_add(DEPTHS * outputs + line * LANES));
                }
                let (whole, rest) = values.as_chunks();
                out.iter_mut().zip(whole).for_each(|(out, line)| out.0 = *line);
                if !rest.is_empty() {
                    out[whole.len()] = Line::default();
                    floats_mut(&mut out[whole.len()..])[..rest.len()].copy_from_slice(rest);
                }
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
                let out = &mut cell.out[time * cell.stride + (first - cell.depths.start) * width..];
                let to = Terms::new(times * cell.stride, points * times * cell.stride);
                mix(tall, &Terms::new(run, size * run), out, &to, [points, run]);
            }
        }
    });
}

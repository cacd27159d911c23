//! The gradient of a kernel, with as few multiplications as the convolution itself.
//!
//! At each point, the products are `inputs * kernel`, so the kernel's gradient there is the inputs
//! transposed times the products' gradient. The transposes of the scheme's matrices do the rest.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    method::Winograd,
    transform::{Points, TileTransform, scratch_lines, to_points},
};
use crate::cpu::{
    conv::{
        blocks::Patch,
        mix::{Role, Terms, mixer},
    },
    matmul::{Left, Right, multiply},
    memory::{Pool, with_scratch},
    simd::{LANES, Line, Vector, floats, lines_for},
    source::Source,
};

/// Tiles in one product, which is its depth: enough to hide the loading and storing of the sums.
const TILES: usize = 48;
/// Patches that one thread sums. It is fixed, so that the number of threads changes no bit.
const PATCHES: usize = 128;

/// The gradient as `(*window, in, out)`, from what the convolution read and its result's gradient.
pub fn kernel_gradient<V: Vector>(
    method: &Winograd,
    operands: [&Source; 2],
    pool: &Arc<Pool>,
) -> Vec<f32> {
    let matrix = method.layer.input.channels * lines_for(method.layer.output.channels);
    let of_patches = |patches: &[Patch]| {
        let mut sums = pool.take(method.points() * matrix);
        for (index, block) in patches.chunks(TILES.div_ceil(patches[0].tiles())).enumerate() {
            multiply_block::<V>(method, operands, block, &mut sums, index > 0);
        }
        from_points::<V>(method, &sums)
    };
    let patches = method.grid().patches(&method.layer, &(0..method.layer.output.height));
    let parts: Vec<_> = patches.par_chunks(PATCHES).map(of_patches).collect();
    parts.into_iter().reduce(add).expect("a tensor is never empty")
}

pub fn add(mut sums: Vec<f32>, terms: Vec<f32>) -> Vec<f32> {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    sums
}

fn multiply_block<V: Vector>(
    method: &Winograd,
    operands: [&Source; 2],
    block: &[Patch],
    sums: &mut [Line],
    accumulate: bool,
) {
    let tiles: usize = block.iter().map(Patch::tiles).sum();
    let lines = operands.map(Source::lines);
    let (slots, points) = (lines.map(|lines| (tiles * lines) | 1), method.points());
    let lengths =
        [points * slots[0], points * slots[1], scratch_lines(method, lines[0].max(lines[1]))];
    let transforms =
        [TileTransform::of_inputs::<V>(method), TileTransform::of_gradients::<V>(method)];
    with_scratch(lengths, |[inputs, gradients, scratch]| {
        for (operand, out) in [&mut *inputs, &mut *gradients].into_iter().enumerate() {
            let mut start = 0;
            for patch in block {
                let out = Points { lines: &mut out[start..], stride: slots[operand] };
                to_points::<V>(
                    &transforms[operand],
                    operands[operand],
                    patch.picture,
                    patch,
                    scratch,
                    out,
                );
                start += patch.tiles() * lines[operand];
            }
        }
        let rows = method.layer.input.channels;
        for (point, sums) in sums.chunks_mut(rows * lines[1]).enumerate() {
            let values = floats(&inputs[point * slots[0]..]);
            let left = Left::strided(values, rows, [1, lines[0] * LANES]);
            let right = Right::plain::<V>(&gradients[point * slots[1]..], tiles, lines[1]);
            multiply::<V>(left, right, sums, accumulate);
        }
    });
}

/// From `[point][in][line]` to the taps, an input channel at a time.
fn from_points<V: Vector>(method: &Winograd, sums: &[Line]) -> Vec<f32> {
    let (inputs, outputs) = (method.layer.input.channels, method.layer.output.channels);
    let (size, points) = (method.tiling.scheme().kernel.columns, method.tiling.points());
    let (lines, mix) = (lines_for(outputs), mixer::<V>(method.tiling, Role::KernelBack));
    let from = Terms::new(points * inputs * lines, inputs * lines);
    let (to_wide, of_wide) = (Terms::new(points * lines, lines), Terms::new(lines, points * lines));
    let to_taps = Terms::new(lines, size * lines);
    let mut kernel = vec![0.0; size * size * inputs * outputs];
    with_scratch([size * points * lines, size * size * lines], |[wide, taps]| {
        for input in 0..inputs {
            mix(&sums[input * lines..], &from, wide, &to_wide, [points, lines]);
            mix(wide, &of_wide, taps, &to_taps, [size, lines]);
            for (tap, values) in taps.chunks(lines).enumerate() {
                let place = &mut kernel[(tap * inputs + input) * outputs..][..outputs];
                place.copy_from_slice(&floats(values)[..outputs]);
            }
        }
    });
    kernel
}

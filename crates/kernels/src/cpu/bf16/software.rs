//! What the bfloat16 instructions compute, in plain Rust. It differs from them only in the order of
//! the additions, and in keeping subnormal numbers.

use std::array;

use super::{Product, STRIP};
use crate::cpu::simd::Line;

/// The upper half of a float's bits, rounded to the nearest, ties to even.
fn round(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() {
        // Setting the quiet bit keeps a NaN from turning into an infinity.
        return bits >> 16 | 0x40;
    }
    (bits + 0x7fff + (bits >> 16 & 1)) >> 16
}

pub fn pair(low: &Line, high: &Line) -> Line {
    Line(array::from_fn(|i| f32::from_bits(round(low.0[i]) | round(high.0[i]) << 16)))
}

fn unpair(pair: f32) -> [f32; 2] {
    [f32::from_bits(pair.to_bits() << 16), f32::from_bits(pair.to_bits() & 0xffff_0000)]
}

pub fn multiply(product: Product, out: &mut [Line], stride: usize) {
    let mut sums = [[Line::default(); 2]; 2 * STRIP];
    product.for_each_step(|strips, halves| {
        for (row, sums) in strips.into_iter().flatten().zip(&mut sums) {
            for (half, sums) in halves.into_iter().zip(sums) {
                for (left, rights) in row.0.map(unpair).into_iter().zip(half) {
                    for (sum, right) in sums.0.iter_mut().zip(rights.0.map(unpair)) {
                        *sum += left[0] * right[0] + left[1] * right[1];
                    }
                }
            }
        }
    });
    for (row, sums) in out.chunks_mut(stride).zip(sums) {
        row[..2].copy_from_slice(&sums);
    }
}

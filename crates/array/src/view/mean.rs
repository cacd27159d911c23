//! The weighted mean of several arrays.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use splashdown_base::Result;

use super::cast::{BATCH, round};
use crate::dtype::{DType, nonfinite};
use crate::simd::vectorized;
use crate::source::LazyArray;

impl LazyArray {
    /// The mean of `inputs`, each with its weight, summed in `float64` in their order and rounded
    /// once to `dtype`. They are all real or all complex, as `dtype` is, and the weights add up to
    /// more than zero. `not_finite` counts the NaN and Inf that are read from the result.
    pub fn mean(
        inputs: Vec<(LazyArray, f64)>,
        dtype: DType,
        not_finite: Arc<AtomicU64>,
    ) -> Result<LazyArray> {
        // Scaling the weights by a power of two is exact, and keeps the sum from overflowing.
        let magnitude: f64 = inputs.iter().map(|(_, weight)| weight.abs()).sum();
        let scale = 2f64.powi(-magnitude.log2().ceil() as i32);
        let terms: Vec<_> =
            inputs.iter().map(|(it, weight)| (it.dtype.part(), weight * scale)).collect();
        let (total, part): (f64, _) = (terms.iter().map(|(_, weight)| weight).sum(), dtype.part());

        let arrays = inputs.into_iter().map(|(array, _)| array).collect();
        LazyArray::zip(arrays, dtype, move |_, inputs, out| {
            let (mut sums, mut values) = ([0.0; BATCH], [0.0; BATCH]);
            for (batch, out) in out.chunks_mut(BATCH * part.size()).enumerate() {
                let count = out.len() / part.size();
                let (sums, values) = (&mut sums[..count], &mut values[..count]);
                // The sums start at -0.0, because starting at 0.0 would turn a mean of -0.0 into
                // 0.0.
                sums.fill(-0.0);
                for (bytes, &(from, weight)) in inputs.iter().zip(&terms) {
                    let bytes = &bytes[batch * BATCH * from.size()..][..count * from.size()];
                    // The two usual types are added as they are decoded, which saves a pass.
                    match from {
                        DType::BF16 => add(sums, weight, bytes, |bits| {
                            f32::from_bits(u32::from(u16::from_le_bytes(bits)) << 16).into()
                        }),
                        DType::F32 => {
                            add(sums, weight, bytes, |bits| f32::from_le_bytes(bits).into())
                        }
                        _ => {
                            from.decode_f64(bytes, values);
                            add(sums, weight, bytemuck::cast_slice(values), f64::from_ne_bytes);
                        }
                    }
                }
                vectorized(
                    #[inline(always)]
                    || {
                        for sum in sums.iter_mut() {
                            *sum /= total;
                        }
                    },
                );
                round(sums, part, out);
            }
            let (nan, infinite) = nonfinite::count(dtype, out);
            not_finite.fetch_add(nan + infinite, Relaxed);
            Ok(())
        })
    }
}

/// Adds `weight` times each element's `value` to its sum.
fn add<const N: usize>(
    sums: &mut [f64],
    weight: f64,
    bytes: &[u8],
    value: impl Fn([u8; N]) -> f64,
) {
    vectorized(
        #[inline(always)]
        || {
            for (sum, &element) in sums.iter_mut().zip(bytes.as_chunks().0) {
                *sum += weight * value(element);
            }
        },
    );
}

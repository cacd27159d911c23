//! Casts and arithmetic. Each rounds to nearest with ties to even, as ml_dtypes does.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use splashdown_base::Error;

use super::float8;
use crate::dtype::{DType, Number, float16, nonfinite};
use crate::simd::vectorized;
use crate::source::LazyArray;

/// Elements are converted this many at a time, so that they stay in the L1 cache.
pub(super) const BATCH: usize = 2048;

/// A step of arithmetic on each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// Multiplies by the number.
    Scale(f64),
    /// Divides by the number.
    Divide(f64),
    /// Adds the number.
    Add(f64),
}

impl Arithmetic {
    #[inline(always)]
    fn single(self, x: f32) -> f32 {
        match self {
            Arithmetic::Scale(factor) => x * factor as f32,
            Arithmetic::Divide(divisor) => x / divisor as f32,
            Arithmetic::Add(term) => x + term as f32,
        }
    }

    #[inline(always)]
    fn double(self, x: f64) -> f64 {
        match self {
            Arithmetic::Scale(factor) => x * factor,
            Arithmetic::Divide(divisor) => x / divisor,
            Arithmetic::Add(term) => x + term,
        }
    }
}

/// `array` after each step of `chain`, rounded once to `to`. `overflows` counts the finite values
/// that the type cannot hold.
///
/// A lone step that keeps the type computes in `float32`, as NumPy, PyTorch and JAX do, so that it
/// gives their bits. Anything longer computes in `float64`.
pub fn computed(
    array: &LazyArray,
    chain: Vec<Arithmetic>,
    to: DType,
    overflows: Arc<AtomicU64>,
) -> LazyArray {
    let from = array.dtype;
    let in_doubles = from == DType::F64 || chain.len() + usize::from(from != to) > 1;
    array.map(to, move |bytes, out| {
        let (mut singles, mut doubles, mut clamped) = ([0f32; BATCH], [0f64; BATCH], 0);
        for (bytes, out) in bytes.chunks(BATCH * from.size()).zip(out.chunks_mut(BATCH * to.size()))
        {
            let count = bytes.len() / from.size();
            let (singles, doubles) = (&mut singles[..count], &mut doubles[..count]);
            vectorized(
                #[inline(always)]
                || {
                    if in_doubles {
                        from.decode_f64(bytes, doubles);
                        for step in &chain {
                            doubles.iter_mut().for_each(|x| *x = step.double(*x));
                        }
                        if to == DType::F64 {
                            return out.copy_from_slice(bytemuck::cast_slice(doubles));
                        }
                        for (single, &x) in singles.iter_mut().zip(&*doubles) {
                            *single = narrow(x, to);
                        }
                    } else {
                        from.decode_f32(bytes, singles);
                        for step in &chain {
                            singles.iter_mut().for_each(|x| *x = step.single(*x));
                        }
                    }
                    encode(singles, to, out);
                },
            );
            if to == DType::F4E2M1Fn {
                clamped += singles.iter().filter(|x| x.abs() >= 7.0 || x.is_nan()).count() as u64;
            }
        }
        let count_nonfinite = |dtype, bytes| {
            let (nan, infinite) = nonfinite::count(dtype, bytes);
            nan + infinite
        };
        let after = count_nonfinite(to, out);
        let overflowed =
            if after > 0 { after.saturating_sub(count_nonfinite(from, bytes)) } else { 0 };
        overflows.fetch_add(overflowed + clamped, Relaxed);
        Ok(())
    })
}

/// Rounds up to [`BATCH`] `values` once to the real floating-point type `dtype`.
pub(super) fn round(values: &[f64], dtype: DType, out: &mut [u8]) {
    if dtype == DType::F64 {
        return out.copy_from_slice(bytemuck::cast_slice(values));
    }
    let singles = &mut [0f32; BATCH][..values.len()];
    vectorized(
        #[inline(always)]
        || {
            for (single, &x) in singles.iter_mut().zip(values) {
                *single = narrow(x, dtype);
            }
            encode(singles, dtype, out);
        },
    );
}

/// Casts `array` to `to`, or returns `None` if that cast is not supported. Floats are rounded, and
/// `overflows` counts as for [`computed`]. Reading fails for a value that does not fit an integer
/// type or `bool`.
pub fn converted(array: &LazyArray, to: DType, overflows: Arc<AtomicU64>) -> Option<LazyArray> {
    let from = array.dtype;
    if from == to {
        return Some(array.clone());
    }
    if from.is_complex() || to.is_complex() {
        return None;
    }
    if from.is_float() && to.is_float() {
        return Some(computed(array, Vec::new(), to, overflows));
    }
    if to.is_float() {
        let doubles = array.map(DType::F64, move |bytes, out| {
            from.decode_f64(bytes, bytemuck::cast_slice_mut(out));
            Ok(())
        });
        return converted(&doubles, to, overflows);
    }
    // Integers of less than a byte have no code, and their spare bits would not be zero.
    to.numpy_code()?;
    Some(array.map(to, move |bytes, out| {
        for (element, out) in bytes.chunks(from.size()).zip(out.chunks_mut(to.size())) {
            let value = as_integer(from.number(element));
            out.copy_from_slice(&value.unwrap_or(0).to_le_bytes()[..to.size()]);
            if value.is_none() || as_integer(to.number(out)) != value {
                let cause = format!("one of its values does not fit {to}, to which it is cast");
                return Err(Error::invalid(cause));
            }
        }
        Ok(())
    }))
}

fn as_integer(number: Number) -> Option<i128> {
    match number {
        Number::Bool(truth) => Some(truth.into()),
        Number::Int(integer) => Some(integer),
        Number::Float(float) => (float.fract() == 0.0).then_some(float as i128),
        Number::Complex(..) => None,
    }
}

/// The `f32` that rounds to `dtype` as `x` itself would. Rounding twice goes wrong only if the
/// first result lands on a tie of the second, and an inexact result whose last bit is set cannot do
/// that.
#[inline(always)]
fn narrow(x: f64, dtype: DType) -> f32 {
    let nearest = x as f32;
    // There is no branch, so that it vectorises.
    let is_inexact = (dtype != DType::F32) & (f64::from(nearest) != x) & nearest.is_finite();
    let is_too_large = is_inexact & (f64::from(nearest).abs() > x.abs());
    f32::from_bits((nearest.to_bits() - u32::from(is_too_large)) | u32::from(is_inexact))
}

#[inline(always)]
fn encode(values: &[f32], dtype: DType, out: &mut [u8]) {
    match dtype {
        DType::F64 => {
            let pairs = out.as_chunks_mut().0.iter_mut().zip(values);
            pairs.for_each(|(out, &x)| *out = f64::from(x).to_le_bytes());
        }
        DType::F32 => out.copy_from_slice(bytemuck::cast_slice(values)),
        DType::BF16 => {
            let pairs = out.as_chunks_mut().0.iter_mut().zip(values);
            pairs.for_each(|(out, &x)| *out = bfloat16(x).to_le_bytes());
        }
        DType::F16 => float16::encode(values, out),
        _ => float8::encode(values, dtype, out),
    }
}

/// Rounds to `bfloat16` without a branch, so that the loop vectorises. Every NaN becomes the quiet
/// one of its sign.
#[inline(always)]
fn bfloat16(x: f32) -> u16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if x.is_nan() { bits & 0x8000_0000 | 0x7fc0_0000 } else { rounded } >> 16) as u16
}

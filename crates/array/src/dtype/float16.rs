//! Converts between `float16` and `float32` in bulk.
//!
//! On x86-64, the `half` crate makes a call for every eight values, which costs more than converting
//! them. So there it gets only the last few.

use half::{f16, slice::HalfFloatSliceExt};

/// How many values go through `half` at a time, in a buffer that is aligned as it needs.
const BATCH: usize = 256;

/// Widens the values in `bytes`, for which `out` has room.
pub(crate) fn decode(bytes: &[u8], out: &mut [f32]) {
    let done = x86::decode(bytes, out);
    for (bytes, out) in bytes[2 * done..].chunks(2 * BATCH).zip(out[done..].chunks_mut(BATCH)) {
        let halves = &mut [f16::ZERO; BATCH][..out.len()];
        bytemuck::cast_slice_mut(halves.reinterpret_cast_mut()).copy_from_slice(bytes);
        halves.convert_to_f32_slice(out);
    }
}

/// Rounds `values` to nearest, with ties to even.
pub(crate) fn encode(values: &[f32], out: &mut [u8]) {
    let done = x86::encode(values, out);
    for (values, out) in values[done..].chunks(BATCH).zip(out[2 * done..].chunks_mut(2 * BATCH)) {
        let halves = &mut [f16::ZERO; BATCH][..values.len()];
        halves.convert_from_f32_slice(values);
        out.copy_from_slice(bytemuck::cast_slice(halves.reinterpret_cast()));
    }
}

/// Each function returns how many values it has converted.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    pub fn decode(bytes: &[u8], out: &mut [f32]) -> usize {
        #[target_feature(enable = "f16c")]
        fn with_f16c(bytes: &[[u8; 16]], out: &mut [[f32; 8]]) -> usize {
            for (out, &halves) in out.iter_mut().zip(bytes) {
                *out = cast(_mm256_cvtph_ps(cast(halves)));
            }
            8 * out.len()
        }
        match is_x86_feature_detected!("f16c") {
            // SAFETY: the processor has F16C, as was just checked.
            true => unsafe { with_f16c(bytes.as_chunks().0, out.as_chunks_mut().0) },
            false => 0,
        }
    }

    pub fn encode(values: &[f32], out: &mut [u8]) -> usize {
        #[target_feature(enable = "f16c")]
        fn with_f16c(values: &[[f32; 8]], out: &mut [[u8; 16]]) -> usize {
            for (out, &singles) in out.iter_mut().zip(values) {
                *out = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(singles)));
            }
            8 * values.len()
        }
        match is_x86_feature_detected!("f16c") {
            // SAFETY: the processor has F16C, as was just checked.
            true => unsafe { with_f16c(values.as_chunks().0, out.as_chunks_mut().0) },
            false => 0,
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod x86 {
    pub fn decode(_: &[u8], _: &mut [f32]) -> usize {
        0
    }

    pub fn encode(_: &[f32], _: &mut [u8]) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_and_tie_converts_as_one_alone_does() {
        // The count is odd, so that some values are left over.
        let bytes: Vec<u8> = (1..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        let mut values = vec![0.0; bytes.len() / 2];
        decode(&bytes, &mut values);
        for (bits, value) in (1..=u16::MAX).zip(&values) {
            assert_eq!(value.to_bits(), f16::from_bits(bits).to_f32_const().to_bits());
        }
        let around = |x: &f32| [0, 0x1000, 0x1001].map(|low| f32::from_bits(x.to_bits() | low));
        let values: Vec<f32> = values.iter().flat_map(around).collect();
        let mut bytes = vec![0; 2 * values.len()];
        encode(&values, &mut bytes);
        for (&value, code) in values.iter().zip(bytes.as_chunks().0) {
            assert_eq!(*code, f16::from_f32_const(value).to_le_bytes(), "{value:e}");
        }
    }
}

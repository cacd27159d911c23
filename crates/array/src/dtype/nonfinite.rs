//! Counts NaN and Inf as fast as memory is read, so that counting does not slow `verify`.

use super::DType;
use crate::simd::vectorized;

/// Defines a function that counts NaN and Inf in IEEE-like floats held as `$bits`.
macro_rules! counter {
    ($name:ident, $bits:ty) => {
        fn $name(bytes: &[u8], infinity: $bits) -> (u64, u64) {
            let magnitudes = || {
                let elements = bytes.as_chunks().0.iter();
                elements.map(|&element| <$bits>::from_le_bytes(element) & <$bits>::MAX)
            };
            // Adding `carry` sets the sign bit only for infinity and NaN. So one pass that
            // vectorises well shows that there are none, which is nearly always so, and only
            // otherwise are they counted.
            let carry = <$bits>::MAX - infinity + 1;
            let signs = vectorized(
                #[inline(always)]
                || magnitudes().fold(0, |any, magnitude| any | magnitude.wrapping_add(carry)),
            );
            if signs >= 0 {
                return (0, 0);
            }
            let nan = magnitudes().filter(|&magnitude| magnitude > infinity).count();
            (nan as u64, magnitudes().filter(|&magnitude| magnitude == infinity).count() as u64)
        }
    };
}

counter!(count_16, i16);
counter!(count_32, i32);
counter!(count_64, i64);

/// Counts NaN and Inf in floats of one byte, which has these `values`.
fn count_8(bytes: &[u8], values: &[f32; 256]) -> (u64, u64) {
    // With the sign bit set, where both signs have them, the codes that are not finite form a range.
    let sign = if values[0x7f].is_finite() { 0 } else { 0x80 };
    let mut codes = (sign..=u8::MAX).filter(|&code| !values[usize::from(code)].is_finite());
    let Some(first) = codes.next() else { return (0, 0) };
    let nearest = vectorized(
        #[inline(always)]
        || bytes.iter().fold(u8::MAX, |least, byte| least.min((byte | sign).wrapping_sub(first))),
    );
    if nearest > codes.next_back().unwrap_or(first) - first {
        return (0, 0);
    }
    bytes.iter().map(|&byte| values[usize::from(byte)]).fold((0, 0), |(nan, infinite), value| {
        (nan + u64::from(value.is_nan()), infinite + u64::from(value.is_infinite()))
    })
}

/// How many numbers in `bytes` are NaN, and how many are infinite.
pub fn count(dtype: DType, bytes: &[u8]) -> (u64, u64) {
    match dtype.part() {
        DType::F16 => count_16(bytes, 0x7c00),
        DType::BF16 => count_16(bytes, 0x7f80),
        DType::F32 => count_32(bytes, 0x7f80 << 16),
        DType::F64 => count_64(bytes, 0x7ff0 << 48),
        narrow if narrow.is_float() => count_8(bytes, narrow.byte_values()),
        _ => (0, 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_agree_with_decoding() {
        let mut rng = fastrand::Rng::with_seed(3);
        for &dtype in DType::ALL {
            for _ in 0..300 {
                // Bytes that make NaN, infinity and their neighbours likely.
                let byte = |_| rng.choice([0, 0, 0, 0x7b, 0x7c, 0x7f, 0x80, 0xf0, 0xff]).unwrap();
                let bytes: Vec<u8> = (0..3 * dtype.size()).map(byte).collect();
                let mut values = vec![0.0; bytes.len() / dtype.part().size()];
                dtype.decode_f64(&bytes, &mut values);
                let slow =
                    |test: fn(f64) -> bool| values.iter().filter(|&&v| test(v)).count() as u64;
                assert_eq!(count(dtype, &bytes), (slow(f64::is_nan), slow(f64::is_infinite)));
            }
        }
    }
}

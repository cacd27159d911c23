//! Rounding to the floats of one byte, as ml_dtypes does, without a branch or a table.

use std::sync::OnceLock;

use microfloat as micro;

use crate::dtype::DType;

/// The bits of an `f32`'s fraction, and the bias of its exponent.
const FRACTION_BITS: u32 = 23;
const BIAS: u32 = 127;

/// Writes the code of each of `values` to `out`.
#[inline(always)]
pub(super) fn encode(values: &[f32], dtype: DType, out: &mut [u8]) {
    static FORMATS: [OnceLock<Format>; DType::ALL.len()] =
        [const { OnceLock::new() }; DType::ALL.len()];
    // This type is only an exponent, with no sign, zero or fraction. It holds scales, which are few.
    if dtype == DType::F8E8M0Fnu {
        return out.iter_mut().zip(values).for_each(|(out, &x)| *out = code_of(x, dtype));
    }
    let format = *FORMATS[dtype as usize].get_or_init(|| Format::of(dtype));
    for (out, &x) in out.iter_mut().zip(values) {
        *out = format.code(x);
    }
}

/// The layout of a type, and its special codes. Each pair is for a positive and a negative number.
#[derive(Clone, Copy)]
struct Format {
    /// How many bits of an `f32`'s fraction it lacks.
    dropped: u32,
    bias: u32,
    sign: u32,
    /// The code of the largest finite number.
    largest: u32,
    negative_zero: u32,
    overflow: [u32; 2],
    nan: [u32; 2],
}

impl Format {
    fn of(dtype: DType) -> Format {
        let code = |x: f32| u32::from(code_of(x, dtype));
        let fraction_bits = (code(2.0) - code(1.0)).ilog2();
        let sign = code(-1.0) - code(1.0);
        let largest = (0..sign).rfind(|&code| dtype.byte_values()[code as usize].is_finite());
        Format {
            dropped: FRACTION_BITS - fraction_bits,
            bias: code(1.0) >> fraction_bits,
            sign,
            largest: largest.expect("zero is finite"),
            negative_zero: code(-0.0),
            overflow: [f32::INFINITY, f32::NEG_INFINITY].map(code),
            nan: [f32::NAN, -f32::NAN].map(code),
        }
    }

    #[inline(always)]
    fn code(self, x: f32) -> u8 {
        let bits = x.abs().to_bits();
        let to_even = (1 << (self.dropped - 1)) - 1 + (bits >> self.dropped & 1);
        let rebias = (BIAS - self.bias) << FRACTION_BITS;
        let normal = (bits + to_even).wrapping_sub(rebias) >> self.dropped;
        // The last bit of this number is the smallest subnormal, so adding it does the rounding.
        let anchor = rebias + ((1 + self.dropped) << FRACTION_BITS);
        let subnormal = (x.abs() + f32::from_bits(anchor)).to_bits().wrapping_sub(anchor);
        let magnitude = if bits < rebias + (1 << FRACTION_BITS) { subnormal } else { normal };

        let pick = |[plus, minus]: [u32; 2]| if x.is_sign_negative() { minus } else { plus };
        let sign = pick([0, if magnitude == 0 { self.negative_zero } else { self.sign }]);
        let number = if magnitude > self.largest { pick(self.overflow) } else { magnitude | sign };
        (if x.is_nan() { pick(self.nan) } else { number }) as u8
    }
}

/// The code of one number, the slow way.
fn code_of(x: f32, dtype: DType) -> u8 {
    match dtype {
        // microfloat differs from ml_dtypes in three edge cases.
        DType::F4E2M1Fn if x.is_nan() => u8::from(x.is_sign_positive()) << 3,
        DType::F8E4M3Fn if x.abs() == 464.0 => {
            micro::f8e4m3fn::from_f32(448f32.copysign(x)).to_bits()
        }
        DType::F8E8M0Fnu if x >= 1.5 * 2f32.powi(127) => u8::MAX,

        DType::F4E2M1Fn => micro::f4e2m1fn::from_f32(x).to_bits(),
        DType::F8E3M4 => micro::f8e3m4::from_f32(x).to_bits(),
        DType::F8E4M3 => micro::f8e4m3::from_f32(x).to_bits(),
        DType::F8E4M3Fn => micro::f8e4m3fn::from_f32(x).to_bits(),
        DType::F8E4M3Fnuz => micro::f8e4m3fnuz::from_f32(x).to_bits(),
        DType::F8E4M3B11Fnuz => micro::f8e4m3b11fnuz::from_f32(x).to_bits(),
        DType::F8E5M2 => micro::f8e5m2::from_f32(x).to_bits(),
        DType::F8E5M2Fnuz => micro::f8e5m2fnuz::from_f32(x).to_bits(),
        DType::F8E8M0Fnu => micro::f8e8m0fnu::from_f32(x).to_bits(),
        other => unreachable!("{other} is no float of one byte"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tie_and_its_neighbours_round_as_the_slow_way_does() {
        let around = |top: u32| [0, 1, 0xffff].map(|low| f32::from_bits(top << 16 | low));
        let values: Vec<f32> = (0..1 << 16).flat_map(around).collect();
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_float() && dtype.size() == 1) {
            let mut codes = vec![0; values.len()];
            encode(&values, dtype, &mut codes);
            for (&x, code) in values.iter().zip(codes) {
                // The slow way is only asked about numbers whose last set bit stands for the rest.
                let sticky = (x.to_bits() >> 16 | u32::from(x.to_bits() as u16 != 0)) << 16;
                assert_eq!(code, code_of(f32::from_bits(sticky), dtype), "{x:e} as {dtype}");
            }
        }
    }
}

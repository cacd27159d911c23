//! The element that stands for chunks that are not stored.

use base64::{Engine, prelude::BASE64_STANDARD};
use half::{bf16, f16};
use serde_json::Value;
use splashdown_array::DType;
use splashdown_base::{Error, Result};

/// The bytes of the element that `json` spells, in the order in which chunks hold them.
pub(super) fn parse(json: &Value, dtype: DType, big_endian: bool) -> Result<Vec<u8>> {
    let part = |json| {
        let mut bytes = real(json, dtype.part())?;
        if big_endian {
            bytes.reverse();
        }
        Some(bytes)
    };
    let bytes = match json.as_array().map(Vec::as_slice) {
        Some([re, im]) if dtype.is_complex() => {
            part(re).zip(part(im)).map(|(re, im)| [re, im].concat())
        }
        _ => part(json).filter(|_| !dtype.is_complex()),
    };
    bytes.ok_or_else(|| Error::damaged(format!("the fill value {json} is no {dtype}")))
}

fn real(json: &Value, dtype: DType) -> Option<Vec<u8>> {
    let low_bytes = |bits: u64| bits.to_le_bytes()[..dtype.size()].to_vec();
    let value = match json {
        Value::Bool(value) => f64::from(*value),
        Value::Number(number) => number.as_f64()?,
        Value::String(text) => match text.strip_prefix("0x") {
            Some(hex) => return u64::from_str_radix(hex, 16).ok().map(low_bytes),
            // Zarr v2 has the bytes in base64 for a type that it takes for raw data, as float4 is.
            None if text.ends_with('=') => {
                return BASE64_STANDARD.decode(text).ok().filter(|raw| raw.len() == dtype.size());
            }
            // Python's bare `NaN` reaches here with a NUL before it.
            None => text.trim_start_matches('\0').parse().ok()?,
        },
        _ => return None,
    };
    let bits = match dtype {
        DType::F64 => value.to_bits(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F16 => f16::from_f64(value).to_bits().into(),
        DType::BF16 => bf16::from_f64(value).to_bits().into(),
        _ if dtype.size() > 1 => json.as_u64().or(json.as_i64().map(i64::cast_unsigned))?,
        _ => {
            let (value, codes) = (value as f32, dtype.byte_values());
            let same = |code: &f32| code.to_bits() == value.to_bits();
            // JSON may hold fewer digits than the value has, or a zero of the other sign.
            let near = |code: &f32| {
                (code - value).abs() <= value.abs() * 1e-3 || (code.is_nan() && value.is_nan())
            };
            codes.iter().position(same).or_else(|| codes.iter().position(near))? as u64
        }
    };
    Some(low_bytes(bits))
}

/// Zero as Zarr v3 spells it for `dtype`.
pub(crate) fn zero(dtype: DType) -> Value {
    match dtype {
        DType::Bool => false.into(),
        // This type has no zero, so it gets its smallest value.
        DType::F8E8M0Fnu => 2f64.powi(-127).into(),
        _ if dtype.is_complex() => [0.0, 0.0].into(),
        _ => 0.into(),
    }
}

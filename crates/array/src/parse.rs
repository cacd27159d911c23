//! Sizes, types and slices as people write them in flags and rules.

use splashdown_base::{Error, Result};

use crate::dtype::DType;
use crate::region::Region;

/// The bytes in a size such as `64MiB`, `5GB`, `1.5 GiB` or `4096`. A bare `G` is binary.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let is_decimal = unit.ends_with('b') && !unit.ends_with("ib");
    let prefix = unit.trim_end_matches(['i', 'b']);
    let base = if is_decimal { 1000f64 } else { 1024.0 };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = power.zip(number.trim().parse::<f64>().ok());
    let bytes = bytes.map(|(power, number)| (number * base.powi(power as i32)).round());
    let bytes = bytes.filter(|&bytes| bytes >= 1.0).map(|bytes| bytes as u64);
    bytes.ok_or_else(|| Error::invalid(format!("`{text}` is not a size, such as 64MiB or 5GB")))
}

/// The type called `name`, or by a short name such as `bf16` or `fp32`.
pub fn parse_dtype(name: &str) -> Result<DType> {
    match name {
        "bf16" => Ok(DType::BF16),
        "f16" | "fp16" => Ok(DType::F16),
        "f32" | "fp32" => Ok(DType::F32),
        "f64" | "fp64" => Ok(DType::F64),
        name => name.parse(),
    }
}

/// The region that a NumPy slice such as `0:4,...,-1` selects of an array of `shape`, and the shape
/// of the result, which lacks the axes that were given a single index.
pub fn parse_slice(text: &str, shape: &[usize]) -> Result<(Region, Vec<usize>)> {
    let text = text.trim().trim_start_matches('[').trim_end_matches(']');
    let mut parts: Vec<&str> = text.split_terminator(',').map(str::trim).collect();
    let ellipsis = parts.iter().position(|part| *part == "...");
    let gap = ellipsis.inspect(|&at| _ = parts.remove(at)).unwrap_or(parts.len());
    if parts.len() > shape.len() {
        return Err(Error::invalid(format!("the slice has more axes than the shape {shape:?}")));
    }
    parts.splice(gap..gap, vec![":"; shape.len() - parts.len()]);

    let (mut ranges, mut kept) = (Vec::new(), Vec::new());
    for (axis, (part, &dim)) in parts.into_iter().zip(shape).enumerate() {
        let index = |text: &str| {
            let index: i64 = text
                .trim()
                .parse()
                .map_err(|_| Error::invalid(format!("`{text}` is not an index")))?;
            Result::<_>::Ok(if index < 0 { index + dim as i64 } else { index })
        };
        let bound = |text: &str, default| match text.trim() {
            "" => Ok(default),
            text => index(text).map(|index| index.clamp(0, dim as i64) as usize),
        };
        match part.split(':').collect::<Vec<_>>()[..] {
            [single] => {
                let at = usize::try_from(index(single)?).ok().filter(|&at| at < dim);
                let at = at.ok_or_else(|| {
                    Error::invalid(format!("{single} is out of range: axis {axis} has {dim}"))
                })?;
                ranges.push(at..at + 1);
            }
            [start, end] | [start, end, "" | "1"] => {
                let start = bound(start, 0)?;
                ranges.push(start..bound(end, dim)?.max(start));
                kept.push(ranges[axis].len());
            }
            _ => return Err(Error::invalid(format!("`{part}`: a slice cannot have a step"))),
        }
    }
    Ok((Region::from_ranges(ranges), kept))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_decimal_or_binary_as_their_unit_says() {
        let sizes =
            [("7", 7), ("1KiB", 1024), ("5GB", 5_000_000_000), ("1.5 mib", 3 << 19), ("2k", 2048)];
        for (text, bytes) in sizes {
            assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
        }
        for bad in ["", "0", "-1GB", "GB", "5XB", "nan", "1e3"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn slices_mean_what_they_do_in_numpy() {
        let cases = [
            ("", [0..4, 0..5, 0..6], &[4, 5, 6][..]),
            ("0:2, :3", [0..2, 0..3, 0..6], &[2, 3, 6]),
            ("-1,...,-2:", [3..4, 0..5, 4..6], &[5, 2]),
            ("[...,0]", [0..4, 0..5, 0..1], &[4, 5]),
            ("3:1,-9:99", [3..3, 0..5, 0..6], &[0, 5, 6]),
        ];
        for (text, ranges, shape) in cases {
            let wanted = (Region::from_ranges(ranges), shape.to_vec());
            assert_eq!(parse_slice(text, &[4, 5, 6]).unwrap(), wanted, "{text}");
        }
        for bad in ["4", "-5", "::2", "a", "0,0,0,0", "...,...", "0,,0"] {
            assert!(parse_slice(bad, &[4, 5, 6]).is_err(), "{bad}");
        }
    }
}

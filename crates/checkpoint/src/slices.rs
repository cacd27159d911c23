//! Slices as NumPy spells them: `0:4,:8`, `-1`, `...,3`.

use crate::{Error, Region, Result};

impl Region {
    /// The region that a NumPy slice such as `0:4,...,-1` selects of an array of `shape`, and the shape of the result, which
    /// lacks the axes that were given a single index.
    pub fn parse(text: &str, shape: &[usize]) -> Result<(Region, Vec<usize>)> {
        let text = text.trim().trim_start_matches('[').trim_end_matches(']');
        let mut parts: Vec<&str> = text.split_terminator(',').map(str::trim).collect();
        let ellipsis = parts.iter().position(|part| *part == "...");
        let gap = ellipsis.inspect(|&at| _ = parts.remove(at)).unwrap_or(parts.len());
        if parts.len() > shape.len() {
            return Err(Error::invalid(format!(
                "the slice has more axes than the shape {shape:?}"
            )));
        }
        parts.splice(gap..gap, vec![":"; shape.len() - parts.len()]);

        let (mut ranges, mut kept) = (Vec::new(), Vec::new());
        for (axis, (part, &side)) in parts.into_iter().zip(shape).enumerate() {
            let index = |text: &str| {
                let index: i64 = text
                    .trim()
                    .parse()
                    .map_err(|_| Error::invalid(format!("`{text}` is not an index")))?;
                Result::<_>::Ok(if index < 0 { index + side as i64 } else { index })
            };
            let bound = |text: &str, default| match text.trim() {
                "" => Ok(default),
                text => index(text).map(|index| index.clamp(0, side as i64) as usize),
            };
            match part.split(':').collect::<Vec<_>>()[..] {
                [single] => {
                    let at = usize::try_from(index(single)?).ok().filter(|&at| at < side);
                    let at = at.ok_or_else(|| {
                        Error::invalid(format!("{single} is out of range: axis {axis} has {side}"))
                    })?;
                    ranges.push(at..at + 1);
                }
                [start, end] | [start, end, "" | "1"] => {
                    let start = bound(start, 0)?;
                    ranges.push(start..bound(end, side)?.max(start));
                    kept.push(ranges[axis].len());
                }
                _ => return Err(Error::invalid(format!("`{part}`: a slice cannot have a step"))),
            }
        }
        Ok((Region::from_ranges(ranges), kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert_eq!(Region::parse(text, &[4, 5, 6]).unwrap(), wanted, "{text}");
        }
        for bad in ["4", "-5", "::2", "a", "0,0,0,0", "...,...", "0,,0"] {
            assert!(Region::parse(bad, &[4, 5, 6]).is_err(), "{bad}");
        }
    }
}

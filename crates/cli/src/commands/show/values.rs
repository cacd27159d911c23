//! An array's values as text, laid out as NumPy does.

use anyhow::{Result, ensure};
use splashdown_checkpoint::{DType, Leaf, Number, Reader, Region};

/// How many values are shown at each end of an axis that is cut short.
const EDGE: usize = 3;
const MAX_SHOWN: usize = 100_000;

/// The values of `leaf`, which has as many elements as `shape` and the same axes apart from some
/// of length one. If there are over `limit`, only the corners are read and shown.
pub fn text(leaf: &Leaf, shape: &[usize], limit: u64) -> Result<String> {
    if leaf.elements() == 0 {
        return Ok("[]".into());
    }
    let is_cut = |side: usize| leaf.elements() > limit && side > 2 * EDGE;
    let shown = |side: usize| if is_cut(side) { 2 * EDGE } else { side };
    let count: usize = shape.iter().map(|&side| shown(side)).product();
    ensure!(count <= MAX_SHOWN, "the array has too many axes to print; use --slice or -o");

    // The values are read as runs along the last axis, in the order in which they are printed.
    let sides = leaf.shape().unwrap_or_default();
    let mut runs = vec![Vec::new()];
    for (axis, &side) in sides.iter().enumerate() {
        let ends = if is_cut(side) {
            vec![0..EDGE, side - EDGE..side]
        } else {
            std::iter::once(0..side).collect()
        };
        let singly = ends.iter().cloned().flatten().map(|index| index..index + 1).collect();
        let ranges = if axis + 1 == sides.len() { ends } else { singly };
        let longer = |run: &Vec<_>| {
            ranges
                .iter()
                .map(|range| [&run[..], std::slice::from_ref(range)].concat())
                .collect::<Vec<_>>()
        };
        runs = runs.iter().flat_map(longer).collect();
    }
    let runs = runs.into_iter().map(|ranges| leaf.slice(&Region::from_ranges(ranges)));
    let runs = runs.collect::<Result<Vec<_>, _>>()?;
    let dtype = leaf.dtype().expect("a leaf with elements has a dtype");
    let mut bytes = vec![0; count * dtype.size()];
    Reader::new().fill(&runs, bytes.chunks_mut(runs[0].bytes() as usize).collect())?;

    let words: Vec<String> =
        bytes.chunks(dtype.size()).map(|element| format_element(dtype, element)).collect();
    let width = words.iter().map(String::len).max().unwrap_or(0);
    let axes: Vec<_> = shape.iter().map(|&side| (shown(side), is_cut(side))).collect();
    Ok(nest(&words, &axes, 1, width))
}

/// The shortest text that gives the value back.
fn format_element(dtype: DType, element: &[u8]) -> String {
    let single = dtype.size() <= 4 || dtype == DType::C64;
    let real =
        |value: f64| if single { format!("{:?}", value as f32) } else { format!("{value:?}") };
    match dtype.number(element) {
        Number::Bool(value) => value.to_string(),
        Number::Int(value) => value.to_string(),
        Number::Float(value) => real(value),
        Number::Complex(re, im) => {
            format!(
                "{}{}{}j",
                real(re),
                if im.is_sign_negative() { '-' } else { '+' },
                real(im.abs())
            )
        }
    }
}

/// Nests `words` in brackets. Each of `axes` gives an axis's length as it is shown, and whether its
/// middle is left out.
fn nest(words: &[String], axes: &[(usize, bool)], depth: usize, width: usize) -> String {
    let Some((&(length, is_cut), inner)) = axes.split_first() else {
        return format!("{:>width$}", words[0]);
    };
    let parts = words.chunks(words.len() / length).map(|part| nest(part, inner, depth + 1, width));
    let mut parts: Vec<String> = parts.collect();
    if is_cut {
        parts.insert(EDGE, "...".into());
    }
    let gap =
        "\n".repeat(inner.len().min(2)) + &" ".repeat(if inner.is_empty() { 1 } else { depth });
    format!("[{}]", parts.join(&gap))
}

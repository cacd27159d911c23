//! Attention with one head, computed with two projections instead of four.
//!
//! A score is `(x Q + q) . (y K + k)`. The part with `k` is the same for every key, so the softmax
//! ignores it, and the rest is `(x Q Kᵀ + q Kᵀ) . y`. A query's weights add up to one, so the values'
//! projection can wait until after the sum, where it joins the output's. The keys and the values are
//! then the input itself. Multiplying the weights pays for a denoiser, which runs many times.

use std::sync::Arc;

use splashdown_kernels::{Result, RightFactor, Value, Weight, Weights, Window, plan::copy_weight};

use super::layers::Scope;

/// The names of the two projections, beside those of the four that they are made from.
const QUERY: &str = "to_q*to_k";
const OUTPUT: &str = "to_v*to_out";

/// Applies single-head attention to `x`, with the folded weights under `at`.
pub fn attend<'g>(at: &Scope<'g>, x: Value<'g>) -> Value<'g> {
    let project = |name, x: Value<'g>| at.at(name).conv(x, Window::Point, x.shape().channels);
    project(OUTPUT, project(QUERY, x).attend(x, x))
}

/// A model's weights, and those that [`attend`] names.
pub struct Folded<W>(pub W);

impl<W: Weights> Weights for Folded<W> {
    fn read(&self, name: &str) -> Result<Arc<Vec<f32>>> {
        let split = |folded| name.split_once(&format!("{folded}."));
        let read = |at, layer, part| self.0.read(&format!("{at}{layer}.{part}"));
        if let Some((at, part)) = split(QUERY) {
            let (queries, keys) = (read(at, "to_q", part)?, read(at, "to_k", "kernel")?);
            if part == "bias" {
                // For one row, it is quicker to take the product the other way round.
                return Ok(Arc::new(add_product(vec![0.0; queries.len()], &keys, &queries, 1)?));
            }
            let side = keys.len().isqrt();
            let sums = vec![0.0; queries.len()];
            return Ok(Arc::new(add_product(sums, &queries, &transposed(&keys, side), side)?));
        }
        let Some((at, part)) = split(OUTPUT) else { return self.0.read(name) };
        let values = read(at, "to_v", part)?;
        let output = read(at, "to_out.0", "kernel")?;
        let start = match part {
            "bias" => read(at, "to_out.0", part)?.to_vec(),
            _ => vec![0.0; values.len()],
        };
        Ok(Arc::new(add_product(start, &values, &output, output.len().isqrt())?))
    }

    fn read_into(&self, weight: &Weight, out: &mut [f32]) -> Result<()> {
        if [QUERY, OUTPUT].iter().any(|folded| weight.name.contains(folded)) {
            return copy_weight(weight, &self.read(&weight.name)?, out);
        }
        self.0.read_into(weight, out)
    }
}

fn transposed(square: &[f32], side: usize) -> Vec<f32> {
    let mut columns = vec![0.0; square.len()];
    // A column of all the rows would fall into a few sets of the cache, and push itself out.
    for (band, rows) in square.chunks(8 * side).enumerate() {
        for (column, out) in columns.chunks_exact_mut(side).enumerate() {
            let out = out[8 * band..].iter_mut();
            out.zip(rows.chunks_exact(side)).for_each(|(out, row)| *out = row[column]);
        }
    }
    columns
}

/// `sums + left * right`, where `right` has so many `columns`.
fn add_product(
    mut sums: Vec<f32>,
    left: &[f32],
    right: &[f32],
    columns: usize,
) -> Result<Vec<f32>> {
    RightFactor::new(right, columns)?.add_product(left, 0..columns, 1.0, &mut sums, columns);
    Ok(sums)
}

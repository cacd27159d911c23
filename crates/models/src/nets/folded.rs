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
            let keys = transposed(&read(at, "to_k", "kernel")?);
            let queries = read(at, "to_q", part)?;
            return Ok(Arc::new(add_product(vec![0.0; queries.len()], &queries, &keys)?));
        }
        let Some((at, part)) = split(OUTPUT) else { return self.0.read(name) };
        let values = read(at, "to_v", part)?;
        let output = read(at, "to_out.0", "kernel")?;
        let start = match part {
            "bias" => read(at, "to_out.0", part)?.to_vec(),
            _ => vec![0.0; values.len()],
        };
        Ok(Arc::new(add_product(start, &values, &output)?))
    }

    fn read_into(&self, weight: &Weight, out: &mut [f32]) -> Result<()> {
        if [QUERY, OUTPUT].iter().any(|folded| weight.name.contains(folded)) {
            return copy_weight(weight, &self.read(&weight.name)?, out);
        }
        self.0.read_into(weight, out)
    }
}

fn transposed(square: &[f32]) -> Vec<f32> {
    let side = square.len().isqrt();
    let mut columns = Vec::with_capacity(square.len());
    (0..side).for_each(|column| columns.extend(square.chunks_exact(side).map(|row| row[column])));
    columns
}

/// `sums + rows * square`.
fn add_product(mut sums: Vec<f32>, rows: &[f32], square: &[f32]) -> Result<Vec<f32>> {
    let side = square.len().isqrt();
    RightFactor::new(square, side)?.add_product(rows, 0..side, 1.0, &mut sums, side);
    Ok(sums)
}

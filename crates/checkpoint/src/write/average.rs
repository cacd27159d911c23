//! A conversion whose source is the mean of several checkpoints.

use std::collections::HashMap;

use super::conversion::{Conversion, ConvertOptions, unselected};
use crate::rules::{Reshaped, Rules, signature};
use crate::runs::{Average, Sources};
use crate::{DType, Leaf, Result};

impl Conversion {
    /// As [`Conversion::plan`], for the mean of several checkpoints.
    ///
    /// Floating-point leaves are summed in `float64` and rounded once: to the last source's type, or
    /// to that of a rule which casts them. All else comes from the last source. Quantized weights
    /// that differ between the sources fail as they are read. No source can be overwritten.
    pub fn plan_average(
        average: &Average,
        destination: &str,
        options: &ConvertOptions,
    ) -> Result<Conversion> {
        let sources = average.open(&options.open)?;
        let last = sources.last();
        // The checkpoint's own location has its credentials removed, so the caller's is used.
        let location = average.sources.last().expect("there is a source");
        let left_out = unselected(location, &options.open, last)?;
        let result = reshaped_mean(&sources, &options.rules)?;
        let mut conversion = Conversion::of_result(last, result, left_out, destination, options)?;
        conversion.warnings.extend_from_slice(&sources.warnings);
        let checkpoints = sources.checkpoints.clone();
        conversion.averaged = Some(sources);
        conversion.check(&checkpoints, options)?;
        Ok(conversion)
    }

    /// For an average, each source with its share of the mean.
    pub fn shares(&self) -> Vec<(String, f64)> {
        self.averaged.as_ref().map(Sources::shares).unwrap_or_default()
    }

    /// For an average, the sources' leaves whose mean has NaN or Inf in what has been read so far.
    pub fn not_finite(&self) -> Vec<&str> {
        self.averaged.as_ref().map(Sources::not_finite).unwrap_or_default()
    }
}

/// Applies `rules` to the mean. A leaf that they cast stays `float64` until then, so that it is
/// rounded only once.
fn reshaped_mean(sources: &Sources, rules: &Rules) -> Result<Reshaped> {
    let rounded = rules.apply(&sources.mean(Leaf::dtype)?)?;
    let mut is_cast: HashMap<&str, bool> = HashMap::new();
    for leaf in rounded.checkpoint.leaves() {
        for source in rounded.history(leaf.name()).iter().flat_map(|history| &history.sources) {
            let before = sources.last().get(source).and_then(Leaf::dtype);
            *is_cast.entry(source).or_insert(true) &=
                before.is_some_and(DType::is_float) && before != leaf.dtype();
        }
    }
    if !is_cast.values().any(|&is_cast| is_cast) {
        return Ok(rounded);
    }
    let dtype = |leaf: &Leaf| {
        if is_cast.get(leaf.name()) == Some(&true) { Some(DType::F64) } else { leaf.dtype() }
    };
    // Some rules depend on a leaf's type, and the result must be the one that `convert` would give.
    let is_alike = |exact: &Reshaped| {
        let leaves = exact.checkpoint.leaves().iter().map(signature);
        leaves.eq(rounded.checkpoint.leaves().iter().map(signature))
    };
    let exact = rules.apply(&sources.mean(dtype)?).ok().filter(is_alike);
    Ok(exact.unwrap_or(rounded))
}

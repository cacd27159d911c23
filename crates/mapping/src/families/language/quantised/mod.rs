//! Weights that were published in a few bits with scales, as plain ones.

mod fp8;
mod mxfp4;

use serde_json::{Map, Value};
use splashdown_base::{Error, Result};

use crate::rules::source::is_set;
use crate::rules::state::State;

/// The field of a `config.json` that says how the weights beside it are quantised.
pub(super) const QUANTISATION: &str = "quantization_config";

/// Multiplies each weight by its scales, and takes the quantisation out of `config`.
pub(super) fn dequantise(state: &mut State, config: &mut Map<String, Value>) -> Result<()> {
    let Some(quantisation) = config.remove(QUANTISATION).filter(is_set) else { return Ok(()) };
    let block = serde_json::from_value::<[usize; 2]>(quantisation["weight_block_size"].clone());
    match (quantisation["quant_method"].as_str(), block) {
        (Some("fp8"), Ok(block)) if !block.contains(&0) => fp8::dequantise(state, block),
        (Some("mxfp4"), _) => mxfp4::dequantise(state),
        _ => {
            let cause = format!("its weights are quantised as {}", quantisation["quant_method"]);
            Err(Error::unsupported(cause).hint("only MXFP4, and FP8 with block scales, are read"))
        }
    }
}

//! Models whose logits come from the embedding, and not from a head of their own.

use splashdown_array::cast::Arithmetic;
use splashdown_base::options::NORMALIZED_LOGITS;
use splashdown_base::{Error, Result};

use super::Model;
use super::layout::{FINAL_NORM, HEAD};
use crate::lora::TIED;
use crate::rules::state::State;

/// MaxText's setting that divides tied logits by the root of the width.
pub(super) const NORMALIZE: &str = "normalize_embedding_logits";

/// Makes transformers give the logits of a tied model of MaxText's.
pub(crate) fn match_logits(state: &mut State, model: &Model) -> Result<()> {
    if !model.is_of_maxtext() {
        return Ok(());
    }
    let given = state.options.normalized_logits.take();
    let family = &model.family;
    if state.shape(HEAD).is_ok() {
        return Ok(());
    }
    // If the head or the norm is missing, the later check of all leaves reports it.
    let lacks_head = family.table.mentions(TIED) && model.config.get(TIED) == Some(&false.into());
    let (Ok(&[width]), false) = (state.shape(FINAL_NORM), lacks_head) else { return Ok(()) };
    // The equations assume this value, and `--preset maxtext` tells the user to set it.
    let assumed = family.scales_embedding();
    let recorded = state.source().custom_metadata()[NORMALIZE].as_bool();
    let usual = (assumed || model.is_imported).then_some(assumed).or(family.normalized_logits);
    let is_normalized = given.or(recorded).or(usual).ok_or_else(|| {
        let cause = format!("its embedding is tied, and it does not record MaxText's {NORMALIZE}");
        Error::invalid(cause).hint(format!(
            "give {}, which is MaxText's default, or false if the run \
             turned it off, as one that starts from a model of transformers must",
            NORMALIZED_LOGITS.with(true)
        ))
    })?;
    if is_normalized == assumed {
        return Ok(());
    }
    // The logits are linear in the last norm's weights, and nothing else uses those.
    let root = (width as f64).sqrt();
    let (arithmetic, step) = if is_normalized {
        (Arithmetic::Divide(root), "over sqrt(width)")
    } else {
        (Arithmetic::Scale(root), "times sqrt(width)")
    };
    state.map(|tracked| match tracked.leaf.name() {
        FINAL_NORM => tracked.followed_by(arithmetic, step.into()),
        _ => Ok(tracked),
    })
}

//! A digest that identifies the encoder which made some latents.

use serde::{Deserialize, Serialize};
use splashdown_checkpoint::DType;
use splashdown_kernels::Weight;

use crate::{Result, weights::Leaves};

/// Larger weights are left out, so that a digest costs a decoder next to nothing. That leaves every
/// bias and norm, and the convolutions at both ends, all of which training changes.
const MAX_ELEMENTS: usize = 1 << 16;

/// A digest of a VAE's encoder. It stays the same if only the decoder is fine-tuned, and it still
/// [matches](Self::matches) once the weights are cast to 16 bits.
///
/// Latents, data sets and runs store it, so it must be worked out in the same way in every release.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct EncoderDigest {
    /// The digest of the weights once they are rounded to bfloat16.
    bf16: String,
    /// The digest of the weights once they are rounded to float16.
    f16: String,
}

impl EncoderDigest {
    /// The digest of the encoder that has these `weights` among the `leaves`, and these `settings`.
    pub(crate) fn of(mut weights: Vec<Weight>, leaves: &Leaves, settings: &str) -> Result<Self> {
        weights.retain(|weight| weight.size() <= MAX_ELEMENTS);
        let rounded_to = |dtype| leaves.rounded(&weights, dtype)?.fingerprint(settings);
        Ok(Self { bf16: rounded_to(DType::BF16)?, f16: rounded_to(DType::F16)? })
    }

    /// Whether both digests are of the same encoder, though perhaps in different precisions.
    pub fn matches(&self, other: &Self) -> bool {
        self.bf16 == other.bf16 || self.f16 == other.f16
    }
}

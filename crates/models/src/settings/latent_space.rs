//! The latents that a denoiser was trained on.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use splashdown_kernels::Array;

use crate::{EncoderDigest, LatentScale, Result};

/// What is needed to turn a denoiser's samples into the raw latents that its VAE decodes.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct LatentSpace {
    /// The [fingerprint](crate::Vae::fingerprint) of the VAE.
    pub vae: String,
    /// The digest of the VAE's encoder, which the first release did not record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoder: Option<EncoderDigest>,
    /// Pixels along a side for each position of a latent.
    pub scale: NonZero<usize>,
    /// The normalisation that the data set's latents were stored with, if any.
    pub stored: Option<LatentScale>,
    /// The scale that gives each channel of the stored latents a mean of 0 and a deviation of 1.
    pub standard: LatentScale,
}

impl LatentSpace {
    /// Whether both hold latents of one encoder, stored on one scale.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let encoders = self.encoder.as_ref().zip(other.encoder.as_ref());
        let is_same_vae = self.vae == other.vae || encoders.is_some_and(|(a, b)| a.matches(b));
        is_same_vae && self.stored == other.stored
    }

    /// Turns what the denoiser drew into raw latents.
    pub fn undo(&self, drawn: &mut Array) -> Result<()> {
        self.standard.undo(drawn)?;
        self.stored.iter().try_for_each(|stored| stored.undo(drawn))
    }
}

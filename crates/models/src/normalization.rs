//! The shifts and scales between a VAE's raw latents and those that diffusion models work on.

use serde::{Deserialize, Serialize};
use splashdown_kernels::Array;
use splashdown_mapping::Vae as Family;
use splashdown_mapping::latents;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{Result, config::Config, error::require, named::named};

/// A pipeline's `(raw - shift) * scale`. Weights cannot tell which pipeline they belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Normalization {
    /// FLUX.1.
    Flux,
    /// Stable Diffusion 3.
    Sd3,
    /// Stable Diffusion 1 and 2.
    Sd,
    /// Stable Diffusion XL.
    Sdxl,
    /// Wan 2.1, with a shift and a scale for each channel.
    Wan,
}

named!(Normalization);

impl Normalization {
    /// The channels of the latents that it is for.
    pub fn channels(self) -> usize {
        if matches!(self, Self::Sd | Self::Sdxl) { 4 } else { 16 }
    }

    /// Turns raw latents into normalised ones.
    pub fn apply(self, latents: &mut Array) -> Result<()> {
        self.check(latents)?.apply(latents)
    }

    /// Turns normalised latents into raw ones.
    pub fn undo(self, latents: &mut Array) -> Result<()> {
        self.check(latents)?.undo(latents)
    }

    fn check(self, latents: &Array) -> Result<LatentScale> {
        let (wanted, found) = (self.channels(), latents.shape().channels);
        require!(found == wanted, "{self} latents have {wanted} channels, and these have {found}");
        Ok(self.into())
    }
}

/// The numbers in `(raw - shift) * scale`: either one of each, or one of each for every channel.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct LatentScale {
    shift: Vec<f32>,
    scale: Vec<f32>,
}

impl From<Normalization> for LatentScale {
    fn from(normalization: Normalization) -> Self {
        let uniform = |(shift, scale): (f64, f64)| Self {
            shift: vec![shift as f32],
            scale: vec![scale as f32],
        };
        match normalization {
            Normalization::Flux => uniform(latents::FLUX),
            Normalization::Sd3 => uniform(latents::SD3),
            Normalization::Sd => uniform(latents::SD),
            Normalization::Sdxl => uniform(latents::SDXL),
            Normalization::Wan => Self {
                shift: latents::WAN_MEAN.into(),
                scale: latents::WAN_DEVIATION.map(f32::recip).into(),
            },
        }
    }
}

impl LatentScale {
    /// Reads the numbers as diffusers' pipelines use them. An option that is absent has diffusers'
    /// default, but only for latents with the channels that the default was measured on.
    pub(crate) fn from_config(mut config: Config, family: Family, channels: usize) -> Result<Self> {
        let factor: Option<f32> = config.take("scaling_factor", None)?;
        let shift: Option<f32> = config.take("shift_factor", None)?;
        let mean: Option<Vec<f32>> = config.take("latents_mean", None)?;
        let deviation: Option<Vec<f32>> = config.take("latents_std", None)?;
        let factor = match family {
            Family::Image => factor.or((channels == 4).then_some(latents::SD.1 as f32)),
            Family::Video => Some(1.0),
        };
        let found = match (factor, mean, deviation) {
            (Some(factor), Some(mean), Some(deviation)) if shift.unwrap_or(0.0) == 0.0 => {
                Self { shift: mean, scale: deviation.iter().map(|it| factor / it).collect() }
            }
            (Some(factor), None, None) if family == Family::Image => {
                Self { shift: vec![shift.unwrap_or(0.0)], scale: vec![factor] }
            }
            (Some(_), None, None) => Normalization::Wan.into(),
            _ => return Err(config.error("it gives no one shift and scale for the latents")),
        };
        found.check(channels).map_err(|cause| config.error(cause))?;
        Ok(found)
    }

    /// Turns raw latents into normalised ones.
    pub fn apply(&self, latents: &mut Array) -> Result<()> {
        self.map(latents, |raw, shift, scale| (raw - shift) * scale)
    }

    /// Turns normalised latents into raw ones.
    pub fn undo(&self, latents: &mut Array) -> Result<()> {
        self.map(latents, |normalised, shift, scale| normalised / scale + shift)
    }

    fn check(&self, channels: usize) -> Result<()> {
        let Self { shift, scale } = self;
        require!(
            shift.len() == scale.len() && [1, channels].contains(&shift.len()),
            "{} shifts and {} scales do not suit latents of {channels} channels",
            shift.len(),
            scale.len()
        );
        require!(
            shift.iter().all(|it| it.is_finite()) && scale.iter().all(|it| it.is_normal()),
            "the latents' shift and scale must be finite, and the scale cannot be 0"
        );
        Ok(())
    }

    fn map(&self, latents: &mut Array, change: fn(f32, f32, f32) -> f32) -> Result<()> {
        let shape = latents.shape();
        self.check(shape.channels)?;
        let numbers = self.shift.iter().zip(&self.scale).cycle();
        for (plane, (&shift, &scale)) in latents.values_mut().chunks_mut(shape.area()).zip(numbers)
        {
            plane.iter_mut().for_each(|value| *value = change(*value, shift, scale));
        }
        Ok(())
    }
}

impl std::fmt::Display for LatentScale {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (&self.shift[..], &self.scale[..]) {
            ([shift], [scale]) => write!(f, "a shift of {shift} and a scale of {scale}"),
            ([shift, ..], [scale, ..]) => {
                write!(f, "a shift and a scale for each channel, {shift} and {scale} for the first")
            }
            _ => f.write_str("no shift and scale"),
        }
    }
}

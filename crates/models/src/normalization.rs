//! The shifts and scales between a VAE's raw latents and those that diffusion models work on.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use splashdown_kernels::{Array, Shape};
use splashdown_mapping::Vae as Family;
use splashdown_mapping::latents;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::{Result, config::Config, error::require, formula::Real, named::named};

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
    /// Wan 2.2's VAE of 48 channels, with a shift and a scale for each.
    #[strum(serialize = "wan2.2")]
    Wan22,
}

named!(Normalization);

impl Normalization {
    /// The number of latent channels in this pipeline.
    pub fn channels(self) -> usize {
        match self {
            Self::Sd | Self::Sdxl => 4,
            Self::Flux | Self::Sd3 | Self::Wan => 16,
            Self::Wan22 => 48,
        }
    }
}

pub fn normalized<T: Real>(raw: T, shift: T, scale: T) -> T {
    (raw - shift) * scale
}

pub fn raw<T: Real>(normalized: T, shift: T, scale: T) -> T {
    normalized / scale + shift
}

/// The numbers in `(raw - shift) * scale`: either one of each, or one of each for every channel.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct LatentScale {
    shift: Vec<f32>,
    scale: Vec<f32>,
    /// Whether each channel has a shift and a scale for each position of a 2x2 patch. FLUX.2 does,
    /// because it normalises its latents after it has turned such patches into channels.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    by_squares: bool,
}

impl From<Normalization> for LatentScale {
    fn from(normalization: Normalization) -> Self {
        let uniform =
            |(shift, scale): (f64, f64)| Self::new(vec![shift as f32], vec![scale as f32]);
        match normalization {
            Normalization::Flux => uniform(latents::FLUX),
            Normalization::Sd3 => uniform(latents::SD3),
            Normalization::Sd => uniform(latents::SD),
            Normalization::Sdxl => uniform(latents::SDXL),
            Normalization::Wan => Self::standardizing(&latents::WAN_MEAN, &latents::WAN_DEVIATION),
            Normalization::Wan22 => {
                Self::standardizing(&latents::WAN22_MEAN, &latents::WAN22_DEVIATION)
            }
        }
    }
}

impl LatentScale {
    fn new(shift: Vec<f32>, scale: Vec<f32>) -> Self {
        Self { shift, scale, by_squares: false }
    }

    /// The shift and scale that give channels of this `mean` and `deviation` mean 0 and deviation
    /// 1.
    #[doc(hidden)]
    pub fn standardizing(mean: &[f32], deviation: &[f32]) -> Self {
        Self::new(mean.to_vec(), deviation.iter().map(|it| it.recip()).collect())
    }

    /// The shift and scale of the batch norm in FLUX.2's VAE.
    pub(crate) fn from_statistics(mean: &[f32], variance: &[f32], epsilon: f32) -> Result<Self> {
        let deviation: Vec<_> = variance.iter().map(|it| (it + epsilon).sqrt()).collect();
        let found = Self { by_squares: true, ..Self::standardizing(mean, &deviation) };
        found.check(mean.len() / 4).map(|()| found)
    }

    /// Reads the numbers as diffusers' pipelines use them. An option that is absent has diffusers'
    /// default, but only in a file that diffusers wrote, and only for latents with the channels that
    /// the default was measured on.
    pub(crate) fn from_config(mut config: Config, family: Family, channels: usize) -> Result<Self> {
        let factor: Option<f32> = config.take("scaling_factor", None)?;
        let shift: Option<f32> = config.take("shift_factor", None)?;
        let mean: Option<Vec<f32>> = config.take("latents_mean", None)?;
        let deviation: Option<Vec<f32>> = config.take("latents_std", None)?;
        let class: Option<String> = config.take("_class_name", None)?;
        let has_default = class.is_some() && channels == 4;
        let factor = match family {
            Family::Image => factor.or(has_default.then_some(latents::SD.1 as f32)),
            Family::Video => Some(1.0),
        };
        let found = match (factor, mean, deviation) {
            (Some(factor), Some(mean), Some(deviation)) if shift.unwrap_or(0.0) == 0.0 => {
                Self::new(mean, deviation.iter().map(|it| factor / it).collect())
            }
            (Some(factor), None, None) if family == Family::Image => {
                Self::new(vec![shift.unwrap_or(0.0)], vec![factor])
            }
            (Some(_), None, None) => Normalization::Wan.into(),
            _ => return Err(config.error("it gives no one shift and scale for the latents")),
        };
        found.check(channels).map_err(|cause| config.error(cause))?;
        Ok(found)
    }

    /// Turns raw latents into normalised ones.
    pub fn apply(&self, latents: &mut Array) -> Result<()> {
        self.map(latents, normalized)
    }

    /// Turns a raw posterior's [moments](crate::Posterior::Moments) into those of normalised latents.
    /// The deviations are scaled, and not shifted.
    pub fn apply_to_moments(&self, moments: &mut Array) -> Result<()> {
        let shape =
            Shape { pictures: 1, channels: moments.shape().channels / 2, ..moments.shape() };
        require!(
            moments.shape().channels.is_multiple_of(2),
            "moments have an even number of channels"
        );
        self.check(shape.channels)?;
        for picture in moments.values_mut().chunks_mut(2 * shape.channels * shape.area()) {
            let (mean, deviation) = picture.split_at_mut(picture.len() / 2);
            self.change(mean, shape, normalized);
            self.change(deviation, shape, |raw, _, scale| raw * scale.abs());
        }
        Ok(())
    }

    /// Turns normalised latents into raw ones.
    pub fn undo(&self, latents: &mut Array) -> Result<()> {
        self.map(latents, raw)
    }

    /// The shifts and the scales as tiles of rows, columns and `channels`, which repeat over a latent.
    #[doc(hidden)]
    pub fn export(&self, channels: usize) -> Result<Json> {
        self.check(channels)?;
        let side = if self.by_squares { 2 } else { 1 };
        let tile = |numbers: &[f32]| {
            let position = |y, x| Json::from_iter((0..channels).map(|c| numbers[self.at(c, y, x)]));
            Json::from_iter((0..side).map(|y| Json::from_iter((0..side).map(|x| position(y, x)))))
        };
        Ok(json!({"shift": tile(&self.shift), "scale": tile(&self.scale)}))
    }

    /// Which shift and scale apply to this element of a latent.
    fn at(&self, channel: usize, y: usize, x: usize) -> usize {
        match self.by_squares {
            true => 4 * channel + y % 2 * 2 + x % 2,
            false => channel.min(self.shift.len() - 1),
        }
    }

    fn check(&self, channels: usize) -> Result<()> {
        let Self { shift, scale, by_squares } = self;
        let lengths = if *by_squares { [4 * channels; 2] } else { [1, channels] };
        require!(
            shift.len() == scale.len() && lengths.contains(&shift.len()),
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
        self.change(latents.values_mut(), shape, change);
        Ok(())
    }

    fn change(&self, values: &mut [f32], shape: Shape, change: fn(f32, f32, f32) -> f32) {
        for (index, row) in values.chunks_mut(shape.width).enumerate() {
            let channel = index / shape.height % shape.channels;
            let y = index % shape.height;
            for (x, value) in row.iter_mut().enumerate() {
                let at = self.at(channel, y, x);
                *value = change(*value, self.shift[at], self.scale[at]);
            }
        }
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

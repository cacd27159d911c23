//! The shifts and scales between a VAE's raw latents and those that diffusion models work on.

use splashdown_kernels::Array;

use crate::{Result, error::require, named::named};

const WAN_MEAN: [f32; 16] = [
    -0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508, 0.4134, -0.0715, 0.5517,
    -0.3632, -0.1922, -0.9497, 0.2503, -0.2921,
];
const WAN_DEVIATION: [f32; 16] = [
    2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743, 3.2687, 2.1526, 2.8652, 1.5579,
    1.6382, 1.1253, 2.8251, 1.9160,
];

/// A pipeline's `(raw - shift) * scale`. Weights cannot tell which pipeline they belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

named!(Normalization { Flux: "flux", Sd3: "sd3", Sd: "sd", Sdxl: "sdxl", Wan: "wan" });

impl Normalization {
    /// The channels of the latents that it is for.
    pub fn channels(self) -> usize {
        if matches!(self, Self::Sd | Self::Sdxl) { 4 } else { 16 }
    }

    /// Turns raw latents into normalised ones.
    pub fn apply(self, latents: &mut Array) -> Result<()> {
        self.map(latents, |raw, shift, scale| (raw - shift) * scale)
    }

    /// Turns normalised latents into raw ones.
    pub fn undo(self, latents: &mut Array) -> Result<()> {
        self.map(latents, |normalised, shift, scale| normalised / scale + shift)
    }

    fn map(self, latents: &mut Array, change: fn(f32, f32, f32) -> f32) -> Result<()> {
        let (shape, channels) = (latents.shape(), self.channels());
        require!(
            shape.channels == channels,
            "{self} latents have {channels} channels, and these have {}",
            shape.channels
        );
        for (plane, values) in latents.values_mut().chunks_mut(shape.area()).enumerate() {
            let (shift, scale) = match self {
                Self::Flux => (0.1159, 0.3611),
                Self::Sd3 => (0.0609, 1.5305),
                Self::Sd => (0.0, 0.18215),
                Self::Sdxl => (0.0, 0.13025),
                Self::Wan => (WAN_MEAN[plane % channels], WAN_DEVIATION[plane % channels].recip()),
            };
            values.iter_mut().for_each(|value| *value = change(*value, shift, scale));
        }
        Ok(())
    }
}

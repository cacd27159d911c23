//! Tells the models apart by the names of their leaves.

use std::fmt;

use splashdown_checkpoint::{Checkpoint, internal::Vae};

/// One of the models that this crate runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The class-conditional Flax UNet.
    Unet,
    /// The VAE of FLUX, SD3, SDXL and SD.
    ImageVae,
    /// The VAE of Wan 2.1.
    VideoVae,
    /// diffusers' `UNet2DModel`.
    Ddpm,
}

impl Kind {
    /// `unet`, `image-vae`, `video-vae` or `ddpm`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unet => "unet",
            Self::ImageVae => "image-vae",
            Self::VideoVae => "video-vae",
            Self::Ddpm => "ddpm",
        }
    }

    /// Whether [`Vae`](crate::Vae) runs it. Any other model is a [`Denoiser`](crate::Denoiser).
    pub fn is_vae(self) -> bool {
        matches!(self, Self::ImageVae | Self::VideoVae)
    }

    /// What comes before the model's own names in `name`, if that is of a layer which no other
    /// model has.
    pub(crate) fn prefix_in(self, name: &str) -> Option<&str> {
        let landmarks: &[&str] = match self {
            Self::Unet => &["down1_block1.gn1.", "up1_transpose."],
            Self::ImageVae => return Vae::Image.prefix_in(name),
            Self::VideoVae => return Vae::Video.prefix_in(name),
            Self::Ddpm => &["time_embedding.linear_1."],
        };
        let prefix = |landmark: &&str| Some(&name[..name.find(*landmark)?]);
        let at_a_key = |prefix: &&str| prefix.is_empty() || prefix.ends_with(['.', '/']);
        landmarks.iter().filter_map(prefix).find(at_a_key)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unet => "class-conditional UNet",
            Self::ImageVae => "image VAE",
            Self::VideoVae => "video VAE",
            Self::Ddpm => "diffusers UNet2DModel",
        })
    }
}

/// The model that a checkpoint holds, perhaps under a prefix. Only names are looked at, so the data
/// may be absent.
pub fn detect(checkpoint: &Checkpoint) -> Option<Kind> {
    let names = || checkpoint.leaves().iter().map(|leaf| leaf.name());
    // A text-conditioned UNet has the same time embedding.
    let cross_attends = || names().any(|name| name.contains(".transformer_blocks."));
    [Kind::VideoVae, Kind::ImageVae, Kind::Unet, Kind::Ddpm]
        .into_iter()
        .find(|kind| names().any(|name| kind.prefix_in(name).is_some()))
        .filter(|&kind| kind != Kind::Ddpm || !cross_attends())
}

//! The one list of the kinds of model, and how to tell them apart by the names of their leaves.

use std::fmt;

use splashdown_checkpoint::Checkpoint;
use splashdown_mapping::Vae as Family;

/// One of the models that this crate runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The class-conditional Flax UNet.
    Unet,
    /// The VAE of FLUX.2, FLUX.1, SD3, SDXL and SD.
    ImageVae,
    /// The VAE of Wan 2.1, Wan 2.2 and Qwen-Image.
    VideoVae,
    /// diffusers' `UNet2DModel`.
    Ddpm,
}

/// The names of a kind of model, and how to recognise it.
struct KindInfo {
    kind: Kind,
    name: &'static str,
    description: &'static str,
    naming: Naming,
}

enum Naming {
    /// A VAE has several namings, which its family knows.
    Vae(Family),
    Denoiser {
        /// Layers that no other kind has.
        markers: &'static [&'static str],
        /// Layers that rule this kind out, since a larger architecture has the same markers.
        unless: &'static [&'static str],
    },
}

/// If a checkpoint holds several models, as a pipeline does, the first in this list is detected.
const KINDS: [KindInfo; 4] = [
    KindInfo {
        kind: Kind::VideoVae,
        name: "video-vae",
        description: "video VAE",
        naming: Naming::Vae(Family::Video),
    },
    KindInfo {
        kind: Kind::ImageVae,
        name: "image-vae",
        description: "image VAE",
        naming: Naming::Vae(Family::Image),
    },
    KindInfo {
        kind: Kind::Unet,
        name: "unet",
        description: "class-conditional UNet",
        naming: Naming::Denoiser { markers: &["down1_block1.gn1.", "up1_transpose."], unless: &[] },
    },
    KindInfo {
        kind: Kind::Ddpm,
        name: "ddpm",
        description: "diffusers UNet2DModel",
        // A text-conditioned UNet has the same time embedding, and cross-attention too.
        naming: Naming::Denoiser {
            markers: &["time_embedding.linear_1."],
            unless: &[".transformer_blocks."],
        },
    },
];

impl Kind {
    fn row(self) -> &'static KindInfo {
        KINDS.iter().find(|row| row.kind == self).expect("every kind has a row")
    }

    /// `unet`, `image-vae`, `video-vae` or `ddpm`.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// Whether [`Vae`](crate::Vae) runs it. Any other model is a [`Denoiser`](crate::Denoiser).
    pub fn is_vae(self) -> bool {
        self.vae_family().is_some()
    }

    pub(crate) fn vae_family(self) -> Option<Family> {
        match self.row().naming {
            Naming::Vae(family) => Some(family),
            Naming::Denoiser { .. } => None,
        }
    }

    /// If the leaf `name` is of a layer that only this kind has, the prefix that the model lies under.
    pub(crate) fn prefix_in(self, name: &str) -> Option<&str> {
        match self.row().naming {
            Naming::Vae(family) => family.prefix_in(name),
            Naming::Denoiser { markers, .. } => {
                let prefix = |marker: &&str| Some(&name[..name.find(*marker)?]);
                let at_a_key = |prefix: &&str| prefix.is_empty() || prefix.ends_with(['.', '/']);
                markers.iter().filter_map(prefix).find(at_a_key)
            }
        }
    }

    fn is_ruled_out_by(self, name: &str) -> bool {
        let Naming::Denoiser { unless, .. } = self.row().naming else { return false };
        unless.iter().any(|layer| name.contains(layer))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.row().description)
    }
}

/// The model that a checkpoint holds, perhaps under a prefix. Only names are looked at, so the data
/// may be absent.
pub fn detect(checkpoint: &Checkpoint) -> Option<Kind> {
    let names = || checkpoint.leaves().iter().map(|leaf| leaf.name());
    KINDS.iter().map(|row| row.kind).find(|kind| {
        names().any(|name| kind.prefix_in(name).is_some())
            && !names().any(|name| kind.is_ruled_out_by(name))
    })
}

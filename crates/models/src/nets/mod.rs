//! The networks. Each is one file, which reads its architecture off a checkpoint's leaves and builds
//! its forward pass as a graph. None knows of devices, sampling or training.

mod blocks;
mod denoiser;
mod derived;
mod folded;
mod history;
mod image_vae;
mod layers;
pub mod patches;
pub mod unet;
mod unet2d;
mod vae;
mod wan_vae;

use splashdown_checkpoint::Checkpoint;

pub use self::denoiser::{DenoiserNet, broadcast};
pub use self::derived::{Derived, PRESENT, Shortcut};
pub use self::folded::Folded;
pub use self::history::{History, Past};
pub use self::vae::{Half, VaeNet, VaeSizes};
use self::{image_vae::ImageVae, unet::Unet, unet2d::Unet2d, wan_vae::WanVae};
use crate::{Kind, Result, Settings, config::Config, weights::Leaves};

/// The network of a VAE, once its leaves are known to be all that it needs and no more.
pub fn load_vae(
    leaves: &Leaves,
    config: Option<Config>,
    settings: &Settings,
) -> Result<Box<dyn VaeNet>> {
    let net: Box<dyn VaeNet> = match leaves.kind {
        Kind::ImageVae => Box::new(ImageVae::infer(leaves, config, &settings.values())?),
        Kind::VideoVae => Box::new(WanVae::infer(leaves, config)?),
        kind @ (Kind::Unet | Kind::Ddpm) => {
            return Err(leaves.error(format!("the {kind} is not a VAE")));
        }
    };
    leaves.check(&net.weights())?;
    Ok(net)
}

/// The network of a denoiser, its leaves in Flax's layout, and the `given` settings together with
/// those that the model's own files imply.
pub fn load_denoiser(
    checkpoint: &Checkpoint,
    kind: Kind,
    given: Settings,
) -> Result<(Box<dyn DenoiserNet>, Leaves, Settings)> {
    given.check_for(kind)?;
    let leaves = Leaves::find(checkpoint, kind)?;
    match kind {
        Kind::Unet => Ok((Box::new(Unet::infer(&leaves, given.values())?), leaves, given)),
        Kind::Ddpm => {
            let (net, leaves, implied) = Unet2d::load(checkpoint, leaves)?;
            Ok((Box::new(net), leaves, implied.overridden_by(&given)))
        }
        Kind::ImageVae | Kind::VideoVae => {
            Err(leaves.error(format!("the {kind} is not a denoiser")))
        }
    }
}

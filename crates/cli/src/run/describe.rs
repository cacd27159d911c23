//! What `info` says about the model that a checkpoint holds.

use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Denoiser, ImageVae, Kind, Options, Result, Settings, VideoVae, detect};

pub struct Model {
    /// The `model` field: `unet`, `image-vae`, `video-vae` or `ddpm`.
    pub name: &'static str,
    /// Further lines, each a label and its text.
    pub details: Vec<(String, String)>,
}

/// The model that the leaves give away, if any. No weight is read.
pub fn describe(checkpoint: &Checkpoint) -> Option<Model> {
    let kind = detect(checkpoint)?;
    let mut details = Vec::new();
    if !checkpoint.info().data_absent {
        details.push(match architecture(checkpoint, kind) {
            Ok(text) => ("architecture".into(), format!("{kind}; {text}")),
            Err(error) => ("cannot run".into(), one_line(&error)),
        });
    }
    // A settings file that cannot be read was reported just above.
    if let (Kind::Unet, Ok(settings)) = (kind, Settings::beside(checkpoint)) {
        details.extend(Settings::ALL.iter().map(|setting| {
            let assumed = || format!("{} (assumed)", setting.default);
            (setting.name.to_owned(), settings.get(setting.name).unwrap_or_else(assumed))
        }));
    }
    Some(Model { name: kind.name(), details })
}

fn architecture(checkpoint: &Checkpoint, kind: Kind) -> Result<String> {
    let mut options = Options::default();
    options.threads = std::num::NonZero::new(1);
    let latents = |channels, scale| format!("latents of {channels} channels, 1/{scale} the size");
    Ok(match kind {
        Kind::ImageVae => {
            let vae = ImageVae::load(checkpoint, &options)?;
            latents(vae.latent_channels(), vae.scale())
        }
        Kind::VideoVae => {
            let vae = VideoVae::load(checkpoint, &options)?;
            let (latents, time) = (latents(vae.latent_channels(), vae.scale()), vae.time_scale());
            format!("{latents} and 1/{time} the frames")
        }
        _ => {
            let model = Denoiser::load(checkpoint, &options)?;
            let channels = crate::units::plural(model.channels(), "channel", "channels");
            match model.classes() {
                0 => format!("{channels}, no classes"),
                labels => format!("{channels}, {labels} labels"),
            }
        }
    })
}

/// The start of an error that may list hundreds of leaves.
fn one_line(error: &splashdown_models::Error) -> String {
    let text = error.to_string();
    let words: Vec<_> = text.lines().take(2).flat_map(str::split_whitespace).collect();
    let more = if text.lines().count() > 2 { ", and more" } else { "" };
    format!("{}{more}", words.join(" "))
}

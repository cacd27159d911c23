//! What `info` says about the model that a checkpoint holds.

use serde_json::{Value, json};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Denoiser, Kind, Options, Result, Setting, Settings, Vae, detect};

use crate::ui::units::plural;

pub struct Model {
    kind: Kind,
    /// The architecture in words, or why the model cannot run.
    /// `None` if the checkpoint holds only metadata.
    architecture: Option<Result<String>>,
    /// The settings that a UNet's files give.
    settings: Option<Settings>,
}

/// The model that the leaves' names show, if any. No weight is read.
pub fn describe(checkpoint: &Checkpoint) -> Option<Model> {
    let kind = detect(checkpoint)?;
    // An unreadable settings file is ignored here, because loading the model below reports it.
    let settings = Settings::beside(checkpoint).ok().filter(|_| kind == Kind::Unet);
    let mut model = Model { kind, architecture: None, settings };
    if !checkpoint.info().data_absent {
        model.architecture = Some(model.load(checkpoint));
    }
    Some(model)
}

impl Model {
    /// The `model` field of the JSON: `unet`, `image-vae`, `video-vae` or `ddpm`.
    pub fn name(&self) -> &'static str {
        self.kind.name()
    }

    /// Further lines, each a label and its text.
    pub fn lines(&self) -> Vec<(String, String)> {
        let architecture = self.architecture.iter().map(|loaded| match loaded {
            Ok(text) => ("architecture", text.clone()),
            Err(error) => ("cannot run", one_line(error)),
        });
        let settings = self.each_setting().map(|(setting, value)| {
            (setting.name, value.unwrap_or_else(|| self.not_given(setting)))
        });
        architecture.chain(settings).map(|(label, text)| (label.to_owned(), text)).collect()
    }

    fn not_given(&self, setting: &Setting) -> String {
        if self.kind == Kind::Unet && Denoiser::finds(setting.name) {
            "(found from the weights when the model runs)".into()
        } else if setting.name == "size" {
            "(not given)".into()
        } else {
            format!("{} (assumed)", setting.default)
        }
    }

    /// The `model_details` field.
    pub fn details(&self) -> Value {
        let (loaded, settings) = (self.architecture.as_ref(), self.settings.as_ref());
        let assumed = self.each_setting().filter(|(_, value)| value.is_none());
        let assumed: Vec<_> = assumed.map(|(setting, _)| setting.name).collect();
        json!({
            "architecture": loaded.and_then(|loaded| loaded.as_ref().ok()),
            "cannot_run": loaded.and_then(|loaded| loaded.as_ref().err()).map(ToString::to_string),
            "settings": settings.and_then(|given| given.to_json().parse::<Value>().ok()),
            "assumed": settings.map(|_| assumed),
        })
    }

    /// Each setting that the model has, with its value if a file gave one.
    fn each_setting(&self) -> impl Iterator<Item = (&'static Setting, Option<String>)> {
        let own = Settings::ALL.iter().filter(|setting| setting.models.contains(&self.kind));
        own.filter_map(|setting| Some((setting, self.settings.as_ref()?.get(setting.name))))
    }

    fn load(&mut self, checkpoint: &Checkpoint) -> Result<String> {
        let kind = self.kind;
        let mut options = Options::default();
        options.threads = std::num::NonZero::new(1);
        if kind.is_vae() {
            let vae = Vae::load(checkpoint, &options)?;
            let channels = vae.latent_channels();
            let scale = vae.scale();
            let text = format!("{kind}; latents of {channels} channels, 1/{scale} the size");
            return Ok(match vae.time_scale() {
                1 => text,
                time => format!("{text} and 1/{time} the frames"),
            });
        }
        let unet = Denoiser::outline(checkpoint, &options)?;
        self.settings = Some(unet.settings.clone());
        let mut channels = plural(unet.channels, "channel", "channels");
        if unet.outputs != unet.channels {
            channels = format!("{channels} in and {} out", unet.outputs);
        }
        if unet.settings.latents().is_some() {
            channels = format!("latents of {channels}");
        }
        Ok(match unet.classes {
            0 => format!("{kind}; {channels}, no classes"),
            labels => format!("{kind}; {channels}, {labels} labels"),
        })
    }
}

/// The start of an error that may list hundreds of leaves.
fn one_line(error: &splashdown_models::Error) -> String {
    let text = error.to_string();
    let words: Vec<_> = text.lines().take(2).flat_map(str::split_whitespace).collect();
    let more = if text.lines().count() > 2 { ", and more" } else { "" };
    format!("{}{more}", words.join(" "))
}

//! The options of diffusers' `config.json` that give the shift and the scale of a VAE's latents.

use serde_json::{Value, json};
use splashdown_base::options::NORMALIZE;
use splashdown_base::{Error, Result};

use super::latents::{self, FLUX, SD, SD3, SDXL};
use super::vae::Vae;

/// The pipeline name that asks for raw latents.
const RAW: &str = "none";

/// The options to add to the source's `config`: those of the `pipeline` that was named, or else
/// those that follow from the source. It fails if neither tells the scale.
pub(super) fn options(
    config: &Value,
    vae: Vae,
    channels: usize,
    has_statistics: bool,
    pipeline: Option<&str>,
) -> Result<Value> {
    if has_statistics {
        let cause = format!(
            "this VAE has its latents' scale among its weights, so it takes no {NORMALIZE}"
        );
        return if pipeline.is_none() { Ok(json!({})) } else { Err(Error::invalid(cause)) };
    }
    let known = pipelines(vae, channels);
    let own_option = if vae == Vae::Image { "scaling_factor" } else { "latents_mean" };
    let name = match (pipeline, vae, &known[..]) {
        (Some(name), ..) => name,
        _ if !config[own_option].is_null() => return Ok(json!({})),
        // Old releases of diffusers wrote no `scaling_factor`, and used today's default.
        (None, Vae::Image, _) if channels == 4 && config["_class_name"].is_string() => {
            return Ok(json!({"scaling_factor": SD.1}));
        }
        // All video VAE pipelines with this many channels use the same normalisation.
        (None, Vae::Video, [(only, _), (RAW, _)]) => only,
        (None, ..) => "",
    };
    if let Some((_, options)) = known.iter().find(|(known, _)| *known == name) {
        return Ok(options.clone());
    }
    let cause = match pipeline {
        Some(name) => {
            format!("`{name}` is no pipeline of this VAE's latents of {channels} channels")
        }
        None => "no file gives the scale of the latents, and the weights cannot tell it".into(),
    };
    let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
    Err(Error::invalid(cause).hint(format!("give {}", NORMALIZE.with_one_of(&names))))
}

/// The pipelines whose latents have `channels` channels, with their options. `none` is last.
fn pipelines(vae: Vae, channels: usize) -> Vec<(&'static str, Value)> {
    let uniform = |(shift, scale): (f64, f64)| {
        let shift = (shift != 0.0).then_some(shift);
        json!({"scaling_factor": scale, "shift_factor": shift, "latents_mean": null, "latents_std": null})
    };
    let each =
        |mean: &[f32], deviation: &[f32]| json!({"latents_mean": mean, "latents_std": deviation});
    let mut all = match (vae, channels) {
        (Vae::Image, 4) => vec![("sd", uniform(SD)), ("sdxl", uniform(SDXL))],
        (Vae::Image, 16) => vec![("flux", uniform(FLUX)), ("sd3", uniform(SD3))],
        (Vae::Video, 16) => vec![("wan", each(&latents::WAN_MEAN, &latents::WAN_DEVIATION))],
        (Vae::Video, 48) => vec![("wan2.2", each(&latents::WAN22_MEAN, &latents::WAN22_DEVIATION))],
        _ => Vec::new(),
    };
    all.push(match vae {
        Vae::Image => (RAW, uniform((0.0, 1.0))),
        Vae::Video => (RAW, each(&vec![0.0; channels], &vec![1.0; channels])),
    });
    all
}

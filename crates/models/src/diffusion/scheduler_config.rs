//! What the scheduler that was saved with a diffusers pipeline says about its model.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use splashdown_base::json::parse_json;
use splashdown_checkpoint::Checkpoint;
use splashdown_storage::Location;

use super::Sampler;
use crate::{Result, Settings, config::Config};

/// Which times a sampler visits, where a saved scheduler departs from diffusers' defaults.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The sampler to use if none is asked for, instead of the one that suits the guidance.
    pub sampler: Option<Sampler>,
    /// How DPM-Solver++ spreads its steps, and what is added to those that are `leading`.
    pub spacing: Spacing,
    pub offset: usize,
    /// How far flow matching moves its steps towards the noise. 1 leaves them where they are.
    pub shift: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spacing {
    Linspace,
    Leading,
    Trailing,
}

impl Default for Timing {
    fn default() -> Self {
        Self { sampler: None, spacing: Spacing::Linspace, offset: 0, shift: 1.0 }
    }
}

/// Each of diffusers' options, with the setting that it maps to.
const SETTINGS: [(&str, &str); 7] = [
    ("beta_schedule", "beta_schedule"),
    ("beta_start", "beta_start"),
    ("beta_end", "beta_end"),
    ("num_train_timesteps", "timesteps"),
    ("prediction_type", "objective"),
    ("clip_sample", "clip_sample"),
    ("variance_type", "variance"),
];

/// Options that have an effect only together with one that is refused, or that have none on our steps.
const HARMLESS: &[&str] = &[
    "dynamic_thresholding_ratio",
    "sample_max_value",
    "tensor_format",
    "lower_order_final",
    "euler_at_final",
    "flow_shift",
    "time_shift_type",
    "base_shift",
    "max_shift",
    "base_image_seq_len",
    "max_image_seq_len",
];

/// Switches that must be off.
const SWITCHES: [&str; 10] = [
    "thresholding",
    "rescale_betas_zero_snr",
    "use_karras_sigmas",
    "use_exponential_sigmas",
    "use_beta_sigmas",
    "use_lu_lambdas",
    "use_flow_sigmas",
    "use_dynamic_shifting",
    "invert_sigmas",
    "stochastic_sampling",
];

pub const FILE: &str = "scheduler_config.json";
const IN_A_PIPELINE: &str = "scheduler/scheduler_config.json";

/// The scheduler's file: beside the weights, or in the pipeline that they are a part of.
pub fn find(checkpoint: &Checkpoint) -> Result<Option<Config>> {
    for name in [FILE, IN_A_PIPELINE] {
        if let Some(config) = Config::beside(checkpoint, name)? {
            return Ok(Some(config));
        }
    }
    let Some(file) = pipeline_above(checkpoint).map(|top| top.join(IN_A_PIPELINE)) else {
        return Ok(None);
    };
    // The user named only the UNet, and may have no right to read what is above it.
    let Ok(Some(text)) = file.read_if_there() else { return Ok(None) };
    Ok(Some(Config::new(checkpoint, &format!("../{IN_A_PIPELINE}"), parse_json(&text, &file)?)))
}

/// The top of the pipeline, if the checkpoint was opened by its `unet` folder or a file in that.
fn pipeline_above(checkpoint: &Checkpoint) -> Option<Location> {
    let folder = checkpoint.folder()?;
    // A loop that keeps an average of the weights saves that as `unet_ema`.
    folder.parent().filter(|_| folder.name().starts_with("unet"))
}

/// How the model was trained and is to be sampled, if a scheduler was saved with it.
pub fn read(checkpoint: &Checkpoint) -> Result<Option<(Settings, Timing)>> {
    let Some(mut config) = find(checkpoint)? else { return Ok(None) };
    let mut settings = Settings::default();
    let mut timing = Timing::default();
    for (option, setting) in SETTINGS {
        let value = config.take(option, Json::Null)?;
        if !value.is_null() && settings.put(setting, value.clone()).is_err() {
            return Err(config.unimplemented(option, value));
        }
    }
    // A scheduler made from another's configuration keeps the options that it does not use.
    let mut harmless = HARMLESS.to_vec();
    match config.take("_class_name", String::new())?.trim_start_matches("Flax") {
        "DPMSolverMultistepScheduler" => {
            timing.sampler = Some(Sampler::DpmSolver);
            timing.spacing = config.take("timestep_spacing", timing.spacing)?;
            timing.offset = config.take("steps_offset", 0u16)?.into();
            if settings.get("clip_sample").is_none() {
                settings.put("clip_sample", json!(false))?;
            }
            harmless.push("set_alpha_to_one");
        }
        "FlowMatchEulerDiscreteScheduler" => {
            settings.put("objective", json!("flow"))?;
            timing.shift = config.take("shift", timing.shift)?;
            if timing.shift <= 0.0 {
                return Err(config.unimplemented("shift", timing.shift));
            }
            harmless.extend(["set_alpha_to_one", "steps_offset", "timestep_spacing"]);
        }
        _ => {
            config.allow("set_alpha_to_one", &[json!(true)])?;
            config.allow("steps_offset", &[json!(0)])?;
            config.allow("timestep_spacing", &[json!("leading")])?;
        }
    }
    for (option, implemented) in [
        ("clip_sample_range", json!(1)),
        ("solver_order", json!(2)),
        ("algorithm_type", json!("dpmsolver++")),
        ("solver_type", json!("midpoint")),
        ("final_sigmas_type", json!("zero")),
        ("lambda_min_clipped", parse_json(b"-Infinity", "")?),
    ] {
        config.allow(option, &[implemented])?;
    }
    SWITCHES.iter().try_for_each(|switch| config.allow(switch, &[json!(false)]))?;
    config.finish(&harmless)?;
    Ok(Some((settings, timing)))
}

//! The flags that rename, cast and reshape leaves.

use clap::builder::PossibleValuesParser;
use splashdown_array::parse::parse_dtype;
use splashdown_checkpoint::rules::{Reshaped, Rules};
use splashdown_checkpoint::{DType, Result, arguments::RuleArgs};

use crate::ui::{terminal, units};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Rules, applied in this order")]
pub struct RuleFlags {
    /// A TOML file of rules
    #[arg(long, value_name = "FILE")]
    rules: Vec<String>,
    /// One rule as its TOML fields, such as 'match = "kernel$", transpose = [1, 0]'
    #[arg(long, value_name = "FIELDS")]
    rule: Vec<String>,
    /// transformers: a language model from MaxText, Tunix or the gemma library; maxtext, tunix,
    /// gemma-jax: the ways back; peft: a LoRA adapter; gemma: as transformers; openpi, lerobot: a
    /// policy for PyTorch; openpi-jax: the way back; diffusers: a VAE's folder; flax-vae: the way
    /// back; torch: PyTorch's names and layouts
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(Rules::PRESETS))]
    #[arg(hide_possible_values = true)]
    preset: Option<String>,
    /// With --preset diffusers, the pipeline whose latent scale the VAE has [default: as recorded]
    #[arg(long, value_name = "NAME")]
    #[arg(value_parser = ["flux", "sd3", "sd", "sdxl", "wan", "wan2.2", "none"])]
    normalize: Option<String>,
    /// Replace matches in the leaves' names; $1 is the first group
    #[arg(long, value_name = "REGEX=TEXT", value_parser = rename, allow_hyphen_values = true)]
    rename: Vec<(String, String)>,
    /// Cast floating-point arrays, such as to bfloat16
    #[arg(long, value_name = "TYPE", value_parser = parse_dtype)]
    dtype: Option<DType>,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Language models and policies")]
struct ModelFlags {
    /// MaxText's name for the model, such as qwen3-8b (`splashdown families` lists them), or
    /// openpi's for its configuration, such as pi05_libero
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The model's config.json, or a folder or hf:// repository that has it and the tokenizer;
    /// for a policy, a JSON file that describes the robot
    #[arg(long, value_name = "LOCATION")]
    config: Option<String>,
    /// The family, or a file of your own [default: by --model or the configuration]
    #[arg(long, value_name = "NAME|FILE")]
    family: Option<String>,
    /// With --preset maxtext, give each layer leaves of its own
    #[arg(long)]
    no_scan: bool,
    /// The run's param_scan_axis, if the shapes fit both 0 and 1
    #[arg(long, value_name = "AXIS")]
    scan_axis: Option<usize>,
    /// The run's normalize_embedding_logits, if its embedding is tied
    #[arg(long, value_name = "BOOL")]
    normalized_logits: Option<bool>,
    /// Merge the LoRA factors of this qwix, NNX, gemma, openpi or PEFT checkpoint into their
    /// weights
    #[arg(long, value_name = "ADAPTER")]
    lora: Option<String>,
    /// What the factors' product is multiplied by: alpha over the rank [default: as recorded]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    lora_scale: Option<f64>,
}

fn rename(text: &str) -> Result<(String, String), &'static str> {
    let (regex, text) = text.split_once('=').ok_or("write it as REGEX=TEXT")?;
    Ok((regex.into(), text.into()))
}

impl RuleFlags {
    pub fn rules(&self) -> Result<Rules> {
        let RuleFlags { rules, rule, preset, normalize, rename, dtype, model } = self.clone();
        let ModelFlags {
            model,
            config,
            family,
            no_scan,
            scan_axis,
            normalized_logits,
            lora,
            lora_scale,
        } = model;
        let files = rules.into_iter().map(|location| (location, None)).collect();
        RuleArgs {
            files,
            rule,
            preset,
            rename,
            dtype,
            normalize,
            model,
            config,
            family,
            scan: !no_scan,
            scan_axis,
            normalized_logits,
            lora,
            lora_scale,
        }
        .rules()
    }
}

pub fn print_notes(result: &Reshaped) {
    result.notes.iter().for_each(|note| terminal::note(format_args!("note: {note}")));
}

/// Says which leaves overflowed, once they have been read.
pub fn print_overflows(result: &Reshaped) {
    for (name, count) in result.overflows() {
        let values = units::plural(count as usize, "value", "values");
        terminal::warn(format_args!("leaf `{name}`: {values} overflowed"));
    }
}

//! PEFT's `adapter_config.json`: whether the adapter is plain LoRA, and the scale of each module.

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;
use splashdown_base::json::{Pairs, parse_json, to_python};
use splashdown_base::{Error, Result, context};

use crate::rules::source::{Source, is_set, parse_object};

pub(crate) const PEFT_CONFIG: &str = "adapter_config.json";

/// The fields that [`Fields`] reads.
const READ: &str = "alpha_pattern fan_in_fan_out lora_alpha use_rslora";
/// Fields that concern only training, or that say which tensors there are, as the tensors do too.
const HARMLESS: &str = "auto_mapping base_model_name_or_path inference_mode peft_version revision \
    task_type runtime_config lora_dropout velora_config megatron_config megatron_core \
    qalora_group_size astra_config corda_config eva_config loftq_config lora_ga_config \
    r rank_pattern target_modules exclude_modules layers_pattern layers_to_transform bias \
    modules_to_save ensure_weight_tying";
/// The values of `init_lora_weights` that leave the base model's weights unchanged.
const PLAIN_INITS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];
/// The words with which the names of quantised models say so.
const QUANTISED: [&str; 5] = ["4bit", "8bit", "nf4", "gptq", "awq"];

#[derive(Deserialize)]
struct Fields {
    #[serde(default)]
    base_model_name_or_path: Value,
    lora_alpha: Option<f64>,
    /// PEFT takes the first pattern that matches, so their order counts.
    alpha_pattern: Option<Pairs<String, f64>>,
    use_rslora: Option<bool>,
    fan_in_fan_out: Option<bool>,
}

pub(super) struct PeftConfig {
    alpha: Option<f64>,
    alpha_patterns: Vec<(Regex, f64)>,
    use_rslora: bool,
    /// Whether the weights are `[in, out]`.
    pub fan_in_fan_out: bool,
}

impl PeftConfig {
    /// Reads the configuration beside `source`. Fails unless the adapter is plain LoRA.
    pub fn beside(source: &dyn Source) -> Result<Option<PeftConfig>> {
        let Some(bytes) = source.read_beside(PEFT_CONFIG)? else { return Ok(None) };
        for (key, value) in &parse_object(&bytes, PEFT_CONFIG)? {
            check(key, value).map_err(|error| error.in_file(PEFT_CONFIG))?;
        }
        let fields: Fields = parse_json(&bytes, PEFT_CONFIG)?;
        let base = fields.base_model_name_or_path.as_str().unwrap_or_default();
        let mut words = base.split(|c: char| !c.is_alphanumeric());
        if words.any(|word| QUANTISED.contains(&&*word.to_lowercase())) {
            context::warn(format!(
                "the adapter was trained on {base}, which by its name is quantised; on other \
                 weights than those it gives other logits"
            ));
        }
        let compile = |(pattern, alpha): (String, f64)| {
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$")).map_err(|_| {
                let cause =
                    format!("`{pattern}` in its alpha_pattern is no expression that we read");
                Error::unsupported(cause).in_file(PEFT_CONFIG)
            })?;
            Ok((regex, alpha))
        };
        let patterns = fields.alpha_pattern.into_iter().flat_map(|pairs| pairs.0);
        Ok(Some(PeftConfig {
            alpha: fields.lora_alpha,
            alpha_patterns: patterns.map(compile).collect::<Result<_>>()?,
            use_rslora: fields.use_rslora == Some(true),
            fan_in_fan_out: fields.fan_in_fan_out == Some(true),
        }))
    }

    /// The scale of the factors whose names start with `stem`.
    pub fn scale(&self, stem: &str, rank: f64) -> Option<f64> {
        let module = stem.strip_prefix("base_model.model.").unwrap_or(stem).trim_end_matches('.');
        let own = self.alpha_patterns.iter().find(|(pattern, _)| pattern.is_match(module));
        let alpha = own.map(|(_, alpha)| *alpha).or(self.alpha)?;
        Some(alpha / if self.use_rslora { rank.sqrt() } else { rank })
    }
}

/// Fails if this field makes the adapter something other than plain LoRA, or is set and unknown.
fn check(key: &str, value: &Value) -> Result<()> {
    const IN_PEFT: &str = "merge it with PEFT's merge_and_unload";
    let is_listed = |list: &str| list.split_whitespace().any(|name| name == key);
    let (why, hint) = match (key, value.as_str()) {
        _ if !is_set(value) || is_listed(READ) || is_listed(HARMLESS) => return Ok(()),
        ("peft_type", Some("LORA")) | ("init_lora_weights", None) => return Ok(()),
        ("init_lora_weights", Some(start)) if PLAIN_INITS.contains(&&*start.to_lowercase()) => {
            return Ok(());
        }
        ("init_lora_weights", _) => (
            "its factors belong to weights that PEFT has changed",
            "have PEFT save it as plain LoRA, with path_initial_model_for_weight_conversion",
        ),
        ("alora_invocation_tokens", _) => {
            ("it acts only after those tokens, so it cannot be merged", "load it with PEFT")
        }
        _ => ("it is not known to be plain LoRA", IN_PEFT),
    };
    let value = to_python(value.to_string());
    Err(Error::unsupported(format!("with {key} = {value}, {why}")).hint(hint))
}

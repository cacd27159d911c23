//! The settings with which MaxText computes the model that a `config.json` describes.
//!
//! Sizes are not among them, since MaxText refuses weights of other shapes by itself.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use splashdown_base::Result;

use super::{Family, rope};
use crate::families::language::fields::{Fields, PATTERN, cannot_run};

/// Fields that are numbers, each with MaxText's name for it.
const NUMBERS: [(&str, &str); 9] = [
    ("rms_norm_eps", "normalization_layer_epsilon"),
    ("num_experts_per_tok", "num_experts_per_tok"),
    ("routed_scaling_factor", "routed_scaling_factor"),
    ("swiglu_limit", "mlp_activations_limit"),
    ("top_k_experts", "num_experts_per_tok"),
    ("num_kv_shared_layers", "num_kv_shared_layers"),
    ("index_topk", "indexer_topk"),
    ("linear_num_key_heads", "gdn_num_key_heads"),
    ("linear_key_head_dim", "gdn_key_head_dim"),
];
/// The soft caps, each with MaxText's name for it. Null turns one off, as zero does in MaxText.
const SOFT_CAPS: [(&str, &str); 2] = [
    ("attn_logit_softcapping", "attn_logits_soft_cap"),
    ("final_logit_softcapping", "final_logits_soft_cap"),
];
const WINDOWED: &str = "sliding_attention";

/// MaxText's settings, as its command line spells them.
#[derive(Default, PartialEq)]
pub(crate) struct Settings(BTreeMap<&'static str, String>);

impl Settings {
    /// Fails if `config` has a field that is unknown, or that no setting reproduces.
    pub fn of(family: &Family, config: &Map<String, Value>) -> Result<Settings> {
        let mut settings = Settings::default();
        let Some(fields) = Fields::new(family, config) else { return Ok(settings) };
        fields.check(family)?;
        for (key, name) in NUMBERS.into_iter().filter(|(key, _)| fields.has(key)) {
            // A Gemma 4 without experts has null here.
            if key != "top_k_experts" || fields.get("enable_moe_block") == true {
                settings.set(name, fields.number(key)?);
            }
        }
        for (key, name) in SOFT_CAPS.into_iter().filter(|(key, _)| fields.has(key)) {
            settings.set(name, if fields.get(key).is_null() { 0.0 } else { fields.number(key)? });
        }
        settings.add_activation(&fields)?;
        settings.add_window(&fields)?;
        settings.add_expert_groups(&fields)?;
        if fields.model_type == "gemma3_text" {
            settings.add_query_scale(&fields)?;
        }
        if let Some(period) = fields.own_period() {
            settings.add_period(period, family)?;
        }
        rope::add(&mut settings, &fields, family)?;
        Ok(settings)
    }

    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.0.insert(name, value.to_string());
    }

    /// Each `name=value` that `other` does not have.
    pub fn beyond(&self, other: &Settings) -> Vec<String> {
        let differing = self.0.iter().filter(|(name, value)| other.0.get(*name) != Some(value));
        differing.map(|(name, value)| format!("{name}={value}")).collect()
    }

    fn add_activation(&mut self, fields: &Fields) -> Result<()> {
        let Some(key) = ["hidden_act", "hidden_activation"].into_iter().find(|it| fields.has(it))
        else {
            return Ok(());
        };
        let value = fields.get(key);
        let name = match value.as_str() {
            Some("silu" | "swish") => "silu",
            Some("relu") => "relu",
            Some("gelu_pytorch_tanh" | "gelu_new") => "gelu",
            // Gemma 1 was published with `gelu` for the tanh approximation, as transformers
            // assumes.
            Some("gelu") if fields.model_type == "gemma" => "gelu",
            _ => return Err(cannot_run(key, &value, "it has silu, relu and gelu_pytorch_tanh")),
        };
        self.set("mlp_activations", format!("[{name},linear]"));
        Ok(())
    }

    fn add_window(&mut self, fields: &Fields) -> Result<()> {
        let Some(period) = fields.period() else { return Ok(()) };
        let types = fields.get("layer_types");
        if !fields.has_period(period) {
            let why = format!("the last of every {period} layers has full attention, and no other");
            return Err(cannot_run("layer_types", &types, &why));
        }
        if fields.has("sliding_window") {
            self.set("sliding_window_size", fields.number("sliding_window")?);
        }
        Ok(())
    }

    /// MaxText takes the period of Gemma 4's layers from the model's name.
    fn add_period(&mut self, period: usize, family: &Family) -> Result<()> {
        let has_period = |name: &&String| {
            family.config_of(name).is_some_and(|it| it.get(PATTERN) == Some(&period.into()))
        };
        let name = family.models.keys().find(has_period);
        let refusal = || cannot_run("layer_types", &period.into(), "no model has this period");
        self.set("model_name", name.ok_or_else(refusal)?);
        Ok(())
    }

    fn add_expert_groups(&mut self, fields: &Fields) -> Result<()> {
        if fields.has("n_group") {
            let (all, chosen) = (fields.number("n_group")?, fields.number("topk_group")?);
            let has_groups = chosen < all;
            self.set("n_routing_groups", if has_groups { all } else { -1.0 });
            self.set("topk_routing_group", if has_groups { chosen } else { -1.0 });
        }
        Ok(())
    }

    /// MaxText takes the scale of Gemma 3's queries from the model's name.
    fn add_query_scale(&mut self, fields: &Fields) -> Result<()> {
        const KEY: &str = "query_pre_attn_scalar";
        let scalar = fields.number(KEY)?;
        if scalar == fields.number("head_dim")? {
            let is_12b = fields.get("hidden_size") == 3840;
            self.set("model_name", if is_12b { "gemma3-12b" } else { "gemma3-4b" });
        } else if scalar
            == (fields.number("hidden_size")? / fields.number("num_attention_heads")?).floor()
        {
            self.set("model_name", "gemma3-27b");
        } else {
            let why = "it has head_dim, or hidden_size over num_attention_heads";
            return Err(cannot_run(KEY, &fields.get(KEY), why));
        }
        Ok(())
    }
}

/// The window that `config` gives some layer, in a family whose layers in MaxText have none.
pub(super) fn missing_window(family: &Family, config: &Map<String, Value>) -> Option<u64> {
    let fields = Fields::new(family, config)?;
    let is_on = !fields.has("use_sliding_window") || fields.get("use_sliding_window") == true;
    // Qwen's dense models have the window only in their later layers.
    let has_layers = match fields.get("layer_types") {
        _ if !fields.has("max_window_layers") => true,
        Value::Array(types) => types.iter().any(|kind| kind == WINDOWED),
        _ => fields.get("max_window_layers").as_u64() < fields.get("num_hidden_layers").as_u64(),
    };
    let is_missing = fields.period().is_none() && fields.has("sliding_window");
    fields.get("sliding_window").as_u64().filter(|_| is_missing && is_on && has_layers)
}

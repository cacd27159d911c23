//! The rotary position embedding of a `config.json`, as MaxText's settings.

use serde_json::{Map, Value};
use splashdown_base::{Error, Result};

use super::Family;
use super::settings::Settings;
use crate::families::language::fields::{Fields, cannot_run};

/// MaxText hard-codes these parameters in its RoPE for Llama 3.1.
const LLAMA3: [(&str, f64); 4] = [
    ("factor", 8.0),
    ("low_freq_factor", 1.0),
    ("high_freq_factor", 4.0),
    ("original_max_position_embeddings", 8192.0),
];
const PARTIAL: &str = "partial_rotary_factor";
/// The parameters that are read here, besides those of [`LLAMA3`].
const OTHERS: [&str; 12] = [
    "rope_type",
    "type",
    "rope_theta",
    PARTIAL,
    "attention_factor",
    "beta_fast",
    "beta_slow",
    "mscale",
    "mscale_all_dim",
    "truncate",
    "mrope_section",
    "mrope_interleaved",
];

/// Adds the settings that give every layer the RoPE that it has in `fields`.
pub(super) fn add(settings: &mut Settings, fields: &Fields, family: &Family) -> Result<()> {
    let object = |value: &Value| value.as_object().cloned().unwrap_or_default();
    let parameters = fields.get("rope_parameters");
    let scaling = object(&fields.get("rope_scaling"));
    if !fields.has("rope_local_base_freq") {
        let all = if scaling.is_empty() { object(&parameters) } else { scaling };
        return Rope::new(all, fields, "rope_theta")?.add(settings, fields, family);
    }
    // These types have one RoPE for the layers with a window, and one for the others.
    if object(&parameters).keys().any(|key| !key.ends_with("_attention")) {
        return Err(cannot_run("rope_parameters", &parameters, "it needs one for each layer type"));
    }
    let global = object(&parameters["full_attention"]).into_iter().chain(scaling).collect();
    let global = Rope::new(global, fields, "rope_theta")?;
    let local =
        Rope::new(object(&parameters["sliding_attention"]), fields, "rope_local_base_freq")?;
    if fields.model_type == "gemma4_text" {
        if local.kind() != "default" || !["default", "proportional"].contains(&global.kind()) {
            let scaled = if local.kind() == "default" { global } else { local };
            return Err(
                scaled.refuse("rope_type", "it has only proportional, in the global layers")
            );
        }
        if global.number("factor", Some(1.0))? != 1.0 {
            return Err(global.refuse("factor", "it does not scale this RoPE"));
        }
        settings.set("local_rope_max_timescale", local.whole("rope_theta", None)?);
        settings.set("global_rope_max_timescale", global.whole("rope_theta", None)?);
        settings.set("global_rope_proportion", global.number(PARTIAL, Some(1.0))?);
        return Ok(());
    }
    if fields.model_type == "gemma3_text" {
        if local.kind() != "default" || !["default", "linear"].contains(&global.kind()) {
            let scaled = if local.kind() == "default" { global } else { local };
            return Err(scaled.refuse("rope_type", "it scales only the global layers, linearly"));
        }
        settings.set("local_rope_max_timescale", local.whole("rope_theta", None)?);
        return global.add(settings, fields, family);
    }
    let [mut of_global, mut of_local] = <[Settings; 2]>::default();
    global.add(&mut of_global, fields, family)?;
    local.add(&mut of_local, fields, family)?;
    if of_global != of_local {
        let why = "it has one RoPE for all layers, and those with a window have another here";
        return Err(cannot_run("rope_parameters", &global.0.into(), why));
    }
    global.add(settings, fields, family)
}

struct Rope(Map<String, Value>);

impl Rope {
    /// Adds to `parameters` those that older releases of transformers keep among the `fields`.
    fn new(mut parameters: Map<String, Value>, fields: &Fields, theta: &str) -> Result<Rope> {
        const ORIGINAL: &str = "original_max_position_embeddings";
        parameters.retain(|_, value| !value.is_null());
        let kind = parameters.get("type").cloned().unwrap_or("default".into());
        parameters.entry("rope_type").or_insert(kind);
        parameters.entry("rope_theta").or_insert(fields.get(theta));
        parameters.entry(PARTIAL).or_insert(fields.get(PARTIAL));
        parameters.entry(ORIGINAL).or_insert(fields.get("max_position_embeddings"));
        if !fields.get(ORIGINAL).is_null() {
            parameters.insert(ORIGINAL.into(), fields.get(ORIGINAL));
        }
        let rope = Rope(parameters);
        let is_known = |key: &str| OTHERS.contains(&key) || LLAMA3.iter().any(|it| it.0 == key);
        if let Some(key) = rope.0.keys().find(|key| !is_known(key)) {
            return Err(rope.refuse(key, "it has no such setting"));
        }
        let can_be_partial =
            rope.kind() == if fields.has(PARTIAL) { "default" } else { "proportional" };
        if !can_be_partial && rope.number(PARTIAL, Some(1.0))? != 1.0 {
            return Err(rope.refuse(PARTIAL, "it rotates the whole head"));
        }
        Ok(rope)
    }

    fn get(&self, key: &str) -> &Value {
        self.0.get(key).unwrap_or(&Value::Null)
    }

    fn kind(&self) -> &str {
        self.get("rope_type").as_str().unwrap_or_default()
    }

    fn refuse(&self, key: &str, why: &str) -> Error {
        cannot_run(&format!("RoPE's {key}"), self.get(key), why)
    }

    fn number(&self, key: &str, default: Option<f64>) -> Result<f64> {
        let number = if self.get(key).is_null() { default } else { self.get(key).as_f64() };
        number.ok_or_else(|| self.refuse(key, "it needs a number"))
    }

    fn whole(&self, key: &str, default: Option<f64>) -> Result<f64> {
        let number = Some(self.number(key, default)?).filter(|number| number.fract() == 0.0);
        number.ok_or_else(|| self.refuse(key, "it needs a whole number"))
    }

    fn add(&self, settings: &mut Settings, fields: &Fields, family: &Family) -> Result<()> {
        settings.set("rope_max_timescale", self.whole("rope_theta", None)?);
        if fields.has(PARTIAL) {
            settings.set(PARTIAL, self.number(PARTIAL, None)?);
        }
        // It only tells the positions of a picture's patches apart.
        if !self.get("mrope_section").is_null() && family.maxtext.tower.is_some() {
            settings.set("mrope_section", self.get("mrope_section"));
        }
        let is_deepseek = fields.has("rope_interleave");
        match (self.kind(), family.interleaves_heads()) {
            ("default", true) => {
                settings.set("rope_type", "llama3.1");
                settings.set("rope_use_scale", false);
            }
            ("llama3", true) => {
                for (key, only) in LLAMA3 {
                    if self.number(key, None)? != only {
                        return Err(self.refuse(key, &format!("it has only {only}")));
                    }
                }
                settings.set("rope_type", "llama3.1");
                settings.set("rope_use_scale", true);
            }
            // Only MaxText's YaRN pairs neighbours as DeepSeek does. A factor of 1 scales nothing.
            ("default", false) if is_deepseek => self.add_yarn(settings, fields, 1.0)?,
            ("yarn", false) => self.add_yarn(settings, fields, self.whole("factor", None)?)?,
            (kind @ ("default" | "linear"), false) if !is_deepseek => {
                let factor = if kind == "linear" { self.number("factor", None)? } else { 1.0 };
                settings.set("rope_type", "default");
                settings.set("rope_linear_scaling_factor", factor);
            }
            _ => return Err(self.refuse("rope_type", "it has no such RoPE for these weights")),
        }
        Ok(())
    }

    fn add_yarn(&self, settings: &mut Settings, fields: &Fields, factor: f64) -> Result<()> {
        let original = self.whole("original_max_position_embeddings", None)?;
        settings.set("rope_type", "yarn");
        settings.set("rope_factor", factor);
        settings.set("original_max_position_embeddings", original);
        settings.set("max_position_embeddings", factor * original);
        settings.set("beta_fast", self.whole("beta_fast", Some(32.0))?);
        settings.set("beta_slow", self.whole("beta_slow", Some(1.0))?);
        settings.set("rope_truncate", self.get("truncate") != false);
        settings.set("rope_interleave", fields.get("rope_interleave") == true);

        // transformers scales the rotated parts by this gain. MaxText offers only 1 or `gain(1.0)`.
        let gain = |mscale: f64| 1.0 + 0.1 * mscale * factor.max(1.0).ln();
        let mscale = self.number("mscale", Some(0.0))?;
        let all_dim = self.number("mscale_all_dim", Some(0.0))?;
        let implied =
            if mscale * all_dim == 0.0 { gain(1.0) } else { gain(mscale) / gain(all_dim) };
        let wanted = self.number("attention_factor", Some(implied))?;
        let is_near = |number: f64| (wanted - number).abs() < 1e-6;
        if !is_near(1.0) && !is_near(gain(1.0)) {
            let why = format!("it has only 1 and {}", gain(1.0));
            return Err(cannot_run("RoPE's attention_factor", &wanted.into(), &why));
        }
        settings.set("rope_attention_scaling", !is_near(1.0));
        if fields.has("rope_interleave") {
            settings.set("mscale", all_dim);
        }
        Ok(())
    }
}

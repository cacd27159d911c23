//! The fields of a `config.json` as transformers reads them, and the check that each is known.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::json::to_python;
use splashdown_base::{Error, Result};

use super::Family;
use super::family::none_as_null;
use crate::rules::source::is_set;

#[derive(Deserialize)]
struct KnownFields {
    harmless: String,
    types: BTreeMap<String, ModelType>,
}

/// What `fields.toml` says of one `model_type`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ModelType {
    defaults: Map<String, Value>,
    fixed: Map<String, Value>,
    harmless: String,
    period: Option<usize>,
}

static KNOWN: LazyLock<KnownFields> =
    LazyLock::new(|| toml::from_str(include_str!("fields.toml")).expect("the file is ours"));

/// The fields that are read for every model type.
const SHARED: [&str; 5] = [
    "layer_types",
    "original_max_position_embeddings",
    "partial_rotary_factor",
    "rope_parameters",
    "rope_scaling",
];

/// The field that has the period of the layers, in the model types that let it vary.
pub(super) const PATTERN: &str = "sliding_window_pattern";
pub(super) const FULL: &str = "full_attention";

/// A configuration, with the defaults of its model type.
pub(crate) struct Fields<'a> {
    pub model_type: &'a str,
    config: &'a Map<String, Value>,
    known: &'static ModelType,
}

impl<'a> Fields<'a> {
    /// Returns `None` for a user's own family whose model type is not in `fields.toml`.
    pub fn new(family: &'a Family, config: &'a Map<String, Value>) -> Option<Fields<'a>> {
        let model_type = family.identify.get("model_type")?.as_str()?;
        Some(Fields { model_type, config, known: KNOWN.types.get(model_type)? })
    }

    pub fn has(&self, key: &str) -> bool {
        self.known.defaults.contains_key(key)
    }

    /// The value of `key`, or else its default, or else null.
    pub fn get(&self, key: &str) -> Value {
        let default = || self.known.defaults.get(key).map(none_as_null);
        self.config.get(key).cloned().or_else(default).unwrap_or_default()
    }

    /// As [`Fields::get`], but a parameter of RoPE is looked for in its own objects first.
    pub fn find(&self, key: &str) -> Value {
        let keys = if key == "rope_type" { vec![key, "type"] } else { vec![key] };
        let objects = ["rope_scaling", "rope_parameters"].map(|name| self.get(name));
        let inner = objects.iter().find_map(|object| keys.iter().find_map(|key| object.get(key)));
        match inner {
            Some(value) => value.clone(),
            None if key == "rope_type" => "default".into(),
            None => self.get(key),
        }
    }

    /// As [`Fields::find`], with the value in the RoPE of each kind of layer too.
    pub fn find_all(&self, key: &str) -> Vec<Value> {
        let parameters = self.get("rope_parameters");
        let kinds = parameters.as_object().into_iter().flat_map(Map::values);
        let of_kind = |rope: &Value| {
            rope.get(key).or(rope.get("type").filter(|_| key == "rope_type")).cloned()
        };
        kinds.filter_map(of_kind).chain([self.find(key)]).collect()
    }

    /// Whether any `layer_types` give full attention to the last of every `period` layers alone.
    pub fn has_period(&self, period: usize) -> bool {
        let types = self.get("layer_types");
        let mut layers = types.as_array().into_iter().flatten().zip(1_usize..);
        layers.all(|(kind, number)| (kind == FULL) == number.is_multiple_of(period))
    }

    /// The fields that transformers has a default for.
    pub fn with_defaults(&self) -> impl Iterator<Item = &'static String> {
        self.known.defaults.keys()
    }

    pub fn number(&self, key: &str) -> Result<f64> {
        let value = self.get(key);
        value.as_f64().ok_or_else(|| cannot_run(key, &value, "it needs a number"))
    }

    /// MaxText gives the last of every `period` layers full attention, and the others a window.
    pub fn period(&self) -> Option<usize> {
        self.own_period().or(self.known.period)
    }

    /// The period of this configuration, if its model type has several.
    pub fn own_period(&self) -> Option<usize> {
        let types = self.get("layer_types");
        let first_full = types.as_array().and_then(|types| types.iter().position(|it| it == FULL));
        let stated = self.get(PATTERN).as_u64().filter(|&it| it > 0).map(|it| it as usize);
        first_full.map(|at| at + 1).or(stated).filter(|_| self.has(PATTERN))
    }

    /// The kind of each layer, if transformers must be told. Fails if it would run other kinds.
    pub fn layer_types(&self) -> Result<Option<Value>> {
        let Some(period) = self.own_period() else { return Ok(None) };
        let layers = self.number("num_hidden_layers")? as usize;
        if !layers.is_multiple_of(period) {
            let why =
                format!("transformers makes the last layer global, and it only every {period}");
            return Err(cannot_run("num_hidden_layers", &layers.into(), &why));
        }
        let kind =
            |number: usize| if number.is_multiple_of(period) { FULL } else { "sliding_attention" };
        Ok(Some((1..=layers).map(kind).collect()))
    }

    /// Fails if a field is unknown, or has another value than the only one that MaxText has.
    pub fn check(&self, family: &Family) -> Result<()> {
        for (key, only) in &self.known.fixed {
            let value = self.get(key);
            let is_same = value == *only || value.is_number() && value.as_f64() == only.as_f64();
            if !value.is_null() && !is_same {
                return Err(cannot_run(key, &value, &format!("it has only {only}")));
            }
        }
        let is_known = |key: &str| {
            let harmless = [&KNOWN.harmless, &self.known.harmless].map(|it| it.split_whitespace());
            let tables =
                [&self.known.defaults, &self.known.fixed, &family.config, &family.identify];
            // transformers keeps its own records under names that start with an underscore.
            key.starts_with('_')
                || harmless.into_iter().flatten().chain(SHARED).any(|name| name == key)
                || tables.iter().any(|table| table.contains_key(key))
                || family.table.mentions(key)
        };
        match self.config.iter().find(|(key, value)| is_set(value) && !is_known(key)) {
            Some((key, value)) => Err(cannot_run(key, value, "it has no such setting")),
            None => Ok(()),
        }
    }
}

/// The error for a field with which MaxText computes another model than transformers does.
pub(super) fn cannot_run(key: &str, value: &Value, why: &str) -> Error {
    let value = to_python(value.to_string());
    Error::unsupported(format!("MaxText cannot run this family with {key} = {value}: {why}"))
}

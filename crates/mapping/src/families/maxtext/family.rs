//! A family's file: its equations, its `config.json`, and MaxText's models that belong to it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::{Error, Result, optional, some_of};

use splashdown_storage::Location;

use super::layout::EMBEDDING;
use crate::equations::{Table, TableFields};
use crate::rules::parse;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!($name, ".toml")))),*] };
}

/// The built-in family files. The first two are only bases for the others.
const FILES: &[(&str, &str)] = files!(
    "embeddings" "decoder" "llama" "llama3.1" "mistral" "mixtral" "qwen2" "qwen3" "qwen3-moe"
    "gemma" "gemma2" "gemma3" "gpt-oss" "olmo3" "deepseek3" "deepseek2"
);

fn family_names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(name, _)| *name)
}

/// The text of a built-in family's file.
pub fn family_file(name: &str) -> Result<&'static str> {
    let found = FILES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text);
    let names = || family_names().collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| {
        Error::invalid(format!("there is no family `{name}`; there are {}", names()))
    })
}

/// The fields that a family's file has besides those of its table.
#[derive(Deserialize)]
struct Fields {
    base: Option<String>,
    block: Option<usize>,
    load_with: Option<String>,
    router_bias: Option<bool>,
    padded_vocabulary: Option<[usize; 2]>,
    normalized_logits: Option<bool>,
    #[serde(default)]
    lookalikes: BTreeMap<String, Map<String, Value>>,
    #[serde(default)]
    identify: Map<String, Value>,
    #[serde(default)]
    config: Map<String, Value>,
    #[serde(default)]
    models: BTreeMap<String, Map<String, Value>>,
}

const OWN_FIELDS: [&str; 11] = [
    "version",
    "base",
    "block",
    "load_with",
    "router_bias",
    "padded_vocabulary",
    "normalized_logits",
    "lookalikes",
    "identify",
    "config",
    "models",
];

#[derive(Clone, Default)]
pub(super) struct Family {
    pub name: String,
    pub table: Table,
    /// How many layers MaxText scans as one block.
    pub block: usize,
    /// The settings that MaxText needs and that a model's name may not give it.
    pub load_with: Option<String>,
    /// Whether MaxText keeps the bias of each router apart from the trained weights.
    pub router_bias: bool,
    /// The vocabulary of the released models in transformers, and the one that MaxText gives them.
    pub padded_vocabulary: Option<[usize; 2]>,
    /// MaxText's `normalize_embedding_logits`, if all of its names for these models set it.
    pub normalized_logits: Option<bool>,
    /// MaxText's model names whose settings differ from the released model's, with their sizes.
    pub lookalikes: BTreeMap<String, Map<String, Value>>,
    /// The settings by which a `config.json` is known to be of this family.
    pub identify: Map<String, Value>,
    /// The settings that the family's models share. Text that starts with `=` is a formula.
    pub config: Map<String, Value>,
    /// Each of MaxText's models, with the further settings that no shape records.
    pub models: BTreeMap<String, Map<String, Value>>,
}

impl Family {
    pub fn built_in() -> impl Iterator<Item = Family> {
        let all = family_names().map(|name| Family::named(name).expect("a test parses each file"));
        all.filter(|family| !family.identify.is_empty())
    }

    fn named(name: &str) -> Result<Family> {
        Family::parse(family_file(name)?.as_bytes(), name)
    }

    /// The built-in family `name`, or else the one in the file at that path or URL.
    pub fn open(name: &str) -> Result<Family> {
        if family_file(name).is_err()
            && let Some(content) = optional(Location::parse(name)?.read())?.flatten()
        {
            return Family::parse(&content, name);
        }
        Family::named(name).map_err(|error| error.hint("nor is it a file"))
    }

    pub fn of_model(model: &str) -> Result<Family> {
        Family::built_in().find(|family| family.models.contains_key(model)).ok_or_else(|| {
            let typed = model.to_lowercase();
            let shared =
                |name: &String| name.bytes().zip(typed.bytes()).take_while(|(a, b)| a == b).count();
            let all = Family::built_in().flat_map(|family| family.models.into_keys());
            let mut near: Vec<_> = all.filter(|name| shared(name) >= 4).collect();
            near.sort_by_key(|name| std::cmp::Reverse(shared(name)));
            let like = if near.is_empty() {
                String::new()
            } else {
                format!("; there are {}", some_of(near))
            };
            Error::invalid(format!("there is no model `{model}`{like}"))
                .hint("`splashdown families` lists all")
        })
    }

    fn parse(content: &[u8], name: &str) -> Result<Family> {
        let (fields, mut rest): (Fields, toml::Table) =
            (parse::toml(content, name)?, parse::toml(content, name)?);
        rest.retain(|key, _| !OWN_FIELDS.contains(&key));
        let table = TableFields::deserialize(rest)
            .map_err(|e| Error::invalid(e.message()).in_file(name))?;
        let base =
            fields.base.as_deref().map(Family::named).transpose().map_err(|e| e.in_file(name))?;
        let mut base = base.unwrap_or_default();
        base.config.extend(fields.config);
        base.identify.extend(fields.identify);
        let models = fields.models.iter().flat_map(|(names, settings)| {
            names.split_whitespace().map(|name| (name.to_owned(), settings.clone()))
        });
        Ok(Family {
            name: name.into(),
            table: base.table.with(table).map_err(|error| error.in_file(name))?,
            block: fields.block.unwrap_or(base.block).max(1),
            load_with: fields.load_with,
            router_bias: fields.router_bias.unwrap_or(base.router_bias),
            padded_vocabulary: fields.padded_vocabulary,
            normalized_logits: fields.normalized_logits,
            lookalikes: fields.lookalikes,
            models: models.collect(),
            ..base
        })
    }

    /// The `config.json` of MaxText's model `name`, without the sizes.
    pub fn config_of(&self, name: &str) -> Option<Map<String, Value>> {
        let model_type = self.identify.iter().filter(|(key, _)| *key == "model_type");
        let all = model_type.chain(&self.config).chain(self.models.get(name)?);
        Some(all.map(|(key, value)| (key.clone(), none_as_null(value))).collect())
    }

    /// Whether MaxText's embedding is that of transformers times a number, as Gemma's is.
    pub fn scales_embedding(&self) -> bool {
        self.table
            .equations()
            .any(|it| it.right.name.to_string() == EMBEDDING && it.arithmetic.is_some())
    }

    /// Whether the equations reorder each head of the key, for a RoPE that pairs neighbours.
    pub fn interleaves_heads(&self) -> bool {
        let keys = self.table.equations().map(|equation| &equation.right);
        let mut keys = keys.filter(|side| side.name.to_string().ends_with(".key.kernel"));
        keys.any(|side| side.dims.last().is_some_and(|axes| axes.len() > 1))
    }

    /// The first of the settings that identify this family in which `config` differs.
    pub fn difference(&self, config: &Map<String, Value>) -> Option<String> {
        // The release of transformers decides which of two objects holds RoPE's settings.
        let objects = ["rope_parameters", "rope_scaling"].map(|key| config.get(key)?.as_object());
        let objects = || std::iter::once(config).chain(objects.into_iter().flatten());
        self.identify.iter().find_map(|(key, wanted)| {
            let found = objects().find_map(|object| object.get(key)).unwrap_or(&Value::Null);
            (found != wanted)
                .then(|| format!("its {key} is {found}, and {} has {wanted}", self.name))
        })
    }
}

/// TOML has no null, so the family files write `"None"` instead.
pub(super) fn none_as_null(value: &Value) -> Value {
    if *value == "None" { Value::Null } else { value.clone() }
}

/// Each built-in family, with the names of MaxText's models that belong to it.
pub fn family_models() -> Vec<(String, Vec<String>)> {
    Family::built_in().map(|family| (family.name, family.models.into_keys().collect())).collect()
}

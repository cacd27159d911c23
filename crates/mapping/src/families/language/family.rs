//! A family's file: its `config.json`, the models that belong to it, and each trainer's equations.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::{Error, Result, optional, some_of};

use splashdown_storage::Location;

use super::maxtext::EMBEDDING;
use super::variant::Variant;
use crate::equations::{Table, is_true};
use crate::rules::parse;
use crate::trainers::MAXTEXT;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("files/", $name, ".toml")))),*] };
}

/// The built-in family files. The first two are only bases for the others.
const FILES: &[(&str, &str)] = files!(
    "embeddings" "decoder" "llama" "llama3.1" "mistral" "mixtral" "qwen2" "qwen3" "qwen3-moe"
    "gemma" "gemma2" "gemma3" "gpt-oss" "olmo3" "deepseek3" "deepseek2" "deepseek3.2" "gemma4" "gemma4-moe" "gemma4-e"
    "qwen3-next" "qwen3.5-moe" "qwen3.5" "qwen3-vl" "qwen3-vl-moe"
);

/// The trainers that a family may have equations for.
pub(super) const TRAINERS: [&str; 3] = [MAXTEXT, "tunix", "gemma"];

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

/// The fields that a family's file has besides those of MaxText's [`Variant`].
#[derive(Deserialize)]
struct Fields {
    base: Option<String>,
    block: Option<usize>,
    nested: Option<String>,
    scans: Option<bool>,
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
    #[serde(default)]
    released: BTreeMap<String, Map<String, Value>>,
    #[serde(default)]
    other_model_types: Vec<String>,
    #[serde(default)]
    trainers: BTreeMap<String, toml::Table>,
}

const OWN_FIELDS: [&str; 16] = [
    "version",
    "base",
    "block",
    "nested",
    "scans",
    "load_with",
    "router_bias",
    "padded_vocabulary",
    "normalized_logits",
    "lookalikes",
    "identify",
    "config",
    "models",
    "released",
    "other_model_types",
    "trainers",
];

#[derive(Clone, Default)]
pub(crate) struct Family {
    pub name: String,
    /// MaxText's equations, which also define the family's sizes.
    pub table: Arc<Table>,
    /// The family as MaxText has it.
    pub maxtext: Variant,
    /// The other trainers that have this family.
    pub variants: BTreeMap<String, Variant>,
    /// How many layers MaxText scans as one block.
    pub block: usize,
    /// What MaxText calls the stack of blocks, if it also stacks the like layers within each.
    pub nested: Option<String>,
    /// Whether MaxText cannot scan these layers.
    pub never_scans: bool,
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
    /// The released models that their sizes identify, with those sizes and their further settings.
    pub released: BTreeMap<String, Map<String, Value>>,
    /// Further values of `model_type` that mean this family.
    other_model_types: Vec<String>,
}

impl Family {
    pub fn built_in() -> impl Iterator<Item = Family> {
        let all = family_names().map(|name| Family::named(name).expect("a test parses each file"));
        all.filter(|family| !family.identify.is_empty())
    }

    pub fn named(name: &str) -> Result<Family> {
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
        Family::built_in().find(|family| family.config_of(model).is_some()).ok_or_else(|| {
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
        let base =
            fields.base.as_deref().map(Family::named).transpose().map_err(|e| e.in_file(name))?;
        let mut base = base.unwrap_or_default();
        base.config.extend(fields.config);
        base.identify.extend(fields.identify);
        let models = fields.models.iter().flat_map(|(names, settings)| {
            names.split_whitespace().map(|name| (name.to_owned(), settings.clone()))
        });
        let maxtext = base.maxtext.with(rest, None).map_err(|error| error.in_file(name))?;
        let mut variants = BTreeMap::new();
        for (trainer, own) in fields.trainers {
            if !TRAINERS[1..].contains(&&*trainer) {
                let cause = format!("there is no trainer `{trainer}`");
                let hint = format!("there are {}", some_of(&TRAINERS[1..]));
                return Err(Error::invalid(cause).hint(hint).in_file(name));
            }
            let variant =
                base.variants.remove(&trainer).unwrap_or_default().with(own, Some(&maxtext));
            variants.insert(trainer, variant.map_err(|error| error.in_file(name))?);
        }
        Ok(Family {
            name: name.into(),
            table: maxtext.table.clone(),
            maxtext,
            variants,
            released: fields.released,
            other_model_types: fields.other_model_types,
            block: fields.block.unwrap_or(base.block).max(1),
            nested: fields.nested.or(base.nested),
            never_scans: fields.scans.map_or(base.never_scans, |scans| !scans),
            load_with: fields.load_with,
            router_bias: fields.router_bias.unwrap_or(base.router_bias),
            padded_vocabulary: fields.padded_vocabulary,
            normalized_logits: fields.normalized_logits,
            lookalikes: fields.lookalikes,
            models: models.collect(),
            ..base
        })
    }

    /// The `config.json` of the model `name`, without the sizes.
    pub fn config_of(&self, name: &str) -> Option<Map<String, Value>> {
        let mut own = self.models.get(name).or(self.released.get(name))?.clone();
        own.retain(|key, _| self.models.contains_key(name) || !self.table.uses_setting(key));
        Some(self.config_with(&own))
    }

    /// The name and the `config.json` of the released model that has these `sizes`, if one does.
    pub fn released_with(
        &self,
        sizes: &BTreeMap<String, f64>,
    ) -> Option<(&str, Map<String, Value>)> {
        let agrees = |(key, value): (&String, &Value)| {
            !self.table.uses_setting(key) || sizes.get(key).copied() == value.as_f64()
        };
        let (name, own) = self.released.iter().find(|(_, own)| own.iter().all(agrees))?;
        Some((name, self.config_with(own)))
    }

    fn config_with(&self, own: &Map<String, Value>) -> Map<String, Value> {
        let model_type = self.identify.iter().filter(|(key, _)| *key == "model_type");
        let all = model_type.chain(&self.config).chain(own);
        all.map(|(key, value)| (key.clone(), none_as_null(value))).collect()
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
            let is_other =
                key == "model_type" && self.other_model_types.iter().any(|it| found == it);
            // As in Python, any number but zero is true.
            let is_on = *wanted == true && is_true(found);
            (found != wanted && !is_other && !is_on)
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

//! The programs that train models, each found from the names of the leaves that it saved.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::rules::account::StepLayout;
use crate::rules::spelling::{NNX_ENDING, with_dots};

/// The trainer whose equations stand at the top of a family's file.
pub(crate) const MAXTEXT: &str = "maxtext";

/// One table of `trainers.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trainer {
    #[serde(skip)]
    pub name: String,
    /// What messages call it.
    pub title: String,
    marker: Pattern,
    #[serde(default)]
    rename: Vec<(Pattern, String)>,
    /// What it adds to each of the equations' names when it saves.
    #[serde(default)]
    pub ending: String,
    step: Option<Step>,
    /// The scale of its LoRA factors, if that is always the same.
    pub lora_scale: Option<f64>,
    unscaled: Option<Pattern>,
    summed_over_heads: Option<Pattern>,
}

/// The item of a step from which a trainer loads its weights.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    item: String,
    handler: String,
}

struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Pattern, D::Error> {
        Regex::new(&String::deserialize(from)?).map(Pattern).map_err(serde::de::Error::custom)
    }
}

static ALL: LazyLock<Vec<Trainer>> = LazyLock::new(|| {
    let tables: BTreeMap<String, Trainer> =
        toml::from_str(include_str!("trainers.toml")).expect("the file is ours");
    tables.into_iter().map(|(name, trainer)| Trainer { name, ..trainer }).collect()
});

impl Trainer {
    pub fn named(name: &str) -> Option<&'static Trainer> {
        ALL.iter().find(|trainer| trainer.name == name)
    }

    /// The trainer that saved the first of `names` that any trainer has.
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Option<&'static Trainer> {
        names.map(with_dots).find_map(|name| ALL.iter().find(|it| it.root(&name).is_some()))
    }

    /// The keys above the model, if `name` has the marker and belongs to no optimiser or tower.
    pub fn root<'a>(&self, name: &'a str) -> Option<&'a str> {
        let mut prefixes = self.marker.0.find_iter(name).map(|found| &name[..found.start()]);
        let root = prefixes.find(|it| it.is_empty() || it.ends_with('.'))?;
        // The layers of Gemma 4's vision tower have the names of the text model's.
        (!is_of_optimizer(root) && !root.ends_with("vision_encoder.")).then_some(root)
    }

    /// `name` as the equations have it.
    pub fn plain_name(&self, name: &str) -> String {
        let rename = |name: String, (Pattern(from), to): &(Pattern, String)| {
            from.replace(&name, to).into_owned()
        };
        self.rename.iter().fold(without_spelling(name), rename)
    }

    /// The step that it loads, unless it loads a bare tree.
    pub fn step_layout(&'static self) -> Option<StepLayout> {
        let Step { item, handler } = self.step.as_ref()?;
        Some(StepLayout { item, handler, metadata: json!({}), stacked: Vec::new() })
    }

    /// Whether it multiplies the product of the factors called `name` by their scale.
    pub fn scales(&self, name: &str) -> bool {
        !self.unscaled.as_ref().is_some_and(|it| it.0.is_match(name))
    }

    /// Whether it uses the sum of the second factor over the heads for each head.
    pub fn sums_over_heads(&self, name: &str) -> bool {
        self.summed_over_heads.as_ref().is_some_and(|it| it.0.is_match(name))
    }
}

/// `name` with dots between its keys, and without the ending that NNX adds.
pub(crate) fn without_spelling(name: &str) -> String {
    let name = with_dots(name);
    name.strip_suffix(NNX_ENDING).unwrap_or(&name).to_owned()
}

/// Whether `name` lies in an optimiser's state, whose moments repeat the names of the weights.
pub(crate) fn is_of_optimizer(name: &str) -> bool {
    name.contains("opt_state") || name.contains("optimizer")
}

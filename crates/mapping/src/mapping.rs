//! A list of rules, from files, flags and presets.

use std::sync::Arc;

use splashdown_array::{DType, Leaf};
use splashdown_base::fingerprint::Fingerprint;
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::options::{
    CONFIG, FAMILY, LORA, LORA_SCALE, MODEL, NO_SCAN, NORMALIZE, NORMALIZED_LOGITS, SCAN_AXIS,
};
use splashdown_base::{Error, ErrorKind, Result};
use splashdown_storage::Location;

use crate::equations::{Direction, Table};
use crate::families;
use crate::lora::Adapter;
use crate::rules::account::Account;
use crate::rules::parse;
use crate::rules::pattern::Pattern;
use crate::rules::rule::{self, Action, Rule};
use crate::rules::source::{Source, object_beside};
use crate::rules::state::{ModelOptions, State};

/// A list of rules. Each works on the result of those before it.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    stages: Vec<Stage>,
    /// A hash of the arguments that the stages were made from.
    arguments: Fingerprint,
    /// The options for the presets.
    pub options: ModelOptions,
    /// LoRA factors to merge into the weights.
    pub adapter: Option<Adapter>,
}

#[derive(Clone, Debug)]
enum Stage {
    Rule(Rule),
    /// A file of equations, with its name.
    Equations(Table, Direction, String),
}

impl Mapping {
    /// Makes a mapping that leaves every leaf as it is.
    pub fn new() -> Mapping {
        Mapping::default()
    }

    /// Adds the rules of the TOML file at a path or URL.
    pub fn file(self, location: &str) -> Result<Mapping> {
        let location = Location::parse(location)?;
        let absent = || Error::new(ErrorKind::NotFound, "no such file").in_file(&location);
        self.toml(location.read()?.ok_or_else(absent)?, &location.to_string())
    }

    /// Adds the rules in the content of a TOML file. Errors give `name` and the line.
    pub fn toml(mut self, content: impl AsRef<[u8]>, name: &str) -> Result<Mapping> {
        let content = content.as_ref();
        self.arguments.add(&("toml", content));
        if parse::has_equations(content, name)? {
            let (table, direction) = Table::parse(content, name)?;
            self.stages.push(Stage::Equations(table, direction, name.into()));
        } else {
            self.stages
                .extend(parse::file(content, name, families::named)?.into_iter().map(Stage::Rule));
        }
        Ok(self)
    }

    /// Adds one rule, given as its TOML fields with commas between them.
    pub fn rule(mut self, fields: &str) -> Result<Mapping> {
        self.arguments.add(&("rule", fields));
        Ok(self.with(parse::inline(fields, families::named)?))
    }

    /// Replaces each match of `regex` in the leaves' names by `text`, in which `$1` or `${name}`
    /// stands for a group.
    pub fn rename(mut self, regex: &str, text: &str) -> Result<Mapping> {
        self.arguments.add(&("rename", regex, text));
        let label = format!("rename `{regex}`");
        let pattern =
            Pattern::new(Some(regex), Some(text), false).map_err(|e| e.in_file(&label))?;
        Ok(self.with(Rule::new(label, pattern, Action::Rename)))
    }

    /// Casts the floating-point arrays to `dtype`, which must be such a type too.
    pub fn cast(mut self, dtype: DType) -> Result<Mapping> {
        self.arguments.add(&("cast", dtype.name()));
        let action = Action::cast(dtype)?;
        Ok(self.with(Rule::new(format!("cast to {dtype}"), Pattern::everything(), action)))
    }

    /// Adds one of the [`PRESETS`](crate::PRESETS).
    pub fn preset(mut self, name: &str) -> Result<Mapping> {
        self.arguments.add(&("preset", name));
        let action = Action::Preset(families::named(name)?);
        Ok(self.with(Rule::new(format!("preset {name}"), Pattern::everything(), action)))
    }

    fn with(mut self, rule: Rule) -> Mapping {
        self.stages.push(Stage::Rule(rule));
        self
    }

    /// A text that two mappings share if they were given the same rules and options.
    pub fn fingerprint(&self) -> String {
        let adapter = self.adapter.as_ref().map(|adapter| &adapter.name);
        self.arguments.clone().add(&(&self.options, adapter)).finish()
    }

    /// Whether the mapping has no rule, adapter or option.
    pub fn is_empty(&self) -> bool {
        self.stages.is_empty() && self.adapter.is_none() && self.options == ModelOptions::default()
    }

    /// Whether the leaves keep their names and shapes.
    pub fn only_cast(&self) -> bool {
        self.stages.iter().all(|stage| matches!(stage, Stage::Rule(rule) if rule.only_casts()))
    }

    /// Lazy views of the leaves of `source`, and the account of them. Fails if a rule matches
    /// nothing or does not suit a leaf, or if two leaves end up with one name.
    pub fn apply(&self, source: Arc<dyn Source>) -> Result<(Vec<Leaf>, Account)> {
        let mut state = State::new(source);
        state.options = self.options.clone();
        // After a cast alone, the source's record of its aliases is still true of the result.
        if !self.only_cast() || self.adapter.is_some() {
            state.add_aliases();
        }
        // An adapter has the names of the source or those of the result, so both are tried.
        let scale = self.adapter.as_ref().and_then(|_| state.options.lora_scale.take());
        let mut is_translated = false;
        let mut merge = |it: &Adapter, state: &mut State| {
            let by_name = it.merge(scale, state).map_err(|e| e.in_file(&it.name))?;
            is_translated = !by_name
                && families::merge_into_transformers(it, &self.options, state)
                    .map_err(|e| e.in_file(&it.name))?;
            Result::<_>::Ok(by_name || is_translated)
        };
        let mut unmerged = self.adapter.as_ref();
        if let Some(adapter) = unmerged
            && merge(adapter, &mut state)?
        {
            unmerged = None;
        }
        self.stages.iter().try_for_each(|stage| stage.apply(&mut state))?;
        if let Some(adapter) = unmerged
            && !merge(adapter, &mut state)?
        {
            let cause =
                "none of its factors has a weight of that name in the source or in the result";
            return Err(Error::invalid(cause).in_file(&adapter.name));
        }
        if is_translated {
            // These options told the adapter's model, whether or not a preset has used them too.
            let used = ModelOptions { model: None, config: None, family: None, ..state.options };
            state.options = ModelOptions { scan_axis: None, ..used };
        }
        if state.options.normalize.is_some() {
            return Err(Error::invalid(format!("{NORMALIZE} goes with the preset diffusers")));
        }
        if state.options != ModelOptions::default() {
            return Err(Error::invalid(format!(
                "{MODEL} and {CONFIG} go with the presets of language models and of openpi, \
                 {FAMILY} with the former, {NO_SCAN} with maxtext, {SCAN_AXIS} and \
                 {NORMALIZED_LOGITS} with a source from MaxText, and {LORA_SCALE} with {LORA} or \
                 a source that has LoRA factors"
            )));
        }
        state.finish()
    }
}

impl Stage {
    fn apply(&self, state: &mut State) -> Result<()> {
        match self {
            Stage::Rule(rule) => rule::apply_all(std::slice::from_ref(rule), state),
            Stage::Equations(table, direction, name) => {
                let config = object_beside(state.source(), CONFIG_FILE)?.unwrap_or_default();
                table.apply(&config, state, *direction).map_err(|error| error.in_file(name))
            }
        }
    }
}

/// The families of language models whose weights in some trainer are those of `source`.
pub fn fitting_families(source: Arc<dyn Source>) -> Vec<String> {
    families::fitting_names(State::new(source))
}

//! A list of rules, from files, flags and presets.

use std::sync::Arc;

use splashdown_array::{DType, Leaf};
use splashdown_storage::{Error, ErrorKind, Location, Result};

use crate::families;
use crate::rules::parse;
use crate::rules::pattern::Pattern;
use crate::rules::rule::{self, Action, Rule};
use crate::rules::state::{Account, Source, State};

/// A list of rules. Each works on the result of those before it.
#[derive(Clone, Debug, Default)]
pub struct Mapping(Vec<Rule>);

impl Mapping {
    /// No rules.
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
        self.0.extend(parse::file(content.as_ref(), name, families::named)?);
        Ok(self)
    }

    /// Adds one rule, given as its TOML fields with commas between them.
    pub fn rule(self, fields: &str) -> Result<Mapping> {
        Ok(self.with(parse::inline(fields, families::named)?))
    }

    /// Replaces each match of `regex` in the leaves' names by `text`, in which `$1` or `${name}`
    /// stands for a group.
    pub fn rename(self, regex: &str, text: &str) -> Result<Mapping> {
        let label = format!("rename `{regex}`");
        let pattern =
            Pattern::new(Some(regex), Some(text), false).map_err(|e| e.in_file(&label))?;
        Ok(self.with(Rule::new(label, pattern, Action::Rename)))
    }

    /// Casts the floating-point arrays to `dtype`, which must be such a type too.
    pub fn cast(self, dtype: DType) -> Result<Mapping> {
        let action = Action::cast(dtype)?;
        Ok(self.with(Rule::new(format!("cast to {dtype}"), Pattern::everything(), action)))
    }

    /// Adds one of the [`PRESETS`](crate::PRESETS).
    pub fn preset(self, name: &str) -> Result<Mapping> {
        let action = Action::Preset(families::named(name)?);
        Ok(self.with(Rule::new(format!("preset {name}"), Pattern::everything(), action)))
    }

    fn with(mut self, rule: Rule) -> Mapping {
        self.0.push(rule);
        self
    }

    /// Whether the leaves keep their names and shapes.
    pub fn only_cast(&self) -> bool {
        self.0.iter().all(Rule::only_casts)
    }

    /// Lazy views of the leaves of `source`, and the account of them. Fails if a rule matches
    /// nothing or does not suit a leaf, or if two leaves end up with one name.
    pub fn apply(&self, source: Arc<dyn Source>) -> Result<(Vec<Leaf>, Account)> {
        let mut state = State::new(source);
        rule::apply_all(&self.0, &mut state)?;
        state.finish()
    }
}

//! Selecting, renaming, casting and reshaping leaves, as lazy views.
//!
//! Applying [`Rules`] reads no data. The result is a [`Checkpoint`] like any other, with an account
//! of where each leaf came from and which were left out.
//!
//! ```
//! use splashdown_checkpoint::rules::Rules;
//! use splashdown_checkpoint::{Checkpoint, Key, Leaf};
//!
//! let stacked = Leaf::from_f32(Key::split("layers.bias"), &[2, 1], vec![1.0, 2.0])?;
//! let rules = Rules::new().rule("match = '^layers', unstack = 0, rename = 'layer_${part}'")?;
//! let result = rules.apply(&Checkpoint::from_leaves(vec![stacked])?)?.checkpoint;
//! assert_eq!(result.leaf("layer_1.bias")?.read_f32()?, [2.0]);
//! # Ok::<(), splashdown_checkpoint::Error>(())
//! ```

mod cast;
mod cutting;
mod like;
mod parse;
mod pattern;
pub(crate) mod presets;
mod rule;
mod state;

pub(crate) use like::check_like;
pub use state::{History, LeftOut, Reshaped};

use crate::storage::Location;
use crate::{Checkpoint, DType, Error, ErrorKind, Result};
use pattern::Pattern;
use rule::{Action, Rule};
use state::State;

/// A list of rules. Each works on the result of those before it.
#[derive(Clone, Debug, Default)]
pub struct Rules(Vec<Rule>);

impl Rules {
    /// The names that [`Rules::preset`] takes.
    pub const PRESETS: &[&str] = &["torch", "diffusers", "flax-vae", "gemma"];

    /// No rules.
    pub fn new() -> Rules {
        Rules::default()
    }

    /// Adds the rules of the TOML file at a path or URL.
    pub fn file(self, location: &str) -> Result<Rules> {
        let location = Location::parse(location)?;
        let absent = || Error::new(ErrorKind::NotFound, "no such file").in_file(&location);
        self.toml(location.read()?.ok_or_else(absent)?, &location.to_string())
    }

    /// Adds the rules in the content of a TOML file. Errors give `name` and the line.
    pub fn toml(mut self, content: impl AsRef<[u8]>, name: &str) -> Result<Rules> {
        self.0.extend(parse::file(content.as_ref(), name)?);
        Ok(self)
    }

    /// Adds one rule, given as its TOML fields with commas between them.
    pub fn rule(self, fields: &str) -> Result<Rules> {
        Ok(self.with(parse::inline(fields)?))
    }

    /// Replaces each match of `regex` in the leaves' names by `text`, in which `$1` or `${name}`
    /// stands for a group.
    pub fn rename(self, regex: &str, text: &str) -> Result<Rules> {
        let label = format!("rename `{regex}`");
        let pattern =
            Pattern::new(Some(regex), Some(text), false).map_err(|e| e.in_file(&label))?;
        Ok(self.with(Rule::new(label, pattern, Action::Rename)))
    }

    /// Casts the floating-point arrays to `dtype`, which must be such a type too.
    pub fn cast(self, dtype: DType) -> Result<Rules> {
        let action = Action::cast(dtype)?;
        Ok(self.with(Rule::new(format!("cast to {dtype}"), Pattern::everything(), action)))
    }

    /// Adds one of the [`Rules::PRESETS`].
    pub fn preset(self, name: &str) -> Result<Rules> {
        let action = Action::Preset(presets::named(name)?);
        Ok(self.with(Rule::new(format!("preset {name}"), Pattern::everything(), action)))
    }

    fn with(mut self, rule: Rule) -> Rules {
        self.0.push(rule);
        self
    }

    /// Whether the leaves keep their names and shapes.
    pub(crate) fn only_cast(&self) -> bool {
        self.0.iter().all(Rule::only_casts)
    }

    /// The lazy result. Fails if a rule matches nothing or does not suit a leaf, or if two leaves
    /// end up with one name.
    pub fn apply(&self, checkpoint: &Checkpoint) -> Result<Reshaped> {
        let mut state = State::new(checkpoint);
        self.run(&mut state)?;
        state.finish()
    }

    fn run(&self, state: &mut State) -> Result<()> {
        self.0.iter().try_for_each(|rule| rule.apply(state).map_err(|e| e.in_file(&rule.label)))
    }
}

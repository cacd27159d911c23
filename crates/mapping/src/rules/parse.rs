//! Rules as TOML.

use serde::{Deserialize, de::DeserializeOwned};
use splashdown_array::parse::parse_dtype;
use splashdown_base::{Error, Result, text, versioned};
use toml::Spanned;

use super::pattern::Pattern;
use super::rule::{Action, Preset, Rule};
use super::split_join::SplitSpec;

type FindPreset = fn(&str) -> Result<Preset>;

/// The newest version of the language. Version 1 is a list of rules.
const EQUATIONS: u32 = 2;

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    rule: Vec<Spanned<Fields>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    #[serde(rename = "match")]
    regex: Option<Spanned<String>>,
    rank: Option<usize>,
    #[serde(default)]
    optional: bool,
    note: Option<String>,
    rename: Option<Spanned<String>>,

    #[serde(default)]
    keep: bool,
    #[serde(default)]
    drop: bool,
    refuse: Option<String>,
    preset: Option<String>,
    cast: Option<String>,
    scale: Option<f64>,
    add: Option<f64>,
    transpose: Option<Vec<isize>>,
    reshape: Option<Vec<isize>>,
    flip: Option<Vec<isize>>,
    slice: Option<String>,
    split: Option<isize>,
    unstack: Option<isize>,
    concat: Option<isize>,
    stack: Option<isize>,
    parts: Option<Vec<String>>,
    sizes: Option<Vec<usize>>,
}

/// The content of the TOML file `name`, of any version that we know. An error gives the line.
pub(crate) fn toml<T: DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T> {
    let text = text::decode(bytes).map_err(|error| error.in_file(name))?;
    let explain = |error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        Error::invalid(error.message()).in_file(line_of(&text, offset, name))
    };
    let version = toml::from_str::<Versioned>(&text).map_err(explain)?.version;
    versioned::check(version.unwrap_or(1).into(), EQUATIONS.into()).map_err(|e| e.in_file(name))?;
    toml::from_str(&text).map_err(explain)
}

pub(crate) fn has_equations(bytes: &[u8], name: &str) -> Result<bool> {
    Ok(toml::<Versioned>(bytes, name)?.version == Some(EQUATIONS))
}

fn line_of(text: &str, offset: usize, name: &str) -> String {
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    format!("{name}, line {line}")
}

pub(crate) fn file(bytes: &[u8], name: &str, presets: FindPreset) -> Result<Vec<Rule>> {
    let text = text::decode(bytes).map_err(|error| error.in_file(name))?;
    let at = |offset: usize| line_of(&text, offset, name);
    let rules = toml::<File>(bytes, name)?.rule;
    if rules.is_empty() {
        return Err(Error::invalid("it has no rule; each starts with [[rule]]").in_file(name));
    }
    rules
        .into_iter()
        .map(|rule| (rule.span().start, rule.into_inner()))
        .map(|(start, fields)| fields.into_rule(start, &at, presets))
        .collect()
}

pub(crate) fn inline(fields: &str, presets: FindPreset) -> Result<Rule> {
    #[derive(Deserialize)]
    struct One {
        rule: Fields,
    }
    let label = format!("rule `{fields}`");
    let one = toml::from_str::<One>(&format!("rule = {{ {fields} }}"));
    let one = one.map_err(|error| Error::invalid(error.message()).in_file(&label))?;
    one.rule.into_rule(0, &|_| label.clone(), presets)
}

impl Fields {
    /// Builds the rule that starts at byte `start`. `at` turns an offset into a file and a line.
    fn into_rule(
        mut self,
        start: usize,
        at: &dyn Fn(usize) -> String,
        presets: FindPreset,
    ) -> Result<Rule> {
        let label = at(start);
        let action = self.action(presets).map_err(|error| error.in_file(&label))?;
        let blame = |field: &Option<Spanned<String>>, error: Error| {
            error.in_file(at(field.as_ref().map_or(start, |field| field.span().start)))
        };
        let [regex, rename] = [&self.regex, &self.rename]
            .map(|field| field.as_ref().map(|field| field.get_ref().as_str()));
        Pattern::new(regex, None, false).map_err(|error| blame(&self.regex, error))?;
        let pattern = Pattern::new(regex, rename, matches!(action, Action::Split(_)));
        let pattern = pattern.map_err(|error| blame(&self.rename, error))?;
        let fault = match action {
            Action::Join(_) if !pattern.has_part_group() || !pattern.renames() => {
                Some("joining needs a group `(?<part>...)` in `match`, and a `rename` without it")
            }
            Action::Rename if !pattern.renames() && self.note.is_none() => {
                Some("the rule does nothing")
            }
            Action::Drop | Action::Refuse(_) if pattern.renames() => {
                Some("`rename` has no use here")
            }
            Action::Preset(_) if regex.is_some() || self.rank.is_some() => {
                Some("a preset takes all leaves")
            }
            _ => None,
        };
        if let Some(fault) = fault {
            return Err(Error::invalid(fault).in_file(label));
        }
        Ok(Rule {
            rank: self.rank,
            optional: self.optional,
            note: self.note,
            ..Rule::new(label, pattern, action)
        })
    }

    fn action(&mut self, presets: FindPreset) -> Result<Action> {
        if [self.scale, self.add].iter().flatten().any(|number| !number.is_finite()) {
            return Err(Error::invalid("the number must be finite"));
        }
        let spec = |axis, is_stack| SplitSpec {
            axis,
            is_stack,
            parts: self.parts.clone(),
            sizes: self.sizes.clone(),
        };
        let actions = [
            self.keep.then_some(Action::Keep),
            self.drop.then_some(Action::Drop),
            self.refuse.take().map(Action::Refuse),
            self.preset.as_deref().map(presets).transpose()?.map(Action::Preset),
            self.cast.as_deref().map(|name| Action::cast(parse_dtype(name)?)).transpose()?,
            self.scale.map(Action::Scale),
            self.add.map(Action::Add),
            self.transpose.take().map(Action::Transpose),
            self.reshape.take().map(Action::Reshape),
            self.flip.take().map(Action::Flip),
            self.slice.take().map(Action::Slice),
            self.split.map(|axis| Action::Split(spec(axis, false))),
            self.unstack.map(|axis| Action::Split(spec(axis, true))),
            self.concat.map(|axis| Action::Join(spec(axis, false))),
            self.stack.map(|axis| Action::Join(spec(axis, true))),
        ];
        let mut actions = actions.into_iter().flatten();
        let action = actions.next().unwrap_or(Action::Rename);
        let fault = if actions.next().is_some() {
            "a rule does one thing, and may rename; give the other a rule of its own"
        } else if self.parts.is_some() && !matches!(action, Action::Split(_) | Action::Join(_)) {
            "`parts` goes with split, unstack, concat or stack"
        } else if self.sizes.is_some() && self.split.is_none() {
            "`sizes` goes with split"
        } else if self.split.is_some() && self.parts.is_none() && self.sizes.is_none() {
            "split needs `parts` or `sizes`"
        } else if self.parts.as_ref().is_some_and(Vec::is_empty) {
            "`parts` is empty"
        } else {
            return Ok(action);
        };
        Err(Error::invalid(fault))
    }
}

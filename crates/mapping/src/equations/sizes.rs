//! The values of a table's sizes: from a configuration, or else from the leaves' names and shapes.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Map, Value};
use splashdown_array::Leaf;
use splashdown_base::{Error, Result};

use super::apply::Indices;
use super::expression::Unknown;
use super::syntax::{Part, Template};
use super::table::{Group, Size};
use super::{Direction, Equation, Expression, Table};

/// The upper bound of the bisection that solves for a size.
const MAX_SIZE: f64 = 1e12;

#[derive(Clone)]
pub(crate) struct Sizes<'a> {
    pub table: &'a Table,
    /// The names that the table uses and does not define, such as `hidden_size`.
    pub settings: BTreeMap<String, f64>,
    /// The settings that groups depend on.
    pub switches: BTreeMap<String, bool>,
}

/// Some sizes and their product, which an axis's length or a count of indices has shown.
type Constraint<'a> = (Vec<&'a str>, usize);

impl<'a> Sizes<'a> {
    /// Takes the settings in `config`, and solves for others from the input side's `leaves`.
    pub fn find(
        table: &'a Table,
        config: &Map<String, Value>,
        leaves: &[&Leaf],
        direction: Direction,
    ) -> Sizes<'a> {
        let numbers =
            config.iter().filter_map(|(key, value)| Some((key.clone(), as_number(value)?)));
        let mut sizes = Sizes { table, settings: numbers.collect(), switches: BTreeMap::new() };
        let mut constraints = Vec::new();
        // A filter may depend on sizes that the groups without one give.
        let has_filter = |group: &&Group| group.equations.iter().any(|it| it.filter.is_some());
        let (filtered, plain): (Vec<_>, Vec<_>) = table.groups.iter().partition(has_filter);
        for groups in [plain].into_iter().chain(filtered.into_iter().map(|group| vec![group])) {
            for group in groups {
                let found =
                    group.equations.iter().map(|it| sizes.constraints(it, leaves, direction));
                let found: Vec<_> = found.flatten().collect();
                if let Some((key, wanted)) = &group.condition {
                    let stated = config.get(key).map(is_true);
                    let switch = stated.unwrap_or(found.is_empty() != *wanted);
                    if *sizes.switches.entry(key.clone()).or_insert(switch) != *wanted {
                        continue;
                    }
                }
                constraints.extend(found.into_iter().flatten());
            }
            // Solving one size can make another solvable: the head size needs the number of heads.
            while constraints.iter().any(|constraint| sizes.solve(constraint)) {}
        }
        sizes
    }

    /// The constraints from the leaves that match the input side of `equation`, if any match.
    fn constraints(
        &self,
        equation: &'a Equation,
        leaves: &[&Leaf],
        direction: Direction,
    ) -> Option<Vec<Constraint<'a>>> {
        let (side, _) = equation.sides(direction);
        let pattern = self.pattern(&side.name);
        let found: Vec<_> = leaves.iter().filter(|leaf| pattern.is_match(leaf.name())).collect();
        let is_meant = |leaf: &&&&Leaf| {
            let captures = pattern.captures(leaf.name()).expect("it was found by that");
            let index = |(group, formula): (usize, &'a Expression)| {
                formula.as_name().zip(captures[group + 1].parse().ok())
            };
            let indices = side.name.formulas().enumerate().filter_map(index).collect();
            self.holds(&equation.filter, &indices).unwrap_or(false)
        };
        let shape =
            found.iter().find(is_meant)?.shape().filter(|shape| shape.len() == side.dims.len());
        let axes = side.dims.iter().map(|axes| axes.iter().map(String::as_str).collect());
        let mut constraints: Vec<Constraint> =
            axes.zip(shape.unwrap_or_default().iter().copied()).collect();
        for (group, formula) in side.name.formulas().enumerate() {
            let index =
                |leaf: &&&Leaf| pattern.captures(leaf.name())?[group + 1].parse::<u32>().ok();
            let count = found.iter().filter_map(index).max().map(|last| last as usize + 1);
            constraints.extend(formula.as_name().map(|name| vec![name]).zip(count));
        }
        Some(constraints)
    }

    /// A regular expression for all names that `name` stands for, with a group for each formula.
    pub fn pattern(&self, name: &Template) -> Regex {
        let part = |part: &Part| match part {
            Part::Text(text) => regex::escape(text),
            Part::Index(formula) => match self.labels(formula) {
                Some(labels) => {
                    let labels: Vec<_> = labels.iter().map(|label| regex::escape(label)).collect();
                    format!("({})", labels.join("|"))
                }
                None => "([0-9]+)".to_owned(),
            },
        };
        let text: String = name.0.iter().map(part).collect();
        Regex::new(&format!("^{text}$")).expect("all of the name's own text is escaped")
    }

    fn labels(&self, formula: &Expression) -> Option<&'a [String]> {
        match self.table.sizes.get(formula.as_name()?)? {
            Size::Labels(labels) => Some(labels),
            Size::Formula(_) => None,
        }
    }

    /// Solves the constraint by bisection if it has exactly one unknown. Returns whether it did.
    pub(super) fn solve(&mut self, (axes, wanted): &Constraint) -> bool {
        let product = |sizes: &Sizes| axes.iter().map(|axis| sizes.value(axis)).product();
        let Err::<f64, _>(Unknown(setting)) = product(self) else { return false };
        let mut product_at = |guess: f64| {
            self.settings.insert(setting.clone(), guess);
            product(self).ok()
        };
        // A size may also fall as its setting grows, as the layers that remain do.
        let sign = if product_at(1.0) < product_at(0.0) { -1.0 } else { 1.0 };
        let (mut low, mut high) = (0.0, MAX_SIZE);
        while low < high {
            let middle = f64::floor((low + high) / 2.0);
            if product_at(middle).is_some_and(|product| sign * product < sign * *wanted as f64) {
                low = middle + 1.0;
            } else {
                high = middle;
            }
        }
        let solved = product_at(low) == Some(*wanted as f64);
        if !solved {
            self.settings.remove(&setting);
        }
        solved
    }

    fn value(&self, name: &str) -> Result<f64, Unknown> {
        match self.table.sizes.get(name) {
            Some(Size::Formula(formula)) => formula.value(&|inner| self.value(inner)),
            Some(Size::Labels(labels)) => Ok(labels.len() as f64),
            None => self.settings.get(name).copied().ok_or_else(|| Unknown(name.into())),
        }
    }

    /// Evaluates `formula`. A name among `indices` means the index's value, and not its size.
    pub fn evaluate(&self, formula: &Expression, indices: &[(&str, usize)]) -> Result<f64> {
        let index = |name: &str| indices.iter().find(|(index, _)| *index == name);
        let of =
            |name: &str| index(name).map_or_else(|| self.value(name), |(_, at)| Ok(*at as f64));
        formula.value(&of).map_err(unknown)
    }

    /// Whether a `filter` lets these values of the indices pass.
    pub(super) fn holds(&self, filter: &Option<Expression>, indices: &Indices) -> Result<bool> {
        filter.as_ref().map_or(Ok(true), |it| Ok(self.evaluate(it, indices)? != 0.0))
    }

    pub(super) fn whole_number(&self, formula: &Expression) -> Result<usize> {
        whole(self.evaluate(formula, &[])?, formula)
    }

    /// The length of an axis, or the number of values of an index.
    pub fn length(&self, axis: &str) -> Result<usize> {
        whole(self.value(axis).map_err(unknown)?, axis)
    }

    /// Fills `indices` into the template `name`.
    pub fn expand_name(&self, name: &Template, indices: &[(&str, usize)]) -> Result<String> {
        let part = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Index(formula) => {
                let index = whole(self.evaluate(formula, indices)?, formula)?;
                let label = self.labels(formula).and_then(|labels| labels.get(index).cloned());
                Ok(label.unwrap_or_else(|| index.to_string()))
            }
        };
        name.0.iter().map(part).collect()
    }

    /// The equations whose conditions hold.
    pub fn equations(&self) -> impl Iterator<Item = &'a Equation> {
        self.groups().flat_map(|group| &group.equations)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &'a Group> {
        let holds = |(key, wanted): &(String, bool)| self.switches.get(key) == Some(wanted);
        let groups = self.table.groups.iter();
        groups.filter(move |group| group.condition.as_ref().is_none_or(holds))
    }
}

/// A setting as a size. A switch is 1 or 0, and a list counts its items.
fn as_number(value: &Value) -> Option<f64> {
    match value {
        Value::Bool(switch) => Some(f64::from(*switch)),
        Value::Array(items) => Some(items.len() as f64),
        _ => value.as_f64(),
    }
}

/// Whether `value` is truthy in Python.
pub(crate) fn is_true(value: &Value) -> bool {
    !value.is_null() && *value != false && value.as_f64() != Some(0.0)
}

fn unknown(Unknown(setting): Unknown) -> Error {
    Error::invalid(format!("neither the configuration nor a shape gives `{setting}`"))
}

fn whole(value: f64, what: impl std::fmt::Display) -> Result<usize> {
    if value.fract() == 0.0 && (0.0..=MAX_SIZE).contains(&value) {
        return Ok(value as usize);
    }
    Err(Error::invalid(format!("`{what}` is {value}, which is no whole number of zero or more")))
}

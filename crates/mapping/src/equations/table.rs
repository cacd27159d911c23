//! A whole mapping: its sizes, and its equations in groups.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value};
use splashdown_base::{Error, Result};

use super::constants::Constant;
use super::joined::{Joined, JoinedFields};
use super::syntax::Template;
use super::{Direction, Equation, Expression, Sizes};
use crate::rules::{parse, spelling::other_spellings, state::State};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TableFields {
    sizes: BTreeMap<String, SizeField>,
    weights: Vec<GroupFields>,
    joined: Vec<JoinedFields>,
    without: Vec<String>,
    ignore: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a size is a number, a formula, or a list of labels")]
enum SizeField {
    Number(u32),
    Formula(String),
    Labels(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupFields {
    under: Option<String>,
    #[serde(rename = "if")]
    when: Option<String>,
    unless: Option<String>,
    #[serde(rename = "where")]
    filter: Option<String>,
    #[serde(default)]
    unused: bool,
    map: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub sizes: BTreeMap<String, Size>,
    pub groups: Vec<Group>,
    pub joined: Vec<Joined>,
    /// Leaves that no equation uses are left out if their names contain one of these.
    pub ignored: Vec<Template>,
}

#[derive(Clone, Debug)]
pub(crate) enum Size {
    Formula(Expression),
    /// The size is the number of labels. In a name, the index is written as its label.
    Labels(Vec<String>),
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    /// A setting, and whether it must be true or false for these equations to hold.
    pub condition: Option<(String, bool)>,
    pub equations: Vec<Equation>,
    pub constants: Vec<Constant>,
}

impl Table {
    /// Adds sizes and equations. A new equation replaces any old one with the same left name.
    pub fn with(mut self, fields: TableFields) -> Result<Table> {
        for (name, size) in fields.sizes {
            let size = match size {
                SizeField::Number(number) => Size::Formula(number.to_string().parse()?),
                SizeField::Formula(text) => Size::Formula(text.parse()?),
                SizeField::Labels(labels) => Size::Labels(labels),
            };
            self.sizes.insert(name, size);
        }
        self.sizes.keys().try_for_each(|name| self.check_not_circular(name, &mut Vec::new()))?;
        let groups = fields.weights.into_iter().map(GroupFields::parse);
        let groups = groups.collect::<Result<Vec<_>>>()?;
        let left_name = |equation: &Equation| equation.left.name.to_string();
        let new: BTreeSet<_> = groups.iter().flat_map(|it| &it.equations).map(left_name).collect();
        let is_kept = |name: String| {
            !new.contains(&name) && !fields.without.iter().any(|part| name.contains(part))
        };
        for group in &mut self.groups {
            group.equations.retain(|equation| is_kept(left_name(equation)));
            group.constants.retain(|constant| is_kept(constant.side.name.to_string()));
        }
        self.groups.retain(|group| !group.equations.is_empty() || !group.constants.is_empty());
        self.groups.extend(groups);
        for joined in fields.joined {
            self.joined.push(joined.parse()?);
        }
        for name in fields.ignore {
            self.ignored.push(name.parse()?);
        }
        self.equations().try_for_each(|it| self.check_axes(it))?;
        Ok(self)
    }

    /// Replaces `from` by `to` in the names on the right of the equations.
    pub fn rename_right(&mut self, from: &str, to: &str) -> Result<()> {
        for equation in self.groups.iter_mut().flat_map(|group| &mut group.equations) {
            equation.right.name = equation.right.name.to_string().replace(from, to).parse()?;
        }
        Ok(())
    }

    /// The indices that a name runs over: those of its formulas' names that are sizes.
    pub fn indices<'a>(&self, name: &'a Template) -> Vec<&'a str> {
        let mut indices = Vec::new();
        for word in name.formulas().flat_map(Expression::names) {
            if self.sizes.contains_key(word) && !indices.contains(&word) {
                indices.push(word);
            }
        }
        indices
    }

    /// Whether a size is defined by the setting `key`.
    pub fn uses_setting(&self, key: &str) -> bool {
        self.sizes
            .values()
            .any(|size| matches!(size, Size::Formula(it) if it.names().any(|name| name == key)))
    }

    /// Whether a size, a condition or some arithmetic depends on the setting `key`.
    pub fn mentions(&self, key: &str) -> bool {
        let mut conditions = self.groups.iter().filter_map(|group| group.condition.as_ref());
        let operands = self.equations().filter_map(|equation| equation.arithmetic.as_ref());
        self.uses_setting(key)
            || conditions.any(|(name, _)| name == key)
            || operands.flat_map(|(_, operand)| operand.names()).any(|name| name == key)
    }

    /// The name on the right of the equation that has the name `left` on the left.
    pub fn right_name(&self, left: &str) -> Option<String> {
        let equation = self.equations().find(|it| it.left.name.to_string() == left)?;
        Some(equation.right.name.to_string())
    }

    pub fn equations(&self) -> impl Iterator<Item = &Equation> {
        self.groups.iter().flat_map(|group| &group.equations)
    }

    fn check_not_circular<'a>(&'a self, name: &'a str, above: &mut Vec<&'a str>) -> Result<()> {
        /// Each level may use several sizes, so the depth also bounds the work.
        const MAX_DEPTH: usize = 6;
        let Some(Size::Formula(formula)) = self.sizes.get(name) else { return Ok(()) };
        if above.len() > MAX_DEPTH {
            return Err(Error::invalid(format!("the size `{name}` is defined in a circle")));
        }
        above.push(name);
        formula.names().try_for_each(|inner| self.check_not_circular(inner, above))?;
        above.pop();
        Ok(())
    }

    /// An equation loses nothing only if each axis or index stands exactly once on each side.
    fn check_axes(&self, Equation { left, right, filter, .. }: &Equation) -> Result<()> {
        let [in_left, in_right] = [left, right].map(|side| self.indices(&side.name));
        let is_lone = |name: &&str| in_left.contains(name) != in_right.contains(name);
        if let Some(index) = filter.iter().flat_map(Expression::names).find(is_lone) {
            let cause =
                format!("`where` uses `{index}`, which is not in both names of `{}`", left.name);
            return Err(Error::invalid(cause));
        }
        let [on_left, on_right] = [left, right].map(|side| {
            let mut axes: Vec<_> = side.axes().chain(self.indices(&side.name)).collect();
            axes.sort_unstable();
            axes
        });
        if on_left == on_right && on_left.windows(2).all(|pair| pair[0] != pair[1]) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "each axis or index must stand once on each side, but `{}` has {} and `{}` has {}",
            left.name,
            on_left.join(", "),
            right.name,
            on_right.join(", ")
        )))
    }
}

impl GroupFields {
    fn parse(self) -> Result<Group> {
        let condition = match (self.when, self.unless) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("a group has `if` or `unless`, not both"));
            }
            (when, unless) => when.map(|key| (key, true)).or(unless.map(|key| (key, false))),
        };
        let under = self.under.as_deref().unwrap_or("=").split_once('=');
        let (left, right) = under.ok_or_else(|| Error::invalid("`under` is `LEFT. = RIGHT.`"))?;
        let filter: Option<Expression> = self.filter.as_deref().map(str::parse).transpose()?;
        let prefixes = [left.trim(), right.trim()];
        let mut group = Group { condition, equations: Vec::new(), constants: Vec::new() };
        let lines = self.map.lines().map(str::trim);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let blame = |error: Error| Error::invalid(format!("in `{line}`: {}", error.cause()));
            if let Some(mut constant) = Constant::parse(line, prefixes).map_err(blame)? {
                constant.filter = filter.clone();
                constant.is_unused = self.unused;
                group.constants.push(constant);
            } else if self.unused {
                return Err(blame(Error::invalid("only a constant can be `unused`")));
            } else {
                let equation = Equation::parse(line, prefixes).map_err(blame)?;
                group.equations.push(Equation { filter: filter.clone(), ..equation });
            }
        }
        Ok(group)
    }
}

impl Table {
    /// The table in the TOML file `name`, and the direction that the file asks for.
    pub fn parse(content: &[u8], name: &str) -> Result<(Table, Direction)> {
        let mut fields: toml::Table = parse::toml(content, name)?;
        fields.remove("version");
        let explain = |error: toml::de::Error| Error::invalid(error.message()).in_file(name);
        let inverse =
            fields.remove("inverse").map(bool::deserialize).transpose().map_err(explain)?;
        let table = Table::default().with(TableFields::deserialize(fields).map_err(explain)?);
        let direction = if inverse == Some(true) { Direction::Inverse } else { Direction::Forward };
        Ok((table.map_err(|error| error.in_file(name))?, direction))
    }

    /// Applies the equations to `state`. Sizes come from `config`, or else from the leaves.
    pub fn apply(
        &self,
        config: &Map<String, Value>,
        state: &mut State,
        direction: Direction,
    ) -> Result<()> {
        // One file serves Linen, NNX and flattened trees.
        self.respell(state, direction, other_spellings)?;
        Sizes::find(self, config, &state.views(), direction).apply(state, direction)
    }

    /// Gives each leaf the one among the `spellings` of its name that the table uses.
    pub fn respell<const N: usize>(
        &self,
        state: &mut State,
        direction: Direction,
        spellings: fn(&str) -> [String; N],
    ) -> Result<()> {
        let sizes = Sizes::find(self, &Map::new(), &[], direction);
        let constants = self.groups.iter().flat_map(|group| &group.constants);
        let constants = constants.filter(|it| it.given_in == direction).map(|it| &it.side);
        let joined = self.joined.iter().filter(|it| it.given_in == direction).map(|it| &it.side);
        let sides = self.equations().map(|it| it.sides(direction).0).chain(constants).chain(joined);
        let patterns: Vec<_> = sides.map(|side| sizes.pattern(&side.name)).collect();
        let is_wanted = |name: &str| patterns.iter().any(|pattern| pattern.is_match(name));
        let mut taken: BTreeSet<String> = state.names().map(str::to_owned).collect();
        state.map(|tracked| {
            if is_wanted(tracked.leaf.name()) {
                return Ok(tracked);
            }
            let mut spellings = spellings(tracked.leaf.name()).into_iter();
            Ok(match spellings.find(|name| is_wanted(name) && taken.insert(name.clone())) {
                Some(name) => tracked.renamed(&name),
                None => tracked,
            })
        })?;
        state.drop_unwanted_aliases(is_wanted);
        Ok(())
    }
}

//! One equation: `NAME [AXES] = NAME [AXES]`, perhaps followed by one step of arithmetic.

use std::{fmt, str::FromStr, sync::LazyLock};

use regex::Regex;
use splashdown_base::{Error, Result};

use super::Expression;

/// Which side of each equation is made from the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    /// The left side is made, as the equation is written.
    Forward,
    Inverse,
}

impl Direction {
    pub fn reversed(self) -> Direction {
        if self == Direction::Forward { Direction::Inverse } else { Direction::Forward }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Equation {
    pub left: Side,
    pub right: Side,
    /// One of `+ - * /`, and its operand.
    pub arithmetic: Option<(char, Expression)>,
    /// If it holds only for some values of its indices, a formula that is zero for the others.
    pub filter: Option<Expression>,
}

#[derive(Clone, Debug)]
pub(crate) struct Side {
    pub name: Template,
    /// For each axis of the leaf, the named axes that it merges, the slowest first.
    pub dims: Vec<Vec<String>>,
}

/// A name with formulas in braces.
#[derive(Clone, Debug)]
pub(crate) struct Template(pub Vec<Part>);

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Text(String),
    Index(Expression),
}

impl Equation {
    /// Parses `line`. The names on its two sides start with `prefixes`.
    pub fn parse(line: &str, prefixes: [&str; 2]) -> Result<Equation> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let side = r"([^\[\]=]+)\[([^\[\]]*)\]\s*";
            Regex::new(&format!(r"^{side}={side}(?:([-+*/])(.+))?$")).expect("the pattern is ours")
        });
        let found = FORM.captures(line);
        let found = found.ok_or_else(|| Error::invalid("it is not `NAME [AXES] = NAME [AXES]`"))?;
        let side = |prefix: &str, name: &str, axes| {
            let name = format!("{prefix}{}", name.trim()).parse()?;
            Result::<_>::Ok(Side { name, dims: dims(axes)? })
        };
        let operator = found.get(5).and_then(|operator| operator.as_str().chars().next());
        let operand = found.get(6).map(|operand| operand.as_str().parse()).transpose()?;
        Ok(Equation {
            left: side(prefixes[0], &found[1], &found[2])?,
            right: side(prefixes[1], &found[3], &found[4])?,
            arithmetic: operator.zip(operand),
            filter: None,
        })
    }

    /// The input side and the output side in this `direction`.
    pub fn sides(&self, direction: Direction) -> (&Side, &Side) {
        match direction {
            Direction::Forward => (&self.right, &self.left),
            Direction::Inverse => (&self.left, &self.right),
        }
    }
}

/// Parses `a (b c) 1`, in which `1` is an axis of length one.
fn dims(text: &str) -> Result<Vec<Vec<String>>> {
    let wrong = || Error::invalid(format!("`[{text}]` is not a list of axes, such as [a (b c)]"));
    let mut dims = Vec::new();
    let mut merged = None;
    for word in text.replace('(', " ( ").replace(')', " ) ").split_whitespace() {
        match (word, &mut merged) {
            ("(", None) => merged = Some(Vec::new()),
            (")", Some(_)) => dims.extend(merged.take()),
            ("1", None) => dims.push(Vec::new()),
            _ if word.parse::<Expression>().ok().is_none_or(|it| it.as_name().is_none()) => {
                return Err(wrong());
            }
            (_, Some(axes)) => axes.push(word.to_owned()),
            (_, None) => dims.push(vec![word.to_owned()]),
        }
    }
    if merged.is_some() { Err(wrong()) } else { Ok(dims) }
}

impl Side {
    /// The named axes in C order.
    pub fn axes(&self) -> impl Iterator<Item = &str> {
        self.dims.iter().flatten().map(String::as_str)
    }

    /// The axes in the equations' syntax, such as `[a (b c)]`.
    pub fn shape_text(&self) -> String {
        let dim = |axes: &Vec<String>| match &axes[..] {
            [] => "1".to_owned(),
            [only] => only.clone(),
            several => format!("({})", several.join(" ")),
        };
        format!("[{}]", self.dims.iter().map(dim).collect::<Vec<_>>().join(" "))
    }
}

impl FromStr for Side {
    type Err = Error;

    fn from_str(text: &str) -> Result<Side> {
        let parts = text.trim().strip_suffix(']').and_then(|text| text.split_once('['));
        let (name, axes) =
            parts.ok_or_else(|| Error::invalid(format!("`{text}` is not `NAME [AXES]`")))?;
        Ok(Side { name: name.trim().parse()?, dims: dims(axes)? })
    }
}

impl Template {
    pub fn formulas(&self) -> impl Iterator<Item = &Expression> {
        self.0.iter().filter_map(|part| if let Part::Index(it) = part { Some(it) } else { None })
    }
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Template> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, open)) = rest.split_once('{') {
            let unclosed = || Error::invalid(format!("a brace in `{text}` is not closed"));
            let (formula, after) = open.split_once('}').ok_or_else(unclosed)?;
            parts.extend([Part::Text(before.into()), Part::Index(formula.parse()?)]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Template(parts))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => f.write_str(text),
            Part::Index(formula) => write!(f, "{{{formula}}}"),
        })
    }
}

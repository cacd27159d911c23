//! Arithmetic on sizes and indices: numbers, names, `+ - * / %`, brackets and `sqrt`. The
//! comparisons `<` and `=` give 1 or 0.

use std::{fmt, str::FromStr, sync::Arc};

use splashdown_base::{Error, Result};

/// This limit bounds the parser's recursion. Real formulas are far shorter.
const MAX_LENGTH: usize = 200;

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    text: Arc<str>,
    root: Arc<Node>,
}

#[derive(Debug)]
enum Node {
    Number(f64),
    Name(String),
    SquareRoot(Box<Node>),
    Binary(Box<Node>, char, Box<Node>),
}

/// The name of a size that has no value yet.
#[derive(Debug, PartialEq)]
pub(crate) struct Unknown(pub String);

impl Expression {
    pub fn value(&self, of: &dyn Fn(&str) -> Result<f64, Unknown>) -> Result<f64, Unknown> {
        self.root.value(of)
    }

    /// The variable names in the expression, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let words = self.text.split(|c| !is_in_word(c));
        words.filter(|word| word.starts_with(|c: char| c.is_alphabetic()) && *word != "sqrt")
    }

    /// The name, if the expression is nothing else.
    pub fn as_name(&self) -> Option<&str> {
        if let Node::Name(name) = &*self.root { Some(name) } else { None }
    }
}

impl Node {
    fn value(&self, of: &dyn Fn(&str) -> Result<f64, Unknown>) -> Result<f64, Unknown> {
        Ok(match self {
            Node::Number(number) => *number,
            Node::Name(name) => of(name)?,
            Node::SquareRoot(inner) => inner.value(of)?.sqrt(),
            Node::Binary(a, '+', b) => a.value(of)? + b.value(of)?,
            Node::Binary(a, '-', b) => a.value(of)? - b.value(of)?,
            Node::Binary(a, '*', b) => a.value(of)? * b.value(of)?,
            Node::Binary(a, '%', b) => a.value(of)? % b.value(of)?,
            Node::Binary(a, '<', b) => f64::from(a.value(of)? < b.value(of)?),
            Node::Binary(a, '=', b) => f64::from(a.value(of)? == b.value(of)?),
            Node::Binary(a, _, b) => a.value(of)? / b.value(of)?,
        })
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

/// Takes the next character from `rest`, if it is one of `wanted`.
fn symbol(rest: &mut &str, wanted: &str) -> Option<char> {
    let next = rest.trim_start().chars().next().filter(|&c| wanted.contains(c))?;
    *rest = &rest.trim_start()[1..];
    Some(next)
}

/// Parses operands that are joined by any of the left-associative `operators`.
fn chain(rest: &mut &str, operators: &str, operand: fn(&mut &str) -> Option<Node>) -> Option<Node> {
    let mut node = operand(rest)?;
    while let Some(operator) = symbol(rest, operators) {
        node = Node::Binary(node.into(), operator, operand(rest)?.into());
    }
    Some(node)
}

fn formula(rest: &mut &str) -> Option<Node> {
    chain(rest, "<=", |rest| chain(rest, "+-", |rest| chain(rest, "*/%", atom)))
}

fn atom(rest: &mut &str) -> Option<Node> {
    if symbol(rest, "(").is_some() {
        return formula(rest).filter(|_| symbol(rest, ")").is_some());
    }
    let text = rest.trim_start();
    let word = rest.trim_start().split(|c| !is_in_word(c)).next()?;
    *rest = &text[word.len()..];
    match word {
        "sqrt" => atom(rest).map(|inner| Node::SquareRoot(inner.into())),
        _ if word.starts_with(|c: char| c.is_alphabetic()) => Some(Node::Name(word.into())),
        _ => word.parse().ok().map(Node::Number),
    }
}

impl FromStr for Expression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Expression> {
        let mut rest = text;
        let root = (text.len() <= MAX_LENGTH).then(|| formula(&mut rest)).flatten();
        let root = root.filter(|_| rest.trim().is_empty());
        let root = root.ok_or_else(|| Error::invalid(format!("`{text}` is not a formula")))?;
        Ok(Expression { text: text.trim().into(), root: root.into() })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_follow_the_usual_precedence() {
        let of = |name: &str| if name == "a_1" { Ok(9.0) } else { Err(Unknown(name.into())) };
        let value = |text: &str| text.parse::<Expression>().unwrap().value(&of);
        assert_eq!(value("2 * a_1 - 3 - 1"), Ok(14.0));
        assert_eq!(value("(a_1+1) / 4 * sqrt(a_1)"), Ok(7.5));
        assert_eq!(value("(a_1 % 4 = 3 - 2) + 2 * (a_1 < 9)"), Ok(1.0));
        assert_eq!(value("a_1 + b"), Err(Unknown("b".into())));
        for bad in ["", "1 +", "(1", "1)", "1 2", "2a", "sqrt", "a ^ 2", "1 <= 2"] {
            assert!(bad.parse::<Expression>().is_err(), "{bad}");
        }
    }

    #[test]
    fn any_text_parses_or_is_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parts = ["a", "1", ".", "é", "(", ")", "+", "*", "/", "-", " ", "sqrt"];
        let mut parsed = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..rng.usize(..7)).map(|_| parts[rng.usize(..parts.len())]).collect();
            if let Ok(expression) = text.parse::<Expression>() {
                assert!(expression.value(&|_| Ok(2.0)).is_ok(), "{text}");
                parsed += 1;
            }
        }
        assert!(parsed > 500);
    }
}

//! JSON on standard output.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, ser::Formatter};
use splashdown_checkpoint::Number;

use super::terminal;

pub fn print(value: &impl Serialize) -> io::Result<()> {
    terminal::print(|out| {
        write(out, value)?;
        writeln!(out)
    })
}

/// Writes a piece of a document that is too large to be held as a whole.
pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, Escaping))?)
}

/// A list whose items are made as they are written, so that they are never in memory together.
pub struct Lazily<F>(pub F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Lazily<F> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// Also escapes the control characters that JSON would let through.
struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if !text.contains(terminal::is_unsafe) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| {
            if terminal::is_unsafe(c) {
                write!(out, "\\u{:04x}", u32::from(c))
            } else {
                write!(out, "{c}")
            }
        })
    }
}

/// A JSON number, or `"nan"`, `"inf"` or `"-inf"`, for which JSON has no numbers.
pub fn float(value: f64) -> Value {
    if value.is_finite() { value.into() } else { value.to_string().to_lowercase().into() }
}

pub fn number(number: Number) -> Value {
    match number {
        Number::Bool(value) => value.into(),
        Number::Int(value) if value < 0 => (value as i64).into(),
        Number::Int(value) => (value as u64).into(),
        Number::Float(value) => float(value),
        Number::Complex(real, imaginary) => [float(real), float(imaginary)].into(),
    }
}

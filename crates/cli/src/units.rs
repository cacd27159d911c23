//! Sizes and counts as people read them.

use std::fmt;

use splashdown_checkpoint::{Kind, Leaf};

/// A size such as `1.5 GiB`.
pub fn bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])
}

/// The bytes in a size such as `5GB`, `1.5 GiB` or `4096`. A bare `G` is `GiB`.
pub fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (prefix, base) = match unit.strip_suffix('b') {
        Some(prefix) => prefix.strip_suffix('i').map_or((prefix, 1000f64), |bare| (bare, 1024.0)),
        None => (unit.strip_suffix('i').unwrap_or(unit), 1024.0),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let parts = number.trim().parse::<f64>().ok().zip(power);
    let bytes = parts.map(|(number, power)| (number * base.powi(power as i32)) as u64);
    bytes.filter(|&bytes| bytes > 0).ok_or("expected a size such as 500MB or 2GiB")
}

/// A count such as `83.8M`.
pub fn count(count: u64) -> String {
    scaled(count, 1000.0, &["", "K", "M", "B", "T"])
}

fn scaled(amount: u64, base: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= base - 0.05 && unit + 1 < units.len() {
        (value, unit) = (value / base, unit + 1);
    }
    format!("{value:.decimals$}{}", units[unit], decimals = unit.min(1))
}

/// A real number to four significant digits.
pub fn real(value: f64) -> String {
    match value.abs() {
        size if value.fract() == 0.0 && size < 1e7 => format!("{value}"),
        size @ 1e-3..1e4 => format!("{value:.*}", (3.0 - size.log10().floor()) as usize),
        _ => format!("{value:.3e}"),
    }
}

/// `1 leaf` or `2 leaves`.
pub fn plural(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

pub fn leaves(count: usize) -> String {
    plural(count, "leaf", "leaves")
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub leaves: usize,
    /// The elements of arrays. Scalars and PRNG keys are not parameters.
    pub parameters: u64,
    pub bytes: u64,
}

impl Totals {
    pub fn of<'a>(leaves: impl IntoIterator<Item = &'a Leaf>) -> Totals {
        leaves.into_iter().fold(Totals::default(), |sum, leaf| {
            let parameters = if *leaf.kind() == Kind::Array { leaf.elements() } else { 0 };
            Totals {
                leaves: sum.leaves + 1,
                parameters: sum.parameters.saturating_add(parameters),
                bytes: sum.bytes.saturating_add(leaf.bytes()),
            }
        })
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&leaves(self.leaves))?;
        if self.bytes > 0 {
            let plural = if self.parameters == 1 { "" } else { "s" };
            write!(f, ", {} parameter{plural}, {}", count(self.parameters), bytes(self.bytes))?;
        }
        Ok(())
    }
}

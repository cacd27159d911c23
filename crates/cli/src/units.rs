//! Sizes, counts and leaves as people read them.

use std::fmt;

use splashdown_checkpoint::{Kind, Leaf};
pub use splashdown_pipelines::text::{plural, real};

use crate::terminal::Safe;

/// A size such as `1.5 GiB`.
pub fn bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"])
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

/// What a leaf is, in a few words that are safe to print.
pub fn describe(leaf: &Leaf) -> String {
    const SHOWN: usize = 60;
    let data = match (leaf.dtype().zip(leaf.shape()), leaf.shard_shape()) {
        (Some((dtype, _)), _) if *leaf.kind() == Kind::Scalar => format!("{dtype} scalar"),
        (Some((dtype, shape)), _) => format!("{dtype} {shape:?}"),
        (None, Some(shard)) => format!("shard {shard:?}"),
        (None, None) => leaf.kind().name().to_owned(),
    };
    match leaf.kind() {
        Kind::PrngKey(generator) => format!("{data} key<{}>", Safe(generator)),
        Kind::String(text) if leaf.fault().is_none() => {
            let more = if text.chars().nth(SHOWN).is_some() { "…" } else { "" };
            format!("\"{}{more}\"", Safe(text.chars().take(SHOWN).collect::<String>()))
        }
        Kind::None => "None".into(),
        Kind::Empty(container) => format!("empty {}", container.name()),
        _ => data,
    }
}

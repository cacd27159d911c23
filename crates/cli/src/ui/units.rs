//! Sizes, counts and leaves as people read them.

use std::fmt;

use bytesize::ByteSize;
pub use splashdown_base::text::{plural, real};
use splashdown_checkpoint::{Kind, Leaf};

use super::terminal::Safe;

/// A size such as `1.5 GiB`.
pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// A count such as `83.8M`. Models are counted in billions, `B`, where a library would write `G`.
pub fn count(count: u64) -> String {
    let units = [(1e12, 'T'), (1e9, 'B'), (1e6, 'M'), (1e3, 'K')];
    // A count that would round up to 1000.0 of one unit is shown as 1.0 of the next.
    match units.into_iter().find(|(size, _)| count as f64 >= size * 0.99995) {
        Some((size, unit)) => format!("{:.1}{unit}", count as f64 / size),
        None => count.to_string(),
    }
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

/// Describes a leaf's type and shape in a few words that are safe to print.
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

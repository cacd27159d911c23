//! Reads a model's architecture off the names and shapes of its weights.

use std::collections::BTreeMap;

use splashdown_array::Leaf;

/// No real model has this many levels or blocks. The limit bounds the work on odd names.
const MAX_INDICES: usize = 64;

/// The shape of each weight of one model, by its name in Flax without NNX's `.value`.
#[derive(Debug)]
pub struct Shapes(BTreeMap<String, Vec<usize>>);

impl Shapes {
    /// Takes each leaf with its name inside the model.
    pub fn of<'a>(leaves: impl Iterator<Item = (&'a str, &'a Leaf)>) -> Shapes {
        let entry = |(name, leaf): (&str, &Leaf)| {
            let name = name.strip_suffix(".value").unwrap_or(name);
            (name.to_owned(), leaf.shape().unwrap_or_default().to_vec())
        };
        Shapes(leaves.map(entry).collect())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The weights inside a layer, each with the rest of its name.
    fn inside<'a>(&'a self, layer: &str) -> impl Iterator<Item = (&'a str, &'a [usize])> {
        let prefix = format!("{layer}.");
        let from = self.0.range(prefix.clone()..);
        from.map_while(move |(name, shape)| Some((name.strip_prefix(&prefix)?, &shape[..])))
    }

    pub(super) fn has(&self, layer: &str) -> bool {
        self.inside(layer).next().is_some()
    }

    /// The length of the list of layers called `list`.
    pub(super) fn count(&self, list: &str) -> usize {
        let indices =
            self.inside(list).filter_map(|(rest, _)| rest.split('.').next()?.parse().ok());
        indices.filter(|&index: &usize| index < MAX_INDICES).max().map_or(0, |last| last + 1)
    }

    /// The output channels of a layer or block. Its kernels and biases vote, so that one misshapen
    /// leaf is reported, instead of all the others.
    pub fn outputs(&self, layer: &str) -> Option<usize> {
        let mut votes = BTreeMap::new();
        for (name, shape) in self.inside(layer) {
            // A kernel counts for more than a bias, so that it wins when the two disagree.
            match (name.rsplit('.').next(), shape.last()) {
                (Some("kernel" | "embedding"), Some(&last @ 1..)) => {
                    *votes.entry(last).or_insert(0) += 3;
                }
                (Some("bias"), Some(&last @ 1..)) => *votes.entry(last).or_insert(0) += 2,
                _ => {}
            }
        }
        votes.into_iter().max_by_key(|&(_, votes)| votes).map(|(length, _)| length)
    }

    /// The input channels of a layer.
    pub fn inputs(&self, layer: &str) -> Option<usize> {
        let (_, matrix) =
            self.inside(layer).find(|(name, _)| matches!(*name, "kernel" | "embedding"))?;
        matrix.iter().rev().nth(1).copied().filter(|&length| length > 0)
    }
}

//! Finds a model's leaves in a checkpoint, reads its architecture off them, and checks them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use splashdown_checkpoint::{Checkpoint, Leaf};
use splashdown_kernels::{Weight, Weights};

use crate::{Error, Kind, Result, config::Config, detect};

/// More levels or blocks than any real model has. It bounds what odd names can make us build.
const MOST_INDICES: usize = 64;

/// A model's floating-point leaves, by their names in the model.
pub struct Leaves {
    kind: Kind,
    location: String,
    /// What comes before those names in the checkpoint.
    prefix: String,
    by_name: BTreeMap<String, Leaf>,
}

impl Leaves {
    pub fn find(checkpoint: &Checkpoint, kind: Kind) -> Result<Self> {
        let location = checkpoint.info().location.clone();
        let prefix = choose_prefix(checkpoint, kind)
            .map_err(|cause| Error::Model(format!("{location}: {cause}")))?;
        if checkpoint.info().data_absent {
            let cause = "holds only metadata, and the weights themselves are absent";
            return Err(Error::Model(format!("{location}: {cause}")));
        }
        let mut by_name = BTreeMap::new();
        for leaf in checkpoint.leaves() {
            let Some(name) = leaf.name().strip_prefix(prefix) else { continue };
            leaf.fault().map_or(Ok(()), Err)?;
            // Step counters and a dropout layer's random state play no part in a forward pass.
            if leaf.shape().is_some_and(|shape| !shape.is_empty()) && !name.contains(".rngs.") {
                by_name
                    .insert(name.strip_suffix(".value").unwrap_or(name).to_owned(), leaf.clone());
            }
        }
        Ok(Self { kind, location, prefix: prefix.to_owned(), by_name })
    }

    /// diffusers' `config.json`. In a pipeline, each part has its own.
    pub fn config(&self, checkpoint: &Checkpoint) -> Result<Option<Config>> {
        let is_part = |item: &&String| self.prefix.strip_suffix('.') == Some(item);
        match checkpoint.info().items.iter().find(is_part) {
            Some(part) => Config::beside(checkpoint, &format!("{part}/config.json")),
            None => Config::beside(checkpoint, "config.json"),
        }
    }

    /// The same leaves under other names, or as other views.
    pub fn map(mut self, change: impl Fn(String, Leaf) -> Result<(String, Leaf)>) -> Result<Self> {
        let changed = self.by_name.into_iter().map(|(name, leaf)| change(name, leaf));
        self.by_name = changed.collect::<Result<_>>()?;
        Ok(self)
    }

    /// An error about this model.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Model(format!("{}: {cause}", self.location))
    }

    /// The leaves inside a layer, each with the rest of its name.
    fn inside<'a>(&'a self, layer: &str) -> impl Iterator<Item = (&'a str, &'a Leaf)> {
        let prefix = format!("{layer}.");
        let from = self.by_name.range(prefix.clone()..);
        from.map_while(move |(name, leaf)| Some((name.strip_prefix(&prefix)?, leaf)))
    }

    pub fn has(&self, layer: &str) -> bool {
        self.inside(layer).next().is_some()
    }

    /// The length of the list of layers called `list`.
    pub fn count(&self, list: &str) -> usize {
        let indices =
            self.inside(list).filter_map(|(rest, _)| rest.split('.').next()?.parse().ok());
        indices.filter(|&index: &usize| index < MOST_INDICES).max().map_or(0, |last| last + 1)
    }

    /// The channels that a layer or block yields: the length that most of its kernels and biases
    /// agree on. So one misshapen leaf is reported as that, and does not put the blame on the rest.
    pub fn outputs(&self, layer: &str) -> Option<usize> {
        let mut votes = BTreeMap::new();
        for (name, leaf) in self.inside(layer) {
            let last = leaf.shape().and_then(|shape| shape.last()).filter(|&&length| length > 0);
            // A kernel settles a tie with its bias.
            match (name.rsplit('.').next(), last) {
                (Some("kernel" | "embedding"), Some(&last)) => *votes.entry(last).or_insert(0) += 3,
                (Some("bias"), Some(&last)) => *votes.entry(last).or_insert(0) += 2,
                _ => {}
            }
        }
        votes.into_iter().max_by_key(|&(_, votes)| votes).map(|(length, _)| length)
    }

    /// The channels that a layer takes.
    pub fn inputs(&self, layer: &str) -> Option<usize> {
        let (_, matrix) =
            self.inside(layer).find(|(name, _)| matches!(*name, "kernel" | "embedding"))?;
        matrix.shape()?.iter().rev().nth(1).copied().filter(|&length| length > 0)
    }

    /// Fails with a list of every leaf that is missing, extra or misshapen.
    pub fn check(&self, wanted: &[Weight]) -> Result<()> {
        // A dense layer and a 1x1 convolution are the same thing.
        let squeezed =
            |shape: &[usize]| shape.iter().copied().skip_while(|&n| n == 1).collect::<Vec<_>>();
        let mut faults = Vec::new();
        for Weight { name, shape, .. } in wanted {
            match self
                .by_name
                .get(name)
                .map(|leaf| (leaf.shape().unwrap_or_default(), leaf.dtype()))
            {
                None => faults.push(format!("missing    {name} {shape:?}")),
                Some((found, _)) if squeezed(found) != squeezed(shape) => {
                    faults.push(format!("misshapen  {name} is {found:?}, not {shape:?}"));
                }
                Some((_, Some(dtype))) if !dtype.is_float() => {
                    faults.push(format!("not float  {name} is {dtype}"));
                }
                Some(_) => {}
            }
        }
        let wanted: BTreeSet<_> = wanted.iter().map(|weight| &weight.name).collect();
        let extra = self.by_name.iter().filter(|(name, _)| !wanted.contains(name));
        faults.extend(extra.map(|(name, leaf)| {
            format!("extra      {name} {:?}", leaf.shape().unwrap_or_default())
        }));
        if faults.is_empty() {
            return Ok(());
        }
        Err(self.error(format!(
            "the weights do not fit the {}:\n  {}",
            self.kind,
            faults.join("\n  ")
        )))
    }
}

impl Weights for Leaves {
    fn read(&self, name: &str) -> splashdown_kernels::Result<Arc<Vec<f32>>> {
        let leaf =
            self.by_name.get(name).ok_or_else(|| format!("there is no weight {name}").into());
        let values = leaf.and_then(|leaf| Ok(leaf.read_f32()?));
        values.map(Arc::new).map_err(splashdown_kernels::Error::Weights)
    }
}

/// Where in the checkpoint the model is. A training run holds several trees of its shape: then the
/// average of the weights is taken, or else the weights, and never an optimiser's moments.
fn choose_prefix(checkpoint: &Checkpoint, kind: Kind) -> std::result::Result<&str, String> {
    let names = checkpoint.leaves().iter().map(Leaf::name);
    let mut prefixes: BTreeSet<_> = names.filter_map(|name| kind.prefix_in(name)).collect();
    let has_word = |prefix: &str, words: &[&str]| {
        prefix.split(['.', '/', '_']).any(|word| words.contains(&word))
    };
    if prefixes.iter().any(|prefix| !has_word(prefix, &["mu", "nu"])) {
        prefixes.retain(|prefix| !has_word(prefix, &["mu", "nu"]));
    }
    if prefixes.iter().any(|prefix| has_word(prefix, &["ema"])) {
        prefixes.retain(|prefix| has_word(prefix, &["ema"]));
    }
    match (Vec::from_iter(prefixes).as_slice(), detect(checkpoint)) {
        ([prefix], _) => Ok(prefix),
        ([], Some(other)) => Err(format!("this is the {other}, not the {kind}")),
        ([], None) => Err(format!("its leaves are not those of the {kind}")),
        (several, _) => Err(format!(
            "the {kind} is there {} times, under {}: choose one with --include",
            several.len(),
            several.iter().map(|prefix| format!("`{prefix}`")).collect::<Vec<_>>().join(", ")
        )),
    }
}

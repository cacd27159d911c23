//! Finds a model's leaves in a checkpoint, reads its architecture off them, and checks them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use sha2::{Digest, Sha256};
use splashdown_base::options::INCLUDE;
use splashdown_base::text::Mismatches;
use splashdown_checkpoint::{Checkpoint, Context, DType, Key, Leaf, Reader, rules::Rules, sha256};
use splashdown_kernels::{Weight, Weights};
use splashdown_mapping::{Shapes, config_file};

use crate::{Error, Kind, Result, config::Config, detect};

/// A model's floating-point leaves, by their names in the model.
#[derive(Clone)]
pub struct Leaves {
    pub kind: Kind,
    location: String,
    /// What comes before those names in the checkpoint.
    pub prefix: String,
    by_name: BTreeMap<String, Leaf>,
    /// The job that loaded the model. A back end reads weights on threads that have no context.
    context: Context,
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
            if let Some(fault) = leaf.fault() {
                return Err(fault.into());
            }
            // Step counters and a dropout layer's random state play no part in a forward pass.
            if leaf.shape().is_some_and(|shape| !shape.is_empty()) && !name.contains(".rngs.") {
                by_name
                    .insert(name.strip_suffix(".value").unwrap_or(name).to_owned(), leaf.clone());
            }
        }
        Ok(Self { kind, location, prefix: prefix.to_owned(), by_name, context: Context::current() })
    }

    /// diffusers' `config.json`. In a pipeline, each part has its own.
    pub fn config(&self, checkpoint: &Checkpoint) -> Result<Option<Config>> {
        Config::beside(checkpoint, &config_file(checkpoint, &self.prefix))
    }

    /// The same leaves under other names, or as other views.
    pub fn map(
        mut self,
        change: impl Fn(&str, &Leaf) -> splashdown_checkpoint::Result<(String, Leaf)>,
    ) -> Result<Self> {
        let changed = self.by_name.iter().map(|(name, leaf)| change(name, leaf));
        self.by_name = changed.collect::<splashdown_checkpoint::Result<_>>()?;
        Ok(self)
    }

    /// Only the leaves of these weights.
    pub fn only(&self, weights: &[Weight]) -> Self {
        let named =
            |Weight { name, .. }: &Weight| Some((name.clone(), self.by_name.get(name)?.clone()));
        Self { by_name: weights.iter().filter_map(named).collect(), ..self.clone() }
    }

    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let cast =
            Rules::new().cast(dtype)?.apply(&Checkpoint::from_leaves(self.to_vec())?)?.checkpoint;
        let by_name = cast.leaves().iter().map(|leaf| (leaf.name().to_owned(), leaf.clone()));
        Ok(Self { by_name: by_name.collect(), ..self.clone() })
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.by_name.get(name)?.shape()
    }

    /// The leaves, each with its name in the model as its path.
    pub fn to_vec(&self) -> Vec<Leaf> {
        self.by_name.iter().map(|(name, leaf)| leaf.clone().with_path(Key::split(name))).collect()
    }

    /// Reads a weight's leaf for a back end.
    fn reading<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Leaf) -> splashdown_checkpoint::Result<T>,
    ) -> splashdown_kernels::Result<T> {
        let leaf =
            self.by_name.get(name).ok_or_else(|| format!("there is no weight {name}").into());
        let result = leaf.and_then(|leaf| Ok(self.context.run(|| read(leaf))?));
        result.map_err(splashdown_kernels::Error::Weights)
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Model(format!("{}: {cause}", self.location))
    }

    pub fn shapes(&self) -> Shapes {
        Shapes::of(self.by_name.iter().map(|(name, leaf)| (name.as_str(), leaf)))
    }

    /// A digest of every weight and of `settings`. The names and layouts are Flax's by now, so it
    /// is the same for every format and naming that the model may be stored in.
    pub fn fingerprint(&self, settings: &str) -> Result<String> {
        let leaves: Vec<_> = self.by_name.values().cloned().collect();
        let mut hasher = Sha256::new_with_prefix(settings);
        for (name, digest) in self.by_name.keys().zip(sha256(&leaves, &Reader::new())?) {
            hasher.update(format!("\n{name} {}", digest.unwrap_or_default()));
        }
        Ok(format!("{:.16x}", hasher.finalize()))
    }

    /// Fails with a list of the leaves that are missing, extra or misshapen.
    pub fn check(&self, wanted: &[Weight]) -> Result<()> {
        // Leading axes of length one are ignored, since a dense layer and a 1x1 convolution are the
        // same thing and files have either.
        let squeezed =
            |shape: &[usize]| shape.iter().copied().skip_while(|&n| n == 1).collect::<Vec<_>>();
        let mut faults = Mismatches::default();
        for Weight { name, shape, .. } in wanted {
            match self
                .by_name
                .get(name)
                .map(|leaf| (leaf.shape().unwrap_or_default(), leaf.dtype()))
            {
                None => faults.missing.push(format!("{name} {shape:?}")),
                Some((found, _)) if squeezed(found) != squeezed(shape) => {
                    faults.misshapen.push(format!("{name} is {found:?}, not {shape:?}"));
                }
                Some((_, Some(dtype))) if !dtype.is_float() => {
                    faults.misshapen.push(format!("{name} is {dtype}, not float"));
                }
                Some(_) => {}
            }
        }
        let wanted: BTreeSet<_> = wanted.iter().map(|weight| &weight.name).collect();
        let extra = self.by_name.iter().filter(|(name, _)| !wanted.contains(name));
        faults.extra.extend(
            extra.map(|(name, leaf)| format!("{name} {:?}", leaf.shape().unwrap_or_default())),
        );
        faults
            .check(format!("the weights do not fit the {}:", self.kind))
            .map_err(|error| self.error(error))
    }
}

impl Weights for Leaves {
    fn read(&self, name: &str) -> splashdown_kernels::Result<Arc<Vec<f32>>> {
        self.reading(name, Leaf::read_f32).map(Arc::new)
    }

    fn read_into(&self, weight: &Weight, out: &mut [f32]) -> splashdown_kernels::Result<()> {
        self.reading(&weight.name, |leaf| leaf.read_f32_into(out))
    }
}

/// The prefix that the model lies under. A training run holds several trees with the model's names.
/// Of those, the average of the weights is preferred to the weights, and both to Adam's moments.
fn choose_prefix(checkpoint: &Checkpoint, kind: Kind) -> std::result::Result<&str, String> {
    let names = checkpoint.leaves().iter().map(Leaf::name);
    let mut prefixes: BTreeSet<_> = names.filter_map(|name| kind.prefix_in(name)).collect();
    let has_word = |prefix: &str, words: &[&str]| {
        prefix.split(['.', '/', '_']).any(|word| words.contains(&word))
    };
    if prefixes.iter().any(|prefix| !has_word(prefix, &["mu", "nu"])) {
        prefixes.retain(|prefix| !has_word(prefix, &["mu", "nu"]));
    }
    // optax's own average is stored without its correction for having begun at zero, and inside an
    // optimiser it is one of updates. It is known by the `count` beside it, and is never preferred.
    let is_optax_average = |prefix: &&str| {
        let mut states = prefix.match_indices(".ema.").map(|(end, _)| &prefix[..end]);
        states.any(|state| checkpoint.get(&format!("{state}.count")).is_some())
    };
    if !prefixes.iter().any(is_optax_average)
        && prefixes.iter().any(|prefix| has_word(prefix, &["ema"]))
    {
        prefixes.retain(|prefix| has_word(prefix, &["ema"]));
    }
    match (Vec::from_iter(prefixes).as_slice(), detect(checkpoint)) {
        ([prefix], _) => Ok(prefix),
        ([], Some(other)) => Err(format!("this is the {other}, not the {kind}")),
        ([], None) => Err(format!("its leaves are not those of the {kind}")),
        (several, _) => Err(format!(
            "the {kind} is there {} times, under {}: choose one with {INCLUDE}",
            several.len(),
            several.iter().map(|prefix| format!("`{prefix}`")).collect::<Vec<_>>().join(", ")
        )),
    }
}

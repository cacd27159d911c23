//! Selecting, renaming, casting and reshaping leaves, as lazy views.
//!
//! Applying [`Rules`] reads data only to make sure that what is dropped is a copy or padding.
//! The result is a [`Checkpoint`] like any other, with an account
//! of where each leaf came from and which were left out.
//!
//! ```
//! use splashdown_checkpoint::rules::Rules;
//! use splashdown_checkpoint::{Checkpoint, Key, Leaf};
//!
//! let stacked = Leaf::from_f32(Key::split("layers.bias"), &[2, 1], vec![1.0, 2.0])?;
//! let rules = Rules::new().rule("match = '^layers', unstack = 0, rename = 'layer_${part}'")?;
//! let result = rules.apply(&Checkpoint::from_leaves(vec![stacked])?)?.checkpoint;
//! assert_eq!(result.leaf("layer_1.bias")?.read_f32()?, [2.0]);
//! # Ok::<(), splashdown_checkpoint::Error>(())
//! ```

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

use splashdown_base::fingerprint::Fingerprint;
use splashdown_mapping::{Account, Adapter, Mapping, Source};
pub use splashdown_mapping::{History, LeftOut, family_file};

use crate::{Checkpoint, DType, Error, Leaf, Result};

/// A list of rules. Each works on the result of those before it.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub(crate) mapping: Mapping,
    /// The adapter that the mapping merges, which must never be written over.
    pub(crate) adapter: Option<Checkpoint>,
}

impl Rules {
    /// The names that [`Rules::preset`] takes.
    pub const PRESETS: &[&str] = &splashdown_mapping::PRESETS;

    /// No rules.
    pub fn new() -> Rules {
        Rules::default()
    }

    /// Adds the rules of the TOML file at a path or URL.
    pub fn file(self, location: &str) -> Result<Rules> {
        Ok(Rules { mapping: self.mapping.file(location)?, ..self })
    }

    /// Adds the rules in the content of a TOML file. Errors give `name` and the line.
    pub fn toml(self, content: impl AsRef<[u8]>, name: &str) -> Result<Rules> {
        Ok(Rules { mapping: self.mapping.toml(content, name)?, ..self })
    }

    /// Adds one rule, given as its TOML fields with commas between them.
    pub fn rule(self, fields: &str) -> Result<Rules> {
        Ok(Rules { mapping: self.mapping.rule(fields)?, ..self })
    }

    /// Replaces each match of `regex` in the leaves' names by `text`, in which `$1` or `${name}`
    /// stands for a group.
    pub fn rename(self, regex: &str, text: &str) -> Result<Rules> {
        Ok(Rules { mapping: self.mapping.rename(regex, text)?, ..self })
    }

    /// Casts the floating-point arrays to `dtype`, which must be such a type too.
    pub fn cast(self, dtype: DType) -> Result<Rules> {
        Ok(Rules { mapping: self.mapping.cast(dtype)?, ..self })
    }

    /// Adds one of the [`Rules::PRESETS`].
    pub fn preset(self, name: &str) -> Result<Rules> {
        Ok(Rules { mapping: self.mapping.preset(name)?, ..self })
    }

    /// Tells a preset which of MaxText's models, or of openpi's configurations, this is.
    pub fn model(mut self, name: impl Into<Option<String>>) -> Rules {
        self.mapping.options.model = name.into();
        self
    }

    /// Gives the presets `transformers`, `maxtext` and `peft` the model's `config.json`, or a folder
    /// or repository that has one. A conversion copies the tokenizer that lies beside it. For a
    /// policy, it is a JSON file that describes the robot.
    pub fn config(mut self, location: impl Into<Option<String>>) -> Rules {
        self.mapping.options.config = location.into();
        self
    }

    /// Makes those presets use one of the [`families`], or the family in the file at a path or URL.
    pub fn family(mut self, name: impl Into<Option<String>>) -> Rules {
        self.mapping.options.family = name.into();
        self
    }

    /// Whether the preset `maxtext` stacks the layers, as it does by default.
    pub fn scan(mut self, scan: bool) -> Rules {
        self.mapping.options.unscanned = !scan;
        self
    }

    /// Tells the presets `transformers` and `peft` MaxText's `param_scan_axis`, which is 0 or 1.
    /// They need it only if the shapes fit both.
    pub fn scan_axis(mut self, axis: Option<usize>) -> Result<Rules> {
        if axis.is_some_and(|axis| axis > 1) {
            return Err(Error::invalid("the axis of scanned layers must be 0 or 1"));
        }
        self.mapping.options.scan_axis = axis;
        Ok(self)
    }

    /// Tells the preset `transformers` MaxText's `normalize_embedding_logits`, for a run whose
    /// embedding is tied.
    pub fn normalized_logits(mut self, normalized: Option<bool>) -> Rules {
        self.mapping.options.normalized_logits = normalized;
        self
    }

    /// Names the pipeline, such as `sdxl`, whose latent scale the preset `diffusers` is to write.
    /// With `none`, the latents are raw.
    pub fn normalize(mut self, pipeline: impl Into<Option<String>>) -> Rules {
        self.mapping.options.normalize = pipeline.into();
        self
    }

    /// Merges the LoRA factors in `adapter` into their weights. Its names may be those of the
    /// source, those of the result, or a trainer's for a model of transformers.
    pub fn lora(mut self, adapter: &Checkpoint) -> Result<Rules> {
        adapter.check()?;
        let (source, name) = (Arc::new(adapter.clone()), adapter.info().location.clone());
        self.mapping.adapter = Some(Adapter { source, name });
        Ok(Rules { adapter: Some(adapter.clone()), ..self })
    }

    /// Sets what the product of LoRA factors is multiplied by, which is usually alpha over the rank.
    /// It replaces any scale that the adapter records, and must be finite.
    pub fn lora_scale(mut self, scale: Option<f64>) -> Result<Rules> {
        if scale.is_some_and(|scale| !scale.is_finite()) {
            return Err(Error::invalid("a LoRA's scale must be finite"));
        }
        self.mapping.options.lora_scale = scale;
        Ok(self)
    }

    /// The lazy result. Fails if a rule matches nothing or does not suit a leaf, or if two leaves
    /// end up with one name.
    pub fn apply(&self, checkpoint: &Checkpoint) -> Result<Reshaped> {
        if self.mapping.is_empty() {
            let (left_out, notes, account) = Default::default();
            let (checkpoint, untouched) = (checkpoint.clone(), Some(Arc::default()));
            return Ok(Reshaped { checkpoint, left_out, notes, account, untouched });
        }
        let source: Arc<dyn Source> = Arc::new(checkpoint.clone());
        let (leaves, mut account) = self.mapping.apply(source)?;
        Ok(Reshaped {
            checkpoint: checkpoint.with_leaves(leaves)?,
            left_out: std::mem::take(&mut account.left_out),
            notes: std::mem::take(&mut account.notes),
            account,
            untouched: None,
        })
    }
}

/// Each built-in family of language models, with the names of MaxText's models that belong to it.
pub fn families() -> Vec<(String, Vec<String>)> {
    splashdown_mapping::family_models()
}

/// A leaf's name, kind, dtype and shape, to be compared or hashed.
pub(crate) fn signature(leaf: &Leaf) -> impl serde::Serialize + PartialEq {
    let dtype = leaf.dtype().map(|dtype| dtype.name());
    (leaf.name(), leaf.kind().name(), leaf.kind().detail(), dtype, leaf.shape())
}

/// The result of applying [`Rules`] to a checkpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reshaped {
    /// The result, whose leaves are lazy views of the source's.
    pub checkpoint: Checkpoint,
    /// The source's leaves, and parts of leaves, that are not in the result.
    pub left_out: Vec<LeftOut>,
    /// What the rules assumed, for the user to check.
    pub notes: Vec<String>,
    pub(crate) account: Account,
    /// Without rules each leaf comes from itself. Those histories are made only if one is asked for.
    untouched: Option<Arc<OnceLock<HashMap<String, History>>>>,
}

impl Reshaped {
    /// The history of the result's leaf called `name`.
    pub fn history(&self, name: &str) -> Option<&History> {
        let Some(untouched) = &self.untouched else { return self.account.histories.get(name) };
        let itself = |leaf: &Leaf| {
            let mut history = History::default();
            history.sources.push(leaf.name().to_owned());
            (leaf.name().to_owned(), history)
        };
        untouched.get_or_init(|| self.checkpoint.leaves().iter().map(itself).collect()).get(name)
    }

    /// Adds each leaf of the result to `job`, with its history.
    pub(crate) fn add_to(&self, job: &mut Fingerprint) {
        for leaf in self.checkpoint.leaves() {
            let history = self.account.histories.get(leaf.name());
            job.add(&(signature(leaf), history.map(|history| (&history.sources, &history.steps))));
        }
    }

    /// The leaves in which finite values have become infinite or NaN, or have hit the limit of a
    /// type that has neither, each with their number. It counts what has been read so far.
    pub fn overflows(&self) -> Vec<(&str, u64)> {
        let counts =
            self.account.counters.iter().map(|(name, count)| (name.as_str(), count.load(Relaxed)));
        counts.filter(|(_, count)| *count > 0).collect()
    }
}

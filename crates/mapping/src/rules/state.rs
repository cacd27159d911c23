//! The leaves on their way through the rules.

use std::{collections::HashSet, sync::Arc};

use splashdown_array::cast::Arithmetic;
use splashdown_array::{DType, LazyArray, Leaf, cast};
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::options::DTYPE;
use splashdown_base::{Error, Result};

use super::account::{Account, History, LeftOut};
use super::pattern::renamed_path;
use super::source::Source;
use super::split_join::SplitSpec;

/// The options of the presets, for what a checkpoint does not record.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct ModelOptions {
    /// One of MaxText's names for a model.
    pub model: Option<String>,
    /// A `config.json`, or a folder that has one.
    pub config: Option<String>,
    /// A built-in family, or a family's file.
    pub family: Option<String>,
    /// Whether MaxText's layers are to be left unstacked.
    pub unscanned: bool,
    /// The axis of MaxText's scanned layers, for shapes that fit either.
    pub scan_axis: Option<usize>,
    /// Whether MaxText divided the logits of a tied embedding by the root of the width.
    pub normalized_logits: Option<bool>,
    /// What the product of LoRA factors is multiplied by, in place of any recorded scale.
    pub lora_scale: Option<f64>,
    /// The pipeline whose shift and scale a VAE's latents have.
    pub normalize: Option<String>,
}

#[derive(Clone)]
pub(crate) struct TrackedLeaf {
    pub leaf: Leaf,
    pub history: History,
    /// Whether the leaf is one of several pieces of a source's leaf.
    pub is_part: bool,
    /// Arithmetic that is put off until a cast or the end, so that a chain of it rounds once.
    /// Views only move elements, so they may come first.
    pub pending: Vec<Arithmetic>,
    /// The type to round to at the end, if the leaf is held in a wider one until then.
    pub narrow: Option<DType>,
}

impl TrackedLeaf {
    /// Tracks a new leaf, which has no origin in the source.
    pub fn added(leaf: Leaf) -> TrackedLeaf {
        TrackedLeaf {
            leaf,
            history: History::default(),
            is_part: false,
            pending: Vec::new(),
            narrow: None,
        }
    }

    pub fn renamed(self, name: &str) -> TrackedLeaf {
        if name == self.leaf.name() {
            return self;
        }
        let path = renamed_path(self.leaf.path(), name);
        TrackedLeaf { leaf: self.leaf.with_path(path), ..self }
    }

    /// This leaf with one more step of arithmetic, which `step` describes.
    pub fn followed_by(mut self, arithmetic: Arithmetic, step: String) -> Result<TrackedLeaf> {
        let dtype = self.leaf.array()?.dtype;
        if !dtype.is_float() {
            let cause = format!("it is {dtype}, and only floating-point leaves take arithmetic");
            return Err(Error::invalid(cause));
        }
        self.pending.push(arithmetic);
        self.history.steps.push(step);
        Ok(self)
    }

    /// The type that the leaf will be written in.
    pub fn dtype(&self) -> Option<DType> {
        self.narrow.or(self.leaf.dtype())
    }

    /// This leaf with its pending arithmetic done, and the result rounded to `dtype`.
    pub fn rounded(mut self, dtype: DType, state: &mut State) -> Result<TrackedLeaf> {
        let array = self.leaf.array()?.clone();
        let chain = std::mem::take(&mut self.pending);
        let before = self.narrow.take().unwrap_or(array.dtype);
        if dtype != before {
            self.history.steps.push(format!("cast from {before}"));
        }
        if dtype == array.dtype && chain.is_empty() {
            return Ok(self);
        }
        let overflows = Arc::default();
        state.account.counters.push((self.leaf.name().to_owned(), Arc::clone(&overflows)));
        self.leaf = self.leaf.with_array(cast::computed(&array, chain, dtype, overflows));
        Ok(self)
    }

    /// This leaf with its pending arithmetic done, in its own type.
    pub fn settled(self, state: &mut State) -> Result<TrackedLeaf> {
        match self.dtype() {
            Some(dtype) if !self.pending.is_empty() || self.narrow.is_some() => {
                self.rounded(dtype, state)
            }
            _ => Ok(self),
        }
    }

    /// Replaces the leaf's data by `array`, and adds `step` to its history.
    pub fn viewed(mut self, array: LazyArray, step: String) -> Result<TrackedLeaf> {
        self.history.steps.push(step);
        self.with_view(array)
    }

    /// Replaces the leaf's data by `array`, without a step in the history.
    pub fn with_view(mut self, array: LazyArray) -> Result<TrackedLeaf> {
        let kind = self.leaf.kind().clone();
        let leaf = self.leaf.with_array(array);
        // A scalar that gains an axis becomes an array. A PRNG key whose data no longer suits it is
        // an error.
        self.leaf = match leaf.clone().with_kind(kind.clone()) {
            Err(_) if kind == splashdown_array::Kind::Scalar => {
                leaf.with_kind(splashdown_array::Kind::Array)?
            }
            kept => kept?,
        };
        Ok(self)
    }
}

#[derive(Clone)]
pub(crate) struct State {
    pub leaves: Vec<TrackedLeaf>,
    pub account: Account,
    /// A preset removes each option that it uses, so that unused ones can be refused.
    pub options: ModelOptions,
    /// Whether to tell the user if arithmetic that a preset added ends in 16 bits or fewer.
    pub notes_rounding: bool,
    /// The collections of Linen that a preset took out of the names.
    pub removed_collections: Vec<Collection>,
    source: Arc<dyn Source>,
}

/// Where a collection's key stood in the names of its leaves. Both texts end in a dot or are empty.
#[derive(Clone)]
pub(crate) struct Collection {
    /// The keys above it.
    pub root: String,
    /// Its own key, after those of any collections around it.
    pub keys: String,
}

impl State {
    pub fn new(source: Arc<dyn Source>) -> State {
        let tracked = |leaf: &Leaf| {
            let history = History { sources: vec![leaf.name().to_owned()], steps: Vec::new() };
            TrackedLeaf { history, ..TrackedLeaf::added(leaf.clone()) }
        };
        State {
            leaves: source.leaves().iter().map(tracked).collect(),
            account: Account::default(),
            options: ModelOptions::default(),
            notes_rounding: false,
            removed_collections: Vec::new(),
            source,
        }
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
    }

    /// The `config.json` of the leaves as they are now: one that was made for them, or the source's.
    pub fn config_text(&self) -> Result<Option<Vec<u8>>> {
        match self.account.files.get(CONFIG_FILE) {
            Some(text) => Ok(Some(text.clone().into_bytes())),
            None => self.source.read_beside(CONFIG_FILE),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.leaves.iter().map(|tracked| tracked.leaf.name())
    }

    pub fn views(&self) -> Vec<&Leaf> {
        self.leaves.iter().map(|tracked| &tracked.leaf).collect()
    }

    /// Removes and returns the leaves whose names satisfy `wanted`.
    pub fn take(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<TrackedLeaf> {
        self.leaves.extract_if(.., |tracked| wanted(tracked.leaf.name())).collect()
    }

    /// Stacks `parts` on the new axis `axis`. The result has the first part's name.
    pub fn stack(&mut self, parts: Vec<TrackedLeaf>, axis: usize) -> Result<TrackedLeaf> {
        let spec = SplitSpec { axis: axis as isize, is_stack: true, parts: None, sizes: None };
        spec.concatenate(parts, self)
    }

    /// Puts `parts` side by side along `axis`. The result has the first part's name.
    pub fn concatenate(&mut self, parts: Vec<TrackedLeaf>, axis: usize) -> Result<TrackedLeaf> {
        let spec = SplitSpec { axis: axis as isize, is_stack: false, parts: None, sizes: None };
        spec.concatenate(parts, self)
    }

    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        let tracked = self.leaves.iter().find(|tracked| tracked.leaf.name() == name);
        let tracked = tracked.ok_or_else(|| Error::invalid(format!("the model lacks `{name}`")))?;
        Ok(&tracked.leaf.array()?.shape)
    }

    pub fn map(&mut self, change: impl FnMut(TrackedLeaf) -> Result<TrackedLeaf>) -> Result<()> {
        self.leaves =
            std::mem::take(&mut self.leaves).into_iter().map(change).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn leave_out(&mut self, reason: &str, is_dropped: impl Fn(&Leaf) -> bool) {
        for tracked in self.leaves.extract_if(.., |tracked| is_dropped(&tracked.leaf)) {
            let names = if tracked.is_part {
                vec![tracked.leaf.name().into()]
            } else {
                tracked.history.sources
            };
            let reason = || reason.to_owned();
            self.account
                .left_out
                .extend(names.into_iter().map(|name| LeftOut { name, reason: reason() }));
        }
    }

    /// Keeps only the leaves under `prefix`, and strips it from their names.
    pub fn descend(&mut self, prefix: &str, reason: &str) -> Result<()> {
        self.leave_out(reason, |leaf| !leaf.name().starts_with(prefix));
        self.map(|tracked| {
            let name = tracked.leaf.name()[prefix.len()..].to_owned();
            Ok(tracked.renamed(&name))
        })
    }

    pub fn finish(mut self) -> Result<(Vec<Leaf>, Account)> {
        let computed = self.leaves.iter().filter(|tracked| !tracked.pending.is_empty());
        let narrow =
            computed.filter_map(TrackedLeaf::dtype).find(|it| it.size() < DType::F32.size());
        if let Some(dtype) = narrow.filter(|_| self.notes_rounding) {
            let cause = format!("this family scales some weights, which {dtype} rounds");
            self.account.notes.push(format!("{cause}; {DTYPE} float32 avoids that"));
        }
        let leaves =
            std::mem::take(&mut self.leaves).into_iter().map(|tracked| tracked.settled(&mut self));
        let settled = leaves.collect::<Result<Vec<_>>>()?;
        let mut account = self.account;
        let is_tied = |name: &String| self.source.aliases().iter().any(|(_, it)| it == name);
        let mut leaves = Vec::with_capacity(settled.len());
        let mut made = HashSet::new();
        for TrackedLeaf { leaf, history, .. } in settled {
            let name = leaf.name().to_owned();
            if history.sources != [leaf.name()] {
                made.insert(name.clone());
            }
            // Only a clash that the rules caused is their error. If the source itself repeats a
            // name, the writer decides whether it can hold both.
            if let Some(other) = account.histories.get(&name).filter(|_| made.contains(&name)) {
                // Two names of one tied weight may well become one.
                if (&other.sources, &other.steps) == (&history.sources, &history.steps)
                    && matches!(&history.sources[..], [only] if is_tied(only))
                {
                    continue;
                }
                let [a, b] = [other, &history].map(|history| history.sources.join("`, `"));
                return Err(Error::invalid(format!(
                    "the rules give `{a}` and `{b}` the same name, `{name}`"
                )));
            }
            account.histories.insert(name, history);
            leaves.push(leaf);
        }
        Ok((leaves, account))
    }
}

//! The leaves on their way through the rules, and the account of what became of each.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::cast::{self, Arithmetic};
use super::pattern::renamed_path;
use crate::array::LazyArray;
use crate::{Checkpoint, DType, Error, Leaf, Result};

/// What rules made of a checkpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reshaped {
    /// The result, whose leaves are lazy views of the source's.
    pub checkpoint: Checkpoint,
    /// The leaves, and the parts of leaves, that went into nothing.
    pub left_out: Vec<LeftOut>,
    /// What the rules assumed, for the user to check.
    pub notes: Vec<String>,
    histories: HashMap<String, History>,
    /// For each cast or sum, its leaf and how many values have overflowed in it so far.
    pub(crate) counters: Vec<(String, Arc<AtomicU64>)>,
    /// The files that a preset adds to the model's folder.
    pub(crate) files: BTreeMap<String, String>,
    /// If a preset makes a model's folder, what its weights are called there.
    pub(crate) stem: Option<&'static str>,
}

/// Where a leaf came from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct History {
    /// The names of the source's leaves that went into it.
    pub sources: Vec<String>,
    /// What was done to them besides renaming, in order.
    pub steps: Vec<String>,
}

/// A leaf that is not in the result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeftOut {
    /// Its name in the source, or the name that it had when it went, if it was a part.
    pub name: String,
    /// Why it is not.
    pub reason: String,
}

impl Reshaped {
    /// The history of the result's leaf called `name`.
    pub fn history(&self, name: &str) -> Option<&History> {
        self.histories.get(name)
    }

    /// The leaves in which finite values have become infinite or NaN, or have hit the limit of a
    /// type that has neither, each with their number. It counts what has been read so far.
    pub fn overflows(&self) -> Vec<(&str, u64)> {
        let counts = self.counters.iter().map(|(name, count)| (name.as_str(), count.load(Relaxed)));
        counts.filter(|(_, count)| *count > 0).collect()
    }
}

#[derive(Clone)]
pub(super) struct TrackedLeaf {
    pub leaf: Leaf,
    pub history: History,
    /// Whether it is one of several pieces of a source's leaf.
    pub is_part: bool,
    /// Arithmetic that is put off until a cast or the end, so that a chain of it rounds once.
    /// Views only move elements, so they may come first.
    pub pending: Vec<Arithmetic>,
}

impl TrackedLeaf {
    /// A leaf that no leaf of the source went into.
    pub fn added(leaf: Leaf) -> TrackedLeaf {
        TrackedLeaf { leaf, history: History::default(), is_part: false, pending: Vec::new() }
    }

    pub fn renamed(self, name: &str) -> TrackedLeaf {
        if name == self.leaf.name() {
            return self;
        }
        let path = renamed_path(self.leaf.path(), name);
        TrackedLeaf { leaf: self.leaf.with_path(path), ..self }
    }

    /// This item with one more step of arithmetic, which `step` describes.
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

    /// This item with its pending arithmetic done, and the result rounded to `dtype`.
    pub fn rounded(mut self, dtype: DType, state: &mut State) -> Result<TrackedLeaf> {
        let (array, chain) = (self.leaf.array()?.clone(), std::mem::take(&mut self.pending));
        if dtype != array.dtype {
            self.history.steps.push(format!("cast from {}", array.dtype));
        } else if chain.is_empty() {
            return Ok(self);
        }
        let overflows = state.overflow_counter(&self.leaf);
        self.leaf = self.leaf.with_array(cast::computed(&array, chain, dtype, overflows));
        Ok(self)
    }

    /// This item with its pending arithmetic done, in its own type.
    pub fn settled(self, state: &mut State) -> Result<TrackedLeaf> {
        match self.leaf.dtype() {
            Some(dtype) if !self.pending.is_empty() => self.rounded(dtype, state),
            _ => Ok(self),
        }
    }

    /// This item with the data `array`, which `step` made of what it had.
    pub fn viewed(mut self, array: LazyArray, step: String) -> Result<TrackedLeaf> {
        let kind = self.leaf.kind().clone();
        let leaf = self.leaf.with_array(array);
        // A scalar that gains an axis is an array; a key that loses its type is an error.
        self.leaf = match leaf.clone().with_kind(kind.clone()) {
            Err(_) if kind == crate::Kind::Scalar => leaf.with_kind(crate::Kind::Array)?,
            kept => kept?,
        };
        self.history.steps.push(step);
        Ok(self)
    }
}

pub(super) struct State {
    pub leaves: Vec<TrackedLeaf>,
    /// Its checkpoint is the source until the end.
    pub result: Reshaped,
}

impl State {
    pub fn new(source: &Checkpoint) -> State {
        let tracked = |leaf: &Leaf| {
            let history = History { sources: vec![leaf.name().to_owned()], steps: Vec::new() };
            TrackedLeaf { history, ..TrackedLeaf::added(leaf.clone()) }
        };
        let result = Reshaped {
            checkpoint: source.clone(),
            left_out: Vec::new(),
            notes: Vec::new(),
            histories: HashMap::new(),
            counters: Vec::new(),
            files: BTreeMap::new(),
            stem: None,
        };
        State { leaves: source.leaves().iter().map(tracked).collect(), result }
    }

    pub fn source(&self) -> &Checkpoint {
        &self.result.checkpoint
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.leaves.iter().map(|tracked| tracked.leaf.name())
    }

    /// The shape of the leaf that is now called `name`.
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

    pub fn leave_out(&mut self, reason: &str, goes: impl Fn(&Leaf) -> bool) {
        for tracked in self.leaves.extract_if(.., |tracked| goes(&tracked.leaf)) {
            let names = if tracked.is_part {
                vec![tracked.leaf.name().into()]
            } else {
                tracked.history.sources
            };
            let reason = || reason.to_owned();
            self.result
                .left_out
                .extend(names.into_iter().map(|name| LeftOut { name, reason: reason() }));
        }
    }

    /// Leaves out all that is not under `prefix`, and takes that off the names of the rest.
    pub fn descend(&mut self, prefix: &str, reason: &str) -> Result<()> {
        self.leave_out(reason, |leaf| !leaf.name().starts_with(prefix));
        self.map(|tracked| {
            let name = tracked.leaf.name()[prefix.len()..].to_owned();
            Ok(tracked.renamed(&name))
        })
    }

    pub fn overflow_counter(&mut self, leaf: &Leaf) -> Arc<AtomicU64> {
        let counter = Arc::default();
        self.result.counters.push((leaf.name().to_owned(), Arc::clone(&counter)));
        counter
    }

    pub fn finish(mut self) -> Result<Reshaped> {
        let leaves =
            std::mem::take(&mut self.leaves).into_iter().map(|tracked| tracked.settled(&mut self));
        let settled = leaves.collect::<Result<Vec<_>>>()?;
        let mut result = self.result;
        let mut leaves = Vec::with_capacity(settled.len());
        let mut made = HashSet::new();
        for TrackedLeaf { leaf, history, .. } in settled {
            let name = leaf.name().to_owned();
            if history.sources != [leaf.name()] {
                made.insert(name.clone());
            }
            // Names that the source itself repeats are for the writer to judge.
            if let Some(other) = result.histories.get(&name).filter(|_| made.contains(&name)) {
                let [a, b] = [other, &history].map(|history| history.sources.join("`, `"));
                return Err(Error::invalid(format!(
                    "the rules give `{a}` and `{b}` the same name, `{name}`"
                )));
            }
            result.histories.insert(name, history);
            leaves.push(leaf);
        }
        result.checkpoint = result.checkpoint.with_leaves(leaves)?;
        Ok(result)
    }
}

//! The leaves on their way through the rules, and the account of what became of each.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, atomic::AtomicU64},
};

use splashdown_array::cast::Arithmetic;
use splashdown_array::{DType, LazyArray, Leaf, cast};
use splashdown_storage::{Error, Result};

use super::pattern::renamed_path;

/// What rules are applied to.
pub trait Source {
    /// The leaves, in the natural order of their paths.
    fn leaves(&self) -> &[Leaf];

    /// The items of the step, or the models of the pipeline.
    fn items(&self) -> &[String];

    /// A small file that lies beside the leaves, such as `config.json`, if there is one.
    fn read_beside(&self, name: &str) -> Result<Option<Vec<u8>>>;
}

/// What rules did besides making leaves.
#[derive(Clone, Debug, Default)]
pub struct Account {
    /// The leaves, and the parts of leaves, that went into nothing.
    pub left_out: Vec<LeftOut>,
    /// What the rules assumed, for the user to check.
    pub notes: Vec<String>,
    /// The history of each leaf of the result, by its name.
    pub histories: HashMap<String, History>,
    /// For each cast or sum, its leaf and how many values have overflowed in it so far.
    pub counters: Vec<(String, Arc<AtomicU64>)>,
    /// The files that a preset adds to the model's folder.
    pub files: BTreeMap<String, String>,
    /// If a preset makes a model's folder, what its weights are called there.
    pub stem: Option<&'static str>,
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

impl LeftOut {
    #[doc(hidden)]
    pub fn new(name: &str, reason: &str) -> LeftOut {
        LeftOut { name: name.into(), reason: reason.into() }
    }
}

#[derive(Clone)]
pub(crate) struct TrackedLeaf {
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
        // A scalar that gains an axis becomes an array. A PRNG key whose data no longer suits it is
        // an error.
        self.leaf = match leaf.clone().with_kind(kind.clone()) {
            Err(_) if kind == splashdown_array::Kind::Scalar => {
                leaf.with_kind(splashdown_array::Kind::Array)?
            }
            kept => kept?,
        };
        self.history.steps.push(step);
        Ok(self)
    }
}

pub(crate) struct State {
    pub leaves: Vec<TrackedLeaf>,
    pub account: Account,
    source: Arc<dyn Source>,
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
            source,
        }
    }

    pub fn source(&self) -> &dyn Source {
        &*self.source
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
            self.account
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
        self.account.counters.push((leaf.name().to_owned(), Arc::clone(&counter)));
        counter
    }

    pub fn finish(mut self) -> Result<(Vec<Leaf>, Account)> {
        let leaves =
            std::mem::take(&mut self.leaves).into_iter().map(|tracked| tracked.settled(&mut self));
        let settled = leaves.collect::<Result<Vec<_>>>()?;
        let mut account = self.account;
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

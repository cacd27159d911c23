//! The account of what rules did to each leaf.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::AtomicU64},
};

use serde_json::Value;
use splashdown_storage::{Blob, Location};

/// What rules did besides making leaves.
#[derive(Clone, Default)]
pub struct Account {
    /// The leaves and parts of leaves that are not in the result.
    pub left_out: Vec<LeftOut>,
    /// What the rules assumed, for the user to check.
    pub notes: Vec<String>,
    /// The history of each leaf of the result, by its name.
    pub histories: HashMap<String, History>,
    /// For each cast or sum, its leaf and how many values have overflowed in it so far.
    pub counters: Vec<(String, Arc<AtomicU64>)>,
    /// The files that a preset adds to the model's folder.
    pub files: BTreeMap<String, String>,
    /// Further files that only a folder can hold, by their paths in it.
    pub attached: BTreeMap<String, Blob>,
    /// Whether the model's loader reads no shards.
    pub is_one_file: bool,
    /// The stem of the weight files' names, if a preset makes a model's folder.
    pub stem: Option<&'static str>,
    /// The model folder whose tokenizer is copied to the output.
    pub tokenizer_from: Option<Location>,
    /// If a preset makes one step of a run, what that step must look like.
    pub step: Option<StepLayout>,
    /// Whether a preset has taken what it needs from the source's own metadata.
    pub used_metadata: bool,
    /// The files beside the source from which a preset has taken what it needs.
    pub used_files: Vec<String>,
}

impl std::fmt::Debug for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Account").field("notes", &self.notes).finish_non_exhaustive()
    }
}

/// The one item of a step that a preset makes.
#[derive(Clone, Debug)]
pub struct StepLayout {
    /// The item's name.
    pub item: &'static str,
    /// The class that Orbax is to restore it with.
    pub handler: &'static str,
    /// The step's `custom_metadata`.
    pub metadata: Value,
    /// Leaves with an axis along which they are stacked, and which their chunks should not cross.
    pub stacked: Vec<(String, usize)>,
}

/// Where a leaf came from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct History {
    /// The names of the source's leaves that the leaf was made from.
    pub sources: Vec<String>,
    /// The operations that made the leaf, in order, apart from renaming.
    pub steps: Vec<String>,
}

/// A leaf that is not in the result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeftOut {
    /// The leaf's name in the source or, for a part of a leaf, its name when it was left out.
    pub name: String,
    /// Why the leaf was left out.
    pub reason: String,
}

impl LeftOut {
    #[doc(hidden)]
    pub fn new(name: &str, reason: &str) -> LeftOut {
        LeftOut { name: name.into(), reason: reason.into() }
    }
}

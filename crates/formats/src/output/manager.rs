//! The folder of a training run, as the program that adds and removes its steps sees it.
//!
//! This is stricter than opening a step. A folder counts only if Orbax or we saved it and it is
//! named as the run's steps are, because whatever counts may be deleted.

use std::collections::BTreeMap;

use splashdown_storage::json::to_python;
use splashdown_storage::staging;
use splashdown_storage::{
    Entry, Error, ErrorKind, Folder, Location, Result, optional, parallel, some_of,
};

use crate::context::extras::read_json_item;
use crate::locate::steps;
use crate::names::{COMMIT_MARK, ORBAX_MARK, SAVE_METADATA, UNFINISHED};
use crate::orbax;

/// A manager's root, as it was when it was listed.
pub struct RunFolder {
    root: Location,
    /// In ascending order.
    steps: Vec<Step>,
}

/// One save in a run's folder.
#[derive(Clone)]
pub struct Step {
    number: u64,
    location: Location,
    finished: bool,
    /// The class that saved each item.
    handlers: BTreeMap<String, String>,
}

impl RunFolder {
    /// Lists `root`, which need not exist yet.
    pub fn open(root: &str) -> Result<RunFolder> {
        let root = Location::parse(root)?;
        let Some(folder) = optional(Folder::open(&root))? else {
            return Ok(RunFolder { root, steps: Vec::new() });
        };
        if !folder.is_listed() {
            return Err(Error::invalid("its steps cannot be listed").in_file(root));
        }
        steps::check_is_root(&folder)?;
        let mut candidates = steps::candidates(&folder);
        candidates.retain(|(_, entry)| entry.is_folder);
        // The job that saves here may remove a step at any time.
        let look = |(_, entry): &(u64, &Entry)| optional(save_at(&root.join(&entry.name)));
        let looked = parallel::map(&candidates, root.threads(), look);
        let (mut steps, mut earlier) = (Vec::new(), steps::EarlierSteps::default());
        for (&(number, _), save) in candidates.iter().zip(looked) {
            let Some((folder, commit)) = save?.flatten() else { continue };
            let finished = earlier.is_finished(&commit, &folder)?;
            let mut handlers = commit.metadata.handlers();
            handlers.remove("");
            steps.push(Step { number, location: folder.location, finished, handlers });
        }

        // Beside plain numbers, a name such as `best_100` is somebody's copy.
        let mut prefixes: Vec<_> = steps.iter().map(Step::prefix).collect();
        prefixes.sort();
        prefixes.dedup();
        match &prefixes[..] {
            [plain, ..] if plain.is_empty() => steps.retain(|step| step.prefix().is_empty()),
            [_, _, ..] => {
                let names = some_of(prefixes.iter().map(|prefix| format!("{prefix}N")));
                let cause = format!("it holds the steps of several runs: {names}");
                return Err(Error::invalid(cause).in_file(root));
            }
            _ => {}
        }
        Ok(RunFolder { root, steps })
    }

    /// As [`RunFolder::open`], but makes a local folder that is missing. A save would otherwise be
    /// staged above it, where nothing would sweep up after a killed job.
    pub fn create(root: &str) -> Result<RunFolder> {
        let run = RunFolder::open(root)?;
        if !run.root.is_remote() {
            let made = std::fs::create_dir_all(run.root.to_string());
            made.map_err(|error| Error::from(error).in_file(root))?;
        }
        Ok(run)
    }

    /// The finished steps, in ascending order.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.steps.iter().filter(|step| step.finished)
    }

    /// The finished step `number`, or else the latest.
    pub fn step(&self, number: Option<u64>) -> Result<&Step> {
        let found = self.steps().rfind(|step| number.is_none_or(|number| step.number == number));
        found.ok_or_else(|| {
            let known = some_of(self.steps().rev().map(Step::number));
            let cause = match number {
                Some(number) if !known.is_empty() => {
                    format!("it has no step {number}; its steps, latest first, are {known}")
                }
                _ => "it has no finished step".to_owned(),
            };
            Error::new(ErrorKind::NoSuchKey, cause).in_file(&self.root)
        })
    }

    /// The name of the folder for step `number`, and whether a save that never finished has it.
    pub fn name_for(&self, number: u64) -> (String, bool) {
        let names: Vec<_> = self.steps.iter().map(|step| step.location.name()).collect();
        let prefix = self.steps.first().map(Step::prefix).unwrap_or_default();
        let name = steps::name_like(names.iter().rev().map(String::as_str), &prefix, number);
        let is_abandoned =
            names.iter().zip(&self.steps).any(|(it, step)| *it == name && !step.finished);
        (name, is_abandoned)
    }

    /// Removes what unfinished saves of the steps up to `number` have left.
    pub fn remove_unfinished(&self, number: u64) -> Result<()> {
        let is_earlier = |name: &str| steps::number_of(name).is_some_and(|step| step <= number);
        staging::sweep_folder(&self.root, is_earlier);
        let mut left = self.steps.iter().filter(|step| !step.finished && step.number <= number);
        left.try_for_each(Step::remove)
    }
}

impl Step {
    fn prefix(&self) -> String {
        steps::prefix_and_digits(&self.location.name()).0.to_owned()
    }

    /// The number of the step.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The name of its folder in the root.
    pub fn name(&self) -> String {
        self.location.name()
    }

    /// The names of the items that are trees. Old releases of Orbax do not record them.
    pub fn trees(&self) -> Vec<String> {
        let trees = self.handlers.iter().filter(|(_, handler)| orbax::saves_trees(handler));
        trees.map(|(item, _)| item.clone()).collect()
    }

    /// The names of the items that are JSON, the metrics among them.
    pub fn json_items(&self) -> Vec<String> {
        let items = self.handlers.iter().filter(|(_, handler)| orbax::saves_json(handler));
        items.map(|(item, _)| item.clone()).collect()
    }

    /// Reads one of the [`Step::json_items`] as Python writes JSON, with bare `NaN` and `Infinity`.
    pub fn read_json(&self, item: &str) -> Result<String> {
        Ok(to_python(read_json_item(&self.location.join_untrusted(item)?)?.to_string()))
    }

    /// Deletes the step. At no moment does a part of it pass for a finished one.
    pub fn remove(&self) -> Result<()> {
        let marker = (SAVE_METADATA, &br#"{"commit_timestamp_nsecs": null}"#[..]);
        staging::remove_folder(&self.location, UNFINISHED, marker, COMMIT_MARK)
    }
}

/// The folder at `location` and what it says about its save, if it is one.
fn save_at(location: &Location) -> Result<Option<(Folder, orbax::Commit)>> {
    let folder = Folder::open(location)?;
    let has_marks = folder.has_file(SAVE_METADATA)? || folder.has_file(ORBAX_MARK)?;
    if !has_marks && !is_or_holds_tree(&folder)? {
        return Ok(None);
    }
    let commit = orbax::commit(&folder)?;
    Ok(Some((folder, commit)))
}

/// Releases of Orbax before 0.6 leave no mark in a step's own folder.
fn is_or_holds_tree(step: &Folder) -> Result<bool> {
    for item in step.folders() {
        if orbax::is_tree(&Folder::open(&step.location.join(item))?)? {
            return Ok(true);
        }
    }
    orbax::is_tree(step)
}

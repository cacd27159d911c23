//! The steps of a training run, in a folder that Orbax's `CheckpointManager` can take over.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use splashdown_base::json::parse_json;
use splashdown_formats::names::METRICS_ITEM;
use splashdown_formats::{
    Glob, Layout, Retention, RunFolder, ShardedLeaf, ShardedWriter, Step, check_settings_lie_beside,
};

use super::save::{Begun, SaveJob, SaveOptions};
use crate::{Checkpoint, Error, ErrorKind, Key, Leaf, OpenOptions, Reader, Result};

/// What messages call a step's custom metadata. No item can have this name.
const CUSTOM_METADATA: &str = ".custom_metadata";

/// The texts of a Grain iterator's files, by their names.
type IteratorFiles = BTreeMap<String, String>;

/// What one step holds.
#[derive(Clone, Debug, Default)]
pub struct Items {
    trees: BTreeMap<String, Vec<ShardedLeaf>>,
    json: BTreeMap<String, String>,
    iterators: BTreeMap<String, IteratorFiles>,
    custom_metadata: Option<String>,
    frozen: Vec<String>,
}

impl Items {
    /// No item.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tree. Orbax calls an unnamed one `default`.
    pub fn tree(mut self, name: impl Into<String>, leaves: Vec<ShardedLeaf>) -> Self {
        self.trees.insert(name.into(), leaves);
        self
    }

    /// Adds a text of JSON, which process 0 writes. Another process gives the same value or none.
    /// The step's metrics are an object in the item called `metrics`.
    pub fn json(mut self, name: impl Into<String>, json: impl Into<String>) -> Self {
        self.json.insert(name.into(), json.into());
        self
    }

    /// Adds the state of a Grain iterator, as the texts of this process's files by their names.
    /// Grain calls the one that every iterator has `process_INDEX-of-COUNT.json`.
    pub fn iterator(mut self, name: impl Into<String>, files: BTreeMap<String, String>) -> Self {
        self.iterators.insert(name.into(), files);
        self
    }

    /// Sets the text of JSON that Orbax gives as the step's `custom_metadata`. Process 0 writes it,
    /// and another gives the same value or none.
    pub fn custom_metadata(self, json: impl Into<Option<String>>) -> Self {
        Self { custom_metadata: json.into(), ..self }
    }

    /// Stores once the leaves that match `glob`: where a chunk of theirs is as in the latest step,
    /// the new one gets a hard link to its file. Whatever has changed or cannot be linked is written.
    /// With several trees, a leaf's name starts with its tree's.
    pub fn frozen(mut self, glob: impl Into<String>) -> Self {
        self.frozen.push(glob.into());
        self
    }

    /// Fails for a glob of frozen leaves that matches none, as when it is misspelled.
    fn check_frozen(&self) -> Result<()> {
        let name = |tree: &str, leaf: &ShardedLeaf| match self.trees.len() {
            1 => leaf.leaf().name().to_owned(),
            _ => format!("{tree}.{}", leaf.leaf().name()),
        };
        for text in &self.frozen {
            let glob = Glob::new(text);
            let mut names =
                self.trees.iter().flat_map(|(tree, leaves)| leaves.iter().map(|it| name(tree, it)));
            if !names.any(|name| glob.matches(&name)) {
                let cause =
                    format!("no leaf that could be frozen has a name that matches `{text}`");
                return Err(Error::new(ErrorKind::NoSuchKey, cause));
            }
        }
        Ok(())
    }

    /// All the JSON on which the processes have to agree, by name.
    fn shared_json(&self) -> BTreeMap<String, String> {
        let metadata = self.custom_metadata.clone().map(|json| (CUSTOM_METADATA.into(), json));
        self.json.clone().into_iter().chain(metadata).collect()
    }
}

/// Adds steps to a run's folder, and removes old ones. Another program may take turns with it.
///
/// Each call lists the folder, and reads only the steps that are new to it or that it acts on.
#[derive(Clone)]
pub struct Manager {
    root: String,
    retention: Retention,
    last_listing: Arc<Mutex<Option<Arc<RunFolder>>>>,
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Manager");
        fields.field("root", &self.root).field("retention", &self.retention).finish()
    }
}

impl Manager {
    /// The manager of the path or URL `root`, which the first save makes.
    pub fn new(root: &str, retention: Retention) -> Manager {
        Manager { root: root.into(), retention, last_listing: Arc::default() }
    }

    /// The numbers of the finished steps, in ascending order.
    pub fn steps(&self) -> Result<Vec<u64>> {
        Ok(self.list(None)?.steps().map(Step::number).collect())
    }

    /// The number of the finished step `step`, or of the latest one. Fails if there is none.
    pub fn find(&self, step: Option<u64>) -> Result<u64> {
        Ok(self.list(step)?.step(step)?.number())
    }

    /// Opens the trees of `step`, or of the latest one. The step in `options` is not used.
    pub fn open(&self, step: Option<u64>, options: &OpenOptions) -> Result<Checkpoint> {
        self.open_trees(step, &[], options)
    }

    /// As [`Manager::open`], for the trees called `names`, unless there are none or `options` name
    /// an item. With several, each leaf's path starts with its tree's name.
    pub fn open_trees(
        &self,
        step: Option<u64>,
        names: &[String],
        options: &OpenOptions,
    ) -> Result<Checkpoint> {
        let run = self.list(step)?;
        let step = run.step(step)?;
        let location = self.location_of(step.name());
        let options = options.clone().step(None);
        let saved = step.trees();
        let names = if names.is_empty() { &saved } else { names };
        match names {
            _ if options.has_item() || names.is_empty() => {
                Checkpoint::open_with(&location, &options)
            }
            [name] => Checkpoint::open_with(&location, &options.item(name)),
            _ => only_trees(&Checkpoint::open_with(&location, &options)?, names),
        }
    }

    /// The names of the trees in the latest step; none if there is no step, or if it is a bare tree.
    pub fn tree_names(&self) -> Result<Vec<String>> {
        Ok(self.list(None)?.steps().next_back().map(Step::trees).unwrap_or_default())
    }

    /// Reads the JSON items of `step`, or of the latest one, by name.
    pub fn json_items(&self, step: Option<u64>) -> Result<BTreeMap<String, String>> {
        self.list(step)?.step(step)?.json_items()
    }

    /// Whether `step`, or the latest one, has any Grain iterator.
    pub fn has_iterators(&self, step: Option<u64>) -> Result<bool> {
        self.list(step)?.step(step)?.has_iterators()
    }

    /// Reads the Grain iterators of `step`, or of the latest one, by name. Each is the file of
    /// `process` of `count` or, if there is none, all its files, as [`Items::iterator`] takes them.
    pub fn iterators(
        &self,
        step: Option<u64>,
        process: usize,
        count: usize,
    ) -> Result<BTreeMap<String, IteratorFiles>> {
        self.list(step)?.step(step)?.iterators(process, count)
    }

    /// Reads the JSON that was saved as the `custom_metadata` of `step`, or of the latest one.
    pub fn custom_metadata(&self, step: Option<u64>) -> Result<Option<String>> {
        self.list(step)?.step(step)?.custom_metadata()
    }

    /// Records `json` as the `custom_metadata` of the run as a whole, which one process does. As in
    /// Orbax, a run that has some keeps it. Returns what the run has afterwards.
    pub fn describe_run(&self, json: &str) -> Result<String> {
        self.list(None)?.describe(json)
    }

    /// Fails if [`Manager::save`] would refuse `items` by their names and their JSON, so that a
    /// program that saves in the background can know at once. Returns whether the step will be one
    /// file of msgpack, for which no leaf may be in shards.
    pub fn check(&self, step: u64, items: &Items, options: &SaveOptions) -> Result<bool> {
        Ok(self.plan(step, items, options)?.1.is_file())
    }

    /// Saves a step as [`save`](super::save) saves a tree, in the layout of the run's latest step
    /// and in the place of any unfinished save of it. Only then are the steps removed that have
    /// expired, with what unfinished saves of earlier ones have left.
    ///
    /// Fails if the step is new and the run has later ones, or if the program that wrote the run
    /// could not read it.
    pub fn save(
        &self,
        step: u64,
        items: &Items,
        options: &SaveOptions,
        reader: &Reader,
    ) -> Result<()> {
        let writer = |layout: &Layout| {
            items.check_frozen()?;
            if layout.is_file() {
                let names = items.trees.values().flatten().map(|it| it.leaf().name());
                check_settings_lie_beside(
                    &self.location_of(&step.to_string()),
                    names,
                    &options.write,
                )?;
            }
            let mut write = options.write.clone();
            let json = items.custom_metadata.as_ref();
            let json = json.map(|json| parse_json(json.as_bytes(), CUSTOM_METADATA));
            write.carried.custom_metadata = json.transpose()?;
            ShardedWriter::step(&items.trees, &items.json, &items.iterators, layout, &write)
                .map(|writer| writer.frozen(&items.frozen))
        };
        let iterators = items.iterators.keys().map(|name| format!(" with the iterator `{name}`"));
        let job = SaveJob {
            leaves: items.trees.values().flatten().map(ShardedLeaf::leaf).collect(),
            json: &items.shared_json(),
            purpose: format!("step {step} of {}{}", self.root, iterators.collect::<String>()),
            writer: &writer,
            begin: &|| {
                let (run, layout) = self.plan(step, items, options)?;
                let writer = writer(&layout)?;
                let replace = run.make_room(step)? || options.replace;
                let stage = writer.begin(&self.location_of(&run.name_for(step)), replace)?;
                Ok(Begun { layout, writer, stage })
            },
            after_commit: &|| {
                let hint = |error: Error| error.hint(format!("step {step} itself is saved"));
                self.retire(step).map_err(hint)
            },
        };
        job.run(options, reader)
    }

    /// The run as it is now, with `step` and the latest one read anew.
    fn list(&self, step: Option<u64>) -> Result<Arc<RunFolder>> {
        // The lock is never waited for, as a forked process may have inherited it from a thread.
        let last = self.last_listing.try_lock().ok().and_then(|last| last.clone());
        let run = Arc::new(match last {
            Some(last) => last.reopen(step.as_slice())?,
            None => RunFolder::open(&self.root)?,
        });
        if let Ok(mut last) = self.last_listing.try_lock() {
            *last = Some(run.clone());
        }
        Ok(run)
    }

    fn location_of(&self, name: &str) -> String {
        format!("{}/{name}", self.root.trim_end_matches('/'))
    }

    /// The run as it is now, and the layout in which it takes `items` as `step`.
    fn plan(
        &self,
        step: u64,
        items: &Items,
        options: &SaveOptions,
    ) -> Result<(Arc<RunFolder>, Layout)> {
        for (name, json) in &items.shared_json() {
            parse_json::<Value>(json.as_bytes(), name).map_err(Error::invalid)?;
        }
        if let Some(metrics) = items.json.get(METRICS_ITEM) {
            self.retention.check_metrics(metrics)?;
        }
        let run = self.list(Some(step))?;
        run.check_next(step, options.replace)?;
        let layout = run.layout_for(step)?;
        let checked = layout.check(items.trees.keys(), items.json.keys(), items.iterators.keys());
        checked.map_err(|error| error.in_file(&self.root))?;
        if layout.is_file() && items.custom_metadata.is_some() {
            let cause =
                "the run's steps are msgpack files, which have no place for custom metadata";
            return Err(Error::invalid(cause).in_file(&self.root));
        }
        Ok((run, layout))
    }

    fn retire(&self, saved: u64) -> Result<()> {
        if self.retention == Retention::new() {
            return Ok(());
        }
        self.list(None)?.retire(&self.retention, saved, |_| true)
    }
}

/// The leaves of `step` in the trees called `names`, each under its tree's name.
fn only_trees(step: &Checkpoint, names: &[String]) -> Result<Checkpoint> {
    let mut leaves = step.leaves().to_vec();
    // The leaves of a step's only tree are opened without its name.
    if let ([only], []) = (&step.info().items[..], &step.origin().lost_items[..]) {
        let path = |leaf: &Leaf| [&[Key::from(only.as_str())], leaf.path()].concat();
        leaves = leaves.iter().map(|leaf| leaf.clone().with_path(path(leaf))).collect();
    }
    // A bare tree has no items, and all of it is the state.
    let is_chosen =
        |key: &Key| step.info().items.is_empty() || names.iter().any(|it| *it == key.text());
    leaves.retain(|leaf| leaf.path().first().is_none_or(is_chosen));
    step.with_leaves(leaves)
}

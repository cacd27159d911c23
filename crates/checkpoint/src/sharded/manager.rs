//! The steps of a training run, in a folder that Orbax's `CheckpointManager` can take over.

use std::collections::BTreeMap;

use serde_json::Value;
use splashdown_base::json::parse_json;
use splashdown_formats::names::METRICS_ITEM;
use splashdown_formats::{Layout, Retention, RunFolder, ShardedLeaf, ShardedWriter, Step};

use super::save::{Begun, SaveJob, SaveOptions};
use crate::{Checkpoint, Error, OpenOptions, Reader, Result};

/// What one step holds.
#[derive(Clone, Debug, Default)]
pub struct Items {
    trees: BTreeMap<String, Vec<ShardedLeaf>>,
    json: BTreeMap<String, String>,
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
}

/// Adds steps to a run's folder, and removes old ones. It remembers nothing of the folder, so
/// another program may take turns with it.
#[derive(Clone, Debug)]
pub struct Manager {
    root: String,
    retention: Retention,
}

impl Manager {
    /// The manager of the path or URL `root`, which the first save makes.
    pub fn new(root: &str, retention: Retention) -> Manager {
        Manager { root: root.into(), retention }
    }

    /// The numbers of the finished steps, in ascending order.
    pub fn steps(&self) -> Result<Vec<u64>> {
        Ok(RunFolder::open(&self.root)?.steps().map(Step::number).collect())
    }

    /// Opens the trees of `step`, or of the latest one. The step in `options` is not used.
    pub fn open(&self, step: Option<u64>, options: &OpenOptions) -> Result<Checkpoint> {
        let name = RunFolder::open(&self.root)?.step(step)?.name();
        Checkpoint::open_with(&self.location_of(&name), &options.clone().step(None))
    }

    /// The names of the trees in the latest step; none if there is no step, or if it is a bare tree.
    pub fn tree_names(&self) -> Result<Vec<String>> {
        Ok(RunFolder::open(&self.root)?.steps().next_back().map(Step::trees).unwrap_or_default())
    }

    /// Reads the JSON items of `step`, or of the latest one, by name.
    pub fn json_items(&self, step: Option<u64>) -> Result<BTreeMap<String, String>> {
        RunFolder::open(&self.root)?.step(step)?.json_items()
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
            ShardedWriter::step(&items.trees, &items.json, layout, &options.write)
        };
        let job = SaveJob {
            leaves: items.trees.values().flatten().map(ShardedLeaf::leaf).collect(),
            json: &items.json,
            purpose: format!("step {step} of {}", self.root),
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

    fn location_of(&self, name: &str) -> String {
        format!("{}/{name}", self.root.trim_end_matches('/'))
    }

    /// The run as it is now, and the layout in which it takes `items` as `step`.
    fn plan(&self, step: u64, items: &Items, options: &SaveOptions) -> Result<(RunFolder, Layout)> {
        for (name, json) in &items.json {
            parse_json::<Value>(json.as_bytes(), name).map_err(Error::invalid)?;
        }
        if let Some(metrics) = items.json.get(METRICS_ITEM) {
            self.retention.check_metrics(metrics)?;
        }
        let run = RunFolder::open(&self.root)?;
        run.check_next(step, options.replace)?;
        let layout = run.layout_for(step)?;
        let checked = layout.check(items.trees.keys(), items.json.keys());
        checked.map_err(|error| error.in_file(&self.root))?;
        Ok((run, layout))
    }

    fn retire(&self, saved: u64) -> Result<()> {
        if self.retention == Retention::new() {
            return Ok(());
        }
        RunFolder::open(&self.root)?.retire(&self.retention, saved, |_| true)
    }
}

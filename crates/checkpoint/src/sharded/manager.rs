//! The steps of a training run, in a folder that Orbax's `CheckpointManager` can take over.

use std::{collections::BTreeMap, num::NonZero};

use serde_json::Value;
use splashdown_formats::names::METRICS_ITEM;
use splashdown_formats::{RunFolder, ShardedLeaf, ShardedStage, ShardedWriter, Step};
use splashdown_storage::json::parse_json;

use super::save::{SaveJob, SaveOptions};
use crate::{Checkpoint, Error, OpenOptions, Reader, Result};

/// Which steps stay. With no rule all do. Otherwise the step just saved and the latest one stay,
/// with each that some rule keeps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retention {
    latest: Option<NonZero<usize>>,
    every: Option<NonZero<u64>>,
    best: Option<Best>,
}

#[derive(Clone, Debug, PartialEq)]
struct Best {
    count: NonZero<usize>,
    metric: String,
    is_highest: bool,
}

impl Retention {
    /// No rule.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the latest `count` steps.
    pub fn latest(self, count: NonZero<usize>) -> Self {
        Self { latest: Some(count), ..self }
    }

    /// Keeps the steps whose number is a multiple of `period`.
    pub fn every(self, period: NonZero<u64>) -> Self {
        Self { every: Some(period), ..self }
    }

    /// Keeps the `count` steps with the lowest `metric`. A step without it, or with NaN, is not
    /// among them.
    pub fn lowest(self, count: NonZero<usize>, metric: impl Into<String>) -> Self {
        Self { best: Some(Best { count, metric: metric.into(), is_highest: false }), ..self }
    }

    /// As [`Retention::lowest`], for the highest.
    pub fn highest(self, count: NonZero<usize>, metric: impl Into<String>) -> Self {
        Self { best: Some(Best { count, metric: metric.into(), is_highest: true }), ..self }
    }

    /// Those of `steps`, which ascend, that go now that step `saved` is committed.
    fn expired<'a>(&self, steps: &[&'a Step], saved: u64) -> Result<Vec<&'a Step>> {
        let best =
            self.best.as_ref().map(|best| best.among(steps)).transpose()?.unwrap_or_default();
        let older = &steps[..steps.len().saturating_sub(self.latest.map_or(1, NonZero::get))];
        let is_kept = |number: u64| {
            let is_periodic = self.every.is_some_and(|period| number % period == 0);
            number == saved || is_periodic || best.contains(&number)
        };
        Ok(older.iter().copied().filter(|step| !is_kept(step.number())).collect())
    }
}

impl Best {
    /// The numbers of the best of `steps`. Of equals, the later ones win.
    fn among(&self, steps: &[&Step]) -> Result<Vec<u64>> {
        let mut ranked = Vec::new();
        for step in steps.iter().rev() {
            if step.json_items().iter().any(|item| item == METRICS_ITEM) {
                let cost = self.cost(&step.read_json(METRICS_ITEM)?)?;
                ranked.extend(cost.filter(|cost| !cost.is_nan()).map(|cost| (cost, step.number())));
            }
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(ranked.into_iter().take(self.count.get()).map(|(_, number)| number).collect())
    }

    /// The metric in the JSON `metrics`, with a sign that makes the lowest the best.
    fn cost(&self, metrics: &str) -> Result<Option<f64>> {
        let value = match &parse_json::<Value>(metrics.as_bytes(), METRICS_ITEM)?[&self.metric] {
            // A number that is not finite is parsed as a NUL and its name.
            Value::String(word) => word.strip_prefix('\0').and_then(|word| word.parse().ok()),
            other => other.as_f64(),
        };
        Ok(value.map(|value| if self.is_highest { -value } else { value }))
    }
}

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

    /// Adds a text of JSON, which process 0 writes. The step's metrics are an object in the item
    /// called `metrics`.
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

    /// The names of the trees in the latest step; none if there is no step.
    pub fn tree_names(&self) -> Result<Vec<String>> {
        Ok(RunFolder::open(&self.root)?.steps().next_back().map(Step::trees).unwrap_or_default())
    }

    /// Reads the JSON items of `step`, or of the latest one, by name.
    pub fn json_items(&self, step: Option<u64>) -> Result<BTreeMap<String, String>> {
        let folder = RunFolder::open(&self.root)?;
        let step = folder.step(step)?;
        step.json_items()
            .into_iter()
            .map(|item| Ok((item.clone(), step.read_json(&item)?)))
            .collect()
    }

    /// Saves a step as [`save`](super::save) saves a tree, in the place of any unfinished save of
    /// it. Only then are the steps removed that have expired, with what unfinished saves of
    /// earlier ones have left.
    pub fn save(
        &self,
        step: u64,
        items: &Items,
        options: &SaveOptions,
        reader: &Reader,
    ) -> Result<()> {
        let writer = || ShardedWriter::step(&items.trees, &items.json, !options.uncompressed);
        let job = SaveJob {
            writer: self.check_json(items).and_then(|()| writer()),
            leaves: items.trees.values().flatten().map(ShardedLeaf::leaf).collect(),
            purpose: format!("step {step} of {}", self.root),
            begin: &|writer| self.begin(writer, step, options.replace),
            after_commit: &|| {
                let hint = |error: Error| error.hint(format!("step {step} itself is saved"));
                self.remove_expired(step).map_err(hint)
            },
        };
        job.run(options, reader)
    }

    fn location_of(&self, name: &str) -> String {
        format!("{}/{name}", self.root.trim_end_matches('/'))
    }

    /// A misspelled metric would let the best steps expire.
    fn check_json(&self, items: &Items) -> Result<()> {
        for (name, json) in &items.json {
            parse_json::<Value>(json.as_bytes(), name).map_err(Error::invalid)?;
        }
        if let (Some(best), Some(metrics)) = (&self.retention.best, items.json.get(METRICS_ITEM))
            && best.cost(metrics)?.is_none()
        {
            return Err(Error::invalid(format!("the metrics have no number `{}`", best.metric)));
        }
        Ok(())
    }

    fn begin(&self, writer: &ShardedWriter, step: u64, replace: bool) -> Result<ShardedStage> {
        if self.root.is_empty() {
            return Err(Error::invalid("the run's folder has no name"));
        }
        let (name, is_abandoned) = RunFolder::create(&self.root)?.name_for(step);
        writer.begin(&self.location_of(&name), replace || is_abandoned)
    }

    fn remove_expired(&self, saved: u64) -> Result<()> {
        if self.retention == Retention::new() {
            return Ok(());
        }
        let folder = RunFolder::open(&self.root)?;
        let steps: Vec<_> = folder.steps().collect();
        self.retention.expired(&steps, saved)?.into_iter().try_for_each(Step::remove)?;
        folder.remove_unfinished(saved)
    }
}

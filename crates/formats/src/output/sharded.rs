//! A sharded save on its way to its destination.

use std::collections::BTreeMap;

use splashdown_array::Reader;
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};
use splashdown_storage::staging::{Files, Output, Stage};

use super::destination::Destination;
use super::run::{Form, Layout};
use crate::locate::steps::counterpart_in_latest;
use crate::msgpack;
use crate::names::METRICS_ITEM;
use crate::orbax::write::sharded::{JsonItem, ShardedOrbax, tree_of};
use crate::orbax::write::{commit_mark, names};
use crate::writer::{FormatWriter, WriteOptions};
use crate::zarr::write::shards::ShardedLeaf;

/// What one process has of a checkpoint that several write. Making it does no I/O.
pub struct ShardedWriter {
    content: Content,
    /// The files of this process's iterators, by the items' names.
    iterators: BTreeMap<String, BTreeMap<String, String>>,
}

enum Content {
    Orbax(Box<ShardedOrbax>),
    /// One file of whole arrays, which process 0 writes.
    File(Box<dyn FormatWriter>),
}

/// The output that process 0 has begun. If it is dropped before it is committed, it is removed.
pub struct ShardedStage {
    destination: Destination,
    stage: Stage,
}

impl ShardedWriter {
    /// Prepares to write one tree. `options` give the version of Zarr and the compression.
    pub fn tree(leaves: &[ShardedLeaf], options: &WriteOptions) -> Result<ShardedWriter> {
        let orbax = ShardedOrbax::tree(leaves, options)?;
        Ok(ShardedWriter { content: Content::Orbax(orbax.into()), iterators: BTreeMap::new() })
    }

    /// Prepares to write a step in a run's `layout`. Its items are `trees`, the texts in `json`, and
    /// `iterators`, for each of which a process gives the texts of its own files by their names.
    pub fn step(
        trees: &BTreeMap<String, Vec<ShardedLeaf>>,
        json: &BTreeMap<String, String>,
        iterators: &BTreeMap<String, BTreeMap<String, String>>,
        layout: &Layout,
        options: &WriteOptions,
    ) -> Result<ShardedWriter> {
        layout.check(trees.keys(), json.keys(), iterators.keys())?;
        let mut options = options.clone();
        let carried = &mut options.carried;
        let mut orbax = match (layout.form, trees.values().next()) {
            (Form::Msgpack, Some(leaves)) => return ShardedWriter::msgpack(leaves),
            (Form::Tree, Some(leaves)) => {
                let metrics =
                    json.get(METRICS_ITEM).map(|it| parse_json(it.as_bytes(), METRICS_ITEM));
                carried.metrics = metrics.transpose()?;
                carried.handlers.extend(layout.tree_handler("").map(|it| (String::new(), it)));
                ShardedOrbax::tree(leaves, &options)?
            }
            _ => {
                for name in trees.keys() {
                    carried
                        .handlers
                        .extend(layout.tree_handler(name).map(|it| (format!("{name}/"), it)));
                }
                let mut items = Vec::new();
                for (name, text) in json {
                    let (handler, file) = layout.json_handler(name);
                    carried.handlers.insert(format!("{name}/"), handler);
                    items.push(JsonItem { name, file, text });
                }
                for (name, files) in iterators {
                    let is_taken = trees.contains_key(name) || json.contains_key(name);
                    if is_taken || !files.keys().chain([name]).all(|it| names::suits_item(it)) {
                        let cause = format!("the iterator's name {name:?} is unsafe or taken");
                        return Err(Error::invalid(cause));
                    }
                    carried.handlers.insert(format!("{name}/"), layout.iterator_handler(name));
                }
                ShardedOrbax::step(trees, items, &options)?
            }
        };
        if layout.is_v1 {
            orbax.mark_as_v1();
        }
        Ok(ShardedWriter { content: Content::Orbax(orbax.into()), iterators: iterators.clone() })
    }

    fn msgpack(leaves: &[ShardedLeaf]) -> Result<ShardedWriter> {
        if let Some(sharded) = leaves.iter().find(|leaf| leaf.shards.is_some()) {
            let cause = "the run's steps are msgpack files, which take only whole arrays";
            return Err(Error::invalid(cause).in_leaf(sharded.leaf.name()));
        }
        let writer = msgpack::writer(&tree_of(leaves)?, &WriteOptions::new())?;
        Ok(ShardedWriter { content: Content::File(Box::new(writer)), iterators: BTreeMap::new() })
    }

    /// Shares with the run's latest step the chunks of the leaves that match `globs`, as far as
    /// they are unchanged and hard links can be made.
    pub fn frozen(mut self, globs: &[String]) -> ShardedWriter {
        if let Content::Orbax(orbax) = &mut self.content {
            orbax.frozen = globs.into();
        }
        self
    }

    /// Starts the output at `location`, which only one process does.
    pub fn begin(&self, location: &str, replace: bool) -> Result<ShardedStage> {
        let options = WriteOptions::new().replace(replace);
        let (is_folder, marker) = match &self.content {
            Content::Orbax(orbax) => (true, orbax.marker()),
            Content::File(_) => (false, Files::new()),
        };
        let destination = Destination::new(location, is_folder, &options)?;
        Ok(ShardedStage { stage: destination.stage(marker, false)?, destination })
    }

    /// Writes the shards of `process`.
    pub fn write(&self, process: usize, output: &Output, reader: &Reader) -> Result<()> {
        for (item, files) in &self.iterators {
            for (file, text) in files {
                // Processes that hold the same shard of an elastic iterator each write its file.
                output.replace(&format!("{item}/{file}"), text.as_bytes())?;
            }
            if process == 0 {
                let (file, bytes) = commit_mark();
                output.put(&format!("{item}/{file}"), &bytes)?;
            }
        }
        let reader = &reader.clone().for_output(output.scratch());
        match &self.content {
            Content::Orbax(orbax) => orbax.write(process, output, counterpart_in_latest, reader),
            Content::File(file) if process == 0 => {
                file.write(0..file.parts(u64::MAX), u64::MAX, output, reader)
            }
            Content::File(_) => Ok(()),
        }
    }

    /// Merges what all `processes` have written, and publishes it. Fails unless each chunk was
    /// written exactly once.
    pub fn commit(&self, staged: ShardedStage, processes: usize) -> Result<()> {
        let files = match &self.content {
            Content::Orbax(orbax) => orbax.finish(processes, staged.output())?,
            Content::File(file) => file.finish(u64::MAX, staged.output())?,
        };
        staged.destination.commit(staged.stage, files)
    }
}

impl ShardedStage {
    /// Where the files go.
    pub fn output(&self) -> &Output {
        self.stage.output()
    }
}

//! A sharded save on its way to its destination.

use std::collections::BTreeMap;

use splashdown_array::Reader;
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};
use splashdown_storage::staging::{Files, Output, Stage};

use super::destination::Destination;
use super::run::{Form, Layout};
use crate::msgpack;
use crate::names::METRICS_ITEM;
use crate::orbax::write::sharded::{JsonItem, ShardedOrbax, tree_of};
use crate::writer::{FormatWriter, WriteOptions};
use crate::zarr::write::shards::ShardedLeaf;

/// What one process has of a checkpoint that several write. Making it does no I/O.
pub struct ShardedWriter(Content);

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
        Ok(ShardedWriter(Content::Orbax(orbax.into())))
    }

    /// Prepares to write a step in a run's `layout`. Its items are `trees` and the texts in `json`.
    pub fn step(
        trees: &BTreeMap<String, Vec<ShardedLeaf>>,
        json: &BTreeMap<String, String>,
        layout: &Layout,
        options: &WriteOptions,
    ) -> Result<ShardedWriter> {
        layout.check(trees.keys(), json.keys())?;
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
                ShardedOrbax::step(trees, items, &options)?
            }
        };
        if layout.is_v1 {
            orbax.mark_as_v1();
        }
        Ok(ShardedWriter(Content::Orbax(orbax.into())))
    }

    fn msgpack(leaves: &[ShardedLeaf]) -> Result<ShardedWriter> {
        if let Some(sharded) = leaves.iter().find(|leaf| leaf.shards.is_some()) {
            let cause = "the run's steps are msgpack files, which take only whole arrays";
            return Err(Error::invalid(cause).in_leaf(sharded.leaf.name()));
        }
        let writer = msgpack::writer(&tree_of(leaves)?, &WriteOptions::new())?;
        Ok(ShardedWriter(Content::File(Box::new(writer))))
    }

    /// Starts the output at `location`, which only one process does.
    pub fn begin(&self, location: &str, replace: bool) -> Result<ShardedStage> {
        let options = WriteOptions::new().replace(replace);
        let (is_folder, marker) = match &self.0 {
            Content::Orbax(orbax) => (true, orbax.marker()),
            Content::File(_) => (false, Files::new()),
        };
        let destination = Destination::new(location, is_folder, &options)?;
        Ok(ShardedStage { stage: destination.stage(marker, false)?, destination })
    }

    /// Writes the shards of `process`.
    pub fn write(&self, process: usize, output: &Output, reader: &Reader) -> Result<()> {
        let reader = &reader.clone().for_output(output.scratch());
        match &self.0 {
            Content::Orbax(orbax) => orbax.write(process, output, reader),
            Content::File(file) if process == 0 => {
                file.write(0..file.parts(u64::MAX), u64::MAX, output, reader)
            }
            Content::File(_) => Ok(()),
        }
    }

    /// Merges what all `processes` have written, and publishes it. Fails unless each chunk was
    /// written exactly once.
    pub fn commit(&self, staged: ShardedStage, processes: usize) -> Result<()> {
        let files = match &self.0 {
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

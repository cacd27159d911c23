//! A sharded save on its way to its destination.

use std::collections::BTreeMap;

use splashdown_array::Reader;
use splashdown_storage::Result;
use splashdown_storage::staging::{Output, Stage};

use super::destination::Destination;
use crate::orbax::write::sharded::ShardedOrbax;
use crate::writer::WriteOptions;
use crate::zarr::write::shards::ShardedLeaf;

/// What one process has of an Orbax checkpoint that several write. Making it does no I/O.
pub struct ShardedWriter(ShardedOrbax);

/// The output that process 0 has begun. If it is dropped before it is committed, it is removed.
pub struct ShardedStage {
    destination: Destination,
    stage: Stage,
}

impl ShardedWriter {
    /// Prepares to write one tree.
    pub fn tree(leaves: &[ShardedLeaf], compress: bool) -> Result<ShardedWriter> {
        ShardedOrbax::tree(leaves, compress).map(ShardedWriter)
    }

    /// Prepares to write a step, whose items are `trees` and the texts in `json`.
    pub fn step(
        trees: &BTreeMap<String, Vec<ShardedLeaf>>,
        json: &BTreeMap<String, String>,
        compress: bool,
    ) -> Result<ShardedWriter> {
        ShardedOrbax::step(trees, json, compress).map(ShardedWriter)
    }

    /// Starts the output at `location`, which only one process does.
    pub fn begin(&self, location: &str, replace: bool) -> Result<ShardedStage> {
        let options = WriteOptions::new().replace(replace);
        let destination = Destination::new(location, true, &options)?;
        Ok(ShardedStage { stage: destination.stage(self.0.marker(), false)?, destination })
    }

    /// Writes the shards of `process`.
    pub fn write(&self, process: usize, output: &Output, reader: &Reader) -> Result<()> {
        self.0.write(process, output, &reader.clone().for_output(output.scratch()))
    }

    /// Merges what all `processes` have written, and publishes it. Fails unless each chunk was
    /// written exactly once.
    pub fn commit(&self, staged: ShardedStage, processes: usize) -> Result<()> {
        let files = self.0.finish(processes, staged.output())?;
        staged.destination.commit(staged.stage, files)
    }
}

impl ShardedStage {
    /// Where the files go.
    pub fn output(&self) -> &Output {
        self.stage.output()
    }
}

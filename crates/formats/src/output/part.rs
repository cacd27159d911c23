//! One process's arrays in a save that Orbax itself leads.

use splashdown_array::Reader;
use splashdown_base::Result;
use splashdown_storage::{Location, staging::Output};

use crate::locate::steps::counterpart_in_latest;
use crate::names::MANIFEST;
use crate::orbax::write::sharded::ShardedOrbax;
use crate::writer::WriteOptions;
use crate::zarr::write::shards::ShardedLeaf;

/// The database that one process adds to a tree's folder. Orbax makes that folder, waits for all
/// processes, merges their databases, describes the tree and commits it.
pub struct Part(ShardedOrbax);

impl Part {
    /// Checks that `leaves` can be written, with no I/O. Each has one key, its name in the store.
    pub fn new(leaves: &[ShardedLeaf], options: &WriteOptions) -> Result<Part> {
        ShardedOrbax::tree(leaves, options).map(Part)
    }

    /// Shares with the run's latest step the chunks of the leaves that match `globs`, as far as
    /// they are unchanged and hard links can be made.
    pub fn frozen(mut self, globs: Vec<String>) -> Part {
        self.0.frozen = globs;
        self
    }

    /// Whether `glob` matches one of its arrays.
    pub fn has_match(&self, glob: &str) -> bool {
        let glob = crate::Glob::new(glob);
        self.chunk_shapes().iter().any(|(name, _)| glob.matches(name))
    }

    /// The name of each array, and the shape of its chunks.
    pub fn chunk_shapes(&self) -> Vec<(&str, &[usize])> {
        self.0.chunk_shapes()
    }

    /// Fails if this process is denied access to `location`. Orbax has other ways to find
    /// credentials, and may still reach it.
    pub fn check_access(location: &str) -> Result<()> {
        Location::parse(location)?.join(MANIFEST).is_file().map(drop)
    }

    /// Writes the shards that are here into the existing folder `location`, and waits until they are
    /// on the disk. Process 0 adds the metadata of all arrays.
    pub fn write(&self, location: &str, process: usize, reader: &Reader) -> Result<()> {
        let output = Output::among_others(location)?;
        self.0.write(
            process,
            &output,
            counterpart_in_latest,
            &reader.clone().for_output(output.scratch()),
        )?;
        output.sync_own()
    }
}

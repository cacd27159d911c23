//! Writing any checkpoint as Orbax, safetensors or `.npz`, to a disk or a bucket.
//!
//! [`save`] writes a checkpoint as it is, and [`save_step`] one step of a training run.
//! A [`Conversion`] also applies [rules](crate::rules), and can be shared among workers.
//! Output appears whole or not at all. A conversion from or to remote storage that is killed, or
//! fails for a passing reason, carries on when it is run again.
//!
//! ```
//! use splashdown_checkpoint::write::{WriteOptions, save};
//! use splashdown_checkpoint::{Checkpoint, Key, Leaf, Reader};
//!
//! # let folder = tempfile::tempdir()?;
//! # let destination = &format!("{}/weights", folder.path().display());
//! let bias = Leaf::from_f32(Key::split("dense.bias"), &[2], vec![1.0, 2.0])?;
//! let tree = Checkpoint::from_leaves(vec![bias])?;
//! save(&tree, destination, &WriteOptions::new().zarr(3), &Reader::new())?;
//! assert_eq!(Checkpoint::open(destination)?.leaf("dense.bias")?.read_f32()?, [1.0, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod average;
mod carry;
mod conversion;
mod job;
mod like;
mod order;
mod resume;

use splashdown_formats::Writer;
pub use splashdown_formats::{Compression, Cut, WriteOptions};

use crate::{Checkpoint, Reader, Result};
pub use conversion::{Conversion, ConvertOptions};
pub use job::Job;

/// Writes `checkpoint` to a path, or to an `s3://` or `gs://` location.
///
/// Every kind of leaf is kept: what a flat format cannot express rides in its metadata. Fails
/// before anything is written if the checkpoint shows damage, if names collide or are unsafe, or
/// if the destination exists or overlaps the source.
pub fn save(
    checkpoint: &Checkpoint,
    destination: &str,
    options: &WriteOptions,
    reader: &Reader,
) -> Result<()> {
    checkpoint.check()?;
    let writer = Writer::new(checkpoint.tree(), destination, options)?;
    writer.check(&[checkpoint.origin()])?;
    writer.layout.warnings().into_iter().for_each(splashdown_base::context::warn);
    writer.write(reader)
}

/// Writes each item to `root/step/item`, as Orbax's `CheckpointManager` does. The step appears
/// whole or not at all, with any prefix and leading zeros that the steps there have. A manager
/// calls an unnamed item `default`.
pub fn save_step(
    root: &str,
    step: u64,
    items: &[(&str, &Checkpoint)],
    options: &WriteOptions,
    reader: &Reader,
) -> Result<()> {
    items.iter().try_for_each(|(_, item)| item.check())?;
    let trees: Vec<_> = items.iter().map(|(name, item)| (*name, item.tree())).collect();
    let writer = Writer::of_step(root, step, &trees, options)?;
    writer.check(&items.iter().map(|(_, item)| item.origin()).collect::<Vec<_>>())?;
    writer.write(reader)
}

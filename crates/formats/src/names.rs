//! The names of the files and folders that make up a checkpoint.

pub use splashdown_ocdbt::MANIFEST;

/// The description of an Orbax tree.
pub const METADATA: &str = "_METADATA";
/// The description, and small values, in older releases of Orbax.
pub(crate) const MSGPACK: &str = "checkpoint";
pub(crate) const STRINGS: &str = "_strings.json";
pub(crate) const SHARDING: &str = "_sharding";
pub(crate) const ARRAY_METADATAS: &str = "array_metadatas";
/// Starts the name of one process's store.
pub(crate) const PROCESS_PREFIX: &str = "ocdbt.process_";
/// A file in a process's store that locates the chunks of frozen leaves for the next save.
pub(crate) const FROZEN_TABLE: &str = "frozen.json";
/// Marks a folder that Orbax's newer interface saved.
pub const ORBAX_MARK: &str = "orbax.checkpoint";

/// A save's items, and when it began and ended.
pub const SAVE_METADATA: &str = "_CHECKPOINT_METADATA";
/// The metadata of a manager, in its root.
pub(crate) const ROOT_METADATA: &str = "metadata/_ROOT_METADATA";
/// The item that holds a step's metrics, and its one file.
pub const METRICS_ITEM: &str = "metrics";
/// Where renaming is not atomic, Orbax takes a folder without this file for unfinished.
pub const COMMIT_MARK: &str = "commit_success.txt";
/// Follows the final name of a folder whose save has not finished.
pub(crate) const UNFINISHED: &str = ".orbax-checkpoint-tmp";

/// An array's metadata in each version of Zarr.
pub(crate) const V2_FILE: &str = ".zarray";
pub(crate) const V3_FILE: &str = "zarr.json";

/// Follows the name of a file of weights to name the index of its shards.
pub const INDEX_SUFFIX: &str = ".index.json";

/// Expands the abbreviations under which older releases of JAX name their PRNG generators.
pub(crate) fn generator_name(name: &str) -> &str {
    match name {
        "fry" => "threefry2x32",
        "urbg" => "unsafe_rbg",
        name => name,
    }
}

/// Whether `name` is like `model-00001-of-00002.safetensors`.
pub(crate) fn is_shard(name: &str) -> bool {
    name.contains("-of-0")
}

/// The file of weights that the index called `name` stands for. The index of a variant has the
/// variant's name before its ending, as in `model.safetensors.index.fp16.json`.
pub(crate) fn indexed_by(name: &str) -> Option<&str> {
    let (weights, rest) = name.rsplit_once(".index.")?;
    (rest == "json" || rest.ends_with(".json")).then_some(weights)
}

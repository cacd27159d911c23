//! The formats of checkpoints, read and written.
//!
//! [`open`] finds out what lies at a location, and gives its leaves as a tree with their
//! [`Origin`]. A [`Writer`] writes any tree. Each format is one module for both directions, and one
//! row of `registry.rs`.
//!
//! This crate is a part of splashdown and may change in any release. Programs should depend on
//! `splashdown-checkpoint`, which re-exports what is stable.

mod archive;
pub mod beside;
mod context;
mod descr;
mod hdf5;
mod info;
mod kvstore;
mod locate;
mod msgpack;
pub mod names;
mod nested;
mod notes;
mod numpy;
mod optax;
mod options;
mod orbax;
mod output;
mod pickle;
mod registry;
mod safetensors;
mod stores;
mod streamed;
mod torch;
mod writer;
mod zarr;
mod zip;

pub use context::{Origin, extras};
pub use info::{Format, Info, Sharding};
pub use locate::live::{is_in_flux, is_outdated};
pub use locate::steps::{SavedStep, list_steps};
pub use locate::{is_quick_to_open, open, quick_to_open};
pub use numpy::npy::npy_header;
pub use optax::Optimizers;
pub use options::{Glob, OpenOptions, UnmatchedOption};
pub use orbax::{ArrayStore, check_side_files, saves_trees, shardings};
pub use output::{
    Layout, Part, Retention, RunFolder, ShardedStage, ShardedWriter, Step, Writer, check_apart,
    check_settings_lie_beside, choose_format,
};
pub use registry::{named_format, writable_formats};
pub use writer::{Carried, Compression, Cut, WriteOptions};
pub use zarr::write::deferred::{DeferredShard, Transfer};
pub use zarr::write::shards::ShardedLeaf;

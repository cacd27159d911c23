//! A data set of latents as it is stored: its options, its manifest and its shards' files.

pub mod file;
pub mod manifest;
pub mod options;
mod samples;

use self::options::{DatasetOptions, ShardFormat, ValueType};
pub use self::samples::{Samples, samples_at};

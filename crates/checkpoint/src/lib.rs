//! Opens Orbax checkpoints, and the formats around them, without JAX.
//!
//! Every format opens into a [`Checkpoint`]: a list of [`Leaf`]s, each with a path, a [`Kind`], a
//! [`DType`] and a shape. Opening reads metadata alone. A leaf reads its own data on request, and a
//! [`Reader`] streams many leaves at once, on all cores and in bounded memory. The functions in
//! [`write`](mod@write) take any checkpoint.
//!
//! ```
//! use splashdown_checkpoint::{Checkpoint, OpenOptions};
//!
//! # let location = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/orbax/tiny");
//! let checkpoint = Checkpoint::open_with(location, &OpenOptions::new().include("params"))?;
//! for leaf in checkpoint.leaves() {
//!     println!("{} {:?} {:?}", leaf.name(), leaf.dtype(), leaf.shape());
//! }
//! let bias: Vec<f32> = checkpoint.leaf("params.head.bias")?.read_f32()?;
//! assert_eq!(bias.len(), 10);
//! # Ok::<(), splashdown_checkpoint::Error>(())
//! ```
//!
//! [`verify`], [`salvage`], [`diff`], [`stats`] and [`sha256`] each make one pass over the data.
//! Damage is never a panic or a wrong number: an [`Error`] names the file, the leaf and the cause.
//!
//! ```
//! use splashdown_checkpoint::{Checkpoint, Depth, Reader, Region, verify};
//!
//! # let location = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/orbax/tiny");
//! let checkpoint = Checkpoint::open(location)?;
//! assert!(verify(&checkpoint, Depth::Full, &Reader::new())?.is_ok());
//!
//! // A view reads only the chunks that it touches.
//! let corner = checkpoint.leaf("params.embed")?.slice(&Region::from_ranges([0..2, 0..3]))?;
//! assert_eq!(corner.transpose(&[1, 0])?.read_f32()?.len(), 6);
//! # Ok::<(), splashdown_checkpoint::Error>(())
//! ```
//!
//! The default feature `remote` adds `gs://`, `s3://`, `https://` and `hf://` locations. Every call
//! blocks, and none needs an asynchronous runtime of yours.

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("splashdown needs a little-endian, 64-bit target");

mod array;
mod checkpoint;
mod diff;
mod digest;
mod download;
mod dtype;
mod error;
mod filenames;
mod formats;
mod info;
#[doc(hidden)]
pub mod internal;
mod json;
mod key;
mod kind;
mod leaf;
mod limits;
mod nonfinite;
mod options;
mod parallel;
mod read;
mod region;
pub mod rules;
mod salvage;
mod spelling;
mod stats;
mod storage;
mod verify;
#[doc(hidden)]
pub mod versioned;
mod view;
pub mod write;

pub use checkpoint::Checkpoint;
pub use diff::{Change, Diff, Errors, Tolerance, diff};
pub use digest::sha256;
pub use download::download;
pub use dtype::{DType, Number};
pub use error::{Error, ErrorKind, Result};
pub use info::{Format, Info, Sharding};
pub use key::Key;
pub use kind::{Container, Kind};
pub use leaf::Leaf;
pub use options::OpenOptions;
pub use read::Reader;
pub use region::{Block, Region};
pub use salvage::{Salvaged, salvage};
pub use stats::{Histogram, Stats, stats};
pub use verify::{Depth, Report, Verdict, verify};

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

#[doc(hidden)]
pub mod arguments;
mod checkpoint;
mod download;
mod inspect;
mod model_config;
pub mod rules;
pub mod runs;
pub mod sharded;
pub mod write;

pub use checkpoint::Checkpoint;
pub use download::download;
#[doc(hidden)]
pub use download::is_downloaded;
#[doc(hidden)]
pub use inspect::diff::open_pair;
pub use inspect::diff::{Change, Diff, Distance, Errors, SortBy, Tolerance, diff};
pub use inspect::digest::sha256;
pub use inspect::findings::{Damage, Findings, NotFinite};
pub use inspect::record::DigestRecord;
pub use inspect::salvage::{Salvaged, salvage};
pub use inspect::stats::{Histogram, Stats, stats};
pub use inspect::verification::{Verification, VerifyOptions};
pub use inspect::verify::{Depth, Report, Verdict, verify};
#[doc(hidden)]
pub use model_config::ModelConfig;
pub use splashdown_array::{Block, Container, DType, Key, Kind, Leaf, Number, Reader, Region};
pub use splashdown_base::{Context, Error, ErrorKind, Observer, Progress, Result, Unit};
#[doc(hidden)]
pub use splashdown_formats::is_quick_to_open;
pub use splashdown_formats::{Format, Info, OpenOptions, Sharding};

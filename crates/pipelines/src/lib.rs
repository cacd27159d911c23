//! Files in, files out: the jobs behind `encode`, `decode`, `roundtrip`, `dataset`, `predict`,
//! `sample` and `train`.
//!
//! `splashdown-models` works on arrays. This crate opens a model ([`open`]), streams pictures, videos
//! and latents through it ([`VaePipeline`], [`DenoiserPipeline`]), writes data sets of latents
//! ([`DatasetJob`]), and keeps a training run's folder ([`Training`]).
//! It prints nothing and handles no signal: each job reports to its
//! [`Context`](splashdown_base::Context), so
//! the command and Python give the same warnings.
//!
//! This crate is a part of splashdown and may change in any release.
//!
//! ```
//! use splashdown_checkpoint::OpenOptions;
//! use splashdown_models::{Options, Sampling};
//! use splashdown_pipelines::{DenoiserPipeline, open};
//!
//! # let location = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/models/unet/checkpoint");
//! # let folder = tempfile::tempdir()?;
//! let checkpoint = open(location, &OpenOptions::new())?;
//! let unet = DenoiserPipeline::load(&checkpoint, &Options::default())?;
//! let mut sampling = Sampling::default();
//! (sampling.count, sampling.steps) = (1, Some(1));
//! let picture = folder.path().join("sample.png");
//! unet.sample_to_file(sampling, None, Some(&picture), None)?;
//! assert!(picture.is_file());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod dataset;
mod denoiser;
mod error;
mod freshness;
mod lock;
mod media;
mod opening;
#[doc(hidden)]
pub mod output;
mod shards;
mod training;
mod vae;

pub use batch::Tally;
pub use dataset::{
    DatasetJob, DatasetOptions, DatasetSummary, ShardFormat, ShardTask, Skipped, ValueType,
};
pub use denoiser::{DenoiserPipeline, Predicting};
pub use error::{Error, Result};
pub use opening::{open, open_vae};
pub use training::{RunConfig, Training, TrainingRequest};
pub use vae::{
    Decoding, Encoding, Fidelity, FolderOptions, ForeignBackend, Measured, Normalize, VaePipeline,
};

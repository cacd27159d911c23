//! Flax diffusion models, run straight from their checkpoints.
//!
//! [`detect`] says which model a [`Checkpoint`](splashdown_checkpoint::Checkpoint) holds.
//! A [`Vae`] turns pictures or clips into latents and back, and a [`Denoiser`] draws
//! pictures with either UNet. Each takes its architecture from the names and shapes of the leaves,
//! and what those cannot record from [`Settings`]. A [`Trainer`] trains the class-conditional
//! UNet. Numbers come and go as [`Array`]s.
//!
//! ```
//! use splashdown_checkpoint::Checkpoint;
//! use splashdown_models::{Array, Options, Vae};
//!
//! # let location = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/models/image-vae/checkpoint");
//! let vae = Vae::load(&Checkpoint::open(location)?, &Options::default())?;
//! let grey = Array::new([1, 3, 16, 24], vec![0.0; 3 * 16 * 24])?;
//! let latent = vae.encode(&grey)?;
//! assert_eq!(vae.decode(&latent)?.shape(), grey.shape());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod diffusion;
mod digest;
mod error;
mod export;
mod formula;
mod kind;
mod named;
mod nets;
mod normalization;
mod random;
mod runtime;
mod settings;
mod train;
mod vae;
mod weights;

#[doc(hidden)]
pub use diffusion::Outline;
pub use diffusion::{Denoiser, Sampler, Sampling};
pub use digest::EncoderDigest;
pub use error::{Error, Result};
#[doc(hidden)]
pub use export::Export;
pub use kind::{Kind, detect};
pub use normalization::{LatentScale, Normalization};
pub use runtime::{Device, Options, Precision};
#[doc(hidden)]
pub use settings::LatentSpace;
pub use settings::{Setting, Settings};
#[cfg(feature = "gpu")]
pub use splashdown_gpu::{Adapter, AdapterKind, adapters};
pub use splashdown_kernels::{Array, Shape};
#[doc(hidden)]
pub use splashdown_kernels::{Backend, Error as KernelError};
pub use train::{Metrics, Recipe, Trainer};
pub use vae::{Clip, Posterior, Vae};

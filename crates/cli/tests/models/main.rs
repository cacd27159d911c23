//! The commands that run a model, run as a user runs them.

mod batches;
mod clips;
mod files;
#[cfg(feature = "gpu")]
mod gpu;
mod latents;
mod outputs;
mod pictures;
mod presets;
mod sampling;
mod stored;
#[allow(dead_code)]
#[path = "../reading/support.rs"]
mod support;
mod training;

//! Rules over leaves, and all that is known of how model families name and lay out their weights.
//!
//! A [`Mapping`] is a list of rules. Applied to a [`Source`], it gives lazy views of the source's
//! leaves, and an [`Account`] of what became of each. It reads no array.
//!
//! This crate is a part of splashdown and may change in any release. Programs should depend on
//! `splashdown-checkpoint`, which re-exports what is stable.

mod families;
mod mapping;
mod rules;

pub use families::{ImageVaeSizes, Shapes, Vae, VaeConfig, WanLayer, WanVaeSizes};
pub use families::{PRESETS, config_file, flax_parameter, flax_vae, latents, object_beside};
pub use mapping::Mapping;
pub use rules::state::{Account, History, LeftOut, Source};

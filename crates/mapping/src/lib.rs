//! Rules over leaves, and all that is known of how model families name and lay out their weights.
//!
//! A [`Mapping`] is a list of rules. Applied to a [`Source`], it gives lazy views of the source's
//! leaves, and an [`Account`] of what became of each. It reads an array only
//! to make sure that what it drops is a copy or padding.
//!
//! This crate is a part of splashdown and may change in any release. Programs should depend on
//! `splashdown-checkpoint`, which re-exports what is stable.

mod equations;
mod families;
mod lora;
mod mapping;
mod rules;
mod trainers;

pub use families::{ImageVaeSizes, Shapes, Vae, VaeConfig, WanLayer, WanLevel, WanVaeSizes};
pub use families::{PRESETS, config_file, flax_parameter, flax_vae, latents};
pub use families::{family_file, family_models};
pub use lora::Adapter;
pub use mapping::{Mapping, fitting_families};
pub use rules::account::{Account, History, LeftOut, StepLayout};
pub use rules::source::{Source, object_beside};
pub use rules::state::ModelOptions;

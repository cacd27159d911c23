//! What every crate of splashdown shares: the [`Context`] in which a job runs, the [`Error`] type,
//! and a few helpers for threads, text and JSON. Nothing here knows where files lie.
//!
//! This crate is a part of splashdown and may change in any release. Programs should depend on
//! `splashdown-checkpoint`, which re-exports what is stable.

mod audience;
pub mod context;
mod error;
pub mod fingerprint;
pub mod json;
pub mod limits;
pub mod memory;
pub mod model_files;
mod observer;
pub mod options;
pub mod parallel;
mod recent;
pub mod redact;
pub mod text;
pub mod vae_settings;
pub mod versioned;

pub use audience::Audience;
pub use context::Context;
pub use error::{Error, ErrorKind, Result, optional};
pub use observer::{Observer, Progress, Unit};
pub use text::some_of;

//! Looking at a checkpoint's data, each time in one pass.

mod beside;
pub(crate) mod diff;
pub(crate) mod digest;
pub(crate) mod findings;
pub(crate) mod norms;
pub(crate) mod record;
pub(crate) mod salvage;
pub(crate) mod stats;
pub(crate) mod verification;
pub(crate) mod verify;

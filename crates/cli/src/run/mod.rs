//! The commands that run a model.

use splashdown_checkpoint::Checkpoint;

use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {}

pub fn run(command: Command) -> anyhow::Result<Outcome> {
    match command {}
}

/// What `info` says about the model that a checkpoint holds.
#[allow(dead_code)]
pub struct Model {
    /// The `model` field: `unet`, `image-vae`, `video-vae` or `ddpm`.
    pub name: &'static str,
    /// Further lines, each a label and its text.
    pub details: Vec<(String, String)>,
}

/// The model that the leaves give away, if any.
pub fn describe(_checkpoint: &Checkpoint) -> Option<Model> {
    None
}

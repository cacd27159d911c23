//! What a run was asked to do. It is saved with each step, so that `--resume` needs no flags.

use std::num::NonZero;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use splashdown_checkpoint::Checkpoint;
use splashdown_checkpoint::versioned;
use splashdown_models::Recipe;

/// Every later release must go on reading this one.
const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Plan {
    pub recipe: Recipe,
    pub save_every: NonZero<u64>,
    /// By default, at each save.
    pub preview_every: Option<u64>,
    pub keep: NonZero<usize>,
    /// Of the pictures as they are stored, and their labels. It does not depend on how they are
    /// decoded and scaled, which may change with the release or the processor.
    pub data_crc32c: u32,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            recipe: Recipe::default(),
            save_every: const { NonZero::new(500).unwrap() },
            preview_every: None,
            keep: const { NonZero::new(3).unwrap() },
            data_crc32c: 0,
        }
    }
}

impl Plan {
    pub const FILE: &str = "training.json";

    pub fn beside(step: &Checkpoint) -> Result<Self> {
        let location = &step.info().location;
        let text = step.read_beside(Self::FILE)?.with_context(|| {
            format!(
                "{location}: `train` did not write it; --init starts a new run from its weights"
            )
        })?;
        let plan = versioned::from_json(&text, FORMAT_VERSION);
        plan.with_context(|| format!("{location}: {}", Self::FILE))
    }

    pub fn to_json(&self) -> String {
        format!("{:#}\n", versioned::to_json(self, FORMAT_VERSION))
    }
}

//! What a run was asked to do. It is saved with each step, so that `--resume` needs no flags.

use std::num::NonZero;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::Recipe;

/// Every later release must go on reading this one.
const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Plan {
    format_version: u64,
    pub recipe: Recipe,
    pub save_every: NonZero<u64>,
    /// By default, at each save.
    pub preview_every: Option<u64>,
    pub keep: NonZero<usize>,
    /// Of the fitted pictures and their labels.
    pub data_crc32c: u32,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            format_version: FORMAT_VERSION,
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
        let read = || {
            let fields: serde_json::Value = serde_json::from_slice(&text)?;
            let version = fields["format_version"].as_u64().unwrap_or(0);
            ensure!(version <= FORMAT_VERSION, "format version {version} needs a newer splashdown");
            Ok(Self::deserialize(fields)?)
        };
        read().with_context(|| format!("{location}: {}", Self::FILE))
    }

    pub fn to_json(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }
}

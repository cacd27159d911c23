//! What a run was asked to do. It is saved with each step, so that `--resume` needs no flags.

use std::num::NonZero;

use serde::{Deserialize, Serialize};
use splashdown_base::options::INIT;
use splashdown_base::versioned;
use splashdown_checkpoint::Checkpoint;
use splashdown_models::Recipe;

use crate::error::{At, Result, invalid};

/// The version of `training.json`. Later releases must still read it.
const FORMAT_VERSION: u64 = 1;

/// What a run was asked to do.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RunConfig {
    /// The hyperparameters.
    pub recipe: Recipe,
    /// The steps between saves.
    pub save_every: NonZero<u64>,
    /// The steps between grids of samples, where 0 draws none. By default, there is one at each save.
    pub preview_every: Option<u64>,
    /// How many saved steps to keep.
    pub keep: NonZero<usize>,
    /// How deep the class folders lie, which is 0 for arrays and latents. A run of the first release
    /// has none, and goes on with that release's labels and crop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) class_depth: Option<usize>,
    /// A checksum of the pictures as they are stored, and of their labels. It is not taken of the
    /// decoded and scaled pixels, because those may change with the release or the processor.
    pub(super) data_crc32c: u32,
}

impl Default for RunConfig {
    fn default() -> Self {
        Self {
            recipe: Recipe::default(),
            save_every: const { NonZero::new(500).unwrap() },
            preview_every: None,
            keep: const { NonZero::new(3).unwrap() },
            class_depth: None,
            data_crc32c: 0,
        }
    }
}

impl RunConfig {
    pub(super) const FILE: &str = "training.json";

    pub(super) fn beside(step: &Checkpoint) -> Result<Self> {
        let location = &step.info().location;
        let text = step.read_beside(Self::FILE)?.ok_or_else(|| {
            invalid!(
                "{location}: `train` did not write it; {INIT} starts a new run from its weights"
            )
        })?;
        let config = versioned::from_json(&text, FORMAT_VERSION);
        config.at(format!("{location}: {}", Self::FILE))
    }

    pub(super) fn to_json(&self) -> String {
        format!("{:#}\n", versioned::to_json(self, FORMAT_VERSION))
    }
}

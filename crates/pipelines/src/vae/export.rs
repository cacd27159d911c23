//! A VAE as plain data, and on a back end that takes such data.

use std::{num::NonZero, sync::Arc};

use serde_json::{Value as Json, json};
use splashdown_checkpoint::Leaf;
use splashdown_models::{Backend, Export};

use super::{Normalize, VaePipeline};
use crate::error::Result;

/// What a job must know of a back end that is not one of our own.
#[derive(Clone, Debug)]
pub struct ForeignBackend {
    /// How many pictures it encodes at once.
    pub batch_size: NonZero<usize>,
    /// What it computes in, as a data set records it.
    pub precision: String,
}

impl VaePipeline {
    /// The model as plain data, whose files make `normalize` its own normalisation.
    pub fn export(&self, normalize: Normalize) -> Result<Export> {
        if let Normalize::Named(name) = normalize {
            self.model.check_normalization(name)?;
        }
        let mut export =
            self.model.export(&self.checkpoint, &self.options.settings, normalize.pipeline())?;
        export.description["single_frames"] = json!(self.single_frames);
        Ok(export)
    }

    /// The shifts and scales of this normalisation, as a list that is empty for raw latents.
    pub fn export_scales(&self, normalize: Normalize) -> Result<Json> {
        let scaling = self.scaling(Some(normalize))?;
        let tiles = scaling.map(|it| it.numbers.export(self.model.latent_channels()));
        Ok(Json::from_iter(tiles.transpose()?))
    }

    /// This model on another `backend`, which holds `weights` in the place of the stored ones.
    pub fn on_backend(
        &self,
        backend: Box<dyn Backend>,
        about: ForeignBackend,
        weights: &[Leaf],
    ) -> Result<Self> {
        Ok(Self {
            model: self.model.on_backend(backend, weights)?.into(),
            fingerprint: Arc::default(),
            encoder_digest: Arc::default(),
            foreign: Some(about),
            ..self.clone()
        })
    }

    /// The number of pictures to encode at once, if the back end asks for one.
    pub(crate) fn batch_size(&self) -> Option<usize> {
        self.foreign.as_ref().map(|foreign| foreign.batch_size.get())
    }

    /// What the model computes in.
    pub(crate) fn precision(&self) -> String {
        let own = || self.options.effective_precision().to_string();
        self.foreign.as_ref().map_or_else(own, |foreign| foreign.precision.clone())
    }
}

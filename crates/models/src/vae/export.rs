//! Either VAE as plain data, and running it on a back end that takes such data.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value as Json, json};
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::vae_settings::unusual_options;
use splashdown_checkpoint::{Checkpoint, Leaf};
use splashdown_kernels::{Backend, Shape};
use splashdown_mapping::VaeConfig;

use super::{Vae, posterior};
use crate::export::{Export, config_text, program};
use crate::formula::Formula;
use crate::nets::{Half, History, VaeSizes, patches};
use crate::runtime::{Runtime, check_shape};
use crate::{
    Result, Settings, config::model_error, digest::Samples, error::require, normalization,
};

impl Vae {
    /// The model as plain data. It was loaded from `checkpoint`, with the `given` settings. Its
    /// files give it the normalisation of `pipeline`, if one is named.
    #[doc(hidden)]
    pub fn export(
        &self,
        checkpoint: &Checkpoint,
        given: &Settings,
        pipeline: Option<&str>,
    ) -> Result<Export> {
        let mut files = BTreeMap::<String, String>::new();
        let config = VaeConfig::find(checkpoint, &self.leaves.prefix);
        let mut config =
            config.map_err(|error| model_error(checkpoint, error))?.map(|it| it.options);
        // Statistics among the weights take precedence over any file.
        let pipeline = pipeline.filter(|_| self.net.statistics().is_none());
        if let Some((pipeline, family)) = pipeline.zip(self.kind().vae_family()) {
            let scale = VaeConfig::options_of_pipeline(pipeline, family, self.latent_channels())?;
            config.get_or_insert_default().extend(scale.as_object().cloned().unwrap_or_default());
        }
        files.extend(config.map(|config| (CONFIG_FILE.into(), config_text(config))));
        let settings = Settings::beside(checkpoint)?.overridden_by(given);
        if settings != Settings::default() {
            files.insert(Settings::FILE.into(), settings.to_json());
        }
        let VaeSizes { pixel_channels, latent_channels, scale, time_scale, patch, .. } =
            self.net.sizes();
        let description = json!({
            "kind": self.kind().name(),
            "pixel_channels": pixel_channels,
            "latent_channels": latent_channels,
            "scale": scale,
            "time_scale": time_scale,
            "needs_files": files.iter().any(|(name, text)| !unusual_options(name, text.as_bytes()).is_empty()),
            "patch": {"side": patch, "strides": patches::strides(patch)},
            "statistics": Vec::from_iter(self.net.statistics().into_iter().flatten()),
        });
        let fixed = self.net.fixed_kernels();
        Ok(Export { leaves: self.leaves.to_vec(), description, files, fixed })
    }

    /// The arithmetic of the posterior and of the normalisation, by name.
    #[doc(hidden)]
    pub fn formulas() -> Json {
        let of = Formula::variable;
        json!({
            "logvar": posterior::log_variance(of("encoded")),
            "std": posterior::deviation(of("logvar")),
            "sample": posterior::drawn(of("mean"), of("std"), of("noise")),
            "normalize": normalization::normalized(of("latents"), of("shift"), of("scale")),
            "denormalize": normalization::raw(of("latents"), of("shift"), of("scale")),
        })
    }

    /// The programs that encode frames of this shape.
    #[doc(hidden)]
    pub fn export_encoder(&self, frame: Shape) -> Result<Json> {
        check_shape("pixels", frame, self.pixel_channels(), self.scale())?;
        Ok(self.programs(Half::Encoder, Shape { pictures: self.time_scale(), ..frame }))
    }

    /// The programs that decode frames of this shape.
    #[doc(hidden)]
    pub fn export_decoder(&self, frame: Shape) -> Result<Json> {
        check_shape("latents", frame, self.latent_channels(), 1)?;
        Ok(self.programs(Half::Decoder, Shape { pictures: 1, ..frame }))
    }

    /// The program of a clip's `first` frame, and one for each `later` chunk.
    ///
    /// The later one takes a full `history`. Frames before the clip count as zeros, so zeros make up
    /// for those that the first program does not give. `begun` says to which entries it gives any.
    fn programs(&self, half: Half, chunk: Shape) -> Json {
        let fixed = self.net.fixed_kernels();
        let mut past = History::default();
        let first = self.net.next_graph(half, chunk, &mut past);
        let begun: Vec<_> = past.shapes().iter().map(Option::is_some).collect();
        let later = loop {
            let before = past.shapes().to_vec();
            let graph = self.net.next_graph(half, chunk, &mut past);
            if past.shapes() == before {
                break graph;
            }
        };
        let entry = |(shape, begun): (&Shape, bool)| {
            let shape = [shape.pictures, shape.height, shape.width, shape.channels];
            json!({"shape": shape, "begun": begun})
        };
        json!({
            "first": program(&first, &fixed),
            "later": program(&later, &fixed),
            "history": Vec::from_iter(past.shapes().iter().flatten().zip(begun).map(entry)),
        })
    }

    /// This model on another `backend`, which holds `weights` in the place of the stored ones.
    #[doc(hidden)]
    pub fn on_backend(&self, backend: Box<dyn Backend>, weights: &[Leaf]) -> Result<Self> {
        let by_name: HashMap<_, _> = weights.iter().map(|leaf| (leaf.name(), leaf)).collect();
        for leaf in self.leaves.to_vec() {
            require!(by_name.contains_key(leaf.name()), "there is no weight {}", leaf.name());
        }
        Ok(Self {
            net: self.net.clone(),
            runtime: Runtime { backend: backend.into(), memory_limit: self.runtime.memory_limit },
            leaves: self.leaves.clone().map(|name, _| Ok((name.into(), by_name[name].clone())))?,
            samples: Samples::default(),
            latent_scale: self.latent_scale.clone(),
            ..*self
        })
    }
}

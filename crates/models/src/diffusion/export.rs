//! Either UNet as plain data.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_checkpoint::{Checkpoint, Leaf};
use splashdown_kernels::Shape;
use splashdown_mapping::flax_parameter;

use super::{Denoiser, scheduler_config};
use crate::export::{Export, config_text, program};
use crate::formula::Formula;
use crate::{Kind, Result, Settings, weights::Leaves};

impl Denoiser {
    /// The model as plain data. It was loaded from `checkpoint`.
    #[doc(hidden)]
    pub fn export(&self, checkpoint: &Checkpoint) -> Result<Export> {
        let mut leaves = Leaves::find(checkpoint, self.kind)?;
        let mut files = BTreeMap::new();
        let mut settings: Map<String, Json> =
            serde_json::from_str(&self.settings.to_json()).expect("settings are an object");
        if self.kind == Kind::Ddpm {
            leaves = leaves.map(with_dense_layers)?;
            for (name, config) in [
                (CONFIG_FILE, leaves.config(checkpoint)?),
                (scheduler_config::FILE, scheduler_config::find(checkpoint)?),
            ] {
                files.extend(config.map(|mut it| (name.into(), config_text(it.take_the_rest()))));
            }
            // In the settings file, what the scheduler said would also clip latents.
            if self.values.clip_sample && !self.clips_latents {
                settings.remove("clip_sample");
            }
        }
        files.insert(Settings::FILE.into(), format!("{:#}\n", Json::Object(settings)));

        let features = self.net.time_features();
        let wave =
            |half| features.wave(half, Formula::variable("time"), Formula::variable("frequency"));
        let scales = self.settings.latents().into_iter().flat_map(|space| {
            space.stored.iter().chain([&space.standard]).map(|it| it.export(self.channels()))
        });
        let description = json!({
            "kind": self.kind.name(),
            "channels": self.channels(),
            "classes": self.classes(),
            "null_class": if self.knows_null_class() && self.classes() > 0 { self.null_class()? } else { None },
            "frequencies": Vec::from_iter(features.frequencies()),
            "waves": [wave(0), wave(1)],
            "latent_scales": scales.collect::<Result<Vec<_>>>()?,
        });
        Ok(Export { leaves: leaves.to_vec(), description, files, fixed: Vec::new() })
    }

    /// The program of one pass over pictures of this shape. Its inputs are the pictures, the time's
    /// features and, if the model has classes, the labels as one-hot vectors.
    #[doc(hidden)]
    pub fn export_pass(&self, shape: Shape) -> Result<Json> {
        self.net.check(shape)?;
        Ok(program(&self.net.stored_graph(shape), &[]))
    }
}

/// A parameter of diffusers in Flax's layout. A dense layer keeps its two axes, so that the `torch`
/// preset gives the model back.
fn with_dense_layers(name: &str, leaf: &Leaf) -> splashdown_checkpoint::Result<(String, Leaf)> {
    let (name, flax) = flax_parameter(name, leaf)?;
    match (leaf.shape(), flax.shape()) {
        (Some([_, _]), Some(&[1, 1, inputs, outputs])) => {
            let matrix = flax.array()?.reshape(&[inputs, outputs])?;
            Ok((name, flax.with_array(matrix)))
        }
        _ => Ok((name, flax)),
    }
}

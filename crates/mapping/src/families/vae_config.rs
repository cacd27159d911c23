//! diffusers' `config.json` for a VAE, which says what the weights cannot.

use serde_json::{Map, Value};
use splashdown_base::model_files::CONFIG_FILE;
use splashdown_base::{Error, Result};

use super::vae::Vae;
use crate::rules::source::{Source, object_beside};

/// The configuration that lies beside a VAE's weights.
#[derive(Clone, Debug)]
pub struct VaeConfig {
    /// The file's name, relative to the checkpoint.
    pub file: String,
    /// The file's JSON object.
    pub options: Map<String, Value>,
}

impl VaeConfig {
    /// The configuration of the VAE whose leaves start with `prefix`. A file that names a class
    /// other than an autoencoder's is about some other model in the same folder, and is ignored.
    pub fn find(checkpoint: &dyn Source, prefix: &str) -> Result<Option<Self>> {
        let file = config_file(checkpoint, prefix);
        let config = object_beside(checkpoint, &file)?.map(|options| Self { file, options });
        let is_vae = |class: &str| ["Autoencoder", "VAE", "VQ"].iter().any(|it| class.contains(it));
        Ok(config.filter(|config| config.class().is_none_or(is_vae)))
    }

    /// The options that give latents of so many `channels` the shift and the scale of `pipeline`.
    pub fn options_of_pipeline(pipeline: &str, vae: Vae, channels: usize) -> Result<Value> {
        super::latent_config::options(&Value::Null, vae, channels, false, Some(pipeline))
    }

    /// diffusers' class of the model.
    pub fn class(&self) -> Option<&str> {
        self.options.get("_class_name")?.as_str()
    }

    /// Fails unless the file describes `vae` with latents of so many channels, and with or without
    /// their statistics among its weights. Otherwise the file's constants are another model's, or
    /// mean something that we do not know.
    pub fn check_describes(
        &self,
        vae: Vae,
        latent_channels: usize,
        has_statistics: bool,
    ) -> Result<()> {
        let classes = vae.classes(has_statistics);
        let refuse = |cause: String| Err(Error::invalid(cause).in_file(&self.file));
        if let Some(class) = self.class().filter(|class| !classes.contains(class)) {
            return refuse(format!("it describes {class}, which is not {}", classes[0]));
        }
        let stated = ["latent_channels", "z_dim"].iter().find_map(|name| self.options.get(*name));
        match stated {
            Some(stated) if *stated != latent_channels => refuse(format!(
                "it describes latents of {stated} channels, and the weights have {latent_channels}"
            )),
            _ => Ok(()),
        }
    }
}

/// The name of the `config.json` of the model whose leaves start with `prefix`. In a pipeline,
/// each part has its own, in the folder that gives the part its prefix.
pub fn config_file(checkpoint: &dyn Source, prefix: &str) -> String {
    let Some(part) = prefix.strip_suffix('.') else { return CONFIG_FILE.into() };
    let own = format!("{part}/{CONFIG_FILE}");
    // A pipeline that was converted into one file has no items, but may carry its parts' files.
    let is_carried = || checkpoint.read_beside(&own).is_ok_and(|found| found.is_some());
    let is_part = checkpoint.items().iter().any(|item| item == part) || is_carried();
    if is_part { own } else { CONFIG_FILE.into() }
}

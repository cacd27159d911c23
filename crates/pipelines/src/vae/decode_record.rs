//! What a folder of decoded pictures was made with, so that a resumed job never mixes two models.
//!
//! A latent records its model in its own note. Pictures and videos have no such place in common, so
//! the output folder gets one hidden file.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use splashdown_storage::versioned;

use crate::error::{At, Result, ensure};
use crate::observer::Observer;
use crate::output;

const FILE: &str = ".decoded-with.json";
/// Every later release must go on reading this one.
const FORMAT_VERSION: u64 = 1;

/// All that decides the pixels, apart from the latents' files.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct DecodeRecord {
    /// The VAE's fingerprint. It is absent while the folder holds the work of two models.
    pub model: Option<String>,
    pub latent_scale: Option<splashdown_models::LatentScale>,
    pub size: Option<[usize; 2]>,
    pub frames: Option<usize>,
    pub fps: Option<f64>,
    pub leaf: Option<String>,
    pub unclamped: bool,
    pub channels_last: bool,
}

impl DecodeRecord {
    /// Claims the folder before a job that `keeps` some outputs and `replaces` some. It fails if
    /// those that are kept were made in another way.
    pub fn begin(
        &self,
        folder: &Path,
        [keeps, replaces]: [bool; 2],
        observer: &dyn Observer,
    ) -> Result<()> {
        let (earlier, name) = (Self::read(&path(folder))?, folder.display());
        match &earlier {
            Some(earlier) if keeps => {
                let other =
                    if earlier.model == self.model { "other options" } else { "other weights" };
                ensure!(
                    earlier == self,
                    "{name} holds what was decoded with {other}; --force does it all again"
                );
            }
            None if keeps => observer.warn(&format!(
                "{name} does not record which VAE decoded what is there; --force does it all again"
            )),
            _ => {}
        }
        // If the job is stopped while it replaces other work, no later job may carry on from there.
        let is_mixed = replaces && earlier.as_ref() != Some(self);
        Self { model: self.model.clone().filter(|_| !is_mixed), ..self.clone() }.write(folder)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).at(folder.display())?;
        output::write_bytes(
            &path(folder),
            format!("{}\n", versioned::to_json(self, FORMAT_VERSION)),
        )
    }

    /// Takes the record away again if the job has left nothing else in the folder.
    pub fn withdraw_if_alone(folder: &Path) -> Result<()> {
        if fs::read_dir(folder).at(folder.display())?.take(2).count() == 1 {
            fs::remove_file(path(folder)).at(folder.display())?;
        }
        Ok(())
    }

    fn read(path: &Path) -> Result<Option<Self>> {
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => {
                versioned::from_json(&text.at(path.display())?, FORMAT_VERSION).at(path.display())
            }
        }
    }
}

fn path(folder: &Path) -> PathBuf {
    folder.join(FILE)
}

//! What a folder of decoded pictures was made with, so that a resumed job never mixes two models,
//! nor keeps a picture of other latents.
//!
//! A latent records its model in its own note. Pictures and videos have no such place in common, so
//! the output folder gets one hidden file.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};
use splashdown_base::options::FORCE;
use splashdown_base::{context, some_of, versioned};

use crate::batch::Batch;
use crate::error::{At, Result, bail, ensure};
use crate::freshness;
use crate::output;

const FILE: &str = ".decoded-with.json";
/// The version of `.decoded-with.json`. Later releases must still read it.
const FORMAT_VERSION: u64 = 1;

/// The model and the options that determine the decoded pixels.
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
    /// For each output, by its path in the folder, the checksum of the latents' file. The first
    /// release did not record these.
    pub sources: Option<BTreeMap<String, u32>>,
}

impl DecodeRecord {
    /// Adds the batch's sources, and claims the folder. It fails if an output that is to be kept was
    /// made in another way, or from other latents.
    pub fn begin(&mut self, folder: &Path, batch: &Batch) -> Result<()> {
        let mut earlier: Option<Self> = output::read_record(&folder.join(FILE), FORMAT_VERSION)?;
        let recorded = earlier.as_mut().and_then(|earlier| earlier.sources.take());
        let is_same_job = earlier.as_ref() == Some(self);
        if let Some((_, kept)) = batch.done_before.first().filter(|_| !is_same_job) {
            let Some(earlier) = earlier else {
                bail!(
                    "{} does not record what it was made from: remove it, or {FORCE} does it all again",
                    kept.display()
                );
            };
            let other = if earlier.model == self.model { "other options" } else { "other weights" };
            bail!(
                "{} holds what was decoded with {other}; {FORCE} does it all again",
                folder.display()
            );
        }

        let mut sources = recorded.clone().filter(|_| is_same_job).unwrap_or_default();
        // Adds an output's source, and tells whether that is the one on record.
        let mut add = |input: &Path, output: &Path| -> Result<bool> {
            context::check()?;
            // A file that cannot be read is reported when the job comes to it.
            let Ok(checksum) = freshness::checksum(input) else { return Ok(false) };
            let before = sources.insert(name_in(folder, output), checksum);
            Ok(match recorded {
                Some(_) => before == Some(checksum),
                None => is_same_job && !freshness::is_newer(input, output),
            })
        };
        let mut stale = Vec::new();
        for (input, output) in &batch.done_before {
            if !add(input, output)? {
                stale.push(output.display());
            }
        }
        ensure!(
            stale.is_empty(),
            "the latents have changed since these were made: {}; remove them, or {FORCE} does it all again",
            some_of(&stale)
        );
        // If the job is stopped while it replaces other work, no later job may carry on from there.
        let mut is_mixed = false;
        for (input, output) in &batch.pending {
            is_mixed |= !add(input, output)? && output.exists();
        }
        self.sources = Some(sources);
        Self { model: self.model.clone().filter(|_| !is_mixed), ..self.clone() }.write(folder)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).at(folder.display())?;
        output::write_bytes(
            &folder.join(FILE),
            format!("{}\n", versioned::to_json(self, FORMAT_VERSION)),
        )
    }

    /// Removes the record if the job has left nothing else in the folder.
    pub fn remove_if_alone(folder: &Path) -> Result<()> {
        if fs::read_dir(folder).at(folder.display())?.take(2).count() == 1 {
            fs::remove_file(folder.join(FILE)).at(folder.display())?;
        }
        Ok(())
    }
}

/// The path of an output in the folder, spelled the same on every system.
fn name_in(folder: &Path, output: &Path) -> String {
    let parts = output.strip_prefix(folder).expect("it lies in the folder").iter();
    parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

//! What a run is trained on: pictures, or a data set of their latents.

use std::{num::NonZero, path::Path};

use splashdown_base::options::CLASS_DEPTH;
use splashdown_models::{Metrics, Settings, Trainer};

use super::{RunConfig, TrainingRequest, fitted::PictureCache, survey::Survey};
use crate::dataset::{Manifest, Scan, Shards, Wanted};
use crate::error::{Result, ensure};

/// The data before it is decoded. That must wait for the model, which decides the pictures' size.
pub enum Found {
    Pictures(Box<Survey>),
    Latents(Box<Shards>),
}

pub enum Data {
    Pictures(PictureCache),
    Latents(Box<Shards>),
}

impl Found {
    /// Finds the data of a request. A run that is resumed reads it as its `earlier` steps did.
    pub fn at(request: &TrainingRequest, earlier: Option<&RunConfig>) -> Result<Self> {
        let data = request.data;
        let is_latent = Manifest::is_in(data);
        ensure!(
            request.class_depth.is_none() || (data.is_dir() && !is_latent),
            "{CLASS_DEPTH} is for a folder of pictures"
        );
        if is_latent {
            return Ok(Self::Latents(Shards::open(data)?.into()));
        }
        let class_depth = request.class_depth.or(earlier.map(|run| run.class_depth.unwrap_or(1)));
        let scan = Scan { data, wanted: Wanted::Pictures, class_depth, earlier_classes: &[] };
        let mut survey = Survey::of(&scan, request.folder)?;
        if earlier.is_some_and(|run| run.class_depth.is_none()) {
            survey.follow_first_release();
        }
        Ok(Self::Pictures(survey.into()))
    }

    pub fn class_depth(&self) -> usize {
        match self {
            Self::Pictures(survey) => survey.class_depth,
            Self::Latents(_) => 0,
        }
    }

    fn class_names(&self) -> &[String] {
        match self {
            Self::Pictures(survey) => &survey.class_names,
            Self::Latents(shards) => &shards.manifest.classes,
        }
    }

    /// Fails if the `given` settings put the name of one of the data's classes on another.
    pub fn check_class_names(&self, given: &Settings) -> Result<()> {
        let given = given.get("class_names").and_then(|names| serde_json::from_str(&names).ok());
        let given: Vec<String> = given.unwrap_or_default();
        for (label, name) in self.class_names().iter().enumerate() {
            ensure!(
                given.get(label) == Some(name) || !given.contains(name),
                "`{name}` is class {label} of the data, and `class_names` has it elsewhere; \
                 give the names in the data's order, which is natural order for folders"
            );
        }
        Ok(())
    }

    pub fn latents(&self) -> Option<&Shards> {
        match self {
            Self::Pictures(_) => None,
            Self::Latents(shards) => Some(shards),
        }
    }

    pub fn channels_and_classes(&self) -> (usize, usize) {
        match self {
            Self::Pictures(survey) => (survey.channels, survey.classes),
            Self::Latents(shards) => (shards.manifest.vae.latent_channels, shards.classes()),
        }
    }

    /// The settings that the data gives a new run, which may start from weights with `inherited` ones.
    pub fn settings(&self, inherited: &Settings) -> Result<Settings> {
        let mut implied = Settings::default();
        let [height, width] = match self {
            Self::Pictures(survey) => inherited.size().unwrap_or(survey.usual_size()),
            Self::Latents(shards) => {
                // Weights that were trained on this VAE's latents keep the scale that they were
                // trained at.
                let space = shards.space();
                let options = &shards.manifest.settings.options;
                let known = inherited.latents().filter(|known| known.agrees_with(&space));
                implied = implied.with_latents(Some(known.cloned().unwrap_or(space)));
                implied.set("clip_sample", "false")?;
                [options.height, options.width]
            }
        };
        implied.set("size", &format!("{width}x{height}"))?;
        if let class_names @ [_, ..] = self.class_names() {
            implied.set("class_names", &serde_json::json!(class_names).to_string())?;
        }
        Ok(implied)
    }

    /// Makes the data ready for the `trainer`. Pictures are decoded into a file in the `run`'s folder.
    pub fn prepare(
        self,
        trainer: &Trainer,
        run: &Path,
        threads: Option<NonZero<usize>>,
    ) -> Result<Data> {
        let size = trainer.settings().size().expect("a trainer's settings are complete");
        let shards = match self {
            Self::Pictures(survey) => {
                ensure!(
                    trainer.settings().latents().is_none(),
                    "the run is trained on latents, not on pictures"
                );
                return PictureCache::fill(*survey, size, run, threads).map(Data::Pictures);
            }
            Self::Latents(shards) => shards,
        };
        let options = &shards.manifest.settings.options;
        let found = shards.manifest.vae.latent_channels;
        let wanted = trainer.channels();
        let height = options.height;
        let width = options.width;
        ensure!(found == wanted, "the model takes {wanted} channels, and the latents have {found}");
        ensure!(
            size == [height, width],
            "the latents are of pictures of {width}x{height}, and cannot be resized"
        );
        Ok(Data::Latents(shards))
    }
}

impl Data {
    pub fn len(&self) -> usize {
        match self {
            Self::Pictures(pictures) => pictures.len(),
            Self::Latents(shards) => shards.len(),
        }
    }

    pub fn checksum(&self) -> u32 {
        match self {
            Self::Pictures(pictures) => pictures.checksum(),
            Self::Latents(shards) => shards.checksum(),
        }
    }

    pub fn step(&self, trainer: &mut Trainer, indices: &[usize]) -> Result<Metrics> {
        Ok(match self {
            Self::Pictures(pictures) => {
                let (batch, labels) = pictures.batch(indices, trainer.channels())?;
                trainer.step(&batch, &labels)?
            }
            Self::Latents(shards) => {
                let (moments, labels) = shards.batch(indices)?;
                trainer.step_on_moments(&moments, &labels)?
            }
        })
    }
}

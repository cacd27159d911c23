//! A training run: the class-conditional UNet, from pictures to a `CheckpointManager` directory.

mod config;
mod curve;
mod dataset;
mod folder;
mod metrics;
mod survey;

use std::{path::Path, time::Instant};

use splashdown_checkpoint::{Checkpoint, OpenOptions};
use splashdown_models::{Kind, Options, Sampling, Settings, Trainer};

pub use self::config::RunConfig;
use self::metrics::{Log, Recent};
use self::{dataset::Dataset, folder::RunFolder, survey::Survey};
use crate::error::{At, Result, ensure};
use crate::observer::{Observer, Unit, note_profile};
use crate::text::{plural, real};
use crate::{denoiser, opening};

/// A preview has a column for each of the first classes, and takes few steps.
const PREVIEW_COLUMNS: usize = 10;
const PREVIEW_ROWS: usize = 3;
const PREVIEW_STEPS: usize = 20;

/// What to train on, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainingRequest<'a> {
    /// A folder with a subfolder of pictures for each class, or a `.npz` of `images` and `labels`.
    pub data: &'a Path,
    /// The run's folder.
    pub folder: &'a Path,
    /// Whether to carry on from the run's latest step, if it has one.
    pub resume: bool,
    /// The location of a checkpoint whose weights a new run starts from, and the part of it to open.
    pub init: Option<(&'a str, OpenOptions)>,
    /// The model's settings, and how it runs.
    pub options: Options,
}

impl<'a> TrainingRequest<'a> {
    /// A new run on `data` in `folder`, with the default settings.
    pub fn new(data: &'a Path, folder: &'a Path) -> Self {
        Self { data, folder, resume: false, init: None, options: Options::default() }
    }
}

/// A run that holds its folder's lock, has read its pictures, and is ready for its next step.
pub struct Training<'a> {
    folder: RunFolder,
    config: RunConfig,
    trainer: Trainer,
    pictures: Dataset,
    log: Log,
    observer: &'a dyn Observer,
}

impl<'a> Training<'a> {
    /// Begins or resumes a run. `adjust` changes its configuration, which starts as that of the step
    /// that is resumed, or as the default.
    pub fn prepare(
        request: &TrainingRequest,
        adjust: impl FnOnce(&mut RunConfig),
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let folder = RunFolder::lock(request.folder, request.resume, observer)?;
        let data = Survey::of(request.data, request.folder, observer)?;
        let latest = if request.resume { folder.latest()? } else { None };
        let earlier = latest.as_ref().map(RunConfig::beside).transpose()?;
        let mut config = earlier.clone().unwrap_or_default();
        adjust(&mut config);
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.recipe != config.recipe) {
            let seed = earlier.recipe.seed;
            ensure!(config.recipe.seed == seed, "the run's seed is {seed}, and cannot be changed");
            observer.note("the flags change the run's recipe from this step on");
        }
        let trainer = match &latest {
            Some(step) => resume(step, &config, &request.options)?,
            None => begin(request, &config, &data, observer)?,
        };
        let size = trainer.settings().size().expect("a trainer's settings are complete");
        let pictures =
            Dataset::fill(data, size, request.folder, request.options.threads, observer)?;
        config.data_crc32c = pictures.checksum();
        ensure!(
            earlier.is_none_or(|earlier| earlier.data_crc32c == config.data_crc32c),
            "{}: these are not the pictures and labels that the run began with; \
             to carry on with others, start a new run with --init",
            request.data.display()
        );

        let (done, [height, width]) = (trainer.steps_done(), size);
        observer.note(&format!(
            "training on {} of {width}x{height}, with {} and {}, from step {done} to {}",
            plural(pictures.len(), "picture", "pictures"),
            plural(trainer.channels(), "channel", "channels"),
            plural(trainer.classes(), "class", "classes"),
            config.recipe.steps.max(done),
        ));
        let log = Log::open(folder.file("metrics.csv"), done)?;
        let training = Self { folder, config, trainer, pictures, log, observer };
        match latest {
            // The curve may be stale, if a kill came between the last save and its drawing.
            Some(_) => training.draw_curve()?,
            None => training.folder.save(&training.trainer, &training.config)?,
        }
        Ok(training)
    }

    /// Trains until the last step, or until the observer asks to stop. Either way, the step that it
    /// ends on is saved, and its number is returned.
    pub fn run(mut self) -> Result<u64> {
        let trained = self.take_steps();
        let (name, saved) = (self.folder.location(), self.folder.steps()?.pop().unwrap_or(0));
        if let Err(error) = trained {
            let _the_first_error_matters_more = self.draw_curve();
            let advice = format!("\n  {name} holds step {saved}, the last good one that was saved");
            return Err(error.advise(advice));
        }
        self.observer.note(&if saved < self.config.recipe.steps {
            format!("stopped at step {saved}; --resume carries on")
        } else {
            format!("{name} is at step {saved}; `sample` draws from it")
        });
        note_profile(self.observer, self.trainer.profile());
        Ok(saved)
    }

    fn take_steps(&mut self) -> Result<()> {
        let RunConfig { save_every, preview_every, .. } = self.config;
        let (last, observer) = (self.config.recipe.steps, self.observer);
        let progress = observer.start("training", Unit::Steps);
        progress.set(self.trainer.steps_done(), last);
        let mut batches = self.trainer.batches(self.pictures.len());
        while self.trainer.steps_done() < last {
            let (start, indices) = (Instant::now(), batches.next().expect("it never ends"));
            let (batch, labels) = self.pictures.batch(&indices, self.trainer.channels())?;
            let metrics = self.trainer.step(&batch, &labels)?;
            let step = self.trainer.steps_done();
            self.log.add(step, metrics, indices.len() as f64 / start.elapsed().as_secs_f64())?;
            let Recent { loss, speed, .. } = self.log.recent();
            let state = format!("loss {}, {speed:.0} pictures/s", real(loss));
            progress.describe(&state);
            progress.set(step, last);

            let stops = observer.should_stop();
            let is_due = |every| step.is_multiple_of(every) || step == last;
            if stops || is_due(save_every.get()) {
                self.folder.save(&self.trainer, &self.config)?;
                self.draw_curve()?;
                observer.note(&format!("saved step {step}: {state}"));
            }
            if stops {
                break;
            }
            // A preview is only for watching, so its failure must not end the run.
            if let every @ 1.. = preview_every.unwrap_or(save_every.get())
                && is_due(every)
                && let Err(error) = self.draw_preview()
            {
                observer.warn(&format!("no preview: {error}"));
            }
        }
        Ok(())
    }

    fn draw_curve(&self) -> Result<()> {
        curve::write(self.log.losses(), &self.folder.file("loss.png"))
    }

    /// Draws a grid of samples from the same noise each time, so that previews can be compared.
    fn draw_preview(&self) -> Result<()> {
        let (mut sampling, folder) = (Sampling::default(), self.folder.file("previews"));
        sampling.classes = (0..self.trainer.classes().min(PREVIEW_COLUMNS)).collect();
        let columns = PREVIEW_COLUMNS - PREVIEW_COLUMNS % sampling.classes.len();
        (sampling.count, sampling.steps) = (columns * PREVIEW_ROWS, Some(PREVIEW_STEPS));
        std::fs::create_dir_all(&folder).at(folder.display())?;
        let path = folder.join(format!("step-{:07}.png", self.trainer.steps_done()));
        let model = self.trainer.denoiser()?;
        denoiser::draw(&model, &sampling, &path, Some(columns), self.observer).map(drop)
    }
}

fn resume(step: &Checkpoint, config: &RunConfig, options: &Options) -> Result<Trainer> {
    let trainer = Trainer::resume(step, config.recipe.clone(), options)?;
    // If the folder was renamed to a higher number, the next steps would sort before it, and
    // would be removed as old ones.
    let (info, done) = (step.info(), trainer.steps_done());
    ensure!(
        info.step == Some(done),
        "{}: its latest step's folder holds step {done}",
        info.location
    );
    Ok(trainer)
}

/// A trainer at step 0. The request's settings take precedence over what the data implies, and
/// that over the settings of the checkpoint that the run starts from.
fn begin(
    request: &TrainingRequest,
    config: &RunConfig,
    data: &Survey,
    observer: &dyn Observer,
) -> Result<Trainer> {
    if request.resume {
        observer.note("there is no step to resume from, so training begins");
    }
    let open = |(location, part): &(&str, _)| opening::open(location, part, observer);
    let init = request.init.as_ref().map(open).transpose()?;
    let inherited = init.as_ref().map(Settings::beside).transpose()?.unwrap_or_default();
    let [height, width] = inherited.size().unwrap_or(data.usual_size());
    let mut implied = Settings::default();
    implied.set("size", &format!("{width}x{height}"))?;
    if !data.class_names.is_empty() {
        implied.set("class_names", &serde_json::json!(data.class_names).to_string())?;
    }
    let mut options = request.options.clone();
    options.settings = implied.overridden_by(&options.settings);
    let Some(init) = init else {
        return Ok(Trainer::new(data.channels, data.classes, config.recipe.clone(), &options)?);
    };
    let trainer = Trainer::fine_tune(&init, data.classes, config.recipe.clone(), &options)?;
    denoiser::warn_of_guesses(Kind::Unet, &inherited.overridden_by(&options.settings), observer);
    Ok(trainer)
}

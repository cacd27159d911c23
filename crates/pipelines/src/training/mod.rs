//! A training run: the class-conditional UNet, from pictures or latents to a `CheckpointManager` directory.

mod config;
mod curve;
mod data;
mod fitted;
mod folder;
mod metrics;
mod survey;

use std::{path::Path, time::Instant};

use splashdown_base::options::{DATASET_FLIP, INIT, RESUME, VAE};
use splashdown_base::text::{plural, real};
use splashdown_base::{Audience, Context, Unit, context};
use splashdown_checkpoint::{Checkpoint, OpenOptions};
use splashdown_models::{Metrics, Options, Sampling, Settings, Trainer};

pub use self::config::RunConfig;
use self::metrics::{Log, Recent};
use self::{
    data::{Data, Found},
    folder::RunFolder,
};
use crate::dataset::Shards;
use crate::denoiser::{Decoder, DenoiserPipeline};
use crate::error::{At, Result, ensure};
use crate::media::pixels;
use crate::opening::note_profile;
use crate::vae::VaePipeline;
use crate::{denoiser, opening};

/// A preview has a column for each of the first classes, and takes few steps.
const PREVIEW_COLUMNS: usize = 10;
const PREVIEW_ROWS: usize = 3;
/// A VAE takes seconds for each large picture, so a preview of latents above this area has one row.
const LARGE_PREVIEW_AREA: usize = 128 * 128;
const PREVIEW_STEPS: usize = 20;

/// What to train on, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrainingRequest<'a> {
    /// A folder with a subfolder of pictures for each class, a `.npz` of `images` and `labels`, or a
    /// data set of latents.
    pub data: &'a Path,
    /// The run's folder.
    pub folder: &'a Path,
    /// Whether to carry on from the run's latest step, if it has one.
    pub resume: bool,
    /// The location of a checkpoint whose weights a new run starts from, and the part of it to open.
    pub init: Option<(&'a str, OpenOptions)>,
    /// A few of the pictures that `init` was trained on, which help to find its settings.
    pub pictures: Option<&'a Path>,
    /// The VAE that decodes the previews of latents; by default the one that made the data set.
    pub vae: Option<&'a str>,
    /// How many folders deep the class folders lie, where 0 is for none. By default that is worked
    /// out, and data that leaves it open is refused.
    pub class_depth: Option<usize>,
    /// The model's settings, and how it runs.
    pub options: Options,
}

impl<'a> TrainingRequest<'a> {
    /// A new run on `data` in `folder`, with the default settings.
    pub fn new(data: &'a Path, folder: &'a Path) -> Self {
        Self {
            data,
            folder,
            resume: false,
            init: None,
            pictures: None,
            vae: None,
            class_depth: None,
            options: Options::default(),
        }
    }
}

/// A run that holds its folder's lock, has read its pictures, and is ready for its next step.
pub struct Training {
    folder: RunFolder,
    config: RunConfig,
    trainer: Trainer,
    data: Data,
    decoder: Option<Decoder>,
    log: Log,
}

impl Training {
    /// Begins or resumes a run. `adjust` changes its configuration, which starts as that of the step
    /// that is resumed, or as the default.
    pub fn prepare(request: &TrainingRequest, adjust: impl FnOnce(&mut RunConfig)) -> Result<Self> {
        let folder = RunFolder::lock(request.folder, request.resume)?;
        context::note_input(Audience::of_path(request.data));
        let latest = if request.resume { folder.latest()? } else { None };
        let earlier = latest.as_ref().map(RunConfig::beside).transpose()?;
        let data = Found::at(request, earlier.as_ref())?;
        let mut config = earlier.clone().unwrap_or_default();
        let is_latent = data.latents().is_some();
        ensure!(
            is_latent || request.vae.is_none(),
            "{VAE} is for a data set of latents, which `dataset` makes"
        );
        if earlier.is_none() {
            config.class_depth = Some(data.class_depth());
        }
        config.recipe.flip &= !is_latent;
        adjust(&mut config);
        ensure!(
            !(is_latent && config.recipe.flip),
            "a mirrored latent is not that of the mirrored picture: {DATASET_FLIP} encodes both"
        );
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.recipe != config.recipe) {
            let seed = earlier.recipe.seed;
            ensure!(config.recipe.seed == seed, "the run's seed is {seed}, and cannot be changed");
            context::note("the flags change the run's recipe from this step on");
        }
        let trainer = match &latest {
            Some(step) => resume(step, &config, &request.options)?,
            None => begin(request, &config, &data)?,
        };
        let previewed = data.latents().filter(|_| config.preview_every != Some(0));
        let decoder =
            previewed.map(|shards| decoder(request, shards, &trainer)).transpose()?.flatten();
        let data = data.prepare(&trainer, request.folder, request.options.threads)?;
        context::audience().restrict(request.folder).at(request.folder.display())?;
        config.data_crc32c = data.checksum();
        ensure!(
            earlier.is_none_or(|earlier| earlier.data_crc32c == config.data_crc32c),
            "{}: these are not the pictures and labels that the run began with; \
             to carry on with others, start a new run with {INIT}",
            request.data.display()
        );

        let [height, width] = trainer.settings().size().expect("a trainer's settings are complete");
        let done = trainer.steps_done();
        let what = if is_latent { "the latents of " } else { "" };
        context::note(format!(
            "training on {what}{} of {width}x{height}, with {} and {}, from step {done} to {}",
            plural(data.len(), "picture", "pictures"),
            plural(trainer.channels(), "channel", "channels"),
            plural(trainer.classes(), "class", "classes"),
            config.recipe.steps.max(done),
        ));
        let log = Log::open(folder.file("metrics.csv"), done)?;
        let training = Self { folder, config, trainer, data, decoder, log };
        match latest {
            // The curve may be stale, if a kill came between the last save and its drawing.
            Some(_) => training.draw_curve()?,
            None => training.folder.save(&training.trainer, &training.config)?,
        }
        Ok(training)
    }

    /// Trains until the last step, or until the job is cancelled. Either way, the step that it ends
    /// on is saved, and its number is returned. `stepped` hears of each step, and may cancel the job
    /// to make that one the last.
    pub fn run(self, stepped: impl FnMut(u64, Metrics)) -> Result<u64> {
        let job = Context::current();
        context::uncancellable(|| self.run_until(&job, stepped))
    }

    fn run_until(mut self, job: &Context, stepped: impl FnMut(u64, Metrics)) -> Result<u64> {
        let trained = self.take_steps(job, stepped);
        let name = self.folder.location();
        let saved = self.folder.steps()?.pop().unwrap_or(0);
        if let Err(error) = trained {
            // A failure to draw the curve must not hide the training's error.
            let _ = self.draw_curve();
            let advice = format!("\n  {name} holds step {saved}, the last good one that was saved");
            return Err(error.advise(advice));
        }
        context::note(if saved < self.config.recipe.steps {
            format!("stopped at step {saved}; {RESUME} carries on")
        } else {
            format!("{name} is at step {saved}; `sample` draws from it")
        });
        note_profile(self.trainer.profile());
        Ok(saved)
    }

    fn take_steps(&mut self, job: &Context, mut stepped: impl FnMut(u64, Metrics)) -> Result<()> {
        let RunConfig { save_every, preview_every, .. } = self.config;
        let last = self.config.recipe.steps;
        let progress = context::start("training", Unit::Steps);
        progress.set(self.trainer.steps_done(), last);
        let mut batches = self.trainer.batches(self.data.len());
        while self.trainer.steps_done() < last {
            let start = Instant::now();
            let indices = batches.next().expect("it never ends");
            let metrics = self.data.step(&mut self.trainer, &indices)?;
            let step = self.trainer.steps_done();
            self.log.add(step, metrics, indices.len() as f64 / start.elapsed().as_secs_f64())?;
            let Recent { loss, speed, .. } = self.log.recent();
            let state = format!("loss {}, {speed:.0} pictures/s", real(loss));
            progress.describe(&state);
            progress.set(step, last);
            stepped(step, metrics);

            let stops = job.run(context::check).is_err();
            let is_due = |every| step.is_multiple_of(every) || step == last;
            if stops || is_due(save_every.get()) {
                self.folder.save(&self.trainer, &self.config)?;
                self.draw_curve()?;
                context::note(format!("saved step {step}: {state}"));
            }
            if stops {
                break;
            }
            // A preview is only for watching, so its failure must not end the run.
            if let every @ 1.. = preview_every.unwrap_or(save_every.get())
                && is_due(every)
                && let Err(error) = self.draw_preview()
            {
                context::warn(format!("no preview: {error}"));
            }
        }
        Ok(())
    }

    fn draw_curve(&self) -> Result<()> {
        curve::write(self.log.losses(), &self.folder.file("loss.png"))
    }

    /// Draws a grid of samples from the same noise each time, so that previews can be compared.
    fn draw_preview(&self) -> Result<()> {
        let settings = self.trainer.settings();
        if settings.latents().is_some() && self.decoder.is_none() {
            return Ok(());
        }
        let is_large =
            settings.size().is_some_and(|[height, width]| height * width > LARGE_PREVIEW_AREA);
        let rows = if is_large && self.decoder.is_some() { 1 } else { PREVIEW_ROWS };
        let mut sampling = Sampling::default();
        let folder = self.folder.file("previews");
        sampling.classes = (0..self.trainer.classes().min(PREVIEW_COLUMNS)).collect();
        let columns = PREVIEW_COLUMNS - PREVIEW_COLUMNS % sampling.classes.len();
        sampling.count = columns * rows;
        sampling.steps = Some(PREVIEW_STEPS);
        std::fs::create_dir_all(&folder).at(folder.display())?;
        let path = folder.join(format!("step-{:07}.png", self.trainer.steps_done()));
        let model = self.trainer.denoiser()?;
        let pictures = denoiser::draw(&model, self.decoder.as_ref(), &sampling)?;
        pixels::write(pictures, &path, Some(columns), true)
    }
}

/// The VAE for the previews. Training needs none, so it is only a warning if the data set's own has gone.
fn decoder(
    request: &TrainingRequest,
    shards: &Shards,
    trainer: &Trainer,
) -> Result<Option<Decoder>> {
    let load = |location| {
        let checkpoint = opening::open_vae(location, &OpenOptions::new())?;
        let mut options = request.options.clone();
        options.settings = Settings::default();
        options.profile = false;
        let vae = context::uncancellable(|| VaePipeline::load(&checkpoint, &options))?;
        Decoder::new(vae, trainer.channels(), trainer.settings(), None)
    };
    if let Some(given) = request.vae {
        return load(given).map(Some);
    }
    let warn =
        |error: &_| context::warn(format!("no previews, unless {VAE} names the VAE: {error}"));
    Ok(load(&shards.manifest.vae.location).inspect_err(warn).ok())
}

fn resume(step: &Checkpoint, config: &RunConfig, options: &Options) -> Result<Trainer> {
    let trainer = Trainer::resume(step, config.recipe.clone(), options)?;
    // If the folder was renamed to a higher number, the next steps would sort before it, and
    // would be removed as old ones.
    let info = step.info();
    let done = trainer.steps_done();
    ensure!(
        info.step == Some(done),
        "{}: its latest step's folder holds step {done}",
        info.location
    );
    Ok(trainer)
}

/// A trainer at step 0. The request's settings take precedence over what the data implies, and
/// that over the settings of the checkpoint that the run starts from.
fn begin(request: &TrainingRequest, config: &RunConfig, data: &Found) -> Result<Trainer> {
    if request.resume {
        context::note("there is no step to resume from, so training begins");
    }
    data.check_class_names(&request.options.settings)?;
    let open = |(location, part): &(&str, _)| opening::open(location, part);
    let init = request.init.as_ref().map(open).transpose()?;
    let inherited = init.as_ref().map(Settings::beside).transpose()?.unwrap_or_default();
    let mut options = request.options.clone();
    let (channels, classes) = data.channels_and_classes();
    options.settings = data.settings(&inherited)?.overridden_by(&options.settings);
    let Some(init) = init else {
        return Ok(Trainer::new(channels, classes, config.recipe.clone(), &options)?);
    };
    let read = |path| DenoiserPipeline::read_own_pictures(&init, path);
    options.pictures = request.pictures.map(read).transpose()?;
    Ok(Trainer::fine_tune(&init, classes, config.recipe.clone(), &options)?)
}

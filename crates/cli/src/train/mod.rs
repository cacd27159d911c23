//! `train`: the class-conditional UNet, from pictures to a `CheckpointManager` directory.

mod curve;
mod data;
mod flags;
mod metrics;
mod plan;
mod run_folder;
mod spool;

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Sampling, Settings, Trainer};

pub use self::flags::Args;
use self::metrics::{Log, Recent};
use self::{data::Data, plan::Plan, run_folder::RunFolder, spool::Spool};
use crate::run::{flags::print_profile, sample};
use crate::units::{plural, real};
use crate::{Outcome, interrupt, progress, terminal};

/// A preview has a column for each of the first classes, and takes few steps.
const PREVIEW_COLUMNS: usize = 10;
const PREVIEW_ROWS: usize = 3;
const PREVIEW_STEPS: usize = 20;

pub fn run(args: &Args) -> Result<Outcome> {
    let folder = RunFolder::lock(&args.output, args.resume)?;
    let data = Data::survey(&args.data, &args.output)?;
    let latest = if args.resume { folder.latest()? } else { None };
    let earlier = latest.as_ref().map(Plan::beside).transpose()?;
    let mut plan = args.plan(earlier.as_ref())?;
    let trainer = match &latest {
        Some(step) => resume(args, &plan, step)?,
        None => begin(args, &plan, &data)?,
    };
    let size = trainer.settings().size().expect("a trainer's settings are complete");
    let pictures = Spool::fill(data, size, &args.output, args.unet.running.threads())?;
    plan.data_crc32c = pictures.checksum();
    ensure!(
        earlier.is_none_or(|earlier| earlier.data_crc32c == plan.data_crc32c),
        "{}: these are not the pictures and labels that the run began with; \
         to carry on with others, start a new run with --init",
        args.data.display()
    );

    let (done, [height, width]) = (trainer.steps_done(), size);
    terminal::note(format_args!(
        "training on {} of {width}x{height}, with {} and {}, from step {done} to {}",
        plural(pictures.len(), "picture", "pictures"),
        plural(trainer.channels(), "channel", "channels"),
        plural(trainer.classes(), "class", "classes"),
        plan.recipe.steps.max(done),
    ));
    let log = Log::open(folder.file("metrics.csv"), done)?;
    let mut training = Training { folder, plan, trainer, log };
    match latest {
        // A kill may have come between the last save and its curve.
        Some(_) => training.draw_curve()?,
        None => training.folder.save(&training.trainer, &training.plan)?,
    }
    let trained = training.train(&pictures);
    let (name, saved) = (args.output.display(), training.folder.steps()?.pop().unwrap_or(0));
    if let Err(error) = trained {
        let _the_first_error_matters_more = training.draw_curve();
        bail!("{error:#}\n{name} holds step {saved}, the last good one that was saved");
    }
    match saved < training.plan.recipe.steps {
        true => terminal::note(format_args!("stopped at step {saved}; --resume carries on")),
        false => terminal::note(format_args!("{name} is at step {saved}; `sample` draws from it")),
    }
    print_profile(training.trainer.profile());
    Ok(Outcome::Done)
}

fn resume(args: &Args, plan: &Plan, step: &Checkpoint) -> Result<Trainer> {
    let options = args.unet.running.uninterrupted(&args.unet.settings.0);
    let trainer = Trainer::resume(step, plan.recipe.clone(), &options)?;
    // Or else its next steps would count as older ones, and be removed.
    let (info, done) = (step.info(), trainer.steps_done());
    ensure!(
        info.step == Some(done),
        "{}: its latest step's folder holds step {done}",
        info.location
    );
    Ok(trainer)
}

/// A trainer at step 0. Flags come first, then what the data says, then the checkpoint of `--init`.
fn begin(args: &Args, plan: &Plan, data: &Data) -> Result<Trainer> {
    if args.resume {
        terminal::note("there is no step to resume from, so training begins");
    }
    let init =
        args.init.as_deref().map(|init| args.unet.selection.open_cached(init)).transpose()?;
    let inherited = init.as_ref().map(Settings::beside).transpose()?.unwrap_or_default();
    let (mut implied, [height, width]) =
        (Settings::default(), inherited.size().unwrap_or(data.usual_size()));
    implied.set("size", &format!("{width}x{height}"))?;
    if !data.class_names.is_empty() {
        implied.set("class_names", &serde_json::to_string(&data.class_names)?)?;
    }
    let options = args.unet.running.uninterrupted(&implied.overridden_by(&args.unet.settings.0));
    let Some(init) = init else {
        return Ok(Trainer::new(data.channels, data.classes, plan.recipe.clone(), &options)?);
    };
    Ok(Trainer::fine_tune(&init, data.classes, plan.recipe.clone(), &options)?)
}

struct Training {
    folder: RunFolder,
    plan: Plan,
    trainer: Trainer,
    log: Log,
}

impl Training {
    /// Until the last step, or until Ctrl-C. Either way, the step that it ends on is saved.
    fn train(&mut self, pictures: &Spool) -> Result<()> {
        let Plan { save_every, preview_every, .. } = self.plan;
        let last = self.plan.recipe.steps;
        interrupt::watch();
        let bar = progress::steps("training", last).with_position(self.trainer.steps_done());
        bar.reset_eta();
        let mut batches = self.trainer.batches(pictures.len());
        while self.trainer.steps_done() < last {
            let (start, indices) = (Instant::now(), batches.next().expect("it never ends"));
            let (batch, labels) = pictures.batch(&indices, self.trainer.channels())?;
            let metrics = self.trainer.step(&batch, &labels)?;
            let step = self.trainer.steps_done();
            self.log.add(step, metrics, indices.len() as f64 / start.elapsed().as_secs_f64())?;
            let Recent { loss, speed, .. } = self.log.recent();
            let state = format!("loss {}, {speed:.0} pictures/s", real(loss));
            bar.set_message(state.clone());
            bar.set_position(step);

            let (stops, is_due) =
                (interrupt::requested(), |n| step.is_multiple_of(n) || step == last);
            if stops || is_due(save_every.get()) {
                self.folder.save(&self.trainer, &self.plan)?;
                self.draw_curve()?;
                bar.suspend(|| terminal::note(format_args!("saved step {step}: {state}")));
            }
            if stops {
                break;
            }
            if let every @ 1.. = preview_every.unwrap_or(save_every.get())
                && is_due(every)
            {
                // It is only for watching, and no reason to lose a run.
                let drawn = bar.suspend(|| self.draw_preview());
                drawn.unwrap_or_else(|error| terminal::warn(format_args!("no preview: {error:#}")));
            }
        }
        Ok(())
    }

    fn draw_curve(&self) -> Result<()> {
        curve::write(self.log.losses(), &self.folder.file("loss.png"))
    }

    /// From the same noise each time, so that previews can be compared.
    fn draw_preview(&self) -> Result<()> {
        let (mut sampling, folder) = (Sampling::default(), self.folder.file("previews"));
        sampling.classes = (0..self.trainer.classes().min(PREVIEW_COLUMNS)).collect();
        let columns = PREVIEW_COLUMNS - PREVIEW_COLUMNS % sampling.classes.len();
        (sampling.count, sampling.steps) = (columns * PREVIEW_ROWS, Some(PREVIEW_STEPS));
        std::fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
        let path = folder.join(format!("step-{:07}.png", self.trainer.steps_done()));
        sample::draw(&self.trainer.denoiser()?, &sampling, &path, Some(columns)).map(drop)
    }
}

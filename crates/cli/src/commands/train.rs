//! `train`. Flags that are not given keep the values of the run that is resumed.

use std::{num::NonZero, path::PathBuf};

use anyhow::Result;
use splashdown_pipelines::{RunConfig, Training, TrainingRequest};

use super::Outcome;
use super::flags::running::{UnetFlags, without_heading};
use crate::ui::interrupt;

/// Train the class-conditional UNet, in checkpoints that Flax can pick up
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown train pictures/ -o run --size 32x32 --objective v
  splashdown train pictures/ -o run --resume")]
#[command(mut_arg("objective", without_heading))]
#[command(mut_arg("size", |size| without_heading(size).value_name("WIDTHxHEIGHT").help(
    "The size to fit the pictures to [default: their own size if they share a small one, or 64x64]"
)))]
// These flags are about the checkpoint of `--init`, so they require it. Without it, `--step` is
// most likely a typo for `--steps`.
#[command(group(clap::ArgGroup::new("of_init")
    .args(["step", "item", "include", "exclude", "pictures"]).multiple(true).requires("init")))]
pub struct Args {
    /// A folder with a subfolder of pictures for each class, a .npz with `images` and `labels`, or
    /// the folder of latents that `dataset` wrote
    data: PathBuf,
    /// The run's folder
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// How many folders deep the class folders lie; 0 for none [default: worked out from the data]
    #[arg(long, value_name = "N")]
    class_depth: Option<usize>,
    /// Carry on from the run's latest step, with the flags that it had
    #[arg(long)]
    resume: bool,
    /// Start from this checkpoint's weights and settings
    #[arg(long, value_name = "CHECKPOINT")]
    pub init: Option<String>,
    /// The VAE that decodes previews of latents [default: the one that made them]
    #[arg(long, value_name = "CHECKPOINT")]
    pub vae: Option<String>,
    /// The step to stop at [default: 10000]
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Pictures in a step [default: 32]
    #[arg(long, value_name = "N")]
    batch: Option<usize>,
    /// Decides the first weights, the order of the pictures and the noise [default: 0]
    #[arg(long)]
    seed: Option<u64>,
    /// Steps between saves [default: 500]
    #[arg(long, value_name = "N")]
    save_every: Option<NonZero<u64>>,
    /// Steps between grids of samples; 0 draws none [default: as --save-every]
    #[arg(long, value_name = "N")]
    preview_every: Option<u64>,
    /// Saved steps to keep [default: 3]
    #[arg(long, value_name = "N")]
    keep: Option<NonZero<usize>>,
    #[command(flatten)]
    optimiser: Optimiser,
    #[command(flatten)]
    unet: UnetFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Optimiser")]
struct Optimiser {
    /// AdamW's highest rate, which falls to a tenth by the last step [default: 0.001]
    #[arg(long, visible_alias = "lr", value_name = "RATE")]
    learning_rate: Option<f64>,
    /// Steps in which the rate rises from 0 [default: a tenth of them, at most 200]
    #[arg(long, value_name = "N")]
    warmup: Option<u64>,
    /// AdamW's, on every weight [default: 0.01]
    #[arg(long, value_name = "X")]
    weight_decay: Option<f64>,
    /// The longest that the gradient may be [default: 1]
    #[arg(long, value_name = "X")]
    clip_norm: Option<f64>,
    /// How much of the weights' average a step keeps [default: 0.999]
    #[arg(long, value_name = "X")]
    ema_decay: Option<f64>,
    /// The share of pictures shown without their class, which guidance needs [default: 0.1]
    #[arg(long, value_name = "X")]
    label_dropout: Option<f64>,
    /// Whether to mirror half the pictures [default: true; latents are never mirrored]
    #[arg(long, value_name = "BOOL")]
    flip: Option<bool>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let UnetFlags { pictures, running, selection, settings } = &args.unet;
    let mut request = TrainingRequest::new(&args.data, &args.output);
    request.resume = args.resume;
    request.init = args.init.as_deref().map(|location| (location, selection.options()));
    request.pictures = pictures.as_deref();
    request.vae = args.vae.as_deref();
    request.class_depth = args.class_depth;
    request.options = running.uninterrupted(&settings.0);
    let training = Training::prepare(&request, |config| args.adjust(config))?;
    // Until here Ctrl-C may simply kill. From here on there are steps to save first.
    interrupt::watch();
    training.run(|_, _| ())?;
    Ok(Outcome::Done)
}

impl Args {
    fn adjust(&self, config: &mut RunConfig) {
        fn set<T>(field: &mut T, flag: Option<T>) {
            if let Some(value) = flag {
                *field = value;
            }
        }
        let optimiser = &self.optimiser;
        set(&mut config.save_every, self.save_every);
        set(&mut config.preview_every, self.preview_every.map(Some));
        set(&mut config.keep, self.keep);
        let recipe = &mut config.recipe;
        set(&mut recipe.steps, self.steps);
        set(&mut recipe.batch, self.batch);
        set(&mut recipe.seed, self.seed);
        set(&mut recipe.learning_rate, optimiser.learning_rate);
        set(&mut recipe.warmup, optimiser.warmup.map(Some));
        set(&mut recipe.weight_decay, optimiser.weight_decay);
        set(&mut recipe.clip_norm, optimiser.clip_norm);
        set(&mut recipe.ema_decay, optimiser.ema_decay);
        set(&mut recipe.label_dropout, optimiser.label_dropout);
        set(&mut recipe.flip, optimiser.flip);
    }
}

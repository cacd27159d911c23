//! The three ways to start training: afresh, from a model's weights, and from a saved step.

use std::sync::Arc;

use rand::RngExt;
use rand_distr::StandardNormal;
use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Cpu, Reuse, Shape, Weight, Weights};

use super::{Recipe, SharedWeights, Trainer, state::State};
use crate::{
    Device, Kind, Options, Precision, Result, Setting, Settings,
    diffusion::search,
    error::require,
    nets::{
        DenoiserNet,
        unet::{Sizes, Unet},
    },
    random::{Purpose, stream},
    settings::{NullClass, NullWord, Values},
    weights::Leaves,
};

/// The settings that say what the network is trained to predict, and at which noise.
const DIFFUSION: [&str; 5] = ["objective", "beta_schedule", "beta_start", "beta_end", "timesteps"];

impl Trainer {
    /// Starts from Flax's initialisers, for pictures of so many channels. The model gets one more
    /// class than `classes`, the null class.
    pub fn new(channels: usize, classes: usize, recipe: Recipe, options: &Options) -> Result<Self> {
        require!(channels > 0 && classes > 0, "training needs at least one channel and one class");
        let (settings, classes) = for_training(&options.settings, classes, &recipe)?;
        let null = options.settings.values().null_class.among(classes + 1)?;
        require!(null == Some(classes), "the `null_class` of a new model is its last");
        let mut sizes = Sizes::usual(channels, classes + 1);
        // The noise in each channel must get through the first level, so many channels need a wider one.
        if options.settings.latents().is_some() {
            sizes.widths = sizes.widths.map(|width| width * channels.div_ceil(8));
        }
        let unet = Unet::new(sizes, settings)?;
        let state =
            State::new(unet.weights(), |index, weight| Ok(initial(recipe.seed, index, weight)))?;
        Self::assemble(unet, recipe, state, options)
    }

    /// Starts from a checkpoint's weights and settings, with a new optimiser. A class keeps the
    /// embedding of the one with its name, or with its number if either model has no names.
    /// The setting `null_class` says where the checkpoint has that class. It becomes the last.
    /// Settings that nothing gives are found from the weights, as [`Denoiser::load`](crate::Denoiser::load) finds them.
    pub fn fine_tune(
        checkpoint: &Checkpoint,
        classes: usize,
        recipe: Recipe,
        options: &Options,
    ) -> Result<Self> {
        require!(classes > 0, "training needs at least one class");
        let inherited = Settings::beside(checkpoint)?;
        require!(
            inherited.latents().is_none() || options.settings.latents().is_some(),
            "{}: it was trained on latents, so it cannot go on with pixels",
            checkpoint.info().location
        );
        let old_names = inherited.values().class_names;
        // A run may train for another objective or schedule than its first weights had.
        let replaced = options.settings.only(&DIFFUSION);
        let given = inherited.overridden_by(&options.settings.clone().without(&DIFFUSION));
        let mut inherited = search::complete(checkpoint, given, &replaced, options)?;
        if inherited.get("null_class").is_none() {
            return Err(search::unknown_null_class());
        }
        let settings = inherited.clone().overridden_by(&options.settings).values();
        let leaves = Leaves::find(checkpoint, Kind::Unet)?;
        let null_class = settings.null_class;
        let sizes = Unet::infer(&leaves, settings)?.sizes;
        let null = null_class.among(sizes.classes)?;
        if old_names.len() != classes {
            inherited.set("class_names", "[]")?;
        }
        let (settings, classes) =
            for_training(&inherited.overridden_by(&options.settings), classes, &recipe)?;
        let old_row = |class: usize| match settings.class_names.get(class) {
            Some(name) if !old_names.is_empty() => old_names.iter().position(|old| old == name),
            _ => Some(class).filter(|_| Some(class) != null),
        };
        let old_rows: Vec<_> = (0..classes).map(old_row).chain([null]).collect();
        let unet = Unet::new(Sizes { classes: classes + 1, ..sizes }, settings)?;
        let values = |index, weight: &Weight| {
            let old = leaves.read(&weight.name)?;
            if !weight.name.ends_with(".embedding") {
                return Ok(old);
            }
            let mut new = initial(recipe.seed, index, weight);
            let width = sizes.class_width;
            for (row, old_row) in Arc::make_mut(&mut new).chunks_mut(width).zip(&old_rows) {
                if let Some(kept) = old_row.and_then(|at| old.chunks(width).nth(at)) {
                    row.copy_from_slice(kept);
                }
            }
            Ok(new)
        };
        let state = State::new(unet.weights(), values)?;
        Self::assemble(unet, recipe, state, options)
    }

    /// Carries on from a step that holds all of [`Trainer::items`], with the settings beside it.
    /// The seed is the checkpoint's, not the recipe's, and `options` cannot change a setting.
    pub fn resume(checkpoint: &Checkpoint, recipe: Recipe, options: &Options) -> Result<Self> {
        let settings = Settings::beside(checkpoint)?;
        let [saved, asked] = [settings.clone(), settings.clone().overridden_by(&options.settings)]
            .map(|settings| Settings::of(&settings.values()));
        // Training overrules these two settings, so the saved values may differ from those that began
        // the run. They are not compared, so that the same options can resume it.
        let was_overruled =
            |name| name == "null_class" || (name == "guidance" && recipe.label_dropout == 0.0);
        for Setting { name, .. } in Settings::ALL.iter().filter(|it| !was_overruled(it.name)) {
            let value = saved.get(name);
            require!(
                value == asked.get(name),
                "the run's `{name}` is {}, and cannot change as it is resumed",
                value.unwrap_or_default()
            );
        }
        let unet = Unet::infer(&Leaves::find(checkpoint, Kind::Unet)?, settings.values())?;
        let (state, seed) = State::read(checkpoint, unet.weights())?;
        let settings = options.settings.clone().with_latents(settings.latents().cloned());
        Self::assemble(
            unet,
            Recipe { seed, ..recipe },
            state,
            &Options { settings, ..options.clone() },
        )
    }

    fn assemble(unet: Unet, recipe: Recipe, state: State, options: &Options) -> Result<Self> {
        recipe.check()?;
        require!(options.device == Device::Cpu, "training runs only on the CPU");
        require!(options.precision == Precision::F32, "training runs only in float32");
        let current = Arc::new(SharedWeights::default());
        let mut cpu = options.for_cpu(Reuse::Kernels);
        // A step that was cut short would leave the weights half updated.
        cpu.interrupt = None;
        let cpu = Cpu::new(current.clone(), cpu)?;
        let settings = unet.settings().with_latents(options.settings.latents().cloned());
        let net = &unet as &dyn DenoiserNet;
        let [height, width] = settings.drawn_size(net.scale())?;
        let shape = Shape { pictures: recipe.batch, channels: unet.sizes.channels, height, width };
        net.check(shape)?;
        let trainer =
            Self { unet, settings, recipe, state, current, cpu, options: options.clone() };
        trainer.cpu.check_gradients(&trainer.graph(shape))?;
        Ok(trainer)
    }
}

/// The settings to train with, and the number of classes. There may be more classes with names than
/// the data has pictures of.
fn for_training(given: &Settings, classes: usize, recipe: &Recipe) -> Result<(Values, usize)> {
    let mut settings = given.values();
    let names = settings.class_names.len();
    require!(
        names == 0 || names >= classes,
        "the data has {classes} classes, but `class_names` names {names}"
    );
    settings.null_class = NullClass::Word(NullWord::Last);
    // Without label dropout the null class is never trained, so guidance must not use it.
    if recipe.label_dropout == 0.0 {
        settings.guidance = 1.0;
    }
    Ok((settings, classes.max(names)))
}

/// A weight as Flax's default initialisers draw it.
fn initial(seed: u64, index: usize, weight: &Weight) -> Arc<Vec<f32>> {
    /// The deviation of a standard normal that is cut off at ±2.
    const TRUNCATED_DEVIATION: f32 = 0.879_625_7;
    let mut rng = stream(seed, Purpose::Weights, index as u64);
    let normals = std::iter::repeat_with(|| rng.sample::<f32, _>(StandardNormal));
    let size = weight.size();
    let outputs = weight.shape[weight.shape.len() - 1];
    Arc::new(match weight.name.rsplit('.').next() {
        Some("kernel") => {
            let scale = ((size / outputs) as f32).sqrt() * TRUNCATED_DEVIATION;
            normals.filter(|x| x.abs() < 2.0).map(|x| x / scale).take(size).collect()
        }
        Some("embedding") => normals.map(|x| x / (outputs as f32).sqrt()).take(size).collect(),
        Some("scale") => vec![1.0; size],
        _ => vec![0.0; size],
    })
}

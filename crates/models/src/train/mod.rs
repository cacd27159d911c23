//! Trains the class-conditional UNet.

mod recipe;
mod state;

use std::{
    collections::HashMap,
    sync::{Arc, PoisonError, RwLock},
};

use rand::RngExt;
use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Array, Backend, Cpu, Gradients, Reuse, Shape, Weight, Weights};

pub use self::recipe::Recipe;
use self::state::{State, initial};
use crate::{
    Denoiser, Device, Error, Kind, Options, Precision, Result, Setting, Settings,
    denoiser::{Net, one_each},
    error::require,
    random::{Purpose, normals, stream},
    runtime::check_finite,
    schedule::Schedule,
    settings::{NullClass, NullWord, Objective, Values},
    unet::{Sizes, Unet},
    weights::Leaves,
};

/// The UNet in training: its weights, their average, and the optimiser.
///
/// The weights after a step depend on the seed, the pictures and the instruction set, and neither
/// on the number of threads nor on where the run was saved and resumed.
pub struct Trainer {
    unet: Unet,
    settings: Settings,
    recipe: Recipe,
    state: State,
    /// What `cpu` reads its weights from.
    current: Arc<Current>,
    cpu: Cpu,
    options: Options,
}

/// What one step came to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The mean squared error, before the step.
    pub loss: f64,
    /// The gradient's length over all the weights, before it was clipped.
    pub gradient_norm: f64,
    /// The rate that the step used.
    pub learning_rate: f64,
}

#[derive(Default)]
struct Current(RwLock<HashMap<String, Arc<Vec<f32>>>>);

impl Current {
    fn set(&self, values: HashMap<String, Arc<Vec<f32>>>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = values;
    }
}

impl Weights for Current {
    fn read(&self, name: &str) -> splashdown_kernels::Result<Arc<Vec<f32>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).read(name)
    }
}

impl Trainer {
    /// Starts from Flax's initialisers, for pictures of so many channels. The model gets one more
    /// class than `classes`, the null class.
    pub fn new(channels: usize, classes: usize, recipe: Recipe, options: &Options) -> Result<Self> {
        require!(channels > 0 && classes > 0, "training needs at least one channel and one class");
        let (settings, classes) = for_training(&options.settings, classes, &recipe)?;
        let unet = Unet::new(Sizes::usual(channels, classes + 1), settings)?;
        let state =
            State::new(unet.weights(), |index, weight| Ok(initial(recipe.seed, index, weight)))?;
        Self::assemble(unet, recipe, state, options)
    }

    /// Starts from a checkpoint's weights and settings, with a new optimiser. A class keeps the
    /// embedding of the one with its name, or with its number if either model has no names.
    pub fn fine_tune(
        checkpoint: &Checkpoint,
        classes: usize,
        recipe: Recipe,
        options: &Options,
    ) -> Result<Self> {
        require!(classes > 0, "training needs at least one class");
        let mut inherited = Settings::beside(checkpoint)?;
        let settings = inherited.clone().overridden_by(&options.settings).values();
        let (leaves, null_class) = (Leaves::find(checkpoint, Kind::Unet)?, settings.null_class);
        let sizes = Unet::infer(&leaves, settings)?.sizes;
        let (old_names, null) = (inherited.values().class_names, null_class.among(sizes.classes)?);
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
            let (mut new, width) = (initial(recipe.seed, index, weight), sizes.class_width);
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
        for Setting { name, .. } in Settings::ALL {
            let value = saved.get(name);
            require!(
                value == asked.get(name),
                "the run's `{name}` is {}, and cannot change as it is resumed",
                value.unwrap_or_default()
            );
        }
        let unet = Unet::infer(&Leaves::find(checkpoint, Kind::Unet)?, settings.values())?;
        let (state, seed) = State::read(checkpoint, unet.weights())?;
        Self::assemble(unet, Recipe { seed, ..recipe }, state, options)
    }

    fn assemble(unet: Unet, recipe: Recipe, state: State, options: &Options) -> Result<Self> {
        recipe.check()?;
        require!(options.device == Device::Cpu, "training runs only on the CPU");
        require!(options.precision == Precision::F32, "training runs only in float32");
        let current = Arc::new(Current::default());
        let cpu = Cpu::new(current.clone(), options.for_cpu(Reuse::Kernels))?;
        let (settings, net) = (unet.settings(), Net::Unet(unet.clone()));
        let [height, width] = settings.values().size.0;
        let shape = Shape { pictures: recipe.batch, channels: unet.sizes.channels, height, width };
        net.check(shape)?;
        cpu.check(&net.graph(shape))?;
        Ok(Self { unet, settings, recipe, state, current, cpu, options: options.clone() })
    }

    /// Steps taken so far.
    pub fn steps_done(&self) -> u64 {
        self.state.done
    }

    /// Channels in a picture.
    pub fn channels(&self) -> usize {
        self.unet.sizes.channels
    }

    /// How many classes there are, besides the null class.
    pub fn classes(&self) -> usize {
        self.unet.sizes.classes - 1
    }

    /// What belongs in the settings file beside a saved step: a value for every setting.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Which of `count` pictures each of the coming steps should take. It never ends.
    pub fn batches(&self, count: usize) -> impl Iterator<Item = Vec<usize>> + Send + use<> {
        self.recipe.batches(self.state.done, count)
    }

    /// Flips and noises pictures in [-1, 1], drops some labels, and takes a step on the result.
    /// After an error, such as a loss that is not finite, nothing has changed.
    pub fn step(&mut self, pictures: &Array, labels: &[usize]) -> Result<Metrics> {
        let (shape, settings) = (pictures.shape(), self.settings.values());
        let null = self.classes();
        let mut labels = one_each("labels", labels, shape.pictures)?;
        let mut rng = stream(self.recipe.seed, Purpose::Step, self.state.done);
        let schedule = Schedule::new(&settings);
        let (mut times, mut noisy, mut target) = (Vec::new(), Vec::new(), Vec::new());
        for (picture, label) in pictures.pictures().zip(&mut labels) {
            let level = match settings.objective {
                Objective::Flow => schedule.along_flow(rng.random()),
                _ => schedule.at(rng.random_range(0..schedule.timesteps())),
            };
            times.push(level.time);
            if rng.random_bool(self.recipe.label_dropout) {
                *label = null;
            }
            let mut picture = picture.to_vec();
            if self.recipe.flip && rng.random() {
                picture.chunks_mut(shape.width).for_each(<[f32]>::reverse);
            }
            let noise: Vec<_> = normals(&mut rng, picture.len()).collect();
            let blend = |[a, b]: [f64; 2]| {
                picture.iter().zip(&noise).map(move |(x, e)| a as f32 * x + b as f32 * e)
            };
            noisy.extend(blend([level.signal, level.noise]));
            target.extend(blend(level.target(settings.objective)));
        }
        self.fit(&Array::new(shape, noisy)?, &times, &labels, &Array::new(shape, target)?)
    }

    /// Takes a step towards [`Denoiser::predict`] giving `target` for these inputs.
    pub fn fit(
        &mut self,
        noisy: &Array,
        times: &[f32],
        labels: &[usize],
        target: &Array,
    ) -> Result<Metrics> {
        let (gradients, gradient_norm) = self.gradients(noisy, times, labels, target)?;
        let learning_rate = self.recipe.rate(self.state.done);
        self.state.update(&self.recipe, &gradients.weights, gradient_norm);
        Ok(Metrics { loss: gradients.loss, gradient_norm, learning_rate })
    }

    /// Fails if the last step has ruined the weights, which only the next one would show.
    /// It tries them on one small picture.
    pub fn check(&self) -> Result<()> {
        let shape = Shape { pictures: 1, channels: self.channels(), height: 8, width: 8 };
        let mut rng = stream(0, Purpose::Sample, 0);
        let noise = Array::new(shape, normals(&mut rng, shape.channels * shape.area()).collect())?;
        self.gradients(&noise, &[1.0], &[0], &noise).map(drop)
    }

    /// With their length over all the weights.
    fn gradients(
        &self,
        noisy: &Array,
        times: &[f32],
        labels: &[usize],
        target: &Array,
    ) -> Result<(Gradients, f64)> {
        let (net, shape) = (Net::Unet(self.unet.clone()), noisy.shape());
        net.check(shape)?;
        net.check_labels(labels)?;
        check_finite("pictures", noisy.values())?;
        let (times, labels) = (
            one_each("times", times, shape.pictures)?,
            one_each("labels", labels, shape.pictures)?,
        );
        let conditions = net.conditions(&times, &labels)?;
        let inputs = [noisy].into_iter().chain(&conditions).map(|input| self.cpu.upload(input));
        let inputs = inputs.collect::<splashdown_kernels::Result<_>>()?;
        self.current.set(self.state.values());
        let gradients = self.cpu.gradients(&net.graph(shape), inputs, self.cpu.upload(target)?)?;
        // Let go of, the weights are changed in place.
        self.current.set(HashMap::new());
        let squares = gradients.weights.values().flatten().map(|&slope| f64::from(slope).powi(2));
        let (loss, gradient_norm) = (gradients.loss, squares.sum::<f64>().sqrt());
        if !(loss + gradient_norm).is_finite() {
            let step = self.state.done;
            return Err(Error::NotFinite(format!(
                "after step {step} the loss is {loss} and the gradient's norm {gradient_norm}: try a lower learning rate"
            )));
        }
        Ok((gradients, gradient_norm))
    }

    /// The items of a `CheckpointManager` step: `params` and their average `ema` as Flax NNX saves
    /// them, `opt_state` with Adam's `count`, `mu` and `nu`, and `progress` with `step` and `seed`.
    pub fn items(&self) -> Result<Vec<(&'static str, Checkpoint)>> {
        self.state.items(self.recipe.seed)
    }

    /// The model with the average of the weights, as it is now.
    pub fn denoiser(&self) -> Result<Denoiser> {
        Denoiser::new(
            Net::Unet(self.unet.clone()),
            self.settings.values(),
            self.state.averages(),
            &self.options,
        )
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.cpu.profile()
    }
}

/// The settings to train with, and the number of classes, which their names may raise.
fn for_training(given: &Settings, classes: usize, recipe: &Recipe) -> Result<(Values, usize)> {
    let mut settings = given.values();
    let names = settings.class_names.len();
    require!(
        names == 0 || names >= classes,
        "the data has {classes} classes, but `class_names` names {names}"
    );
    settings.null_class = NullClass::Word(NullWord::Last);
    // The null class learns nothing, so it must not steer sampling.
    if recipe.label_dropout == 0.0 {
        settings.guidance = 1.0;
    }
    Ok((settings, classes.max(names)))
}

//! Trains the class-conditional UNet.

mod recipe;
mod start;
mod state;

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, PoisonError, RwLock},
};

use rand::RngExt;
use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Array, Backend, Cpu, Gradients, Graph, Shape, Weights};

pub use self::recipe::Recipe;
use self::state::State;
use crate::{
    Denoiser, Error, Kind, Options, Result, Settings,
    diffusion::Schedule,
    error::require,
    nets::{DenoiserNet, broadcast, unet::Unet},
    random::{Purpose, normals, stream},
    runtime::check_finite,
    settings::Objective,
    vae::posterior,
};

/// The optimiser's update takes a few milliseconds, which more threads than this would spend starting.
const UPDATE_THREADS: usize = 8;

/// The UNet in training: its weights, their average, and the optimiser.
///
/// The weights after a step depend on the seed, the pictures and the instruction set, and neither
/// on the number of threads nor on where the run was saved and resumed.
pub struct Trainer {
    unet: Unet,
    settings: Settings,
    recipe: Recipe,
    state: State,
    /// The weights as `cpu` sees them. They are set anew for each step.
    current: Arc<SharedWeights>,
    cpu: Cpu,
    options: Options,
}

/// The measurements of one training step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The mean squared error, before the step.
    pub loss: f64,
    /// The gradient's norm over all the weights, before clipping.
    pub gradient_norm: f64,
    /// The rate that the step used.
    pub learning_rate: f64,
}

#[derive(Default)]
struct SharedWeights(RwLock<HashMap<String, Arc<Vec<f32>>>>);

impl SharedWeights {
    fn set(&self, values: HashMap<String, Arc<Vec<f32>>>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = values;
    }
}

impl Weights for SharedWeights {
    fn read(&self, name: &str) -> splashdown_kernels::Result<Arc<Vec<f32>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).read(name)
    }
}

impl Trainer {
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

    /// An endless iterator over the coming steps' batches, as indices among `count` pictures.
    pub fn batches(&self, count: usize) -> impl Iterator<Item = Vec<usize>> + Send + use<> {
        self.recipe.batches(self.state.done, count)
    }

    /// Flips and noises pictures in [-1, 1], drops some labels, and takes a step on the result.
    /// After an error, such as a loss that is not finite, nothing has changed.
    pub fn step(&mut self, pictures: &Array, labels: &[usize]) -> Result<Metrics> {
        let shape = pictures.shape();
        let settings = self.settings.values();
        let null = self.classes();
        // The labels are checked before dropout, which could replace an invalid one.
        self.net().check_labels(labels)?;
        let mut labels = broadcast("labels", labels, shape.pictures)?;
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

    /// As [`step`](Self::step), on a fresh draw from each picture's posterior, given as its moments.
    #[doc(hidden)]
    pub fn step_on_moments(&mut self, moments: &Array, labels: &[usize]) -> Result<Metrics> {
        let found = moments.shape().channels;
        let wanted = 2 * self.channels();
        require!(found == wanted, "the model takes moments of {wanted} channels, not {found}");
        let mut rng = stream(self.recipe.seed, Purpose::Posterior, self.state.done);
        let mut latents = posterior::sample(moments, &mut rng);
        if let Some(space) = self.settings.latents() {
            space.standard.apply(&mut latents)?;
        }
        self.step(&latents, labels)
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
        let threads = self.options.threads_or_cores().min(UPDATE_THREADS);
        self.state.update(&self.recipe, &gradients.weights, gradient_norm, threads);
        Ok(Metrics { loss: gradients.loss, gradient_norm, learning_rate })
    }

    /// Runs one small picture, and fails if the last step has made the model diverge. Otherwise
    /// only the next step would show that, after the weights had been saved.
    pub fn check(&self) -> Result<()> {
        let shape = Shape { pictures: 1, channels: self.channels(), height: 8, width: 8 };
        let mut rng = stream(0, Purpose::Sample, 0);
        let noise = Array::new(shape, normals(&mut rng, shape.channels * shape.area()).collect())?;
        self.gradients(&noise, &[1.0], &[0], &noise).map(drop)
    }

    fn net(&self) -> &(dyn DenoiserNet + 'static) {
        &self.unet
    }

    fn graph(&self, shape: Shape) -> Graph {
        let mut graph = self.net().graph(shape);
        let batch = shape.dims().into_iter().fold(size_of::<f32>(), usize::saturating_mul);
        // A step holds the pictures, or their moments and a draw, the noisy ones and the target. A save
        // copies the state.
        graph.held = batch.saturating_mul(5).saturating_add(2 * self.state.bytes());
        graph
    }

    /// The gradients of the loss, and their norm over all the weights.
    fn gradients(
        &self,
        noisy: &Array,
        times: &[f32],
        labels: &[usize],
        target: &Array,
    ) -> Result<(Gradients, f64)> {
        let net = self.net();
        let shape = noisy.shape();
        net.check(shape)?;
        net.check_labels(labels)?;
        check_finite("pictures", noisy.values())?;
        let (times, labels) = (
            broadcast("times", times, shape.pictures)?,
            broadcast("labels", labels, shape.pictures)?,
        );
        let conditions = net.conditions(&times, &labels)?;
        let inputs = [noisy].into_iter().chain(&conditions).map(|input| self.cpu.upload(input));
        let inputs = inputs.collect::<splashdown_kernels::Result<_>>()?;
        self.current.set(self.state.values());
        let gradients = self.cpu.gradients(&self.graph(shape), inputs, self.cpu.upload(target)?)?;
        // The back end's references to the weights are dropped, so that the update can change them in
        // place instead of copying them.
        self.current.set(HashMap::new());
        let squares = gradients.weights.values().map(|slopes| sum_of_squares(slopes));
        let loss = gradients.loss;
        let gradient_norm = squares.sum::<f64>().sqrt();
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
        // The two share one limit.
        self.cpu.release_memory();
        let mut options = self.options.clone();
        options.max_memory =
            options.given_limit().map(|limit| limit.saturating_sub(2 * self.state.bytes()));
        Denoiser::new(
            Kind::Unet,
            Box::new(self.unet.clone()),
            self.settings.clone(),
            self.state.averages(),
            &options,
        )
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.cpu.profile()
    }
}

fn sum_of_squares(values: &[f32]) -> f64 {
    // One sum would wait for its last addition at each value.
    let mut sums = [0.0; 8];
    for values in values.chunks(sums.len()) {
        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
    }
    sums.iter().sum()
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Trainer").field("steps_done", &self.state.done))
            .field("recipe", &self.recipe)
            .finish_non_exhaustive()
    }
}

//! Runs one set of weights under any settings, and counts the work.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    ops::Range,
};

use rand::rngs::ChaCha8Rng;
use splashdown_base::{Progress, Unit, context};
use splashdown_kernels::{Array, Reuse, Shape};

use super::pictures::{self, Noised, Scene, between};
use crate::{
    Device, Options, Precision, Result, Settings,
    diffusion::schedule::Schedule,
    nets::{
        DenoiserNet,
        unet::{Sizes, Unet},
    },
    random::{Purpose, normals, stream},
    runtime::Runtime,
    settings::Values,
    weights::Leaves,
};

/// The most pictures of the usual side that go through the network in one search.
const BUDGET: usize = 16_000;
/// The pictures that a candidate draws in a round.
pub const PICTURES: usize = 12;

/// Noise this low leaves edges to restore, which any trained model does on any picture.
pub const LOW_NOISE: Range<f64> = 0.12..1.5;
/// With more noise a model draws on what its own data looks like, and misjudges other pictures.
pub const HIGH_NOISE: Range<f64> = 1.5..20.0;
const SAMPLING_NOISE: Range<f64> = 0.08..12.0;
const SAMPLING_STEPS: usize = 8;

/// What a stream of random numbers is for.
#[derive(Clone, Copy)]
pub enum Draw {
    Reference,
    Start,
    Noise,
}

/// The random numbers for one use in one round. No seed of the user's plays a part.
pub fn random(draw: Draw, round: usize) -> ChaCha8Rng {
    stream(draw as u64, Purpose::Search, round as u64)
}

pub struct Probe<'a> {
    runtime: Runtime,
    pub sizes: Sizes,
    /// The side of the pictures that decide between close candidates.
    pub side: usize,
    epsilon: f32,
    /// Whether the data lies in [-1, 1]. Otherwise it is taken to have a deviation of about 1.
    pub is_pixels: bool,
    pub own_pictures: Option<&'a Array>,
    /// For each round, the noise that samples start from and that each step adds.
    sampling_noise: RefCell<HashMap<usize, Vec<Vec<f32>>>>,
    /// The positions that have gone through the network.
    work: Cell<usize>,
    progress: Box<dyn Progress>,
}

impl<'a> Probe<'a> {
    pub fn new(leaves: Leaves, sizes: Sizes, given: &Settings, options: &Options) -> Result<Self> {
        // The answer must not depend on the device or the precision that the model will then run in.
        let exact = Options {
            device: Device::Cpu,
            precision: Precision::F32,
            profile: false,
            ..options.clone()
        };
        let values = given.values();
        Ok(Self {
            runtime: Runtime::new(leaves, Reuse::Kernels, &exact)?,
            sizes,
            side: if sizes.widths[0] > 48 { 16 } else { 24 },
            epsilon: values.epsilon,
            is_pixels: [1, 3].contains(&sizes.channels)
                && values.clip_sample
                && given.latents().is_none(),
            own_pictures: None,
            sampling_noise: RefCell::default(),
            work: Cell::new(0),
            progress: context::start("finding settings", Unit::Steps),
        })
    }

    /// Takes these pictures in place of made-up ones from now on, with a new budget.
    pub fn switch_to(&mut self, pictures: &'a Array) {
        self.own_pictures = Some(pictures);
        self.work.set(0);
    }

    /// The share of the budget that has been used.
    pub fn spent(&self) -> f64 {
        self.work.get() as f64 / (BUDGET * self.side * self.side) as f64
    }

    fn shape(&self, pictures: usize, side: usize) -> Shape {
        Shape { pictures, channels: self.sizes.channels, height: side, width: side }
    }

    /// Pictures that no candidate had a part in, with low noise: the user's, or else made-up ones.
    pub fn reference(
        &self,
        scene: Scene,
        count: usize,
        side: usize,
        round: usize,
    ) -> Result<Noised> {
        let mut rng = random(Draw::Reference, round);
        let mut shape = self.shape(count, side);
        let contrast = if self.is_pixels { 1.0 } else { 2.0 };
        let clean = match self.own_pictures {
            Some(own) => {
                // A model may know where things lie in its pictures, so small ones are kept whole.
                shape.height = own.shape().height.min(side + 8) / 4 * 4;
                shape.width = own.shape().width.min(side + 8) / 4 * 4;
                pictures::crops(own, shape, &mut rng)?
            }
            None => scene.paint(shape, contrast, &mut rng)?,
        };
        let contrast = f64::from(contrast);
        Noised::new(&clean, contrast * LOW_NOISE.start..contrast * LOW_NOISE.end, &mut rng)
    }

    /// Draws pictures in a few steps of DDPM. In a round, every candidate gets the same noise.
    pub fn sample(&self, values: &Values, round: usize) -> Result<Array> {
        let shape = self.shape(PICTURES, self.side);
        let mut drawn = self.sampling_noise.borrow_mut();
        let noise = drawn.entry(round).or_insert_with(|| {
            let mut rng = random(Draw::Start, round);
            let length = shape.dims().iter().product();
            (0..=SAMPLING_STEPS).map(|_| normals(&mut rng, length).collect()).collect()
        });
        let range = SAMPLING_NOISE.end..SAMPLING_NOISE.start;
        let level = |step: usize| match step {
            SAMPLING_STEPS => 0.0,
            _ => between(&range, step as f64 / (SAMPLING_STEPS - 1) as f64),
        };
        let bound = if self.is_pixels { 1.0 } else { 4.0 };
        let mut noisy = Array::new(shape, noise[0].iter().map(|x| x * level(0) as f32).collect())?;
        for step in 0..SAMPLING_STEPS {
            let clean = self.denoise(values, &noisy, &[level(step); PICTURES], None)?;
            let kept = (level(step + 1) / level(step)).powi(2) as f32;
            let of_fresh = level(step + 1) as f32 * (1.0 - kept).sqrt();
            let next = |((noisy, clean), fresh): ((&f32, &f32), &f32)| {
                let clean = clean.clamp(-bound, bound);
                clean + kept * (noisy - clean) + of_fresh * fresh
            };
            let terms = noisy.values().iter().zip(clean.values()).zip(&noise[step + 1]);
            noisy = Array::new(shape, terms.map(next).collect())?;
        }
        Ok(noisy)
    }

    /// For each picture, the log error that is left after denoising: the logarithm of the mean
    /// squared error in each small patch, averaged over the patches. Only under its own settings does
    /// a model restore flat areas almost exactly, which the errors at edges would otherwise hide.
    pub fn errors(&self, values: &Values, pictures: &Noised) -> Result<Vec<f64>> {
        const PATCH: usize = 4;
        /// An error this small is about a level of eight bits, and a smaller one is no better.
        const FLOOR: f64 = 1e-4;
        let denoised = self.denoise(values, &pictures.noisy, &pictures.levels, None)?;
        let Shape { channels, height, width, .. } = denoised.shape();
        let error = |(found, clean): (&[f32], &[f32])| {
            let mut sums = vec![0.0; height * width / PATCH / PATCH];
            for (row, (found, clean)) in found.chunks(width).zip(clean.chunks(width)).enumerate() {
                let sums = &mut sums[row % height / PATCH * width / PATCH..];
                for (column, (found, clean)) in found.iter().zip(clean).enumerate() {
                    sums[column / PATCH] += f64::from((found - clean) * (found - clean));
                }
            }
            let count = (channels * PATCH * PATCH) as f64;
            mean(&sums.iter().map(|sum| (sum / count + FLOOR).ln()).collect::<Vec<_>>())
        };
        Ok(denoised.pictures().zip(pictures.clean.pictures()).map(error).collect())
    }

    /// Estimates the clean pictures. Each objective and schedule has its own time, scale and output
    /// for a level of noise, so all candidates can be compared on the same noisy pictures. Without a
    /// `label`, the pictures take the classes in turn.
    pub fn denoise(
        &self,
        values: &Values,
        noisy: &Array,
        levels: &[f64],
        label: Option<usize>,
    ) -> Result<Array> {
        let shape = noisy.shape();
        let unet = Unet::new(self.sizes, Values { epsilon: self.epsilon, ..values.clone() })?;
        let net = &unet as &dyn DenoiserNet;
        let schedule = Schedule::new(values);
        let levels: Vec<_> =
            levels.iter().map(|&level| schedule.at_noise(level, values.objective)).collect();
        let times: Vec<_> = levels.iter().map(|level| level.time).collect();
        // The last row is left out, since a run without label dropout never trains it.
        let classes = (self.sizes.classes - 1).max(1);
        let labels: Vec<_> = (0..shape.pictures).map(|at| label.unwrap_or(at % classes)).collect();

        let mut scaled = noisy.values().to_vec();
        let length = shape.channels * shape.area();
        for (picture, level) in scaled.chunks_mut(length).zip(&levels) {
            picture.iter_mut().for_each(|x| *x *= level.signal as f32);
        }
        let scaled = Array::new(shape, scaled)?;
        let conditions = net.conditions(&times, &labels)?;
        let inputs: Vec<_> = [&scaled].into_iter().chain(&conditions).collect();
        let mut output = self.runtime.run(&net.graph(shape), &inputs)?.into_values();
        for ((output, input), level) in output.chunks_mut(length).zip(scaled.pictures()).zip(levels)
        {
            let [of_input, of_output] = level.solve(values.objective)[0].map(|it| it as f32);
            output.iter_mut().zip(input).for_each(|(y, x)| *y = of_input * x + of_output * *y);
        }
        self.work.set(self.work.get() + shape.pictures * shape.area());
        self.progress.set((100.0 * self.spent().min(1.0)) as u64, 100);
        Ok(Array::new(shape, output)?)
    }
}

pub fn mean_squared_distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from((a - b) * (a - b))).sum::<f64>() / a.len() as f64
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

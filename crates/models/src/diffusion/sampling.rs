//! From noise to pictures: classes, guidance, and a sampler's steps.

use std::ops::Range;

use splashdown_base::options::SIZE_SETTING;
use splashdown_kernels::{Array, Shape};

use super::Denoiser;
use super::sampler::{self, Sampler, Step};
use crate::{
    Error, Kind, Result,
    error::require,
    random::{Purpose, normals, stream},
    runtime::{check_finite, check_result},
    settings::Values,
};

/// What pictures to draw, and how. Their size is the setting `size`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sampling {
    /// How many pictures to draw, unless `noise` is given.
    pub count: usize,
    /// The pictures take these classes in turn. If there are none, they take all the model's.
    pub classes: Vec<usize>,
    /// How far to move away from the null class's prediction. 1 is no guidance, and half the work.
    /// By default the setting `guidance`, if the model has a null class.
    pub guidance: Option<f32>,
    /// By default DDPM with guidance, DDIM without it, and Euler for flow matching.
    pub sampler: Option<Sampler>,
    /// By default 25 for DPM-Solver++ and Euler, every timestep if DDPM is asked for, or else 50.
    pub steps: Option<usize>,
    /// Picture `i` of a seed is the same whatever the count and the number of threads.
    pub seed: u64,
    /// The noise to start from, in place of the seed's. It sets the count and the size.
    pub noise: Option<Array>,
    /// Whether the model draws latents, although its settings do not record that. Latents do not
    /// lie in [-1, 1], so they are clipped only if `clip_sample` was given.
    pub latents: bool,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            count: 16,
            classes: Vec::new(),
            guidance: None,
            sampler: None,
            steps: None,
            seed: 0,
            noise: None,
            latents: false,
        }
    }
}

#[derive(Clone, Copy)]
struct Guidance {
    scale: f32,
    null_class: usize,
}

impl Denoiser {
    /// The shape of what [`sample`](Self::sample) would draw.
    pub fn shape(&self, sampling: &Sampling) -> Shape {
        let [height, width] = self.size;
        let asked = Shape { pictures: sampling.count, channels: self.channels(), height, width };
        sampling.noise.as_ref().map_or(asked, Array::shape)
    }

    /// Draws pictures in about [-1, 1]. `progress` is told how many steps are done, of how many.
    pub fn sample(
        &self,
        sampling: &Sampling,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Array> {
        let shape = self.shape(sampling);
        require!(shape.pictures > 0, "the count must be at least 1");
        let outputs = self.net.outputs();
        require!(
            outputs == shape.channels,
            "the model takes {} channels and gives {outputs}, so it needs a sampling loop of your \
             own around `predict`",
            shape.channels
        );
        self.net.check(shape)?;
        check_finite("noise's pictures", sampling.noise.as_ref().map_or(&[], Array::values))?;
        let classes = self.classes_to_draw(sampling)?;
        let guidance = self.guidance(sampling)?;
        self.check_known(sampling)?;
        let draws_latents = sampling.latents || self.settings.latents().is_some();
        let clip_sample = if draws_latents { self.clips_latents } else { self.values.clip_sample };
        let steps = sampler::steps(
            sampling.sampler,
            sampling.steps,
            guidance.is_some(),
            &Values { clip_sample, ..self.values.clone() },
            self.timing.unwrap_or_default(),
        )?;

        let mut values = self.runtime.allocate_result(shape)?;
        let groups = self.groups(shape, if guidance.is_some() { 2 } else { 1 })?;
        let total = groups.len() * steps.len();
        let mut done = 0;
        progress(done, total);
        for group in groups {
            let labels: Vec<_> = group.clone().map(|at| classes[at % classes.len()]).collect();
            let mut trajectory = Trajectory::begin(shape, group, sampling);
            for step in &steps {
                let predicted = self.guided(shape, &trajectory.noisy, step.time, &labels, guidance);
                trajectory.take(step, &predicted?);
                let cause = "the guidance is far too large, or the schedule leaves no signal";
                check_result(&trajectory.noisy, cause)?;
                done += 1;
                progress(done, total);
            }
            values.extend(trajectory.noisy);
        }
        Ok(Array::new(shape, values)?)
    }

    /// Fails if the noise schedule or the pictures' size would be a guess.
    fn check_known(&self, sampling: &Sampling) -> Result<()> {
        let is_given = |name| self.settings.get(name).is_some();
        let is_flow = self.settings.get("objective").as_deref() == Some("flow");
        let has_schedule = is_flow || (is_given("objective") && is_given("beta_schedule"));
        require!(
            self.kind != Kind::Ddpm || self.timing.is_some() || has_schedule,
            "no scheduler_config.json gives the model's noise schedule: put the one that it was \
             trained with beside it, or give the settings `objective` and `beta_schedule`"
        );
        require!(
            is_given("size") || sampling.noise.is_some(),
            "no file gives the size that the model was trained at: give the setting `size`, as in \
             {SIZE_SETTING}"
        );
        Ok(())
    }

    /// The classes that the pictures take in turn. An unconditional model gets one, which it ignores.
    fn classes_to_draw(&self, sampling: &Sampling) -> Result<Vec<usize>> {
        self.net.check_labels(&sampling.classes)?;
        let mut classes = sampling.classes.clone();
        if classes.is_empty() {
            let null = self.null_class()?;
            classes.extend((0..self.classes()).filter(|&class| Some(class) != null));
        }
        Ok(if classes.is_empty() { vec![0] } else { classes })
    }

    fn guidance(&self, sampling: &Sampling) -> Result<Option<Guidance>> {
        if sampling.guidance.unwrap_or(self.values.guidance) == 1.0 {
            return Ok(None);
        }
        let null = self.null_class()?;
        match (sampling.guidance.or(null.and(Some(self.values.guidance))), null) {
            (None, _) => Ok(None),
            (Some(scale), Some(null_class)) => {
                require!(scale.is_finite(), "guidance must be a finite number");
                Ok(Some(Guidance { scale, null_class }))
            }
            (Some(_), None) => {
                Err(Error::Input("guidance needs a model with classes and a null class".into()))
            }
        }
    }

    /// Runs one pass. With guidance, the batch is doubled to predict for the null class too.
    fn guided(
        &self,
        shape: Shape,
        noisy: &[f32],
        time: f32,
        labels: &[usize],
        guidance: Option<Guidance>,
    ) -> Result<Vec<f32>> {
        let Some(Guidance { scale, null_class }) = guidance else {
            return self.pass(shape, noisy.to_vec(), &vec![time; labels.len()], labels, false);
        };
        let labels = [labels, &vec![null_class; labels.len()]].concat();
        let both = self.pass(shape, noisy.repeat(2), &vec![time; labels.len()], &labels, false)?;
        let (with, without) = both.split_at(noisy.len());
        let guided = |(with, without): (&f32, &f32)| without + scale * (with - without);
        Ok(with.iter().zip(without).map(guided).collect())
    }
}

/// A batch of partly denoised pictures, each with a random stream of its own.
struct Trajectory {
    noisy: Vec<f32>,
    estimates: Vec<f32>,
    streams: Vec<rand::rngs::ChaCha8Rng>,
}

impl Trajectory {
    fn begin(shape: Shape, group: Range<usize>, sampling: &Sampling) -> Self {
        let size = shape.channels * shape.area();
        let mut streams: Vec<_> = group
            .clone()
            .map(|index| stream(sampling.seed, Purpose::Sample, index as u64))
            .collect();
        let noisy = match &sampling.noise {
            Some(noise) => noise.values()[group.start * size..group.end * size].to_vec(),
            None => streams.iter_mut().flat_map(|rng| normals(rng, size)).collect(),
        };
        Self { estimates: vec![0.0; noisy.len()], noisy, streams }
    }

    fn take(&mut self, step: &Step, predictions: &[f32]) {
        step.take(&mut self.noisy, predictions, &mut self.estimates);
        if step.of_fresh_noise > 0.0 {
            let size = self.noisy.len() / self.streams.len();
            let fresh = self.streams.iter_mut().flat_map(|rng| normals(rng, size));
            self.noisy
                .iter_mut()
                .zip(fresh)
                .for_each(|(x, fresh)| *x += step.of_fresh_noise as f32 * fresh);
        }
    }
}

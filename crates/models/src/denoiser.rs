//! Runs either UNet: one pass, or all the way from noise to pictures.

use std::ops::Range;

use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Array, Graph, Reuse, Shape, Weights};

use crate::{
    Error, Kind, Options, Result, Sampler, Settings,
    ddpm::Ddpm,
    detect,
    error::require,
    layers::Scope,
    random::{Purpose, normals, stream},
    runtime::{Runtime, check_finite, check_shape},
    sampler::{self, Step},
    settings::Values,
    unet::{self, Unet},
    weights::Leaves,
};

/// Positions in the pictures of one pass: enough to spread the cost of reading the weights, and few
/// enough that memory does not grow with the number of pictures.
const POSITIONS_A_PASS: usize = 1 << 16;

/// A model that takes noise out of pictures: the class-conditional UNet, or a `UNet2DModel`.
pub struct Denoiser {
    net: Net,
    settings: Values,
    runtime: Runtime,
}

pub(crate) enum Net {
    Unet(Unet),
    Ddpm(Ddpm),
}

/// What pictures to draw, and how. Their size is the setting `size`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sampling {
    /// How many, unless `noise` says.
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
        }
    }
}

impl Net {
    fn channels(&self) -> usize {
        match self {
            Self::Unet(unet) => unet.sizes.channels,
            Self::Ddpm(ddpm) => ddpm.channels,
        }
    }

    fn classes(&self) -> usize {
        if let Self::Unet(unet) = self { unet.sizes.classes } else { 0 }
    }

    pub fn check(&self, shape: Shape) -> Result<()> {
        let unit = if let Self::Ddpm(ddpm) = self { ddpm.scale() } else { unet::SCALE };
        check_shape("pictures", shape, self.channels(), unit)
    }

    pub fn check_labels(&self, labels: &[usize]) -> Result<()> {
        let classes = self.classes();
        require!(
            labels.is_empty() || classes > 0,
            "the model is unconditional, and takes no class"
        );
        match labels.iter().find(|&&label| label >= classes) {
            Some(label) => Err(Error::Input(format!(
                "there is no class {label}: the model has 0 to {}",
                classes - 1
            ))),
            None => Ok(()),
        }
    }

    /// One pass, whose inputs are the pictures and then their [`conditions`](Self::conditions).
    pub fn graph(&self, shape: Shape) -> Graph {
        let graph = Graph::new();
        let (at, x) = (Scope::root(&graph), graph.input(shape));
        let vectors = |width| graph.input([shape.pictures, width, 1, 1]);
        graph.output(match self {
            Self::Unet(unet) => {
                unet.forward(&at, [x, vectors(unet.sizes.time_width), vectors(unet.sizes.classes)])
            }
            Self::Ddpm(ddpm) => ddpm.forward(&at, x, vectors(ddpm.time_features.width)),
        });
        graph
    }

    pub fn conditions(&self, times: &[f32], labels: &[usize]) -> Result<Vec<Array>> {
        let features = match self {
            Self::Unet(unet) => unet.time_features(),
            Self::Ddpm(ddpm) => ddpm.time_features,
        };
        let vectors = |width, values| Array::new([times.len(), width, 1, 1], values);
        let mut conditions = vec![vectors(
            features.width,
            times.iter().flat_map(|&time| features.of(time)).collect(),
        )?];
        if let classes @ 1.. = self.classes() {
            let one_hot = |&label: &usize| (0..classes).map(move |class| f32::from(class == label));
            conditions.push(vectors(classes, labels.iter().flat_map(one_hot).collect())?);
        }
        Ok(conditions)
    }
}

impl Denoiser {
    /// Checks every leaf's name and shape, and reads the settings beside the checkpoint. Of a
    /// training run, it takes the average of the weights.
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let given = Settings::beside(checkpoint)?.overridden_by(&options.settings);
        if detect(checkpoint) == Some(Kind::Ddpm) {
            if let Some(name) = given.first_of_forward_pass() {
                let cause = "a UNet2DModel takes its architecture from config.json";
                return Err(Error::Input(format!("`{name}` cannot be set: {cause}")));
            }
            let (ddpm, leaves, implied) =
                Ddpm::load(checkpoint, Leaves::find(checkpoint, Kind::Ddpm)?)?;
            return Self::new(
                Net::Ddpm(ddpm),
                implied.overridden_by(&given).values(),
                leaves,
                options,
            );
        }
        let leaves = Leaves::find(checkpoint, Kind::Unet)?;
        Self::new(Net::Unet(Unet::infer(&leaves, given.values())?), given.values(), leaves, options)
    }

    pub(crate) fn new(
        net: Net,
        settings: Values,
        weights: impl Weights + 'static,
        options: &Options,
    ) -> Result<Self> {
        Ok(Self { net, settings, runtime: Runtime::new(weights, Reuse::Kernels, options)? })
    }

    /// Channels in a picture.
    pub fn channels(&self) -> usize {
        self.net.channels()
    }

    /// How many labels the model takes, the null class among them. 0 if it is unconditional.
    pub fn classes(&self) -> usize {
        self.net.classes()
    }

    /// The class with this name in the setting `class_names`, or else with this number.
    pub fn class(&self, name: &str) -> Result<usize> {
        let names = &self.settings.class_names;
        let exact = names.iter().position(|known| known == name);
        let named =
            exact.or(names.iter().position(|known| known.to_lowercase() == name.to_lowercase()));
        let class = named.or(name.parse().ok()).ok_or_else(|| {
            let known = if names.is_empty() {
                "its classes have only numbers".into()
            } else {
                format!("it has {}", names.join(", "))
            };
            Error::Input(format!("the model has no class `{name}`: {known}"))
        })?;
        self.net.check_labels(&[class])?;
        Ok(class)
    }

    /// One forward pass. `times` and `labels` have one value for each picture, or one for all.
    /// Without labels, a conditional model is given its null class.
    pub fn predict(&self, noisy: &Array, times: &[f32], labels: &[usize]) -> Result<Array> {
        let shape = noisy.shape();
        self.net.check(shape)?;
        check_finite("pictures", noisy.values())?;
        check_finite("times", times)?;
        self.net.check_labels(labels)?;
        let null = [self.null_class()?.unwrap_or(0)];
        require!(
            !labels.is_empty() || self.classes() == 0 || self.null_class()?.is_some(),
            "the model has no null class, so it needs labels"
        );
        let times = one_each("times", times, shape.pictures)?;
        let labels =
            one_each("labels", if labels.is_empty() { &null } else { labels }, shape.pictures)?;
        let (mut values, size) = (self.runtime.room_for(shape)?, shape.channels * shape.area());
        for group in self.groups(shape, 1)? {
            let noisy = &noisy.values()[group.start * size..group.end * size];
            values.extend(self.pass(
                shape,
                noisy.to_vec(),
                &times[group.clone()],
                &labels[group],
            )?);
        }
        Ok(Array::new(shape, values)?)
    }

    /// The shape of what [`sample`](Self::sample) would draw.
    pub fn shape(&self, sampling: &Sampling) -> Shape {
        let [height, width] = self.settings.size.0;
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
        self.net.check(shape)?;
        check_finite("noise's pictures", sampling.noise.as_ref().map_or(&[], Array::values))?;
        self.net.check_labels(&sampling.classes)?;
        let null = self.null_class()?;
        let mut classes = sampling.classes.clone();
        if classes.is_empty() {
            classes.extend((0..self.classes()).filter(|&class| Some(class) != null));
        }
        let guidance = match (sampling.guidance.or(null.and(Some(self.settings.guidance))), null) {
            (Some(1.0) | None, _) => None,
            (Some(scale), Some(null)) => Some((scale, null)),
            (Some(_), None) => {
                return Err(Error::Input(
                    "guidance needs a model with classes and a null class".into(),
                ));
            }
        };
        require!(
            guidance.is_none_or(|(scale, _)| scale.is_finite()),
            "guidance must be a finite number"
        );
        let steps =
            sampler::steps(sampling.sampler, sampling.steps, guidance.is_some(), &self.settings)?;

        let mut values = self.runtime.room_for(shape)?;
        let groups = self.groups(shape, 1 + usize::from(guidance.is_some()))?;
        let (total, mut done) = (groups.len() * steps.len(), 0);
        progress(done, total);
        for group in groups {
            let label = |index| classes.get(index % classes.len().max(1)).copied().unwrap_or(0);
            let labels: Vec<_> = group.clone().map(label).collect();
            let mut walk = Walk::begin(shape, group, sampling);
            for step in &steps {
                walk.take(step, &self.guided(shape, &walk.noisy, step.time, &labels, guidance)?);
                done += 1;
                progress(done, total);
            }
            values.extend(walk.noisy);
        }
        Ok(Array::new(shape, values)?)
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.runtime.backend.profile()
    }

    fn null_class(&self) -> Result<Option<usize>> {
        self.settings.null_class.among(self.classes())
    }

    /// The pictures that go through the model together, `copies` times each, once it is known that
    /// they fit in memory.
    fn groups(&self, shape: Shape, copies: usize) -> Result<Vec<Range<usize>>> {
        let size = (POSITIONS_A_PASS / shape.area() / copies).clamp(1, 64).min(shape.pictures);
        self.runtime.backend.check(&self.net.graph(Shape { pictures: size * copies, ..shape }))?;
        Ok((0..shape.pictures)
            .step_by(size)
            .map(|start| start..shape.pictures.min(start + size))
            .collect())
    }

    /// Classifier-free guidance, if `guidance` gives its scale and the null class.
    fn guided(
        &self,
        shape: Shape,
        noisy: &[f32],
        time: f32,
        labels: &[usize],
        guidance: Option<(f32, usize)>,
    ) -> Result<Vec<f32>> {
        let Some((scale, null)) = guidance else {
            return self.pass(shape, noisy.to_vec(), &vec![time; labels.len()], labels);
        };
        let labels = [labels, &vec![null; labels.len()]].concat();
        let both = self.pass(shape, noisy.repeat(2), &vec![time; labels.len()], &labels)?;
        let (with, without) = both.split_at(noisy.len());
        Ok(with
            .iter()
            .zip(without)
            .map(|(with, without)| without + scale * (with - without))
            .collect())
    }

    fn pass(
        &self,
        shape: Shape,
        noisy: Vec<f32>,
        times: &[f32],
        labels: &[usize],
    ) -> Result<Vec<f32>> {
        let noisy = Array::new(Shape { pictures: times.len(), ..shape }, noisy)?;
        let conditions = self.net.conditions(times, labels)?;
        let inputs: Vec<_> = [&noisy].into_iter().chain(&conditions).collect();
        Ok(self.runtime.run(&self.net.graph(noisy.shape()), &inputs)?.into_values())
    }
}

/// A value for each of `count` pictures, from that many or from one.
pub(crate) fn one_each<T: Copy>(what: &str, values: &[T], count: usize) -> Result<Vec<T>> {
    require!(
        [1, count].contains(&values.len()),
        "there are {} {what} for {count} pictures",
        values.len()
    );
    Ok(values.iter().copied().cycle().take(count).collect())
}

/// Some pictures on their way from noise, each with a random stream of its own.
struct Walk {
    noisy: Vec<f32>,
    estimates: Vec<f32>,
    streams: Vec<rand::rngs::ChaCha8Rng>,
}

impl Walk {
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

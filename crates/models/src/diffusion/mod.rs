//! Runs either UNet: one pass, or all the way from noise to pictures.

mod export;
mod sampler;
mod sampling;
mod schedule;
mod scheduler_config;

use std::{fmt, ops::Range};

use splashdown_checkpoint::Checkpoint;
use splashdown_kernels::{Array, Reuse, Shape, Weights};

pub use self::sampler::Sampler;
pub use self::sampling::Sampling;
pub(crate) use self::schedule::Schedule;
use self::scheduler_config::Timing;
use crate::{
    Error, Kind, Options, Result, Settings, detect,
    error::require,
    nets::{self, DenoiserNet, Folded, broadcast},
    runtime::{Runtime, check_finite},
    settings::Values,
};

/// How many pixels go through the model in one pass. It is enough to spread the cost of reading the
/// weights, and bounds the memory whatever the number of pictures.
const PIXELS_PER_PASS: usize = 1 << 16;
const MAX_PICTURES_PER_PASS: usize = 64;

/// A model that takes noise out of pictures: the class-conditional UNet, or a `UNet2DModel`.
pub struct Denoiser {
    kind: Kind,
    net: Box<dyn DenoiserNet>,
    settings: Settings,
    /// The values of `settings`, completed with the defaults.
    values: Values,
    /// The height and the width of what the network draws, which may be latents.
    size: [usize; 2],
    /// What the scheduler that was saved with the model says, if there is one.
    timing: Option<Timing>,
    /// Whether the settings turn `clip_sample` on explicitly. A default or a scheduler does not
    /// count.
    clips_latents: bool,
    runtime: Runtime,
}

impl Denoiser {
    /// Checks every leaf's name and shape, and reads the settings beside the checkpoint. Of a
    /// training run, it takes the average of the weights.
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let given = Settings::beside(checkpoint)?.overridden_by(&options.settings);
        // Any other checkpoint is tried as the UNet, which gives an error that says what it is.
        let kind = detect(checkpoint).filter(|kind| !kind.is_vae()).unwrap_or(Kind::Unet);
        let (net, leaves, settings) = nets::load_denoiser(checkpoint, kind, given)?;
        let saved = if kind == Kind::Ddpm { scheduler_config::read(checkpoint)? } else { None };
        let (scheduled, timing) = saved.unzip();
        let clips_latents = settings.get("clip_sample").as_deref() == Some("true");
        let settings = scheduled.unwrap_or_default().overridden_by(&settings);
        let model = Self::new(kind, net, settings, Folded(leaves), options)?;
        Ok(Self { timing, clips_latents, ..model })
    }

    pub(crate) fn new(
        kind: Kind,
        net: Box<dyn DenoiserNet>,
        settings: Settings,
        weights: impl Weights + 'static,
        options: &Options,
    ) -> Result<Self> {
        let runtime = Runtime::new(weights, Reuse::Kernels, options)?;
        let values = settings.values();
        let size = settings.drawn_size(net.scale())?;
        let clips_latents = values.clip_sample;
        Ok(Self { kind, net, values, size, timing: None, clips_latents, settings, runtime })
    }

    /// [`Kind::Unet`] or [`Kind::Ddpm`].
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What the files beside the checkpoint and the options gave. Any other setting is assumed.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Channels in a picture.
    pub fn channels(&self) -> usize {
        self.net.channels()
    }

    /// How many labels the model takes, the null class among them. 0 if it is unconditional.
    pub fn classes(&self) -> usize {
        self.net.classes()
    }

    /// The class with this name in the setting `class_names`, or else with this number. Where
    /// the names are themselves numbers, only they count.
    pub fn class(&self, name: &str) -> Result<usize> {
        let names = &self.values.class_names;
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
        if let Some(own) = names.get(class).filter(|_| named.is_none()) {
            require!(
                own.parse::<usize>().map_or(true, |number| number == class),
                "the model has no class `{name}`: its classes are named by numbers, and label \
                 {class} is `{own}`"
            );
        }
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
        // An unconditional model ignores its labels.
        let null = if self.classes() == 0 { Some(0) } else { self.null_class()? };
        let labels = if labels.is_empty() { null.as_slice() } else { labels };
        require!(!labels.is_empty(), "the model has no null class, so it needs labels");
        let times = broadcast("times", times, shape.pictures)?;
        let labels = broadcast("labels", labels, shape.pictures)?;
        let mut values = self.runtime.allocate_result(shape)?;
        let size = shape.channels * shape.area();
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

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.runtime.backend.profile()
    }

    fn null_class(&self) -> Result<Option<usize>> {
        self.values.null_class.among(self.classes())
    }

    /// Splits the pictures into groups that go through the model together, `copies` times each. Fails
    /// if a group would not fit in memory.
    fn groups(&self, shape: Shape, copies: usize) -> Result<Vec<Range<usize>>> {
        let size = (PIXELS_PER_PASS / shape.area() / copies)
            .clamp(1, MAX_PICTURES_PER_PASS)
            .min(shape.pictures);
        self.runtime.backend.check(&self.net.graph(Shape { pictures: size * copies, ..shape }))?;
        Ok((0..shape.pictures)
            .step_by(size)
            .map(|start| start..shape.pictures.min(start + size))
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

impl fmt::Debug for Denoiser {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Denoiser").field("kind", &self.kind()).field("settings", &self.settings))
            .finish_non_exhaustive()
    }
}

//! Runs either UNet: one pass, or all the way from noise to pictures.

mod export;
mod sampler;
mod sampling;
mod schedule;
mod scheduler_config;
pub(crate) mod search;

use std::{fmt, ops::Range};

use splashdown_base::options;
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
    /// Whether the unit of the times was assumed. The weights show only its product with `time_scale`.
    assumes_time_unit: bool,
    runtime: Runtime,
}

/// What a denoiser's files say of it, before any weight is read.
pub struct Outline {
    /// The channels that it takes.
    pub channels: usize,
    /// The channels that it gives.
    pub outputs: usize,
    /// As [`Denoiser::classes`].
    pub classes: usize,
    /// The settings that are given.
    pub settings: Settings,
}

impl Denoiser {
    /// Checks every leaf's name and shape, and reads the settings beside the checkpoint. Of a
    /// training run, it takes the average of the weights.
    ///
    /// The class-conditional UNet finds the settings that nothing gives by trying them on its
    /// weights, which takes some seconds, and reports them in a warning. It fails if the weights do
    /// not show them.
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let given = Settings::beside(checkpoint)?.overridden_by(&options.settings);
        let kind = kind_of(checkpoint);
        if kind != Kind::Unet {
            require!(
                options.pictures.is_none(),
                "the {kind} has its settings in its files, and takes no {}",
                options::PICTURES
            );
            return Self::with_settings(checkpoint, kind, given, options);
        }
        let assumes_time_unit =
            ["unit_time", "time_scale"].iter().all(|it| given.get(it).is_none());
        let settings = search::complete(checkpoint, given, &Settings::default(), options)?;
        Ok(Self { assumes_time_unit, ..Self::with_settings(checkpoint, kind, settings, options)? })
    }

    /// Makes the checks of [`load`](Self::load), and does not search for settings.
    #[doc(hidden)]
    pub fn outline(checkpoint: &Checkpoint, options: &Options) -> Result<Outline> {
        let given = Settings::beside(checkpoint)?.overridden_by(&options.settings);
        let kind = kind_of(checkpoint);
        let mut stand_ins = Settings::default();
        if kind == Kind::Unet {
            // A single group suits any width.
            stand_ins.set("groups", "1")?;
            stand_ins.set("input_groups", "1")?;
        }
        let model =
            Self::with_settings(checkpoint, kind, stand_ins.overridden_by(&given), options)?;
        Ok(Outline {
            channels: model.channels(),
            outputs: model.outputs(),
            classes: model.classes(),
            settings: if kind == Kind::Unet { given } else { model.settings },
        })
    }

    /// Whether the class-conditional UNet looks for this setting in its weights.
    #[doc(hidden)]
    pub fn finds(setting: &str) -> bool {
        setting == "null_class" || search::SEARCHED.contains(&setting)
    }

    fn with_settings(
        checkpoint: &Checkpoint,
        kind: Kind,
        given: Settings,
        options: &Options,
    ) -> Result<Self> {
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
        Ok(Self {
            kind,
            net,
            values,
            size,
            timing: None,
            clips_latents,
            assumes_time_unit: false,
            settings,
            runtime,
        })
    }

    /// [`Kind::Unet`] or [`Kind::Ddpm`].
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What the files beside the checkpoint and the options gave, and what the weights showed.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Channels in a picture.
    pub fn channels(&self) -> usize {
        self.net.channels()
    }

    /// Channels in a prediction. Only a `UNet2DModel` may have another number than a picture has.
    pub fn outputs(&self) -> usize {
        self.net.outputs()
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
        self.forward(noisy, times, labels, false)
    }

    /// As [`predict`](Self::predict), for a model that will not be run again. It need then keep no
    /// weight, which saves time and memory.
    #[doc(hidden)]
    pub fn predict_once(&self, noisy: &Array, times: &[f32], labels: &[usize]) -> Result<Array> {
        self.forward(noisy, times, labels, true)
    }

    fn forward(&self, noisy: &Array, times: &[f32], labels: &[usize], once: bool) -> Result<Array> {
        let shape = noisy.shape();
        self.net.check(shape)?;
        check_finite("pictures", noisy.values())?;
        check_finite("times", times)?;
        self.net.check_labels(labels)?;
        self.check_time_unit(times)?;
        // An unconditional model ignores its labels.
        let needs_null = labels.is_empty() && self.classes() > 0;
        let null = if needs_null { self.null_class()? } else { Some(0) };
        let labels = if labels.is_empty() { null.as_slice() } else { labels };
        require!(!labels.is_empty(), "the model has no null class, so it needs labels");
        let times = broadcast("times", times, shape.pictures)?;
        let labels = broadcast("labels", labels, shape.pictures)?;
        let predicted = Shape { channels: self.outputs(), ..shape };
        let mut values = self.runtime.allocate_result(predicted)?;
        let size = shape.channels * shape.area();
        let groups = self.groups(shape, 1)?;
        let is_last = once && groups.len() == 1;
        for group in groups {
            let noisy = &noisy.values()[group.start * size..group.end * size];
            values.extend(self.pass(
                shape,
                noisy.to_vec(),
                &times[group.clone()],
                &labels[group],
                is_last,
            )?);
        }
        Ok(Array::new(predicted, values)?)
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.runtime.backend.profile()
    }

    /// Fails if the `times` look as if they were in another unit than the one that was assumed.
    fn check_time_unit(&self, times: &[f32]) -> Result<()> {
        let are_small = times.iter().all(|&time| time <= 1.0);
        let are_fractions = are_small && times.iter().any(|time| time.fract() != 0.0);
        let are_unlikely = if self.values.unit_time { !are_small } else { are_fractions };
        require!(
            !(self.assumes_time_unit && are_unlikely),
            "the settings that were found take times from 0 to {}, which these do not look like. \
             The weights do not show the unit that their owner counts in: give {}",
            if self.values.unit_time { 1 } else { self.values.timesteps },
            options::settings(&["unit_time"])
        );
        Ok(())
    }

    fn knows_null_class(&self) -> bool {
        self.settings.get("null_class").is_some()
    }

    fn null_class(&self) -> Result<Option<usize>> {
        if !self.knows_null_class() {
            return Err(search::unknown_null_class());
        }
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
        is_last: bool,
    ) -> Result<Vec<f32>> {
        let noisy = Array::new(Shape { pictures: times.len(), ..shape }, noisy)?;
        let conditions = self.net.conditions(times, labels)?;
        let inputs: Vec<_> = [&noisy].into_iter().chain(&conditions).collect();
        let mut graph = self.net.graph(noisy.shape());
        graph.is_last = is_last;
        Ok(self.runtime.run(&graph, &inputs)?.into_values())
    }
}

/// Any other checkpoint is tried as the UNet, which gives an error that says what it is.
fn kind_of(checkpoint: &Checkpoint) -> Kind {
    detect(checkpoint).filter(|kind| !kind.is_vae()).unwrap_or(Kind::Unet)
}

impl fmt::Debug for Denoiser {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (f.debug_struct("Denoiser").field("kind", &self.kind()).field("settings", &self.settings))
            .finish_non_exhaustive()
    }
}

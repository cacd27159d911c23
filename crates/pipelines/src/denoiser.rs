//! Either UNet, from files to files.

use std::path::{Path, PathBuf};

use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Array, Denoiser, Kind, Options, Sampling, Settings};

use crate::error::{At, Result, ensure};
use crate::media::{Extent, Stream, arrays, files, pixels};
use crate::observer::{Observer, Unit, note_profile};
use crate::opening::warn_of_hardware;

/// A UNet that reads and writes files, and warns when its settings are guesses.
#[derive(Debug)]
pub struct DenoiserPipeline {
    model: Denoiser,
    location: PathBuf,
}

/// The files that one forward pass reads. A number may stand in for `times` or `labels`.
#[derive(Clone, Copy, Debug)]
pub struct Predicting<'a> {
    /// The noisy pictures.
    pub noisy: &'a Path,
    /// The time of each picture.
    pub times: &'a Path,
    /// The class of each picture; by default the null class.
    pub labels: Option<&'a Path>,
}

impl DenoiserPipeline {
    /// Loads the model as [`Denoiser::load`] does.
    pub fn load(
        checkpoint: &Checkpoint,
        options: &Options,
        observer: &dyn Observer,
    ) -> Result<Self> {
        warn_of_hardware(options, observer);
        let location = checkpoint.info().location.clone().into();
        Ok(Self { model: Denoiser::load(checkpoint, options)?, location })
    }

    /// The model itself.
    pub fn model(&self) -> &Denoiser {
        &self.model
    }

    /// Runs one forward pass, as [`Denoiser::predict`] does.
    pub fn predict(
        &self,
        noisy: &Array,
        times: &[f32],
        labels: &[usize],
        observer: &dyn Observer,
    ) -> Result<Array> {
        let predicted = self.model.predict(noisy, times, labels)?;
        // A `UNet2DModel` has its architecture in `config.json`, and one pass needs no schedule.
        if self.model.kind() == Kind::Unet {
            self.warn_of_guesses(observer);
        }
        Ok(predicted)
    }

    /// Runs one forward pass on files.
    pub fn predict_to_file(
        &self,
        inputs: Predicting,
        output: &Path,
        observer: &dyn Observer,
    ) -> Result<()> {
        let others = [inputs.times, &self.location].into_iter().chain(inputs.labels);
        files::refuse_inputs(output, others)?;
        files::refuse_pixels(output, inputs.noisy)?;
        let (noisy, times) = (self.read_pictures(inputs.noisy, observer)?, numbers(inputs.times)?);
        let labels = inputs.labels.map_or(Ok(Vec::new()), labels)?;
        let extent = Extent::pictures(noisy.shape());
        let predicted =
            Stream::in_chunks(extent, || self.predict(&noisy, &times, &labels, observer));
        pixels::write(predicted, output, None)?;
        observer.note(&format!("wrote {}: {extent}", output.display()));
        note_profile(observer, self.model.profile());
        Ok(())
    }

    /// Draws pictures, as [`Denoiser::sample`] does.
    pub fn sample(&self, sampling: &Sampling, observer: &dyn Observer) -> Result<Array> {
        let pictures = sample(&self.model, sampling, observer)?;
        self.warn_of_guesses(observer);
        Ok(pictures)
    }

    /// Draws pictures into a grid of so many `columns`, a folder or a `.npy` file. If there is a
    /// file of `noise`, they start from that.
    pub fn sample_to_file(
        &self,
        mut sampling: Sampling,
        noise: Option<&Path>,
        output: &Path,
        columns: Option<usize>,
        observer: &dyn Observer,
    ) -> Result<()> {
        files::refuse_inputs(output, [&*self.location])?;
        if let Some(noise) = noise {
            files::refuse_pixels(output, noise)?;
            sampling.noise = Some(self.read_pictures(noise, observer)?);
        }
        let extent = draw(&self.model, &sampling, output, columns, observer)?;
        observer.note(&format!("wrote {}: {extent}", output.display()));
        self.warn_of_guesses(observer);
        note_profile(observer, self.model.profile());
        Ok(())
    }

    fn warn_of_guesses(&self, observer: &dyn Observer) {
        warn_of_guesses(self.model.kind(), self.model.settings(), observer);
    }

    /// All the pictures of a file, as the model takes them.
    fn read_pictures(&self, path: &Path, observer: &dyn Observer) -> Result<Array> {
        let channels = self.model.channels();
        let spec = arrays::InputSpec { what: "pictures", channels, is_video: false };
        let mut pictures = pixels::read(path, spec, observer)?;
        pictures.take(pictures.extent.total())
    }
}

/// Warns if no file gave the model's settings, since a wrong guess gives wrong pictures and no error.
pub fn warn_of_guesses(kind: Kind, settings: &Settings, observer: &dyn Observer) {
    let (setting, file) = match kind {
        Kind::Unet => ("objective", Settings::FILE),
        _ => ("beta_schedule", "scheduler_config.json"),
    };
    if settings.get(setting).is_none() {
        observer.warn(&format!(
            "no {file} gives the model's `{setting}`, so its settings are guesses: see `info`"
        ));
    }
}

fn sample(model: &Denoiser, sampling: &Sampling, observer: &dyn Observer) -> Result<Array> {
    let progress = observer.start("sampling", Unit::Steps);
    Ok(model.sample(sampling, |done, total| progress.set(done as u64, total as u64))?)
}

/// Samples into a file. The work starts only once the file is known to be writable.
pub fn draw(
    model: &Denoiser,
    sampling: &Sampling,
    output: &Path,
    columns: Option<usize>,
    observer: &dyn Observer,
) -> Result<Extent> {
    let extent = Extent::pictures(model.shape(sampling));
    let pictures = Stream::in_chunks(extent, || sample(model, sampling, observer));
    pixels::write(pictures, output, columns).map(|()| extent)
}

/// The list in a file, or the one number that stands in place of a file's name.
fn numbers(path: &Path) -> Result<Vec<f32>> {
    if let Some(Ok(number)) = path.to_str().map(str::parse) {
        return Ok(vec![number]);
    }
    let file = arrays::open(path)?;
    let read = || -> Result<_> {
        let leaf = arrays::choose(&file, &["t", "labels"])?;
        let shape = leaf.shape().unwrap_or_default();
        let is_list = leaf.elements() > 0 && shape.iter().filter(|&&side| side > 1).count() <= 1;
        ensure!(is_list, "expected a number for each picture, not the shape {shape:?}");
        Ok(leaf.read_f32()?)
    };
    read().at(path.display())
}

fn labels(path: &Path) -> Result<Vec<usize>> {
    let label = |number: f32| {
        let is_label = number >= 0.0 && number.fract() == 0.0;
        ensure!(is_label, "{}: {number} is not the number of a class", path.display());
        Ok(number as usize)
    };
    numbers(path)?.into_iter().map(label).collect()
}

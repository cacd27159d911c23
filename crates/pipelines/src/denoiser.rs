//! Runs either UNet on files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use splashdown_base::options::{NORMALIZE, PICTURES, VAE};
use splashdown_base::{Unit, context};
use splashdown_checkpoint::Checkpoint;
use splashdown_models::{Array, Denoiser, LatentScale, Options, Sampling, Settings};

use crate::error::{At, Result, ensure};
use crate::media::{Extent, Format, Provenance, Stream, arrays, files, latents, pixels};
use crate::opening::{note_profile, warn_of_hardware};
use crate::output;
use crate::vae::{Normalize, VaePipeline};

const DEFAULT_OUTPUT: &str = "samples.png";
/// The search for settings has no use for more.
const MOST_OWN_PICTURES: usize = 64;

/// A UNet that reads and writes files. Clones share the model.
#[derive(Clone, Debug)]
pub struct DenoiserPipeline {
    model: Arc<Denoiser>,
    location: PathBuf,
    decoder: Option<Decoder>,
    channels_last: bool,
    force: bool,
}

/// The VAE that makes pictures of the latents that a UNet draws.
#[derive(Clone, Debug)]
pub struct Decoder {
    vae: VaePipeline,
    /// The normalisation to undo, for a UNet that does not record its own.
    scale: Option<LatentScale>,
}

impl Decoder {
    /// Fails unless the VAE can decode what a UNet of so many `channels` and these `settings` draws.
    pub fn new(
        vae: VaePipeline,
        channels: usize,
        settings: &Settings,
        normalize: Option<Normalize>,
    ) -> Result<Self> {
        let found = vae.model().latent_channels();
        let scale = vae.model().scale();
        ensure!(
            found == channels,
            "the UNet draws {channels} channels, and the VAE's latents have {found}"
        );
        if let Some(space) = settings.latents() {
            ensure!(
                normalize.is_none(),
                "the run records its latents' scale, so it takes no {NORMALIZE}"
            );
            let wanted = space.scale.get();
            ensure!(
                scale == wanted,
                "the UNet's latents are 1/{wanted} of a picture's size, and the VAE's 1/{scale}"
            );
            vae.check_encoder(space.encoder.as_ref(), Some(&space.vae))?;
            return Ok(Self { vae, scale: None });
        }
        // Diffusion models work on normalised latents, so the VAE's own scale is the default.
        let scaling = vae.scaling(normalize.or(Some(Normalize::Auto)))?;
        Ok(Self { scale: scaling.map(|scaling| scaling.numbers), vae })
    }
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
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        warn_of_hardware(options);
        let location = checkpoint.info().location.clone().into();
        let model = Denoiser::load(checkpoint, options)?.into();
        Ok(Self { model, location, decoder: None, channels_last: false, force: false })
    }

    /// Reads a few of the pictures that the UNet in `checkpoint` was trained on, for
    /// [`Options::pictures`]: a folder of them, one picture, or an array with the channels first.
    pub fn read_own_pictures(checkpoint: &Checkpoint, path: &Path) -> Result<Array> {
        let outline = Denoiser::outline(checkpoint, &Options::default())?;
        let channels = outline.channels;
        // Latents may be on any scale, and pixels are checked for theirs.
        let what = if [1, 3].contains(&channels) { "pixels" } else { "latents" };
        let spec = arrays::InputSpec { what, channels, is_video: false, channels_last: false };
        let mut pictures = pixels::read(path, spec).at(PICTURES)?;
        pictures.take(pictures.extent.total().min(MOST_OWN_PICTURES))
    }

    /// Decodes the samples with `vae`. If `train` did not make the UNet, a normalisation is undone
    /// first: by default the VAE's own.
    pub fn with_vae(self, vae: VaePipeline, normalize: Option<Normalize>) -> Result<Self> {
        let channels = self.model.channels();
        let settings = self.model.settings();
        let decoder = Decoder::new(vae, channels, settings, normalize)?;
        Ok(Self { decoder: Some(decoder), ..self })
    }

    /// Sets whether the array files that it reads and writes have the channels as their last axis.
    pub fn channels_last(self, channels_last: bool) -> Self {
        Self { channels_last, ..self }
    }

    /// Sets whether an output may replace a file that is there already.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// The underlying model, which works on arrays.
    pub fn model(&self) -> &Denoiser {
        &self.model
    }

    /// Runs one forward pass, as [`Denoiser::predict`] does.
    pub fn predict(&self, noisy: &Array, times: &[f32], labels: &[usize]) -> Result<Array> {
        Ok(self.model.predict(noisy, times, labels)?)
    }

    /// Runs one forward pass on files.
    pub fn predict_to_file(&self, inputs: Predicting, output: &Path) -> Result<()> {
        let others = [inputs.times, &self.location].into_iter().chain(inputs.labels);
        files::refuse_inputs(output, others)?;
        files::refuse_pixels(output, inputs.noisy)?;
        if !self.force {
            output::check_free(output)?;
        }
        let noisy = self.read_pictures(inputs.noisy)?;
        let times = numbers(inputs.times)?;
        let labels = inputs.labels.map_or(Ok(Vec::new()), labels)?;
        let extent = Extent { channels: self.model.outputs(), ..Extent::pictures(noisy.shape()) };
        let predicted =
            Stream::in_chunks(extent, || Ok(self.model.predict_once(&noisy, &times, &labels)?));
        output::made_from(inputs.noisy, || {
            pixels::write(
                predicted.with_channels_last(self.channels_last),
                output,
                None,
                self.force,
            )
        })?;
        context::note(format!("wrote {}: {extent}", output.display()));
        note_profile(self.model.profile());
        Ok(())
    }

    /// Draws pictures, as [`Denoiser::sample`] does. Latents are decoded if there is a VAE, and
    /// are otherwise raw.
    pub fn sample(&self, sampling: &Sampling) -> Result<Array> {
        match &self.decoder {
            None => sample(&self.model, sampling),
            decoder => {
                let mut decoded = draw(&self.model, decoder.as_ref(), sampling)?;
                decoded.take(decoded.extent.total())
            }
        }
    }

    /// Draws pictures into a grid of so many `columns`, a folder or a `.npy` file. If there is a
    /// file of `noise`, they start from that. Without an `output`, they go to `samples.png`, or to
    /// a free name like it.
    pub fn sample_to_file(
        &self,
        mut sampling: Sampling,
        noise: Option<&Path>,
        output: Option<&Path>,
        columns: Option<usize>,
    ) -> Result<()> {
        let output = &output::choose(output, Path::new(DEFAULT_OUTPUT), self.force)?;
        files::refuse_inputs(output, [&*self.location])?;
        if let Some(noise) = noise {
            files::refuse_pixels(output, noise)?;
            sampling.noise = Some(self.read_pictures(noise)?);
        }
        self.decoder.iter().try_for_each(|decoder| decoder.vae.refuse_model(output))?;
        let space = self.model.settings().latents().filter(|_| self.decoder.is_none());
        ensure!(
            space.is_none() || Format::of(output) == Format::Npy,
            "the model draws latents: give {VAE} to decode them, or write them to a .npy file"
        );
        let drawn = draw(&self.model, self.decoder.as_ref(), &sampling)?;
        let extent = drawn.extent;
        let what = if space.is_some() { "raw latents, as " } else { "" };
        if let Some(space) = space {
            let provenance = Provenance {
                model: Some(space.vae.clone()),
                channels_last: self.channels_last,
                ..Provenance::default()
            };
            latents::write(drawn, output, provenance, || Ok(space.encoder.clone()), self.force)?;
        } else {
            let drawn = drawn.with_channels_last(self.channels_last);
            pixels::write(drawn, output, columns, self.force)?;
        }
        context::note(format!("wrote {}: {what}{extent}", output.display()));
        note_profile(self.model.profile());
        Ok(())
    }

    /// All the pictures of a file, as the model takes them.
    fn read_pictures(&self, path: &Path) -> Result<Array> {
        let channels = self.model.channels();
        let spec = arrays::InputSpec {
            what: "pictures",
            channels,
            is_video: false,
            channels_last: self.channels_last,
        };
        let mut pictures = pixels::read(path, spec)?;
        pictures.take(pictures.extent.total())
    }
}

fn sample(model: &Denoiser, sampling: &Sampling) -> Result<Array> {
    let progress = context::start("sampling", Unit::Steps);
    let mut drawn =
        model.sample(sampling, |done, total| progress.set(done as u64, total as u64))?;
    model.settings().latents().map_or(Ok(()), |space| space.undo(&mut drawn))?;
    Ok(drawn)
}

/// The samples, decoded if there is a `decoder`. The work starts only when the first is asked for,
/// so only once a file is known to be writable.
pub fn draw<'a>(
    model: &'a Denoiser,
    decoder: Option<&'a Decoder>,
    sampling: &'a Sampling,
) -> Result<Stream<'a>> {
    let extent = Extent::pictures(model.shape(sampling));
    let mut sampling = sampling.clone();
    sampling.latents |= decoder.is_some();
    let drawn = Stream::in_chunks(extent, move || sample(model, &sampling));
    let Some(Decoder { vae, scale }) = decoder else { return Ok(drawn) };
    ensure!(extent.batch > 0, "the count must be at least 1");
    let raw = vae.group_frames(drawn.map(extent, move |mut latent| {
        scale.iter().try_for_each(|scale| scale.undo(&mut latent))?;
        Ok(latent)
    }));
    let whole = vae.pixels_for(raw.extent);
    let mut decoded = vae.decode_stream(raw, whole, false)?;
    let mut progress = None;
    let mut done = 0;
    // This progress bar starts with the first picture, so that it is not shown beside the
    // sampling's.
    Ok(Stream::in_chunks(decoded.extent, move || {
        context::check()?;
        let picture = decoded.frame()?;
        done += 1;
        let progress = progress.get_or_insert_with(|| context::start("decoding", Unit::Steps));
        progress.set(done, extent.batch as u64);
        Ok(picture)
    })
    .into_pictures())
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

//! Encodes pixels into latents.

use std::{
    collections::HashSet,
    num::NonZero,
    path::{Path, PathBuf},
};

use splashdown_base::context;
use splashdown_base::options::{
    CHANNELS_LAST, FORCE, FORMAT, OUTPUT, POSTERIOR, SEED, SINGLE_FRAMES,
};
use splashdown_base::text::plural;

use splashdown_models::{Array, Posterior};

use super::{FolderOptions, Normalize, Scaling, VaePipeline, with_progress};
use crate::batch::{Batch, Tally};
use crate::error::{At, Result, bail, ensure};
use crate::freshness;
use crate::media::{Extent, Format, Levels, Provenance, Stream, arrays, files, latents};
use crate::opening::note_profile;
use crate::output;

/// The options of `encode`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Encoding {
    /// The shift and scale to apply.
    pub normalize: Option<Normalize>,
    /// Whether to write the posterior's mean, its moments or a sample.
    pub posterior: Posterior,
    /// The seed of a sample.
    pub seed: u64,
}

impl VaePipeline {
    /// Encodes `batch` pictures, or `batch` clips whose frames follow one another in the array. The
    /// pixels are padded, with a warning, to what the model needs.
    pub fn encode(&self, pixels: &Array, batch: usize, encoding: Encoding) -> Result<Array> {
        let scaling = self.scaling(encoding.normalize)?;
        let extent = self.extent_of(pixels, batch, self.pixels())?;
        Levels::of(pixels.values()).check_pixels()?;
        let padded = self.pixels_for(self.latents_for(extent));
        if padded != extent {
            let [from, to] = [extent, padded].map(|it| format!("{:?}", it.dims()));
            let message = format!("padded the pixels from {from} to {to}");
            context::warn(message.replace('[', "(").replace(']', ")"));
        }
        let latents = self.encode_scaled(Stream::of(extent, pixels), scaling.as_ref(), encoding)?;
        let mut latents = with_progress("encoding", latents);
        latents.take(latents.extent.total())
    }

    /// Encodes `input`. If `output` is a folder, each file in and below `input` becomes a file
    /// there, and a job that was stopped carries on where it was.
    pub fn encode_files(
        self,
        input: &Path,
        output: &Path,
        encoding: Encoding,
        folder: FolderOptions,
    ) -> Result<Tally> {
        let scaling = self.scaling(encoding.normalize)?;
        if Format::of(output) == Format::Folder {
            return self.encode_folder(input, output, scaling.as_ref(), encoding, folder);
        }
        ensure!(
            folder.format.is_none(),
            "{FORMAT} is for an output folder; here {OUTPUT} gives the format"
        );
        files::refuse_pixels(output, input)?;
        self.refuse_weights(output)?;
        if !folder.force {
            output::check_free(output)?;
        }
        let pixels = self.read_pixels(input)?;
        let vae = self.low_memory_for(pixels.extent)?;
        if let Some(padding) = vae.padding(pixels.extent) {
            context::note(format!("{padding}; `decode` will trim that off"));
        }
        let provenance = vae.provenance(&pixels, scaling.as_ref(), encoding);
        let latents = vae.encode_scaled(pixels, scaling.as_ref(), encoding)?;
        let dims = latents.extent.stored_dims(vae.channels_last);
        let scale = describe_scaling(scaling.as_ref());
        let latents = with_progress("encoding", latents);
        let encoder = || vae.encoder_digest().map(Some);
        output::made_from(input, || {
            latents::write(latents, output, provenance, encoder, folder.force)
        })?;
        let what = if encoding.posterior == Posterior::Moments { "moments" } else { "latents" };
        context::note(format!("wrote {}: {what} of shape {dims:?}, {scale}", output.display()));
        note_profile(vae.model.profile());
        Ok(Tally { written: 1, ..Tally::default() })
    }

    fn encode_folder(
        &self,
        from: &Path,
        to: &Path,
        scaling: Option<&Scaling>,
        encoding: Encoding,
        FolderOptions { format, force }: FolderOptions,
    ) -> Result<Tally> {
        let is_input = |path: &Path| self.is_input(path);
        let mut batch = Batch::plan(from, to, &is_input, format.or(Some("npy")), force)?;
        let model = self.fingerprint()?;
        let stale = self.check_done(&batch, scaling, encoding, &model)?;
        if !stale.is_empty() {
            let inputs = plural(stale.len(), "input has", "inputs have");
            context::note(format!("{inputs} changed, and will be encoded again"));
        }
        batch.pending.extend(batch.done_before.extract_if(.., |(_, done)| stale.contains(done)));
        let mut padded = 0;
        let tally = batch.run("encoding", |input, output| {
            self.refuse_weights(output)?;
            self.refuse_pixel_array(output)?;
            // This comes first, so that an input that changes meanwhile is found stale next time.
            let checksum = freshness::checksum(input)?;
            let pixels = self.read_pixels(input)?;
            let is_padded = self.padding(pixels.extent).is_some();
            let provenance = Provenance {
                model: Some(model.clone()),
                source_crc32c: Some(checksum),
                single_frames: self.is_video().then_some(self.single_frames),
                ..self.provenance(&pixels, scaling, encoding)
            };
            let latents = self.encode_scaled(pixels, scaling, encoding)?;
            let encoder = || self.encoder_digest().map(Some);
            latents::write(latents, output, provenance, encoder, force || stale.contains(output))?;
            padded += usize::from(is_padded);
            Ok(())
        })?;
        if padded > 0 {
            context::note(format!("padded {padded} of them, which `decode` will trim"));
        }
        context::note(format!("the latents are {}", describe_scaling(scaling)));
        note_profile(self.model.profile());
        Ok(tally)
    }

    /// Whether a job on a folder takes this file or subfolder.
    pub(super) fn is_input(&self, path: &Path) -> bool {
        match Format::of(path) {
            Format::Folder => self.takes_clips() && is_clip(path),
            format => format.is_picture() || format.is_moving() || format == Format::Npy,
        }
    }

    /// Fails unless the outputs that a job keeps match those that it adds, since latents of two
    /// models or two scales in one folder would spoil whatever is trained on them. Every file is
    /// looked at, because a `--force` that was stopped leaves some of each kind.
    ///
    /// Returns the outputs whose inputs have changed since.
    fn check_done(
        &self,
        batch: &Batch,
        scaling: Option<&Scaling>,
        encoding: Encoding,
        model: &str,
    ) -> Result<HashSet<PathBuf>> {
        let mut stale = HashSet::new();
        for (input, done) in &batch.done_before {
            context::check()?;
            let name = done.display();
            let file = arrays::open(done)?;
            let noted = Provenance::read(&file).at(&name)?;
            let found = Scaling::noted_in(&noted).at(&name)?;
            if found.as_ref() != scaling {
                bail!(
                    "{name} is {}, not {}; {FORCE} does them all again",
                    describe_scaling(found.as_ref()),
                    describe_scaling(scaling)
                );
            }
            let wanted = self.note_of(encoding);
            ensure!(
                (&noted.posterior, noted.seed, noted.channels_last)
                    == (&wanted.posterior, wanted.seed, wanted.channels_last),
                "{name} was encoded with another {POSTERIOR}, {SEED} or {CHANNELS_LAST}; {FORCE} does them all again"
            );
            ensure!(
                noted.single_frames.is_none_or(|single| single == self.single_frames),
                "{name} was encoded with another {SINGLE_FRAMES}; {FORCE} does them all again"
            );
            let Some(noted_model) = noted.model else {
                self.refuse_pixel_array(done)?;
                bail!(
                    "{name} does not record what it was made from: remove it, or {FORCE} does them all again"
                );
            };
            ensure!(
                noted_model == model,
                "{name} was encoded with other weights; {FORCE} does them all again"
            );
            // An input that cannot be read counts as changed, so that the job reports it.
            let has_changed = match noted.source_crc32c {
                Some(checksum) => freshness::checksum(input).ok() != Some(checksum),
                None => freshness::is_newer(input, done),
            };
            if has_changed {
                stale.insert(done.clone());
            }
        }
        Ok(stale)
    }

    /// Fails if `output` is one of the model's files. Only latents can have the same extension.
    fn refuse_weights(&self, output: &Path) -> Result<()> {
        self.refuse_model(output)?;
        if Format::of(output) == Format::Safetensors && output.exists() {
            self.checkpoint.check_apart(&output.to_string_lossy())?;
        }
        Ok(())
    }

    /// When the outputs lie among the inputs, `a.npy` may hold the user's pixels, and not the
    /// latents of `a.png`. It must then neither count as done nor be replaced.
    fn refuse_pixel_array(&self, output: &Path) -> Result<()> {
        let Ok(file) = arrays::open(output) else { return Ok(()) };
        let suits = |spec| matches!(file.leaves(), [leaf] if arrays::frames(leaf, spec).is_ok());
        let is_pixels = suits(self.pixels()) && !suits(self.latents());
        ensure!(
            !is_pixels,
            "{}: it holds pixels, so no latents can take its name",
            output.display()
        );
        Ok(())
    }

    /// How pixels of this size are padded, in words, if they are.
    pub(super) fn padding(&self, pixels: Extent) -> Option<String> {
        let padded = self.pixels_for(self.latents_for(pixels));
        if padded == pixels {
            None
        } else if padded.frames == pixels.frames {
            Some(format!("padded {pixels} to {}x{}", padded.width, padded.height))
        } else {
            Some(format!("padded {pixels} to {padded}"))
        }
    }

    /// The part of a file's note that says what its array holds.
    fn note_of(&self, Encoding { posterior, seed, .. }: Encoding) -> Provenance {
        Provenance {
            posterior: (posterior != Posterior::Mean).then(|| posterior.to_string()),
            seed: (posterior == Posterior::Sample).then_some(seed),
            channels_last: self.channels_last,
            ..Provenance::default()
        }
    }

    /// The note that lets `decode` restore these pixels' size, frame rate and scale.
    fn provenance(
        &self,
        pixels: &Stream,
        scaling: Option<&Scaling>,
        encoding: Encoding,
    ) -> Provenance {
        let original = pixels.extent;
        let padded = self.pixels_for(self.latents_for(pixels.extent));
        let if_padded = |dim: fn(Extent) -> usize| {
            NonZero::new(dim(original)).filter(|_| dim(original) != dim(padded))
        };
        let mut provenance = Provenance {
            frames: if_padded(Extent::length),
            height: if_padded(|extent| extent.height),
            width: if_padded(|extent| extent.width),
            fps: pixels.rate,
            ..self.note_of(encoding)
        };
        if let Some(scaling) = scaling {
            scaling.note_in(&mut provenance);
        }
        provenance
    }

    fn encode_scaled<'a>(
        &'a self,
        pixels: Stream<'a>,
        scaling: Option<&'a Scaling>,
        Encoding { posterior, seed, .. }: Encoding,
    ) -> Result<Stream<'a>> {
        let raw = self.encode_stream(pixels, posterior, seed)?;
        let extent = raw.extent;
        Ok(raw.map(extent, move |mut frame| {
            match (scaling, posterior) {
                (Some(scaling), Posterior::Moments) => {
                    scaling.numbers.apply_to_moments(&mut frame)?
                }
                (Some(scaling), _) => scaling.numbers.apply(&mut frame)?,
                (None, _) => {}
            }
            Ok(frame)
        }))
    }
}

fn describe_scaling(scaling: Option<&Scaling>) -> String {
    scaling.map_or("raw".into(), |scaling| format!("normalised for {scaling}"))
}

/// Whether a folder holds frames, and no other input.
pub(super) fn is_clip(folder: &Path) -> bool {
    let formats: Vec<_> = files::list(folder).iter().flatten().map(|at| Format::of(at)).collect();
    formats.iter().any(|format| format.is_picture())
        && formats.iter().all(|format| format.is_picture() || *format == Format::Unknown)
}

//! Pixels through both halves of a VAE, and how much they changed.

use std::{
    cell::RefCell,
    collections::VecDeque,
    path::{Path, PathBuf},
};

use splashdown_base::context;

use splashdown_models::{Array, Posterior, Shape};

use super::{VaePipeline, encode::is_clip, with_progress};
use crate::batch::Batch;
use crate::error::Result;
use crate::media::{Extent, Format, Stream, files, pixels};
use crate::opening::note_profile;
use crate::output;

/// How much the pixels of a round trip changed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fidelity {
    /// Each picture, or with the video VAE each clip, in the order of the input.
    pub pictures: Vec<Measured>,
    /// The files of a folder that failed. The observer has been told why.
    pub failed: usize,
}

/// The error of one picture or clip.
#[derive(Clone, Debug)]
pub struct Measured {
    /// The file that it came from.
    pub file: PathBuf,
    /// Its place among the pictures or clips of that file.
    pub index: usize,
    squared_error: f64,
    values: usize,
}

impl Measured {
    /// The peak signal-to-noise ratio, in decibels.
    pub fn psnr(&self) -> f64 {
        psnr(self.squared_error, self.values)
    }
}

impl Fidelity {
    /// The mean of the pictures' PSNRs, which is the usual figure for a set.
    pub fn psnr(&self) -> f64 {
        self.pictures.iter().map(Measured::psnr).sum::<f64>() / self.pictures.len() as f64
    }

    /// The PSNR of the mean squared error over all the pixels.
    pub fn pooled_psnr(&self) -> f64 {
        let squared_error = self.pictures.iter().map(|picture| picture.squared_error).sum();
        psnr(squared_error, self.pictures.iter().map(|picture| picture.values).sum())
    }
}

fn psnr(squared_error: f64, values: usize) -> f64 {
    // The peak signal is 2, which is the width of [-1, 1].
    10.0 * (2.0 * 2.0 * values as f64 / squared_error).log10()
}

impl VaePipeline {
    /// Encodes and decodes `input`. The `output`, by default a file beside the input, shows the
    /// original with the result on its right. A `.npy` file gets the result alone. Each file in and
    /// below a folder gets an output of its own, unless the folder is a clip or `output` is a file.
    /// Only with `force` is a file replaced.
    pub fn roundtrip(self, input: &Path, output: Option<&Path>, force: bool) -> Result<Fidelity> {
        let is_set = input.is_dir()
            && !(self.takes_clips() && is_clip(input))
            && output.is_none_or(|output| Format::of(output) == Format::Folder);
        if is_set {
            return self.roundtrip_folder(input, output, force);
        }
        let original = self.read_pixels(input)?;
        let extent = original.extent;
        let vae = self.low_memory_for(extent)?.with_room_for_both_halves(extent)?;
        let output = output::choose(output, &default_output(input, extent)?, force)?;
        if let Some(padding) = vae.padding(extent) {
            context::note(padding);
        }
        let pictures = vae.compare(input, original, &output, force, Some("reconstructing"))?;
        context::note(format!("wrote {}: {extent}", output.display()));
        note_profile(vae.model.profile());
        Ok(Fidelity { pictures, failed: 0 })
    }

    fn roundtrip_folder(mut self, from: &Path, to: Option<&Path>, force: bool) -> Result<Fidelity> {
        let default = from.canonicalize()?.with_added_extension("roundtrip");
        let to = output::choose(to, &default, force)?;
        files::refuse_pixels(&to, from)?;
        // Every input must be measured, so none counts as done. Without `force` the folder is empty.
        let batch = Batch::plan(from, &to, &|path| self.is_input(path), Some("png"), true)?;
        let mut pictures = Vec::new();
        let mut last_extent = None;
        let tally = batch.run("reconstructing", |input, output| {
            let original = self.read_pixels(input)?;
            let extent = original.extent;
            if last_extent != Some(extent) {
                self = self.clone().with_room_for_both_halves(extent)?;
                last_extent = Some(extent);
            }
            // No other input has the planned name's stem, so its extension may change.
            let output = match usual_extension(input, extent) {
                "png" => output.to_owned(),
                extension => output.with_extension(extension),
            };
            pictures.extend(self.compare(input, original, &output, force, None)?);
            Ok(())
        })?;
        note_profile(self.model.profile());
        Ok(Fidelity { pictures, failed: tally.failed })
    }

    fn with_room_for_both_halves(self, pixels: Extent) -> Result<Self> {
        let padded = self.pixels_for(self.latents_for(pixels));
        let model = self.model.with_halves_together(padded.shape(padded.length()))?;
        Ok(Self { model: model.into(), ..self })
    }

    /// Writes the round trip of `original`, which came from `input`, and measures each picture or
    /// clip. With a `label`, it reports its progress.
    fn compare(
        &self,
        input: &Path,
        original: Stream,
        output: &Path,
        force: bool,
        label: Option<&str>,
    ) -> Result<Vec<Measured>> {
        files::refuse_pixels(output, input)?;
        self.refuse_model(output)?;
        let extent = original.extent;
        // The frames that have gone in and not yet come out are kept, to compare with the results.
        let in_flight = RefCell::new(VecDeque::new());
        let original = original.map(extent, |frame| {
            in_flight.borrow_mut().push_back(frame.clone());
            Ok(frame)
        });
        let is_result_only = Format::of(output) == Format::Npy;
        let mut errors = Vec::new();
        let shown =
            if is_result_only { extent } else { Extent { width: 2 * extent.width, ..extent } };
        let latents = self.encode_stream(original, Posterior::Mean, 0)?;
        let mut compared = self.decode_stream(latents, extent, false)?.map(shown, |after| {
            let before = in_flight.borrow_mut().pop_front().expect("what comes out has gone in");
            let error =
                |(before, after): (&f32, &f32)| f64::from(before - after.clamp(-1.0, 1.0)).powi(2);
            errors.push(before.values().iter().zip(after.values()).map(error).sum::<f64>());
            if is_result_only { Ok(after) } else { side_by_side(&before, &after) }
        });
        if let Some(label) = label {
            compared = with_progress(label, compared);
        }
        output::made_from(input, || {
            pixels::write(compared.with_channels_last(self.channels_last), output, Some(1), force)
        })?;

        let measured = |(index, frames): (usize, &[f64])| Measured {
            file: input.to_owned(),
            index,
            squared_error: frames.iter().sum(),
            values: extent.dims()[1..].iter().product(),
        };
        Ok(errors.chunks(extent.length()).enumerate().map(measured).collect())
    }
}

/// `photo.roundtrip.png` for `photo.jpg`, and `clip.roundtrip.mp4` for `clip.mp4`.
fn default_output(input: &Path, extent: Extent) -> Result<PathBuf> {
    // A folder may be given as `.`, which has no name to add to.
    let named = if input.is_dir() { input.canonicalize()? } else { input.with_extension("") };
    Ok(named.with_added_extension(format!("roundtrip.{}", usual_extension(input, extent))))
}

fn usual_extension(input: &Path, extent: Extent) -> &'static str {
    match Format::of(input) {
        format if format.is_array() => "npy",
        _ if extent.total() == 1 => "png",
        Format::Video("webm") => "webm",
        Format::Video(_) => "mp4",
        _ => "gif",
    }
}

fn side_by_side(left: &Array, right: &Array) -> Result<Array> {
    let width = left.shape().width;
    let rows = left.values().chunks(width).zip(right.values().chunks(width));
    let values = rows.flat_map(|(left, right)| left.iter().chain(right)).copied().collect();
    Ok(Array::new(Shape { width: 2 * width, ..left.shape() }, values)?)
}

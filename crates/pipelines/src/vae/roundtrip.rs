//! Pixels through both halves of a VAE, and how much they changed.

use std::{
    cell::RefCell,
    collections::VecDeque,
    path::{Path, PathBuf},
};

use splashdown_base::context;

use splashdown_models::{Array, Posterior, Shape, Vae};

use super::{VaePipeline, with_progress};
use crate::error::Result;
use crate::media::{Extent, Format, files, pixels};
use crate::opening::note_profile;
use crate::output;

impl VaePipeline {
    /// Encodes and decodes `input`, and returns the PSNR in decibels. The `output`, by default a file
    /// beside the input, shows the original with the result on its right. A `.npy` file gets the
    /// result alone. Only with `force` is a file replaced.
    pub fn roundtrip(self, input: &Path, output: Option<&Path>, force: bool) -> Result<f64> {
        let original = self.read_pixels(input)?;
        let extent = original.extent;
        let mut vae = self.low_memory_for(extent)?;
        let padded = vae.pixels_for(vae.latents_for(extent));
        // Clones may share the loaded model, so reserve memory in a new one. Loading reads no
        // weight.
        let mut model = Vae::load(&vae.checkpoint, &vae.options)?;
        model.run_halves_together(padded.shape(padded.length()))?;
        vae.model = model.into();
        let output = output::choose(output, &default_output(input, extent)?, force)?;
        files::refuse_pixels(&output, input)?;
        vae.refuse_model(&output)?;
        if let Some(padding) = vae.padding(extent) {
            context::note(padding);
        }

        // The frames that have gone in and not yet come out are kept, to compare with the results.
        let in_flight = RefCell::new(VecDeque::new());
        let original = original.map(extent, |frame| {
            in_flight.borrow_mut().push_back(frame.clone());
            Ok(frame)
        });
        let is_result_only = Format::of(&output) == Format::Npy;
        let mut squared_error = 0.0;
        let shown =
            if is_result_only { extent } else { Extent { width: 2 * extent.width, ..extent } };
        let latents = vae.encode_stream(original, Posterior::Mean, 0)?;
        let compared = vae.decode_stream(latents, extent, false)?.map(shown, |after| {
            let before = in_flight.borrow_mut().pop_front().expect("what comes out has gone in");
            let error =
                |(before, after): (&f32, &f32)| f64::from(before - after.clamp(-1.0, 1.0)).powi(2);
            squared_error += before.values().iter().zip(after.values()).map(error).sum::<f64>();
            if is_result_only { Ok(after) } else { side_by_side(&before, &after) }
        });
        let compared = with_progress("reconstructing", compared);
        output::made_from(input, || {
            pixels::write(compared.with_channels_last(vae.channels_last), &output, Some(1), force)
        })?;

        let mean = squared_error / extent.dims().iter().product::<usize>() as f64;
        context::note(format!("wrote {}: {extent}", output.display()));
        note_profile(vae.model.profile());
        // The peak signal is 2, which is the width of [-1, 1].
        Ok(10.0 * (2.0 * 2.0 / mean).log10())
    }
}

/// `photo.roundtrip.png` for `photo.jpg`, and `clip.roundtrip.mp4` for `clip.mp4`.
fn default_output(input: &Path, extent: Extent) -> Result<PathBuf> {
    let extension = match Format::of(input) {
        format if format.is_array() => "npy",
        _ if extent.total() == 1 => "png",
        Format::Video("webm") => "webm",
        Format::Video(_) => "mp4",
        _ => "gif",
    };
    // A folder may be given as `.`, which has no name to add to.
    let named = if input.is_dir() { input.canonicalize()? } else { input.with_extension("") };
    Ok(named.with_added_extension(format!("roundtrip.{extension}")))
}

fn side_by_side(left: &Array, right: &Array) -> Result<Array> {
    let width = left.shape().width;
    let rows = left.values().chunks(width).zip(right.values().chunks(width));
    let values = rows.flat_map(|(left, right)| left.iter().chain(right)).copied().collect();
    Ok(Array::new(Shape { width: 2 * width, ..left.shape() }, values)?)
}

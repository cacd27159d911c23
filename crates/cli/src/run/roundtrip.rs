//! `roundtrip`: pixels through both halves of a VAE, and how much they changed.

use std::{
    cell::RefCell,
    collections::VecDeque,
    path::{Path, PathBuf},
};

use anyhow::Result;
use splashdown_models::{Array, Shape};

use super::encode;
use super::vae::{self, VaeFlags};
use crate::media::{Extent, Format, files, pixels};
use crate::{Outcome, terminal};

/// Encode and decode again: write the result beside the original, and print the PSNR
#[derive(clap::Args)]
#[command(after_help = "Example:\n  splashdown roundtrip vae/ photo.jpg")]
pub struct Args {
    /// The VAE's checkpoint: a folder, a file or a URL
    model: String,
    /// A picture, a video, a .npy file or a folder of frames
    input: PathBuf,
    /// Where the original goes, with the result on its right; a .npy file gets the result alone
    /// [default: NAME.roundtrip.png or the like, beside the input]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    vae: VaeFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let checkpoint = args.vae.open(&args.model)?;
    let vae = args.vae.load(&checkpoint)?;
    let original = vae.suit(pixels::read(&args.input, vae.pixels())?);
    let vae = args.vae.only_for(&original, &checkpoint, vae)?;
    let extent = original.extent;
    let output = args.output.clone().map_or_else(|| beside(&args.input, extent), Ok)?;
    files::refuse_inputs(&output, [&args.input, Path::new(&args.model)])?;
    encode::padding(&vae, extent).into_iter().for_each(terminal::note);

    // The few frames that have gone in and not yet come out.
    let inside = RefCell::new(VecDeque::new());
    let original = original.map(extent, |frame| {
        inside.borrow_mut().push_back(frame.clone());
        Ok(frame)
    });
    let (is_alone, mut squared_error) = (Format::of(&output) == Format::Npy, 0.0);
    let shown = if is_alone { extent } else { Extent { width: 2 * extent.width, ..extent } };
    let compared = vae.decode(vae.encode(original)?, extent)?.map(shown, |after| {
        let before = inside.borrow_mut().pop_front().expect("what comes out has gone in");
        let error =
            |(before, after): (&f32, &f32)| f64::from(before - after.clamp(-1.0, 1.0)).powi(2);
        squared_error += before.values().iter().zip(after.values()).map(error).sum::<f64>();
        if is_alone { Ok(after) } else { side_by_side(&before, &after) }
    });
    pixels::write(vae::with_progress("reconstructing", compared), &output, Some(1))?;

    let mean = squared_error / extent.dims().iter().product::<usize>() as f64;
    // The peak is the range of [-1, 1].
    let psnr = 10.0 * (2.0 * 2.0 / mean).log10();
    terminal::note(format_args!("wrote {}: {extent}", output.display()));
    terminal::print(|out| writeln!(out, "PSNR {psnr:.2} dB"))?;
    vae.print_profile();
    Ok(Outcome::Done)
}

/// `photo.roundtrip.png` for `photo.jpg`, and `clip.roundtrip.mp4` for `clip.mp4`.
fn beside(input: &Path, extent: Extent) -> Result<PathBuf> {
    let extension = match Format::of(input) {
        format if format.is_array() => "npy",
        _ if extent.total() == 1 => "png",
        Format::Video("webm") => "webm",
        Format::Video(_) => "mp4",
        _ => "gif",
    };
    // A folder may be named as `.`.
    let named = if input.is_dir() { input.canonicalize()? } else { input.with_extension("") };
    Ok(named.with_added_extension(format!("roundtrip.{extension}")))
}

fn side_by_side(left: &Array, right: &Array) -> Result<Array> {
    let width = left.shape().width;
    let rows = left.values().chunks(width).zip(right.values().chunks(width));
    let values = rows.flat_map(|(left, right)| left.iter().chain(right)).copied().collect();
    Ok(Array::new(Shape { width: 2 * width, ..left.shape() }, values)?)
}

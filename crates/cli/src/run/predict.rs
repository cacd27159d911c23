//! `predict`: one forward pass of a UNet.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use splashdown_models::{Array, Denoiser};

use super::flags::{self, UnetFlags};
use crate::media::{Extent, Stream, arrays, files, pixels};
use crate::{Outcome, terminal};

/// Run one forward pass of a UNet
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  splashdown predict unet/ --x x.npy --t t.npy --labels 7 -o out.npy"
)]
pub struct Args {
    /// The UNet's checkpoint: a folder, a file or a URL
    model: String,
    /// The noisy pictures: a .npy file of N,C,H,W, or a picture
    #[arg(long, value_name = "FILE")]
    x: PathBuf,
    /// The time of each picture as a .npy file, or one number for all
    #[arg(long, value_name = "FILE", allow_negative_numbers = true)]
    t: PathBuf,
    /// The class of each picture as a .npy file, or one number for all [default: the null class]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The .npy file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    unet: UnetFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let inputs = [&args.x, &args.t, Path::new(&args.model)].into_iter();
    files::refuse_inputs(&args.output, inputs.chain(args.labels.as_deref()))?;
    let model = args.unet.load(&args.model)?;
    let (noisy, times) = (read_pictures(&args.x, &model)?, numbers(&args.t)?);
    let labels = args.labels.as_deref().map_or(Ok(Vec::new()), labels)?;
    let extent = Extent::pictures(noisy.shape());
    let predicted = Stream::in_chunks(extent, || Ok(model.predict(&noisy, &times, &labels)?));
    pixels::write(predicted, &args.output, None)?;
    terminal::note(format_args!("wrote {}: {extent}", args.output.display()));
    flags::print_profile(model.profile());
    Ok(Outcome::Done)
}

/// All the pictures of a file, as `model` takes them.
pub fn read_pictures(path: &Path, model: &Denoiser) -> Result<Array> {
    let wanted = arrays::Wanted { what: "pictures", channels: model.channels(), is_video: false };
    let mut pictures = pixels::read(path, wanted)?;
    pictures.take(pictures.extent.total())
}

/// The list in a file, or the one number that stands in place of a file's name.
fn numbers(path: &Path) -> Result<Vec<f32>> {
    if let Some(Ok(number)) = path.to_str().map(str::parse) {
        return Ok(vec![number]);
    }
    let file = arrays::open(path)?;
    let read = || {
        let leaf = arrays::choose(&file, &["t", "labels"])?;
        let shape = leaf.shape().unwrap_or_default();
        let is_list = leaf.elements() > 0 && shape.iter().filter(|&&side| side > 1).count() <= 1;
        ensure!(is_list, "expected a number for each picture, not the shape {shape:?}");
        Ok(leaf.read_f32()?)
    };
    read().with_context(|| path.display().to_string())
}

fn labels(path: &Path) -> Result<Vec<usize>> {
    let label = |number: f32| {
        let is_label = number >= 0.0 && number.fract() == 0.0;
        ensure!(is_label, "{}: {number} is not the number of a class", path.display());
        Ok(number as usize)
    };
    numbers(path)?.into_iter().map(label).collect()
}

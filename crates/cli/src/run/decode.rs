//! `decode`: latents to pixels.

use std::{
    collections::BTreeSet,
    num::NonZero,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use splashdown_models::Normalization;

use super::vae::{self, Vae, VaeFlags};
use super::{batch::Batch, flags};
use crate::media::latents::{self, Latents};
use crate::media::{Extent, Format, Stream, files, pixels};
use crate::{Outcome, terminal};

/// Turn latents into pictures or videos with a VAE
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown decode vae/ latent.pt -o photo.png --normalize flux
  splashdown decode wan/ latent.npy -o clip.mp4")]
pub struct Args {
    /// The VAE's checkpoint: a folder, a file or a URL
    model: String,
    /// A .npy, .safetensors, .pt or .latent file, or a folder of them
    input: PathBuf,
    /// A .png, .jpg, .gif, .mp4, .webm or .npy file, or a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Undo a pipeline's shift and scale first [default: what `encode` noted in the file]
    #[arg(long, value_name = "NAME", value_parser = flags::one_of(Normalization::ALL, Normalization::name))]
    normalize: Option<Normalization>,
    /// Trim to this size, which also shapes FLUX's packed latents [default: what `encode` was given]
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = flags::size)]
    size: Option<[usize; 2]>,
    /// Trim to this many frames [default: what `encode` was given]
    #[arg(long, value_name = "N")]
    frames: Option<NonZero<usize>>,
    /// Frames a second [default: what `encode` was given, or 16]
    #[arg(long, value_parser = flags::above_zero)]
    fps: Option<f64>,
    /// The array to decode, in a file of several
    #[arg(long, value_name = "NAME")]
    leaf: Option<String>,
    /// What each file of an input folder becomes [default: png, or frames with the video VAE]
    #[arg(long, value_parser = ["png", "jpg", "gif", "mp4", "webm", "npy", "frames"])]
    format: Option<String>,
    /// Do again what is in the output folder already
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    vae: VaeFlags,
}

/// One file, checked and ready to decode.
struct Job {
    latents: Stream<'static>,
    normalization: Option<Normalization>,
    trimmed: Extent,
    /// What the user should know about how the file was taken.
    remarks: Vec<String>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let Args { input, output, .. } = args;
    let checkpoint = args.vae.open(&args.model)?;
    let vae = args.vae.load(&checkpoint)?;
    vae.check(args.normalize)?;
    ensure!(args.frames.is_none() || vae.is_video(), "--frames is for the video VAE");
    if input.is_dir() {
        return run_batch(args, &vae);
    }
    ensure!(args.format.is_none(), "--format is for a folder of latents; here -o gives the format");
    files::refuse_inputs(output, [input, Path::new(&args.model)])?;
    let job = Job::read(args, &vae, input)?;
    let vae = args.vae.only_for(&job.latents, &checkpoint, vae)?;
    job.remarks.iter().for_each(terminal::note);
    let trimmed = job.trimmed;
    pixels::write(vae::with_progress("decoding", job.decode(&vae)?), output, None)?;
    terminal::note(format_args!("wrote {}: {trimmed}", output.display()));
    vae.print_profile();
    Ok(Outcome::Done)
}

fn run_batch(args: &Args, vae: &Vae) -> Result<Outcome> {
    let Args { input, output, .. } = args;
    let is_folder = Format::of(output) == Format::Folder;
    ensure!(is_folder, "{}: a folder of latents is decoded into a folder", output.display());
    let format = args.format.as_deref().unwrap_or(if vae.is_video() { "frames" } else { "png" });
    let extension = (format != "frames").then_some(format);
    let is_input = |path: &Path| Format::of(path).is_array();
    let mut remarks = BTreeSet::new();
    let batch = Batch::plan(input, output, &is_input, extension, args.force)?;
    let outcome = batch.run("decoding", |input, output| {
        let job = Job::read(args, vae, input)?;
        remarks.extend(job.remarks.iter().cloned());
        let pixels = job.decode(vae)?;
        if extension.is_some() {
            return pixels::write(pixels, output, None);
        }
        // It is a folder even if its name has a dot in it, and it is there only with `--force`.
        if args.force && output.is_dir() {
            pixels::remove_frames(output)?;
        }
        pixels::write_frames(pixels, output)
    })?;
    remarks.iter().for_each(terminal::note);
    vae.print_profile();
    Ok(outcome)
}

impl Job {
    fn read(args: &Args, vae: &Vae, path: &Path) -> Result<Self> {
        let grid = args.size.map(|[height, width]| {
            let latents = vae.latents_for(Extent::pictures([1, 1, height, width].into()));
            [latents.height, latents.width]
        });
        let latents = latents::read(path, vae.latents(), args.leaf.as_deref(), grid)?;
        Self::new(args, vae, latents).with_context(|| path.display().to_string())
    }

    fn new(args: &Args, vae: &Vae, latents: Latents) -> Result<Self> {
        let Latents { stream, provenance, was_packed } = latents;
        let noted = provenance.normalization.as_deref().map(str::parse).transpose()?;
        if let Some((given, noted)) = args.normalize.zip(noted).filter(|(a, b)| a != b) {
            bail!("these latents were normalised for {noted}, not for {given}");
        }
        let normalization = args.normalize.or(noted);
        vae.check(normalization)?;

        let rate = args.fps.or(stream.rate);
        let latents = vae.suit(stream).at_rate(rate);
        let whole = vae.pixels_for(latents.extent);
        let or_whole = |noted: Option<NonZero<usize>>, whole| noted.map_or(whole, NonZero::get);
        let [height, width] = args.size.unwrap_or([
            or_whole(provenance.height, whole.height),
            or_whole(provenance.width, whole.width),
        ]);
        let frames = whole.frames.map(|all| or_whole(args.frames.or(provenance.frames), all));
        let trimmed = Extent { frames, height, width, ..whole };
        let fits = frames <= whole.frames && height <= whole.height && width <= whole.width;
        ensure!(fits, "these latents make {whole}, which cannot be trimmed to {trimmed}");

        let mut remarks = vec![match (normalization, args.normalize) {
            (Some(name), Some(_)) => format!("undid the {name} normalisation"),
            (Some(name), None) => format!("undid the {name} normalisation, which the file records"),
            (None, _) => "took the latents as raw; --normalize undoes a normalisation".into(),
        }];
        if was_packed {
            let square = if args.size.is_none() { " as a square; --size shapes them" } else { "" };
            remarks.push(format!("unpacked FLUX's tokens{square}"));
        }
        Ok(Self { latents, normalization, trimmed, remarks })
    }

    fn decode(self, vae: &Vae) -> Result<Stream<'_>> {
        let (extent, normalization) = (self.latents.extent, self.normalization);
        let raw = self.latents.map(extent, move |mut frame| {
            normalization.map_or(Ok(()), |normalization| normalization.undo(&mut frame))?;
            Ok(frame)
        });
        vae.decode(raw, self.trimmed)
    }
}

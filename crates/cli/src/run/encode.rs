//! `encode`: pixels to latents.

use std::{
    fmt::Display,
    num::NonZero,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use splashdown_checkpoint::internal::check_apart;
use splashdown_models::Normalization;

use super::vae::{self, Vae, VaeFlags};
use super::{batch::Batch, flags};
use crate::media::{Extent, Format, Provenance, Stream, arrays, files, latents, pixels};
use crate::{Outcome, interrupt, terminal};

/// Turn pictures or videos into latents with a VAE
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown encode vae/ photo.jpg -o photo.npy --normalize flux
  splashdown encode vae/ photos/ -o latents/")]
pub struct Args {
    /// The VAE's checkpoint: a folder, a file or a URL
    model: String,
    /// A picture, a video, a .npy file, a folder of frames, or a folder of any of these
    input: PathBuf,
    /// A .npy, .safetensors or .latent file; or a folder, for a file from each of the input's
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Apply a pipeline's shift and scale
    #[arg(long, value_name = "NAME", value_parser = flags::one_of(Normalization::ALL, Normalization::name))]
    normalize: Option<Normalization>,
    /// The kind of the files in an output folder [default: npy]
    #[arg(long, value_parser = ["npy", "safetensors", "latent"])]
    format: Option<String>,
    /// Do again what is in the output folder already
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    vae: VaeFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let Args { input, output, .. } = args;
    let checkpoint = args.vae.open(&args.model)?;
    let vae = args.vae.load(&checkpoint)?;
    vae.check(args.normalize)?;
    if Format::of(output) == Format::Folder {
        return run_batch(args, &vae);
    }
    ensure!(args.format.is_none(), "--format is for an output folder; here -o gives the format");
    files::refuse_inputs(output, [input, Path::new(&args.model)])?;
    // Of all that a model's command writes, only this could be a file of the model's weights.
    if Format::of(output) == Format::Safetensors && output.exists() {
        check_apart(&output.to_string_lossy(), &checkpoint)?;
    }
    let pixels = vae.suit(pixels::read(input, vae.pixels())?);
    let vae = args.vae.only_for(&pixels, &checkpoint, vae)?;
    if let Some(padding) = padding(&vae, pixels.extent) {
        terminal::note(format_args!("{padding}; `decode` will trim that off"));
    }
    let (dims, form) = (vae.latents_for(pixels.extent).dims(), form(args.normalize));
    encode(args, &vae, pixels, output, |latents| vae::with_progress("encoding", latents))?;
    terminal::note(format_args!("wrote {}: latents of shape {dims:?}, {form}", output.display()));
    vae.print_profile();
    Ok(Outcome::Done)
}

fn run_batch(args: &Args, vae: &Vae) -> Result<Outcome> {
    let is_input = |path: &Path| match Format::of(path) {
        Format::Folder => vae.is_video() && is_clip(path),
        format => format.is_picture() || format.is_moving() || format == Format::Npy,
    };
    let extension = args.format.as_deref().unwrap_or("npy");
    let batch = Batch::plan(&args.input, &args.output, &is_input, Some(extension), args.force)?;
    // Latents on two scales in one folder would spoil whatever is trained on them. Each is looked
    // at, since a `--force` that was stopped leaves some of each.
    let (wanted, mut padded) = (form(args.normalize), 0);
    for done in &batch.done_before {
        let noted = Provenance::read(done, &arrays::open(done)?);
        let done = done.display();
        let found = form(noted.with_context(|| done.to_string())?.normalization);
        ensure!(!interrupt::requested(), "interrupted");
        ensure!(found == wanted, "{done} is {found}, not {wanted}; --force does them all again");
    }
    let outcome = batch.run("encoding", |input, output| {
        let pixels = vae.suit(pixels::read(input, vae.pixels())?);
        let is_padded = padding(vae, pixels.extent).is_some();
        encode(args, vae, pixels, output, |latents| latents)?;
        padded += usize::from(is_padded);
        Ok(())
    })?;
    if padded > 0 {
        terminal::note(format_args!("padded {padded} of them, which `decode` will trim"));
    }
    terminal::note(format_args!("the latents are {wanted}"));
    vae.print_profile();
    Ok(outcome)
}

fn form(normalization: Option<impl Display>) -> String {
    normalization.map_or("raw".into(), |name| format!("normalised for {name}"))
}

/// Whether a folder holds frames, and no other input.
fn is_clip(folder: &Path) -> bool {
    let formats: Vec<_> = files::list(folder).iter().flatten().map(|at| Format::of(at)).collect();
    formats.iter().any(|format| format.is_picture())
        && formats.iter().all(|format| format.is_picture() || *format == Format::Unknown)
}

/// How pixels of this size are padded, in words, if they are.
pub fn padding(vae: &Vae, pixels: Extent) -> Option<String> {
    let padded = vae.pixels_for(vae.latents_for(pixels));
    let text = || match padded.frames == pixels.frames {
        true => format!("padded {pixels} to {}x{}", padded.width, padded.height),
        false => format!("padded {pixels} to {padded}"),
    };
    (padded != pixels).then(text)
}

fn encode(
    args: &Args,
    vae: &Vae,
    pixels: Stream,
    output: &Path,
    watch: fn(Stream) -> Stream,
) -> Result<()> {
    let (original, extent) = (pixels.extent, vae.latents_for(pixels.extent));
    let if_padded = |side: fn(Extent) -> usize| {
        NonZero::new(side(original)).filter(|_| side(original) != side(vae.pixels_for(extent)))
    };
    let provenance = Provenance {
        frames: if_padded(Extent::length),
        height: if_padded(|extent| extent.height),
        width: if_padded(|extent| extent.width),
        fps: pixels.rate,
        normalization: args.normalize.map(|normalization| normalization.to_string()),
    };
    let latents = vae.encode(pixels)?.map(extent, |mut frame| {
        args.normalize.map_or(Ok(()), |normalization| normalization.apply(&mut frame))?;
        Ok(frame)
    });
    latents::write(watch(latents), output, &provenance)
}

//! `decode`: latents to pixels.

use std::{num::NonZero, path::PathBuf};

use anyhow::Result;
use splashdown_pipelines::{Decoding, FolderOptions, Normalize};

use super::Outcome;
use super::flags::running::{self, VaeFlags};

/// Turn latents into pictures or videos with a VAE
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown decode vae/ latent.pt -o photo.png --normalize flux
  splashdown decode wan/ latent.npy -o clip.mp4")]
pub struct Args {
    /// The VAE's checkpoint: a folder, a file or a URL
    pub model: String,
    /// A .npy, .safetensors, .pt or .latent file, a folder of them, or a shard of a data set
    input: PathBuf,
    /// A .png, .jpg, .gif, .mp4, .webm or .npy file, or a folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Undo a pipeline's shift and scale first [default: what `encode` noted in the file]
    #[arg(long, value_name = "NAME", value_parser = running::normalize())]
    normalize: Option<Normalize>,
    /// Trim to this size, which also shapes FLUX's packed latents [default: what `encode` was given]
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = running::size)]
    size: Option<[usize; 2]>,
    /// Trim to this many frames [default: what `encode` was given]
    #[arg(long, value_name = "N")]
    frames: Option<NonZero<usize>>,
    /// Frames a second [default: what `encode` was given, or 16]
    #[arg(long, value_parser = running::above_zero)]
    fps: Option<f64>,
    /// The array to decode, in a file of several
    #[arg(long, value_name = "NAME")]
    leaf: Option<String>,
    /// Decode although the latents record another encoder than this VAE's
    #[arg(long)]
    any_vae: bool,
    /// Let the video VAE's pixels stray outside [-1, 1] in a .npy file, as the image VAE's do
    #[arg(long)]
    no_clamp: bool,
    /// What each file of an input folder becomes [default: png, or frames with the video VAE]
    #[arg(long, value_parser = ["png", "jpg", "gif", "mp4", "webm", "npy", "frames"])]
    format: Option<String>,
    /// Replace an output that exists; in a folder, do again what is there already
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    vae: VaeFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let vae = args.vae.load(&args.model)?.any_vae(args.any_vae);
    let mut decoding = Decoding::default();
    decoding.normalize = args.normalize;
    decoding.size = args.size;
    decoding.frames = args.frames;
    decoding.fps = args.fps;
    decoding.leaf = args.leaf.clone();
    decoding.unclamped = args.no_clamp;
    let folder = FolderOptions::new(args.format.as_deref(), args.force);
    Ok(vae.decode_files(&args.input, &args.output, &decoding, folder)?.into())
}

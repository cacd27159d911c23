//! `encode`: pixels to latents.

use std::path::PathBuf;

use anyhow::Result;
use splashdown_models::Posterior;
use splashdown_pipelines::{Encoding, FolderOptions, Normalize};

use super::Outcome;
use super::flags::running::{self, VaeFlags};

/// Turn pictures or videos into latents with a VAE
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown encode vae/ photo.jpg -o photo.npy --normalize flux
  splashdown encode vae/ photos/ -o latents/")]
pub struct Args {
    /// The VAE's checkpoint: a folder, a file or a URL
    pub model: String,
    /// A picture, a video, a .npy file, a folder of frames, or a folder of any of these
    input: PathBuf,
    /// A .npy, .safetensors or .latent file; or a folder, for a file from each of the input's
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Apply a pipeline's shift and scale; auto takes the model's own
    #[arg(long, value_name = "NAME", value_parser = running::normalize())]
    normalize: Option<Normalize>,
    /// What to take of the posterior; moments are the mean, then the deviation, along the channels
    #[arg(long, default_value = "mean", value_parser = running::one_of(Posterior::ALL, Posterior::name))]
    posterior: Posterior,
    /// With the input, this decides a sample of the posterior
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The kind of the files in an output folder [default: npy]
    #[arg(long, value_parser = ["npy", "safetensors", "latent"])]
    format: Option<String>,
    /// Replace an output that exists; in a folder, do again what is there already
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    vae: VaeFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let vae = args.vae.load(&args.model)?;
    let mut encoding = Encoding::default();
    encoding.normalize = args.normalize;
    encoding.posterior = args.posterior;
    encoding.seed = args.seed;
    let folder = FolderOptions::new(args.format.as_deref(), args.force);
    Ok(vae.encode_files(&args.input, &args.output, encoding, folder)?.into())
}

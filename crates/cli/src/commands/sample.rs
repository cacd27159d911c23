//! `sample`: pictures drawn by a UNet.

use std::{num::NonZero, path::PathBuf};

use anyhow::Result;
use splashdown_models::{Sampler, Sampling};
use splashdown_pipelines::Normalize;

use super::Outcome;
use super::flags::running::{self, Layout, UnetFlags, without_heading};

/// Draw pictures with a UNet
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown sample run/ --class sneaker -o sneakers.png
  splashdown sample run/ --vae vae/ --class sneaker -o sneakers.png
  splashdown sample hf://google/ddpm-cifar10-32 -o cifar.png")]
#[command(mut_arg("guidance", without_heading))]
#[command(mut_arg("size", |size| without_heading(size).value_name("WIDTHxHEIGHT")))]
pub struct Args {
    /// The UNet's checkpoint, or a training run: a folder, a file or a URL
    pub model: String,
    /// A .png or .jpg file for a grid, a folder for separate files, or a .npy file
    /// [default: samples.png, or samples-2.png and so on if that is taken]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Replace an output that exists
    #[arg(long)]
    force: bool,
    /// How many pictures
    #[arg(long, value_name = "N", default_value = "16", conflicts_with = "noise")]
    count: NonZero<usize>,
    /// Classes by name or number, which the pictures take in turn [default: all]
    #[arg(long, value_name = "CLASS,...", allow_negative_numbers = true)]
    class: Vec<String>,
    /// How to step from noise to a picture [default: ddpm if guided, ddim if not, euler for flow]
    #[arg(long, value_parser = running::one_of(Sampler::ALL, Sampler::name))]
    sampler: Option<Sampler>,
    /// Steps to take [default: 50; 25 for dpm++ and euler; every timestep with --sampler ddpm]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The same seed gives the same pictures
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Start from the noise in this .npy file, which also sets the count and the size
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    noise: Option<PathBuf>,
    /// Pictures in each row of a grid [default: about a square]
    #[arg(long, value_name = "N")]
    columns: Option<NonZero<usize>>,
    /// The VAE that decodes the samples of a UNet that draws latents
    #[arg(long, value_name = "CHECKPOINT")]
    pub vae: Option<String>,
    /// The shift and scale to undo before decoding, for a UNet that `train` did not make
    /// [default: auto]
    #[arg(long, value_name = "NAME", value_parser = running::normalize(), requires = "vae")]
    normalize: Option<Normalize>,
    /// Decode although the latents record another encoder than this VAE's
    #[arg(long, requires = "vae")]
    any_vae: bool,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    unet: UnetFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let mut unet = args.unet.load(&args.model)?.channels_last(args.layout.channels_last);
    if let Some(vae) = &args.vae {
        let vae = args.unet.load_vae(vae)?.any_vae(args.any_vae);
        unet = unet.with_vae(vae, args.normalize)?;
    }
    let model = unet.model();
    let mut sampling = Sampling::default();
    sampling.count = args.count.get();
    for list in &args.class {
        // The list is first tried as one name, since a class's own name may hold commas.
        let names = if model.class(list).is_ok() {
            vec![&**list]
        } else {
            list.split(',').map(str::trim).collect()
        };
        for name in names {
            sampling.classes.push(model.class(name)?);
        }
    }
    sampling.guidance =
        args.unet.settings.0.get("guidance").map(|scale| scale.parse()).transpose()?;
    sampling.seed = args.seed;
    sampling.sampler = args.sampler;
    sampling.steps = args.steps;
    let noise = args.noise.as_deref();
    let columns = args.columns.map(NonZero::get);
    unet.force(args.force).sample_to_file(sampling, noise, args.output.as_deref(), columns)?;
    Ok(Outcome::Done)
}

//! `predict`: one forward pass of a UNet.

use std::path::PathBuf;

use anyhow::Result;
use splashdown_pipelines::Predicting;

use super::Outcome;
use super::flags::running::{Layout, UnetFlags};

/// Run one forward pass of a UNet
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  splashdown predict unet/ --x x.npy --t t.npy --labels 7 -o out.npy"
)]
pub struct Args {
    /// The UNet's checkpoint: a folder, a file or a URL
    pub model: String,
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
    /// Replace an output that exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    unet: UnetFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let inputs = Predicting { noisy: &args.x, times: &args.t, labels: args.labels.as_deref() };
    let unet = args.unet.load(&args.model)?.channels_last(args.layout.channels_last);
    unet.force(args.force).predict_to_file(inputs, &args.output)?;
    Ok(Outcome::Done)
}

//! `roundtrip`: pixels through both halves of a VAE, and how much they changed.

use std::path::PathBuf;

use anyhow::Result;

use super::Outcome;
use super::flags::running::VaeFlags;
use crate::ui::terminal;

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
    /// Replace an output that exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    vae: VaeFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let vae = args.vae.load(&args.model)?;
    let psnr = vae.roundtrip(&args.input, args.output.as_deref(), args.force)?;
    terminal::print(|out| writeln!(out, "PSNR {psnr:.2} dB"))?;
    Ok(Outcome::Done)
}

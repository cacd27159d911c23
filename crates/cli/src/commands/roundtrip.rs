//! `roundtrip`: pixels through both halves of a VAE, and how much they changed.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use splashdown_pipelines::{Fidelity, Measured};

use super::Outcome;
use super::flags::running::VaeFlags;
use crate::ui::table::{Align, Table};
use crate::ui::{json, terminal};

/// Encode and decode again: write the result beside the original, and print the PSNR
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown roundtrip vae/ photo.jpg
  splashdown roundtrip vae/ photos/ -o compared/ --json")]
pub struct Args {
    /// The VAE's checkpoint: a folder, a file or a URL
    pub model: String,
    /// A picture, a video, a .npy file, a folder of frames, or a folder of any of these
    input: PathBuf,
    /// Where the original goes, with the result on its right; a .npy file gets the result alone
    /// [default: NAME.roundtrip.png or the like, beside the input]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Replace an output that exists
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    vae: VaeFlags,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let vae = args.vae.load(&args.model)?;
    let fidelity = vae.roundtrip(&args.input, args.output.as_deref(), args.force)?;
    if args.json {
        print_json(&fidelity)?;
    } else {
        print_text(&fidelity)?;
    }
    Ok(if fidelity.failed > 0 { Outcome::Findings } else { Outcome::Done })
}

fn print_json(fidelity: &Fidelity) -> std::io::Result<()> {
    let describe = |picture: &Measured| {
        let file = picture.file.to_string_lossy();
        json!({"file": file, "index": picture.index, "psnr": json::float(picture.psnr())})
    };
    json::print(&json!({
        "psnr": json::float(fidelity.psnr()),
        "pooled_psnr": json::float(fidelity.pooled_psnr()),
        "pictures": fidelity.pictures.iter().map(describe).collect::<Vec<_>>(),
        "failed": fidelity.failed,
    }))
}

fn print_text(fidelity: &Fidelity) -> std::io::Result<()> {
    let pictures = &fidelity.pictures;
    let mean = fidelity.psnr();
    match pictures.len() {
        0 => return Ok(()),
        1 => return terminal::print(|out| writeln!(out, "PSNR {mean:.2} dB")),
        _ => {}
    }
    let mut table = Table::new([("picture", Align::Left), ("dB", Align::Right)]);
    for of_file in pictures.chunk_by(|a, b| a.file == b.file) {
        for picture in of_file {
            let file = picture.file.display();
            let name = match of_file.len() {
                1 => file.to_string(),
                _ => format!("{file}[{}]", picture.index),
            };
            table.push([name, format!("{:.2}", picture.psnr())]);
        }
    }
    let count = pictures.len();
    let pooled = fidelity.pooled_psnr();
    terminal::print(|out| {
        table.print(out)?;
        writeln!(
            out,
            "PSNR {mean:.2} dB, the mean of {count}; {pooled:.2} dB with the errors pooled"
        )
    })
}

//! `convert`: a checkpoint in another format.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use splashdown_checkpoint::write;

use crate::selection::Selection;
use crate::units::Totals;
use crate::{Outcome, progress, terminal};

/// Write a checkpoint in another format
#[derive(clap::Args)]
#[command(after_help = "Example:\n  splashdown convert run/checkpoints model.safetensors")]
pub struct Args {
    /// The checkpoint to read: a folder, a file or a URL
    source: String,
    /// The .safetensors file to write
    destination: PathBuf,
    /// Replace the destination if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let destination = &args.destination;
    let is_safetensors = destination.extension().is_some_and(|end| end == "safetensors");
    ensure!(is_safetensors, "{}: the name must end in .safetensors", destination.display());
    let checkpoint = args.selection.open(&args.source)?;
    progress::reading("converting", checkpoint.leaves(), |reader| {
        write::safetensors(&checkpoint, destination, args.force, reader)
    })?;
    let totals = Totals::of(checkpoint.leaves());
    terminal::note(format_args!("wrote {}: {totals}", destination.display()));
    Ok(Outcome::Done)
}

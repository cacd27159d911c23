//! `convert`: a checkpoint in another format, with other names, types or shapes.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use splashdown_array::parse::parse_size;
use splashdown_base::text;
use splashdown_checkpoint::arguments::WriteArgs;
use splashdown_checkpoint::rules::{LeftOut, Reshaped};
use splashdown_checkpoint::write::{Compression, Conversion, ConvertOptions, Cut};
use splashdown_checkpoint::{ErrorKind, Format, Reader};

use super::Outcome;
use super::flags::rules::{self, RuleFlags};
use super::flags::selection::Selection;
use crate::ui::table::{Align, Table};
use crate::ui::terminal::{BOLD, Safe, Styled};
use crate::ui::units::{self, Totals};
use crate::ui::{interrupt, terminal};

/// Outside a dry run, at most this many left-out leaves are named for each reason.
const NAMED: usize = 5;

/// Write a checkpoint in another format, and reshape it on the way
#[derive(clap::Args)]
#[command(after_help = "Examples:
  splashdown convert run/checkpoints hf --preset transformers --model qwen3-8b
  splashdown convert hf://Qwen/Qwen3-8B checkpoints --preset maxtext
  splashdown convert run/checkpoints model.safetensors --item params --dtype bfloat16
  splashdown convert model.safetensors gs://bucket/model --chunk-axis 0:8
  splashdown convert vae vae-for-diffusers --preset diffusers --normalize flux")]
pub struct Args {
    /// The checkpoint to read: a folder, a file or a URL
    pub(super) source: String,
    /// A .safetensors, .npz, .msgpack or .eqx file, or a folder; also on s3:// or gs://
    #[arg(required_unless_present = "output")]
    destination: Option<String>,
    /// The destination, as the other commands take it
    #[arg(short, long, value_name = "DESTINATION", conflicts_with = "destination")]
    output: Option<String>,
    /// Write the sound leaves of a damaged checkpoint, and list the others
    #[arg(long)]
    salvage: bool,
    #[command(flatten)]
    flags: ConvertFlags,
}

/// What to write, and how. `average` takes these too.
#[derive(clap::Args)]
pub struct ConvertFlags {
    /// The format [default: by the name's ending or the preset, or else orbax]
    #[arg(long, visible_alias = "format", value_name = "FORMAT", value_parser = format_parser())]
    to: Option<Format>,
    /// Check the result's names and shapes against this checkpoint first
    #[arg(long, value_name = "TARGET")]
    like: Option<String>,
    /// Print what would become of each leaf, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace the destination if it is a file or a checkpoint
    #[arg(long)]
    force: bool,
    /// The most data in one file of a safetensors folder [default: 5GB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_shard_size: Option<u64>,
    #[command(flatten)]
    orbax: OrbaxFlags,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    selection: Selection,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Orbax output")]
struct OrbaxFlags {
    /// The version of Zarr [default: 2]
    #[arg(long, value_name = "2|3", value_parser = clap::value_parser!(u8).range(2..=3))]
    zarr: Option<u8>,
    /// Give each array a folder instead of packing them into OCDBT
    #[arg(long)]
    no_ocdbt: bool,
    /// The most bytes in a chunk [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    chunk_size: Option<u64>,
    /// How to compress the chunks, which have checksums in any case [default: planes]
    #[arg(long, value_name = "planes|zstd|none")]
    compress: Option<Compression>,
    /// Cut an axis into equal parts, as the mesh that restores it will: 0:8, '*.kernel=-1:4'
    #[arg(long, value_name = "[GLOB=]AXIS:PARTS", allow_hyphen_values = true)]
    chunk_axis: Vec<Cut>,
    /// Write this step of a CheckpointManager's folder
    #[arg(long, value_name = "N")]
    as_step: Option<u64>,
}

/// Accepts the name of any format that can be written.
fn format_parser() -> impl TypedValueParser<Value = Format> {
    let names = PossibleValuesParser::new(splashdown_formats::writable_formats().map(Format::name));
    names.try_map(|name| Format::writable_called(&name))
}

impl ConvertFlags {
    pub fn options(&self, salvage: bool) -> Result<ConvertOptions> {
        let write = WriteArgs {
            to: self.to,
            force: self.force,
            max_shard_size: self.max_shard_size,
            zarr: self.orbax.zarr,
            ocdbt: !self.orbax.no_ocdbt,
            chunk_size: self.orbax.chunk_size,
            compress: self.orbax.compress,
            chunk_axis: self.orbax.chunk_axis.clone(),
        };
        let options = ConvertOptions::new()
            .open(self.selection.options().salvage(salvage))
            .rules(self.rules.rules()?)
            .into_step(self.orbax.as_step)
            .write(write.options());
        Ok(match &self.like {
            Some(like) => options.like(like),
            None => options,
        })
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let options = args.flags.options(args.salvage)?;
    let destination = args.destination.as_ref().or(args.output.as_ref()).expect("one is required");
    let conversion = Reader::reporting("looking for damage", &[], |reader| {
        Conversion::plan(&args.source, destination, &options, reader)
    })?;
    execute(&conversion, &args.flags, "converting")
}

/// Runs `conversion`, or prints its plan, and says what came of it. `label` names the progress bar.
pub fn execute(conversion: &Conversion, flags: &ConvertFlags, label: &str) -> Result<Outcome> {
    let result = conversion.result();
    let totals = Totals::of(result.checkpoint.leaves());
    conversion.warnings().iter().for_each(terminal::warn);
    conversion.damage().iter().for_each(terminal::warn);
    rules::print_notes(result);
    let left_out = match result.left_out.len() {
        0 => String::new(),
        count => format!("; left out {}", units::leaves(count)),
    };
    if flags.dry_run {
        terminal::print(|out| {
            print_plan(out, result)?;
            writeln!(out, "would write {}: {totals}{left_out}", Safe(conversion.destination()))
        })?;
    } else {
        result.left_out.chunk_by(|a, b| a.reason == b.reason).for_each(print_left_out);
        interrupt::watch();
        let leaves = result.checkpoint.leaves();
        Reader::reporting(label, leaves, |reader| conversion.run(reader))?;
        rules::print_overflows(result);
        terminal::note(format_args!("wrote {}: {totals}{left_out}", conversion.destination()));
    }
    let lost: Vec<_> = conversion.damage().iter().filter(|fault| fault.leaf().is_some()).collect();
    if lost.iter().any(|fault| fault.kind() == ErrorKind::Damaged) {
        return Ok(Outcome::Findings);
    }
    ensure!(lost.is_empty(), "left out {} that splashdown cannot read", units::leaves(lost.len()));
    Ok(Outcome::Done)
}

fn print_left_out(leaves: &[LeftOut]) {
    let names = text::shortened(leaves.iter().map(|leaf| leaf.name.clone()), NAMED).join(", ");
    let others = if leaves.len() > NAMED { ", which --dry-run lists" } else { "" };
    terminal::note(format_args!("left out, {}: {names}{others}", leaves[0].reason));
}

fn print_plan(out: &mut dyn Write, result: &Reshaped) -> io::Result<()> {
    let mut table =
        Table::new(["leaf", "type and shape", "from"].map(|title| (title, Align::Left)));
    for leaf in result.checkpoint.leaves() {
        let history = result.history(leaf.name()).cloned().unwrap_or_default();
        let sources = match &history.sources[..] {
            [] => "nothing: it is added".into(),
            [same] if same == leaf.name() => "itself".into(),
            sources => sources.join(" + "),
        };
        let from = [vec![sources], history.steps].concat().join(", ");
        table.push([leaf.name().to_owned(), units::describe(leaf), from]);
    }
    table.print(out)?;
    for leaves in result.left_out.chunk_by(|a, b| a.reason == b.reason) {
        writeln!(out, "{}", Styled(BOLD, format_args!("left out, {}", Safe(&leaves[0].reason))))?;
        leaves.iter().try_for_each(|leaf| writeln!(out, "    {}", Safe(&leaf.name)))?;
    }
    Ok(())
}

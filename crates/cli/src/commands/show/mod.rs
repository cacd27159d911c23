//! `show`: a leaf's values, or a slice of them, on the terminal or in a `.npy` file.

mod values;

use std::{
    io::Write,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result, bail, ensure};
use splashdown_array::parse::parse_slice;
use splashdown_checkpoint::{DType, Kind, Leaf, Reader};
use splashdown_formats::npy_header;

use super::Outcome;
use super::flags::selection::Selection;
use crate::ui::terminal::{self, BOLD, Safe, Styled};
use crate::ui::{interrupt, output, units};

/// Print a leaf's values, or save them as .npy
#[derive(clap::Args)]
#[command(after_help = "Example:\n  splashdown show run/checkpoints params.embed --slice 0:4,:8")]
pub struct Args {
    /// The checkpoint: a folder, a file or a URL
    pub(super) path: String,
    /// The leaf's name, unless there is only one
    leaf: Option<String>,
    /// The part to read, as in NumPy but without steps: 0:4,:8 or -1 or ...,3
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<String>,
    /// Save the values in this .npy file instead
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let checkpoint = args.selection.open(&args.path)?;
    let leaf = match (&args.leaf, checkpoint.leaves()) {
        (Some(name), _) => checkpoint.leaf(name)?,
        (None, [only]) => only,
        (None, _) => bail!("name a leaf; `splashdown ls` lists them"),
    };
    leaf.fault().map_or(Ok(()), Err)?;
    let name = Safe(leaf.name());
    let what = units::describe(leaf);
    let Some(shape) = leaf.shape() else {
        ensure!(args.slice.is_none() && args.output.is_none(), "`{name}` is {what}, not an array");
        terminal::print(|out| match leaf.kind() {
            Kind::String(text) => text.lines().try_for_each(|line| writeln!(out, "{}", Safe(line))),
            _ => writeln!(out, "{what}"),
        })?;
        return Ok(Outcome::Done);
    };
    let text = args.slice.as_deref();
    let (region, shape) = parse_slice(text.unwrap_or_default(), shape).context("bad --slice")?;
    let part = leaf.slice(&region)?;
    if let Some(file) = &args.output {
        output::check_free(file, &checkpoint, args.force)?;
        return save(&part, &shape, file, args.force).map(|()| Outcome::Done);
    }
    // A user who chose a slice wants to see all of it, so more values are shown before it is cut short.
    let values = values::text(&part, &shape, if text.is_some() { 10_000 } else { 1000 })?;
    let slice = text.map(|text| format!("[{}]", Safe(text))).unwrap_or_default();
    terminal::print(|out| writeln!(out, "{}{slice}  {what}\n{values}", Styled(BOLD, name)))?;
    Ok(Outcome::Done)
}

/// A dtype that NumPy lacks is saved as `float32` or `int8`, which hold each of its values exactly.
fn save(leaf: &Leaf, shape: &[usize], file: &Path, force: bool) -> Result<()> {
    let dtype = leaf.dtype().expect("a leaf with a shape has a dtype");
    let wider = if dtype.is_float() { DType::F32 } else { DType::I8 };
    let saved = if npy_header(dtype, &[]).is_ok() { dtype } else { wider };
    let widen = |bytes: &[u8]| {
        let mut values = vec![0.0; bytes.len() / dtype.size()];
        dtype.decode_f32(bytes, &mut values);
        match saved {
            DType::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>(),
            _ => values.iter().map(|&value| value as i8 as u8).collect(),
        }
    };
    interrupt::watch();
    output::write_file(file, force, |out| {
        out.write_all(&npy_header(saved, shape)?)?;
        let out = Mutex::new(out);
        let leaves = std::slice::from_ref(leaf);
        Ok(Reader::reporting("saving", leaves, |reader| {
            reader.in_order(leaves, |_, _, bytes| {
                let mut out = out.lock().expect("calls for one leaf never overlap");
                if saved == dtype {
                    Ok(out.write_all(bytes)?)
                } else {
                    Ok(out.write_all(&widen(bytes))?)
                }
            })
        })?)
    })?;
    let widened = format!(" as {saved}, since NumPy has no {dtype}; no value changed");
    let widened = if saved == dtype { "" } else { &widened };
    terminal::note(format_args!("wrote {}{widened}", file.display()));
    Ok(())
}

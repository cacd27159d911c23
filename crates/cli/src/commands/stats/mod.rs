//! `stats`: each leaf's range, mean, deviation and histogram.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use splashdown_checkpoint::{Checkpoint, Histogram, Leaf, Reader, Stats, stats};

use super::Outcome;
use super::flags::selection::Selection;
use crate::ui::table::{Align, Table};
use crate::ui::{json, output, page, terminal, units};

/// The most characters that a histogram takes in the terminal.
const BARS: usize = 16;

/// Give each leaf's range, mean, deviation, zeros, NaN, Inf and histogram
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  splashdown stats run/checkpoints --include params --html stats.html"
)]
pub struct Args {
    /// The checkpoint: a folder, a file or a URL
    pub(super) path: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write one self-contained page with a size map and the histograms
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Replace the page if it exists
    #[arg(long, requires = "html")]
    force: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let checkpoint = args.selection.open(&args.path)?;
    if let Some(file) = &args.html {
        output::check_free(file, &checkpoint, args.force)?;
    }
    checkpoint.check()?;
    let leaves = checkpoint.leaves();
    let all = Reader::reporting("reading", leaves, |reader| stats(leaves, reader))?;
    let arrays: Vec<_> = leaves.iter().zip(all).filter_map(|(leaf, s)| Some((leaf, s?))).collect();
    if let Some(file) = &args.html {
        write_page(file, args.force, &checkpoint, &arrays)?;
        terminal::note(format_args!("wrote {}", file.display()));
    }
    match (args.json, &args.html) {
        (true, _) => json::print(&Listing { leaves: json::Lazily(|| arrays.iter().map(entry)) })?,
        (false, None) if arrays.is_empty() => terminal::note("no leaf holds an array"),
        (false, None) => terminal::print(|out| print(out, &arrays))?,
        (false, Some(_)) => {}
    }
    Ok(Outcome::Done)
}

#[derive(Serialize)]
struct Listing<Leaves> {
    leaves: Leaves,
}

fn entry((leaf, stats): &(&Leaf, Stats)) -> Value {
    let Histogram { start, width, counts, .. } = &stats.histogram;
    let real = |value: f64| (stats.finite > 0).then(|| json::float(value));
    json!({
        "name": leaf.name(),
        "path": leaf.keys().iter().map(|key| key.text()).collect::<Vec<_>>(),
        "dtype": leaf.dtype().map(|dtype| dtype.name()),
        "shape": leaf.shape(),
        "bytes": leaf.bytes(),
        "count": leaf.elements(),
        "min": real(stats.min),
        "max": real(stats.max),
        "mean": real(stats.mean),
        "std": real(stats.std),
        "zeros": stats.zeros,
        "nan": stats.nan,
        "inf": stats.infinite,
        "histogram": {"start": start, "width": width, "counts": counts},
    })
}

fn write_page(
    file: &Path,
    force: bool,
    checkpoint: &Checkpoint,
    arrays: &[(&Leaf, Stats)],
) -> Result<()> {
    let [before, after] = page::around_data(include_str!("page.html"), include_str!("page.js"));
    let location = checkpoint.info().location.as_str();
    output::write_file(file, force, |out| {
        write!(out, r#"{before}{{"location":{},"leaves":["#, page::data(&location.into()))?;
        for (index, array) in arrays.iter().enumerate() {
            write!(out, "{}{}", if index == 0 { "" } else { "," }, page::data(&entry(array)))?;
        }
        Ok(write!(out, "]}}{after}")?)
    })
}

fn print(out: &mut dyn Write, arrays: &[(&Leaf, Stats)]) -> io::Result<()> {
    let (left, right) = (Align::Left, Align::Right);
    let mut table = Table::new([
        ("leaf", left),
        ("type", left),
        ("min", right),
        ("max", right),
        ("mean", right),
        ("std", right),
        ("zeros", right),
        ("NaN", right),
        ("Inf", right),
        ("histogram", left),
    ]);
    for (leaf, stats) in arrays {
        let real = |value| if stats.finite > 0 { units::real(value) } else { "-".into() };
        let [min, max, mean, std] = [stats.min, stats.max, stats.mean, stats.std].map(real);
        let [zeros, nan, infinite] = [stats.zeros, stats.nan, stats.infinite].map(units::count);
        let (name, bars) = (leaf.name().to_owned(), bars(&stats.histogram.counts));
        table.push([name, units::describe(leaf), min, max, mean, std, zeros, nan, infinite, bars]);
    }
    table.print(out)
}

/// A bar for each group of bins. Only an empty group is blank, so even one outlier can be seen.
fn bars(counts: &[u64]) -> String {
    let groups = counts.chunks(counts.len().div_ceil(BARS).max(1));
    let groups: Vec<u64> = groups.map(|group| group.iter().sum()).collect();
    let tallest = groups.iter().copied().max().unwrap_or(1);
    let bar = |&count: &u64| {
        [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(count * 8).div_ceil(tallest) as usize]
    };
    groups.iter().map(bar).collect()
}

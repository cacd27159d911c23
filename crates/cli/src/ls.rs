//! `ls`: the tree, with dtypes, shapes and sizes.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use splashdown_checkpoint::{Checkpoint, Key, Kind, Leaf, sha256};

use crate::selection::Selection;
use crate::terminal::{self, BAD, BOLD, BRANCH, DIM, Safe, Styled};
use crate::units::{self, Totals};
use crate::{Outcome, json, progress};

/// List the leaves as a tree, with dtypes, shapes and sizes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  splashdown ls run/checkpoints --include 'params.*' --depth 2")]
pub struct Args {
    /// The checkpoint: a folder, a file or a URL
    path: String,
    /// Print JSON, with every leaf
    #[arg(long)]
    json: bool,
    /// Read the data, and add each leaf's SHA-256
    #[arg(long)]
    digest: bool,
    /// Show only this many levels of the tree
    #[arg(long, value_name = "N", conflicts_with = "json")]
    depth: Option<usize>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let checkpoint = args.selection.open(&args.path)?;
    let leaves = checkpoint.leaves();
    let mut digests = vec![None; leaves.len()];
    if args.digest {
        checkpoint.check()?;
        digests = progress::reading("reading", leaves, |reader| sha256(leaves, reader))?;
    }
    if args.json {
        let entry = |(leaf, digest)| Entry::of(leaf, digest, args.digest);
        let leaves = leaves.iter().zip(digests).map(entry).collect::<Result<_>>()?;
        json::print(&Listing { leaves, data_absent: checkpoint.info().data_absent })?;
    } else {
        terminal::print(|out| print_tree(out, &checkpoint, &digests, args.depth))?;
    }
    warn_of_damage(&checkpoint);
    Ok(Outcome::Done)
}

/// Says what opening found wrong, for a command that carries on regardless.
pub fn warn_of_damage(checkpoint: &Checkpoint) {
    if checkpoint.info().data_absent {
        terminal::warn(
            "the data is absent: only metadata is here, and shapes are those of one shard",
        );
    } else if let Err(damage) = checkpoint.check() {
        terminal::warn(format_args!("{damage}\n`splashdown verify` lists all the damage"));
    }
}

#[derive(Serialize)]
struct Listing<'a> {
    leaves: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    data_absent: bool,
}

#[derive(Default, Serialize)]
struct Entry<'a> {
    path: Vec<Cow<'a, str>>,
    name: &'a str,
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    dtype: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shape: Option<&'a [usize]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard_shape: Option<&'a [usize]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chunk_shape: Option<&'a [usize]>,
    #[serde(skip_serializing_if = "Option::is_none", rename = "impl")]
    generator: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<String>,
}

impl<'a> Entry<'a> {
    fn of(leaf: &'a Leaf, sha256: Option<String>, with_value: bool) -> Result<Self> {
        let mut entry = Entry {
            path: leaf.path().iter().map(Key::text).collect(),
            name: leaf.name(),
            kind: leaf.kind().name(),
            dtype: leaf.dtype().map(|dtype| dtype.name()),
            shape: leaf.shape(),
            shard_shape: leaf.shard_shape(),
            chunk_shape: leaf.chunk_shape(),
            sha256,
            fault: leaf.fault().map(|fault| fault.cause().to_owned()),
            ..Entry::default()
        };
        match (leaf.kind(), leaf.dtype()) {
            (Kind::PrngKey(generator), _) => entry.generator = Some(generator),
            (Kind::Empty(container), _) => entry.container = Some(container.name()),
            (Kind::String(text), _) if with_value => entry.value = Some(text.as_str().into()),
            (Kind::Scalar, Some(dtype)) if with_value => {
                entry.value = Some(json::number(dtype.number(&leaf.read_bytes()?)));
            }
            _ => {}
        }
        Ok(entry)
    }
}

/// A line of the tree: a leaf, or a branch with the leaves below it.
struct Row {
    guides: String,
    label: String,
    leaves: std::ops::Range<usize>,
    is_leaf: bool,
}

/// Adds the rows for `leaves[range]`, which share their first `level` keys.
fn add_rows(
    rows: &mut Vec<Row>,
    leaves: &[Leaf],
    range: std::ops::Range<usize>,
    level: usize,
    indent: &str,
    depth: usize,
) {
    let mut start = range.start;
    for group in leaves[range.clone()].chunk_by(|a, b| a.path().get(level) == b.path().get(level)) {
        let (members, path) = (start..start + group.len(), group[0].path());
        start = members.end;
        // A chain without forks, such as `bias.value`, takes one line.
        let last = group[group.len() - 1].path();
        let shared = path.iter().zip(last).take_while(|(a, b)| a == b).count().min(depth);
        let keys: Vec<_> = path[level..shared].iter().map(Key::text).collect();
        let label = if path.is_empty() { "(the whole tree)".into() } else { keys.join(".") };
        let (here, below) =
            if start == range.end { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let (here, below) = if level == 0 { ("", "") } else { (here, below) };
        let (guides, is_leaf) = (format!("{indent}{here}"), shared == path.len());
        rows.push(Row { guides, label: Safe(label).to_string(), leaves: members.clone(), is_leaf });
        if !is_leaf && shared < depth {
            add_rows(rows, leaves, members, shared, &format!("{indent}{below}"), depth);
        }
    }
}

fn print_tree(
    out: &mut dyn Write,
    checkpoint: &Checkpoint,
    digests: &[Option<String>],
    depth: Option<usize>,
) -> io::Result<()> {
    let (leaves, mut rows) = (checkpoint.leaves(), Vec::new());
    if depth != Some(0) {
        add_rows(&mut rows, leaves, 0..leaves.len(), 0, "", depth.unwrap_or(usize::MAX));
    }
    let width = |row: &Row| row.guides.chars().count() + row.label.chars().count();
    let name_width = rows.iter().map(width).max().unwrap_or(0).min(60);
    let types: Vec<String> = leaves.iter().map(describe).collect();
    let arrays = leaves.iter().zip(&types).filter(|(leaf, _)| leaf.dtype().is_some());
    let type_width = arrays.map(|(_, text)| text.chars().count()).max().unwrap_or(0).min(60);

    for row in &rows {
        let (guides, gap) = (Styled(DIM, &row.guides), name_width.saturating_sub(width(row)) + 2);
        if !row.is_leaf {
            let totals = Styled(DIM, Totals::of(&leaves[row.leaves.clone()]));
            writeln!(out, "{guides}{}{:gap$}{totals}", Styled(BRANCH, &row.label), "")?;
            continue;
        }
        let (index, leaf) = (row.leaves.start, &leaves[row.leaves.start]);
        write!(out, "{guides}{}{:gap$}", row.label, "")?;
        match leaf.dtype() {
            Some(_) => {
                write!(out, "{:type_width$}  {:>9}", types[index], units::bytes(leaf.bytes()))?
            }
            None => write!(out, "{}", types[index])?,
        }
        if let Some(digest) = &digests[index] {
            write!(out, "  {}", Styled(DIM, digest))?;
        }
        if leaf.fault().is_some() && !checkpoint.info().data_absent {
            write!(out, "  {}", Styled(BAD, "unreadable"))?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", Styled(BOLD, Totals::of(leaves)))
}

/// What a leaf is, in a few words that are safe to print.
pub fn describe(leaf: &Leaf) -> String {
    const SHOWN: usize = 60;
    let data = match (leaf.dtype().zip(leaf.shape()), leaf.shard_shape()) {
        (Some((dtype, _)), _) if *leaf.kind() == Kind::Scalar => format!("{dtype} scalar"),
        (Some((dtype, shape)), _) => format!("{dtype} {shape:?}"),
        (None, Some(shard)) => format!("shard {shard:?}"),
        (None, None) => leaf.kind().name().to_owned(),
    };
    match leaf.kind() {
        Kind::PrngKey(generator) => format!("{data} key<{}>", Safe(generator)),
        Kind::String(text) if leaf.fault().is_none() => {
            let more = if text.chars().nth(SHOWN).is_some() { "…" } else { "" };
            format!("\"{}{more}\"", Safe(text.chars().take(SHOWN).collect::<String>()))
        }
        Kind::None => "None".into(),
        Kind::Empty(container) => format!("empty {}", container.name()),
        _ => data,
    }
}

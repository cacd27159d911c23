//! `ls`: the tree, with dtypes, shapes and sizes.

mod tree;

use std::{borrow::Cow, collections::HashMap};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use splashdown_checkpoint::{Kind, Leaf, Reader, sha256};

use super::Outcome;
use super::flags::selection::{Selection, warn_of_damage};
use crate::ui::{json, terminal};

/// List the leaves as a tree, with dtypes, shapes and sizes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  splashdown ls run/checkpoints --include 'params.*' --depth 2")]
pub struct Args {
    /// The checkpoint: a folder, a file or a URL
    pub(super) path: String,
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
    let mut digests = Vec::new();
    if args.digest {
        checkpoint.check()?;
        digests = Reader::reporting("reading", leaves, |reader| sha256(leaves, reader))?;
    }
    if args.json {
        // Whatever can fail comes before the first byte is printed.
        let mut values = HashMap::new();
        for (index, leaf) in leaves.iter().enumerate().filter(|_| args.digest) {
            values.extend(value_of(leaf)?.map(|value| (index, value)));
        }
        let entry = |(index, leaf)| {
            let sha256 = digests.get(index).and_then(Option::as_deref);
            Entry { sha256, value: values.get(&index), ..Entry::of(leaf) }
        };
        let leaves = json::Lazily(|| leaves.iter().enumerate().map(entry));
        json::print(&Listing { leaves, data_absent: checkpoint.info().data_absent })?;
    } else {
        terminal::print(|out| tree::print(out, &checkpoint, &digests, args.depth))?;
    }
    warn_of_damage(&checkpoint);
    Ok(Outcome::Done)
}

#[derive(Serialize)]
struct Listing<Leaves> {
    leaves: Leaves,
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
    value: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<String>,
}

impl<'a> Entry<'a> {
    fn of(leaf: &'a Leaf) -> Self {
        let mut entry = Entry {
            path: leaf.keys().iter().map(|key| key.text()).collect(),
            name: leaf.name(),
            kind: leaf.kind().name(),
            dtype: leaf.dtype().map(|dtype| dtype.name()),
            shape: leaf.shape(),
            shard_shape: leaf.shard_shape(),
            chunk_shape: leaf.chunk_shape(),
            fault: leaf.fault().map(|fault| fault.cause().to_owned()),
            ..Entry::default()
        };
        match leaf.kind() {
            Kind::PrngKey(generator) => entry.generator = Some(generator),
            Kind::Empty(container) => entry.container = Some(container.name()),
            _ => {}
        }
        entry
    }
}

fn value_of(leaf: &Leaf) -> Result<Option<Value>> {
    Ok(match (leaf.kind(), leaf.dtype()) {
        (Kind::String(text), _) => Some(text.as_str().into()),
        (Kind::Scalar, Some(dtype)) => Some(json::number(dtype.number(&leaf.read_bytes()?))),
        _ => None,
    })
}

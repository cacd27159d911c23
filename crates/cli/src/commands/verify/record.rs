//! The file in which `verify` records digests. It serves any copy, in any format.

use std::{collections::BTreeMap, fs, io::Write, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use splashdown_checkpoint::{Kind, Leaf, Verdict};

use super::Damage;
use splashdown_checkpoint::versioned;

use crate::ui::output;

/// Every later release must go on reading this one.
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    leaves: Vec<Entry>,
}

#[derive(Serialize, Deserialize, PartialEq)]
pub struct Entry {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dtype: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shape: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
    /// A string leaf's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value: Option<String>,
}

impl Entry {
    fn of((leaf, verdict): (&Leaf, &Verdict)) -> Entry {
        Entry {
            name: leaf.name().to_owned(),
            dtype: leaf.dtype().map(|dtype| dtype.name().to_owned()),
            shape: leaf.shape().map(<[usize]>::to_vec),
            sha256: verdict.sha256.clone(),
            value: if let Kind::String(text) = leaf.kind() { Some(text.clone()) } else { None },
        }
    }
}

pub fn write<'a>(file: &Path, leaves: impl Iterator<Item = (&'a Leaf, &'a Verdict)>) -> Result<()> {
    let record = Record { leaves: leaves.map(Entry::of).collect() };
    let json = versioned::to_json(&record, FORMAT_VERSION);
    output::write_file(file, |out| Ok(writeln!(out, "{json}")?))
}

pub fn read(file: &Path) -> Result<Vec<Entry>> {
    let name = file.display();
    let json = fs::read(file).with_context(|| format!("cannot read {name}"))?;
    let record = versioned::from_json::<Record>(&json, FORMAT_VERSION);
    Ok(record.with_context(|| format!("cannot take {name} for a file of digests"))?.leaves)
}

/// Where `leaves` differ from the record. Unless they are the `whole` checkpoint, it may hold more.
pub fn compare<'a>(
    recorded: Vec<Entry>,
    leaves: impl Iterator<Item = (&'a Leaf, &'a Verdict)>,
    whole: bool,
) -> Vec<Damage> {
    let mut by_name: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    for entry in recorded.into_iter().rev() {
        by_name.entry(entry.name.clone()).or_default().push(entry);
    }
    let damage = |name: &str, cause: &str| Damage {
        leaf: Some(name.into()),
        file: None,
        cause: cause.into(),
    };
    let mut found = Vec::new();
    for (leaf, verdict) in leaves {
        let now = Entry::of((leaf, verdict));
        let cause = match by_name.get_mut(leaf.name()).and_then(Vec::pop) {
            None => "the leaf is not in the record",
            Some(then) if then == now || !verdict.faults.is_empty() => continue,
            Some(then) if (&then.dtype, &then.shape) == (&now.dtype, &now.shape) => {
                "the values differ from the recorded digest"
            }
            Some(_) => "the dtype or shape differs from the record",
        };
        found.push(damage(leaf.name(), cause));
    }
    let lost = by_name.values().flatten().filter(|_| whole);
    found.extend(lost.map(|entry| damage(&entry.name, "the leaf is in the record, and not here")));
    found
}

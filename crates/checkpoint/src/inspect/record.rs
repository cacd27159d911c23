//! Recorded digests, against which any later copy of a checkpoint can be checked.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};
use splashdown_base::versioned;

use splashdown_storage::{Folder, staging::StagedFile};

use super::verify::Compared;
use crate::{Checkpoint, Error, Kind, Leaf, Report, Result, Verdict};

/// The version of the digest file's format. Later releases must still read it.
const FORMAT_VERSION: u64 = 1;

/// The name, type, shape and SHA-256 of each leaf of a checkpoint, whatever its format, and the
/// SHA-256 of each item and file beside them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DigestRecord {
    leaves: Vec<Entry>,
    /// The first releases recorded only the leaves.
    #[serde(default)]
    files: BTreeMap<String, String>,
    /// The checkpoint's [`layout`]. A copy with the same layout must have all of the `files`.
    #[serde(default)]
    layout: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, PartialEq)]
struct Entry {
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

/// The format, and whether it is a step, a folder or a single file.
fn layout(checkpoint: &Checkpoint) -> String {
    let (format, extras) = (checkpoint.info().format, &checkpoint.origin().extras);
    match (&extras.step, checkpoint.origin().item_was_chosen) {
        (Some(_), _) => format!("{format} step"),
        (_, true) => format!("{format} item"),
        _ if extras.trees.is_empty() => format!("{format} file"),
        _ => format!("{format} folder"),
    }
}

impl DigestRecord {
    /// The record of a `report` from [`Depth::Digests`](crate::Depth::Digests).
    pub fn new(report: &Report) -> DigestRecord {
        let digested =
            |(name, digest): (&String, &Option<String>)| Some((name.clone(), digest.clone()?));
        DigestRecord {
            leaves: report.leaves().map(Entry::of).collect(),
            files: report.files.iter().filter_map(digested).collect(),
            layout: layout(&report.checkpoint),
        }
    }

    /// Reads a record that any release wrote.
    pub fn read(file: &Path) -> Result<DigestRecord> {
        let json = fs::read(file).map_err(|error| Error::from(error).in_file(file.display()))?;
        versioned::from_json(&json, FORMAT_VERSION).map_err(|error| {
            let cause = format!("cannot take it for a file of digests: {}", error.cause());
            Error::new(error.kind(), cause).in_file(file.display())
        })
    }

    /// Writes the record, whole or not at all. It fails if a file is there, unless told to `replace` it.
    pub fn write(&self, file: &Path, replace: bool) -> Result<()> {
        let staged = StagedFile::create(file, replace)?;
        staged.write_at(0, format!("{}\n", versioned::to_json(self, FORMAT_VERSION)).as_bytes())?;
        staged.commit()
    }

    /// Adds a problem to `report` for each leaf and file in which it differs from the record. Unless
    /// it is of the `whole` checkpoint, the record may hold more leaves.
    pub fn compare(&self, report: &mut Report, whole: bool) {
        let mut mismatches = self.changed_leaves(report, whole);
        let mut compared = Compared { is_whole: whole, ..Compared::default() };
        for (name, digest) in &report.files {
            match self.files.get(name).zip(digest.as_ref()) {
                Some((then, now)) if then == now => {}
                Some(_) => mismatches
                    .push(Error::damaged("it differs from the recorded digest").in_file(name)),
                None => compared.unrecorded_files.push(name.clone()),
            }
        }
        // A missing or unlistable item is reported once, and not again for each of its files.
        let is_accounted_for = |name: &str| {
            let item = name.split('/').next().unwrap_or_default();
            [name, item].iter().any(|name| {
                report.files.contains_key(*name) || report.damaged_files.iter().any(|it| it == name)
            })
        };
        // On a server that lists no folders, a file may be there and not be found.
        let is_listed = report.checkpoint.origin().extras.trees.values().all(Folder::is_listed);
        let has_place = is_listed && self.layout == layout(&report.checkpoint);
        for name in self.files.keys().filter(|name| !is_accounted_for(name)) {
            if has_place {
                mismatches.push(Error::damaged("it is in the record, and not here").in_file(name));
            } else {
                compared.absent_files.push(name.clone());
            }
        }
        report.problems.extend(mismatches);
        report.compared = Some(compared);
    }

    fn changed_leaves(&self, report: &Report, whole: bool) -> Vec<Error> {
        // Several paths may share a name, and those are paired in their order.
        let mut by_name: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
        for entry in self.leaves.iter().rev() {
            by_name.entry(&entry.name).or_default().push(entry);
        }
        let mut found = Vec::new();
        for (leaf, verdict) in report.leaves() {
            let now = Entry::of((leaf, verdict));
            let cause = match by_name.get_mut(leaf.name()).and_then(Vec::pop) {
                None => "the leaf is not in the record",
                Some(then) if *then == now || !verdict.faults.is_empty() => continue,
                Some(then) if (&then.dtype, &then.shape) == (&now.dtype, &now.shape) => {
                    "the values differ from the recorded digest"
                }
                Some(_) => "the dtype or shape differs from the record",
            };
            found.push(Error::damaged(cause).in_leaf(leaf.name()));
        }
        let lost = Error::damaged("the leaf is in the record, and not here");
        let missing = by_name.values().flatten().filter(|_| whole);
        found.extend(missing.map(|entry| lost.for_leaf(&entry.name)));
        found
    }
}

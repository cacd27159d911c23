//! Recorded digests, against which any later copy of a checkpoint can be checked.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};
use splashdown_storage::{staging::StagedFile, versioned};

use crate::{Checkpoint, Error, Kind, Leaf, Report, Result, Verdict};

/// Every later release must go on reading this one.
const FORMAT_VERSION: u64 = 1;

/// The name, type, shape and SHA-256 of each leaf of a checkpoint, whatever its format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DigestRecord {
    leaves: Vec<Entry>,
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

impl DigestRecord {
    /// The record of `checkpoint`, whose `report` is from [`Depth::Digests`](crate::Depth::Digests).
    pub fn new(checkpoint: &Checkpoint, report: &Report) -> DigestRecord {
        let leaves = checkpoint.leaves().iter().zip(&report.verdicts);
        DigestRecord { leaves: leaves.map(Entry::of).collect() }
    }

    /// Reads a record that any release wrote.
    pub fn read(file: &Path) -> Result<DigestRecord> {
        let json = fs::read(file).map_err(|error| Error::from(error).in_file(file.display()))?;
        versioned::from_json(&json, FORMAT_VERSION).map_err(|error| {
            let cause = format!("cannot take it for a file of digests: {}", error.cause());
            Error::new(error.kind(), cause).in_file(file.display())
        })
    }

    /// Writes the record, whole or not at all. It replaces any file that is there.
    pub fn write(&self, file: &Path) -> Result<()> {
        let staged = StagedFile::create(file, true)?;
        staged.write_at(0, format!("{}\n", versioned::to_json(self, FORMAT_VERSION)).as_bytes())?;
        staged.commit()
    }

    /// An error for each leaf in which `checkpoint` differs from the record. Unless it is the
    /// `whole` checkpoint, the record may hold more leaves.
    pub fn mismatches(&self, checkpoint: &Checkpoint, report: &Report, whole: bool) -> Vec<Error> {
        // Several paths may share a name, and those are paired in their order.
        let mut by_name: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
        for entry in self.leaves.iter().rev() {
            by_name.entry(&entry.name).or_default().push(entry);
        }
        let mut found = Vec::new();
        for (leaf, verdict) in checkpoint.leaves().iter().zip(&report.verdicts) {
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

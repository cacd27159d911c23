//! The results of `verify`, in the form that the command prints and Python returns.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    hash::Hash,
};

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// One thing that is wrong, or that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Damage {
    /// The damaged leaf; `None` for the checkpoint as a whole.
    pub name: Option<String>,
    /// The file or folder at fault.
    pub file: Option<String>,
    /// What is wrong, for people to read.
    pub cause: String,
}

impl From<&Error> for Damage {
    fn from(error: &Error) -> Damage {
        Damage {
            name: error.leaf().map(str::to_owned),
            file: error.file().map(str::to_owned),
            cause: error.cause().to_owned(),
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = Error::damaged(&self.cause);
        let error = self.file.iter().fold(error, Error::in_file);
        self.name.iter().fold(error, |error, name| error.in_leaf(name)).fmt(f)
    }
}

/// A sound leaf that holds NaN or Inf.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NotFinite {
    /// The leaf's name.
    pub name: String,
    /// How many of its numbers are NaN.
    pub nan: u64,
    /// How many are infinite.
    pub inf: u64,
}

/// What `verify` found, sorted by what it means. It serializes to the fields of `verify --json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Findings {
    /// The damage to single leaves.
    pub bad: Vec<Damage>,
    /// The damage to the checkpoint as a whole, and to the files beside its leaves.
    pub problems: Vec<Damage>,
    /// What may be sound, but uses something that cannot be read.
    pub unsupported: Vec<Damage>,
    /// The sound leaves that hold NaN or Inf.
    pub not_finite: Vec<NotFinite>,
    /// The leaves in which, for want of a checksum, a flipped bit may not show.
    pub unchecked: Vec<String>,
    /// The leaves with chunks that are not stored, which look the same as lost ones.
    pub omitted_chunks: Vec<String>,
    /// The items and files beside the leaves in which a change may not show.
    pub unchecked_files: Vec<String>,
    /// The recorded items and files for which this copy's format has no place.
    pub absent_files: Vec<String>,
    /// Whether the format does not say how many leaves it has, so that a lost one would not show.
    pub may_lack_leaves: bool,
    /// If they were asked for, the SHA-256 of each sound leaf.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub digests: BTreeMap<String, String>,
}

impl Findings {
    /// Whether everything was read, and no damage was found.
    pub fn is_ok(&self) -> bool {
        self.damage().next().is_none() && self.unsupported.is_empty()
    }

    /// The damage to the whole, and then that to single leaves.
    pub fn damage(&self) -> impl Iterator<Item = &Damage> {
        self.problems.iter().chain(&self.bad)
    }

    pub(super) fn add_fault(&mut self, fault: &Error) {
        let list = match (fault.kind(), fault.leaf()) {
            (ErrorKind::Unsupported, _) => &mut self.unsupported,
            (_, Some(_)) => &mut self.bad,
            (_, None) => &mut self.problems,
        };
        list.push(fault.into());
    }

    /// The findings of a checkpoint that was verified in `parts`, which may share a leaf.
    pub fn merge(parts: impl IntoIterator<Item = Findings>) -> Findings {
        let mut all = Findings::default();
        let mut positions = HashMap::new();
        for part in parts {
            all.bad.extend(part.bad);
            all.problems.extend(part.problems);
            all.unsupported.extend(part.unsupported);
            all.unchecked.extend(part.unchecked);
            all.omitted_chunks.extend(part.omitted_chunks);
            all.unchecked_files.extend(part.unchecked_files);
            all.absent_files.extend(part.absent_files);
            all.may_lack_leaves |= part.may_lack_leaves;
            all.digests.extend(part.digests);
            for found in part.not_finite {
                let at = *positions.entry(found.name.clone()).or_insert(all.not_finite.len());
                match all.not_finite.get_mut(at) {
                    Some(sum) => {
                        sum.nan += found.nan;
                        sum.inf += found.inf;
                    }
                    None => all.not_finite.push(found),
                }
            }
        }
        [&mut all.bad, &mut all.problems, &mut all.unsupported].into_iter().for_each(drop_repeats);
        let faults = all.bad.iter().chain(&all.unsupported);
        let hit: HashSet<&String> = faults.filter_map(|fault| fault.name.as_ref()).collect();
        all.not_finite.retain(|leaf| !hit.contains(&leaf.name));
        for names in [&mut all.unchecked, &mut all.omitted_chunks] {
            names.retain(|name| !hit.contains(name));
            drop_repeats(names);
        }
        all
    }
}

fn drop_repeats<T: Clone + Eq + Hash>(list: &mut Vec<T>) {
    let mut seen = HashSet::new();
    list.retain(|item| seen.insert(item.clone()));
}

//! What one opening of a location has seen, so that all of its reads are of one version.
//!
//! Files are not kept open, as a checkpoint can have more files than a process may hold. Instead, each
//! file's version is noted when it is first met, and compared whenever it is met again.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Mutex,
};

use splashdown_base::Error;
use splashdown_base::parallel::lock;

/// The error for a source that is no longer what was opened. It says nothing of damage.
pub fn changed() -> Error {
    Error::changed()
}

pub(crate) struct Snapshot<V> {
    versions: Mutex<HashMap<String, V>>,
    /// The first file that was read in each folder. A file that is met for the first time has no
    /// version to compare, so these tell whether its folders are still the ones that were opened.
    witnesses: Mutex<HashMap<String, String>>,
    /// The files that have been asked for lately. It is kept only for a job that has a journal.
    asked: Mutex<Option<HashSet<String>>>,
}

impl<V: Clone> Snapshot<V> {
    pub fn new() -> Self {
        Snapshot {
            versions: Mutex::default(),
            witnesses: Mutex::default(),
            asked: Mutex::default(),
        }
    }

    /// The version that the file had when it was first met.
    pub fn version(&self, path: &str) -> Option<V> {
        lock(&self.versions).get(path).cloned()
    }

    /// As [`Snapshot::version`]; if this is the first time, the version is `now`.
    pub fn version_or(&self, path: &str, now: &V) -> V {
        let mut versions = lock(&self.versions);
        let known = versions.get(path).cloned();
        known.unwrap_or_else(|| versions.entry(path.into()).or_insert(now.clone()).clone())
    }

    /// Whether no more than one file has been met.
    pub fn is_of_one_file(&self) -> bool {
        lock(&self.versions).len() <= 1
    }

    /// Each file's path and version, as `describe` puts it. `None` if no file has one.
    pub fn describe(&self, describe: impl Fn(&V) -> String) -> Option<String> {
        let line = |(path, version)| format!("{path} {}\n", describe(version));
        let mut lines: Vec<_> = lock(&self.versions).iter().map(line).collect();
        lines.sort();
        (!lines.is_empty()).then(|| lines.concat())
    }

    /// The files that have been asked for since the last call. The first call starts the record.
    pub fn take_asked(&self) -> HashSet<String> {
        lock(&self.asked).replace(HashSet::new()).unwrap_or_default()
    }

    /// Notes a file on which the result depends, be it there or not.
    pub fn note_asked(&self, path: &str) {
        if let Some(asked) = &mut *lock(&self.asked) {
            asked.insert(path.into());
        }
    }

    pub fn note_read(&self, path: &str) {
        self.note_asked(path);
        let folder = folders_above(path).next().unwrap_or_default();
        let mut witnesses = lock(&self.witnesses);
        if !witnesses.contains_key(folder) {
            witnesses.insert(folder.into(), path.into());
        }
    }

    /// The witness of each folder that holds `path`.
    pub fn witnesses(&self, path: &str) -> Vec<String> {
        let witnesses = lock(&self.witnesses);
        folders_above(path).filter_map(|folder| witnesses.get(folder).cloned()).collect()
    }
}

fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    Path::new(path).ancestors().skip(1).filter_map(Path::to_str)
}

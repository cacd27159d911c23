//! The key-value store under an Orbax tree: plain files, or an OCDBT database.

pub(crate) mod frozen;
pub(crate) mod write;

use std::{io, ops::Range};

use splashdown_base::{Error, Result};
use splashdown_ocdbt::{self as ocdbt, Database, MANIFEST, Value};
use splashdown_storage::{Blob, Folder, Location, read_parts};

pub(crate) enum KvStore {
    /// Each key is a file's path.
    Files(Location),
    Ocdbt {
        /// The merged index.
        root: Result<Index>,
        /// The processes' own indexes, asked only for what a damaged root cannot answer.
        spares: Vec<Index>,
    },
}

impl KvStore {
    /// Where the value of `key` lies. This does no I/O, so a file may yet prove to be missing.
    pub fn get(&self, key: &str) -> Result<Option<Blob>> {
        match self {
            KvStore::Files(folder) => Ok(Some(Blob::File(folder.join_untrusted(key)?))),
            KvStore::Ocdbt { root, spares } => {
                let from_root = root.as_ref().map_err(Error::clone).and_then(|root| root.get(key));
                from_root.or_else(|error| {
                    let spare = spares.iter().find_map(|spare| spare.get(key).ok().flatten());
                    spare.map(Some).ok_or(error)
                })
            }
        }
    }

    /// The keys whose last part is one of `names`.
    pub fn keys_ending_in(&self, names: &[&str]) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        match self {
            KvStore::Files(folder) => find_files(folder, "", names, &mut keys)?,
            KvStore::Ocdbt { root, spares } => {
                let all = root.iter().chain(spares).flat_map(Index::keys);
                let wanted =
                    |key: &&str| key.rsplit('/').next().is_some_and(|n| names.contains(&n));
                keys.extend(all.filter(wanted).map(str::to_owned));
            }
        }
        keys.sort();
        keys.dedup();
        Ok(keys)
    }
}

fn find_files(
    location: &Location,
    prefix: &str,
    names: &[&str],
    found: &mut Vec<String>,
) -> Result<()> {
    // Links can make a folder hold itself.
    splashdown_array::limits::check_depth(prefix.matches('/').count())?;
    let folder = Folder::open(location)?;
    let before = found.len();
    let here = folder.files().filter(|file| names.contains(file));
    found.extend(here.map(|file| format!("{prefix}{file}")));
    let holds_array = found.len() > before;
    for inner in folder.folders().filter(|&inner| !(holds_array && inner == "c")) {
        find_files(&location.join(inner), &format!("{prefix}{inner}/"), names, found)?;
    }
    Ok(())
}

/// An OCDBT database and the folder that it lies in.
pub(crate) struct Index {
    folder: Location,
    database: Database,
}

impl Index {
    pub fn open(folder: &Location) -> Result<Index> {
        let file = folder.join(MANIFEST);
        let manifest = file.read()?.ok_or_else(|| file.missing())?;
        let database =
            Database::open(&manifest, &DatabaseFiles(folder)).map_err(|e| explain(&e, folder))?;
        let index = Index { folder: folder.clone(), database };
        // A failed request says nothing about the checkpoint, so it must not be reported as damage.
        let failure = index.faults().find(|fault| !fault.is_damaged_or_unsupported());
        failure.map_or(Ok(index), Err)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.database.entries().filter_map(|(key, _)| str::from_utf8(key).ok())
    }

    pub fn faults(&self) -> impl Iterator<Item = Error> {
        self.database.faults().map(|fault| explain(fault, &self.folder))
    }

    fn get(&self, key: &str) -> Result<Option<Blob>> {
        let value = self.database.get(key.as_bytes()).map_err(|e| explain(e, &self.folder))?;
        Ok(value.map(|value| match value {
            Value::Inline(bytes) => Blob::memory(bytes.clone()),
            Value::Indirect { path, range } => Blob::Part(self.folder.join(path), range.clone()),
        }))
    }
}

fn explain(error: &ocdbt::Error, folder: &Location) -> Error {
    match error {
        ocdbt::Error::Read { cause, .. } if let Some(ours) = Error::inside(cause) => ours,
        ocdbt::Error::Corrupt { path, cause, .. } => {
            Error::damaged(cause).in_file(folder.join(path))
        }
        ocdbt::Error::Unsupported(cause) => {
            Error::unsupported(cause).in_file(folder.join(MANIFEST))
        }
        other => Error::damaged(other).in_file(folder),
    }
}

/// The folder of a database, as the OCDBT reader asks for its files.
struct DatabaseFiles<'a>(&'a Location);

impl ocdbt::Files for DatabaseFiles<'_> {
    fn read(&self, path: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        self.read_many(&[(path, range)]).remove(0)
    }

    fn read_many(&self, ranges: &[(&str, Range<u64>)]) -> Vec<io::Result<Vec<u8>>> {
        let parts: Vec<_> =
            ranges.iter().map(|(path, range)| (self.0.join(path), range.clone())).collect();
        let checked = |((file, range), bytes): (&(Location, Range<u64>), Result<Vec<u8>>)| {
            let bytes = bytes?;
            if range.start == 0 {
                file.refuse_placeholder(&bytes)?;
            }
            Ok(bytes)
        };
        parts.iter().zip(read_parts(&parts)).map(checked).collect()
    }
}

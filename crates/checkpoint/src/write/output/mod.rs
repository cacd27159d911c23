//! Where a writer puts its files, so that they appear together or not at all.

mod bucket;
mod file;
mod guard;
mod inventory;
mod local;

use std::{
    io,
    path::{Component, Path},
};

use serde::{Deserialize, Serialize};

use crate::storage::Place;
use crate::{Checkpoint, Error, Result};
pub(super) use file::{OutputFile, write_all_at};
pub use guard::check_apart;

/// Small files by name.
pub(super) type Files = Vec<(String, Vec<u8>)>;

/// A file or folder that is to be written.
pub(super) struct Destination {
    pub location: String,
    place: Place,
    is_folder: bool,
    replace: bool,
    durable: bool,
}

impl Destination {
    pub fn new(location: &str, is_folder: bool, replace: bool, durable: bool) -> Result<Self> {
        let location = location.strip_prefix("file://").unwrap_or(location).to_owned();
        if location.is_empty() {
            return Err(Error::invalid("the destination has no name"));
        }
        let mut place = Place::parse(&location)?;
        // What is checked must be what is written, also if the way there has `missing/..` in it.
        if !place.is_remote()
            && Path::new(&location).components().any(|part| part == Component::ParentDir)
        {
            place = Place::parse(&local::resolve_parent(Path::new(&location))?.to_string_lossy())?;
        }
        Ok(Destination { location, place, is_folder, replace, durable })
    }

    /// Fails if writing here could cost any data: that of `sources`, or what is here already.
    pub fn check(&self, sources: &[&Checkpoint]) -> Result<()> {
        sources.iter().try_for_each(|source| check_apart(&self.place.to_string(), source))?;
        guard::existing_files(self).map(drop)
    }

    /// Starts the output. `marker` are files that show a folder in a bucket to be unfinished.
    pub fn stage(&self, marker: Files) -> Result<Stage> {
        let old = guard::existing_files(self)?;
        Ok(match self.place.is_remote() {
            true => Stage::Bucket(bucket::Stage::begin(self, old.unwrap_or_default(), marker)?),
            false => Stage::Local(local::Stage::begin(self)?),
        })
    }

    /// Adds `files` in their order, the last of which says that all is there, and publishes.
    pub fn commit(&self, stage: Stage, files: Files) -> Result<()> {
        match stage {
            // Writing can take hours, in which someone may have put their own files here.
            Stage::Local(stage) => guard::existing_files(self).and_then(|_| stage.commit(files)),
            Stage::Bucket(stage) => stage.commit(files),
        }
    }
}

/// Output under way. If it is dropped before it is committed, it is removed.
pub(super) enum Stage {
    Local(local::Stage),
    Bucket(bucket::Stage),
}

impl Stage {
    pub fn output(&self) -> &Output {
        match self {
            Stage::Local(stage) => &stage.output,
            Stage::Bucket(stage) => &stage.output,
        }
    }
}

/// What another process needs to add files to a [`Stage`].
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Address {
    /// The staged file or folder.
    root: String,
    /// The destination as the user named it, for messages.
    shown: String,
    /// Set if old files lie among the new ones, whose names must then contain it.
    tag: Option<String>,
}

/// The staged file or folder. A file's name in it has `/` between its parts, and is empty for a
/// destination that is itself the file.
pub(super) struct Output {
    pub address: Address,
    root: Place,
}

impl Output {
    pub fn at(address: Address) -> Result<Output> {
        let root = Place::parse(&address.root)?;
        if !root.is_remote() && !Path::new(&address.root).exists() {
            let cause = "the unfinished output is not there: the job has ended, or this machine \
                         does not share the file system";
            return Err(Error::invalid(cause).in_file(&address.shown));
        }
        Ok(Output { address, root })
    }

    pub fn is_remote(&self) -> bool {
        self.root.is_remote()
    }

    pub fn tag(&self) -> Option<&str> {
        self.address.tag.as_deref()
    }

    /// A local folder for scratch files, on the destination's disk.
    pub fn scratch(&self) -> Option<&Path> {
        Path::new(&self.address.root).parent().filter(|_| !self.is_remote())
    }

    pub fn place(&self, name: &str) -> Place {
        if name.is_empty() { self.root.clone() } else { self.root.join(name) }
    }

    /// Starts a file of at most about `bytes`.
    pub fn create(&self, name: &str, bytes: u64) -> Result<OutputFile> {
        if self.is_remote() {
            return Ok(OutputFile::remote(self.place(name), bytes));
        }
        let shown = match name {
            "" => self.address.shown.clone(),
            name => Path::new(&self.address.shown).join(name).display().to_string(),
        };
        OutputFile::local(Path::new(&self.address.root), name, shown)
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.create(name, bytes.len() as u64)?;
        file.write_at(0, bytes)?;
        file.finish()
    }

    /// As [`Output::put`], for a file to which another attempt at the part may give other bytes.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        if self.is_remote() {
            return self.put(name, bytes);
        }
        let (root, draft) = (Path::new(&self.address.root), format!("{name}.{:x}", unique()?));
        self.put(&draft, bytes)?;
        let renamed = std::fs::rename(root.join(draft), root.join(name));
        renamed.map_err(|error| Error::from(error).in_file(&self.address.shown))
    }
}

/// 128 bits that no other call gives, also in a forked process.
pub(super) fn unique() -> Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(u128::from_le_bytes(bytes))
}

//! The files of an output that is under way, as any process that takes part sees them.

use std::{collections::BTreeSet, path::Path, sync::Mutex};

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Gate};
use super::file::OutputFile;
use super::unique;
use crate::error::{Error, Result};
use crate::location::Location;
use crate::parallel::lock;

/// What another process needs to add files to a [`Stage`](super::Stage).
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// The staged file or folder.
    pub(super) root: String,
    /// The destination as the user named it, for messages.
    pub(super) shown: String,
    /// A random text, set if an old output lies in the same folder. Writers then put it in the
    /// names of their data files, so that they overwrite nothing before the commit.
    pub(super) tag: Option<String>,
    /// In a bucket, what keeps other writers out.
    pub(super) claim: Option<Claim>,
}

/// The staged file or folder. A file's name in it has `/` between its parts, and is empty for a
/// destination that is itself the file.
pub struct Output {
    /// What another process needs in order to write here too.
    pub address: Address,
    pub(super) root: Location,
    /// The objects that this process has begun to upload.
    pub(super) uploaded: Mutex<BTreeSet<String>>,
}

impl Output {
    /// The output at `address`, which may have been started by another process.
    pub fn at(address: Address) -> Result<Output> {
        let root = Location::parse(&address.root)?;
        if !root.is_remote() && !Path::new(&address.root).exists() {
            let cause = "the unfinished output is not there: the job has ended, or this machine \
                         does not share the file system";
            return Err(Error::invalid(cause).in_file(&address.shown));
        }
        Ok(Output { address, root, uploaded: Mutex::default() })
    }

    /// Whether it is in a bucket.
    pub fn is_remote(&self) -> bool {
        self.root.is_remote()
    }

    /// What the names of new data files must contain, if old files lie among them.
    pub fn tag(&self) -> Option<&str> {
        self.address.tag.as_deref()
    }

    /// A local folder for scratch files, on the destination's disk.
    pub fn scratch(&self) -> Option<&Path> {
        Path::new(&self.address.root).parent().filter(|_| !self.is_remote())
    }

    /// Where the file `name` of the output lies.
    pub fn location(&self, name: &str) -> Location {
        if name.is_empty() { self.root.clone() } else { self.root.join(name) }
    }

    /// Starts a file of at most about `bytes`.
    pub fn create(&self, name: &str, bytes: u64) -> Result<OutputFile> {
        if let Some(claim) = &self.address.claim {
            lock(&self.uploaded).insert(name.into());
            // A file at the top can be a whole output, and so hide another writer's. Only those are
            // worth the request that checks the claim.
            let gate = (!name.contains('/')).then(|| Gate::new(claim, &self.root));
            return Ok(OutputFile::remote(self.location(name), bytes, gate));
        }
        let shown = match name {
            "" => self.address.shown.clone(),
            name => Path::new(&self.address.shown).join(name).display().to_string(),
        };
        OutputFile::local(Path::new(&self.address.root), name, shown)
    }

    /// Writes a whole small file.
    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.create(name, bytes.len() as u64)?;
        file.write_at(0, bytes)?;
        file.finish()
    }

    /// As [`Output::put`], but the file appears in one step. That is needed if a second attempt at
    /// the same part of a job can write other bytes to it at the same time.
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

//! The files of an output that is under way, as any process that takes part sees them.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::Path,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};
use splashdown_base::parallel::lock;
use splashdown_base::{Error, Result};

use super::claim::{Claim, ClaimCheck};
use super::file::{FileJournal, OutputFile};
use super::journal::{Event, Journal, JournalState, Piece};
use super::upload::{Object, UploadLimiter};
use super::{local, unique};
use crate::location::Location;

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
    limiter: Arc<UploadLimiter>,
    pub(super) journal: Option<Arc<Journal>>,
    /// What an earlier run has left, as far as it is sound.
    pub(super) kept: JournalState,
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
        let (uploaded, limiter, kept) = Default::default();
        Ok(Output { address, root, uploaded, limiter, journal: None, kept })
    }

    /// An output straight into the existing folder `location`, which another program publishes, and
    /// to which other writers add too. Its [tag](Output::tag) is random.
    pub fn among_others(location: &str) -> Result<Output> {
        let (root, shown) = (location.into(), Location::parse(location)?.to_string());
        let tag = Some(format!("{:016x}p", unique()? as u64));
        Output::at(Address { root, shown, tag, claim: None })
    }

    /// Waits until what lies in the folder under a name with this output's tag is on the disk.
    pub fn sync_own(&self) -> Result<()> {
        let Some(tag) = self.tag().filter(|_| !self.is_remote()) else { return Ok(()) };
        let sync = |root: &Path| {
            for entry in fs::read_dir(root)? {
                let entry = entry?;
                if entry.file_name().to_string_lossy().contains(tag) {
                    local::sync_tree(&entry.path(), splashdown_base::context::audience())?;
                }
            }
            local::sync(root)
        };
        sync(Path::new(&self.address.root))
            .map_err(|error| Error::from(error).in_file(&self.address.shown))
    }

    /// Whether pieces are noted, so that the job can be resumed.
    pub fn is_resumable(&self) -> bool {
        self.journal.is_some()
    }

    /// The pieces of the file `name` that an earlier run has written, in order.
    pub fn kept(&self, name: &str) -> &[Piece] {
        self.kept.files.get(name).map_or(&[], |file| &file.pieces)
    }

    /// All such pieces, each with the name of its file.
    pub fn all_kept(&self) -> impl Iterator<Item = (&str, &Piece)> {
        let files = self.kept.files.iter();
        files.flat_map(|(name, file)| file.pieces.iter().map(move |piece| (&**name, piece)))
    }

    /// Keeps for a resumed job a small value that lies in no file yet.
    pub fn note_inline(&self, key: impl FnOnce() -> String, value: &[u8]) {
        if let Some(journal) = &self.journal {
            journal.note_data(&Event::Inline(key(), value.to_vec()), 0);
        }
    }

    /// The values that an earlier run has kept so, by their keys.
    pub fn kept_inline(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.kept.inline.iter().map(|(key, value)| (&**key, &**value))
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

    /// Starts a file of `bytes`, or of a few more and never fewer.
    pub fn create_sized(&self, name: &str, bytes: u64) -> Result<OutputFile> {
        let mut file = self.create(name, bytes)?;
        file.set_size(bytes);
        Ok(file)
    }

    /// Starts a file of at most about `bytes`.
    pub fn create(&self, name: &str, bytes: u64) -> Result<OutputFile> {
        let notes = FileJournal(self.journal.clone().map(|journal| (journal, name.into())));
        let kept = self.kept.files.get(name);
        if kept.is_none() {
            notes.note(Event::Begun);
        }
        if self.is_remote() {
            lock(&self.uploaded).insert(name.into());
            // A file at the top can be a whole output, and so hide another writer's. Only those are
            // worth the request that checks the claim.
            let claim = self.address.claim.as_ref().filter(|_| !name.contains('/'));
            let gate = claim.map(|claim| ClaimCheck::new(claim, &self.root));
            let (location, limiter) = (self.location(name), self.limiter.clone());
            let object = Object::new(location, bytes, gate, limiter, notes.clone(), kept);
            return Ok(OutputFile::remote(object, notes));
        }
        let shown = match name {
            "" => self.address.shown.clone(),
            name => Path::new(&self.address.shown).join(name).display().to_string(),
        };
        OutputFile::local(Path::new(&self.address.root), name, shown, notes)
    }

    /// The path or URL that the output will have.
    pub fn destination(&self) -> &str {
        &self.address.shown
    }

    /// Gives the local file `old` the further name `name` in a local output, by a hard link. Fails
    /// if it has less than `bytes`, or could not be synced with the rest of the output.
    pub fn link(&self, name: &str, old: &Location, bytes: u64) -> Result<()> {
        let (root, old) = (Path::new(&self.address.root), Path::new(&*old.path));
        // A symbolic link would itself be linked, and point elsewhere from its new place.
        let found = old.symlink_metadata()?;
        if !found.is_file() || found.len() < bytes {
            return Err(
                Error::invalid("it is not the file that was written").in_file(old.display())
            );
        }
        // A file is opened like this to be synced, which fails if it has been made read-only.
        File::options().write(true).open(old)?;
        for (end, _) in name.match_indices('/') {
            let folder = root.join(&name[..end]);
            fs::create_dir(&folder)
                .or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
        }
        Ok(fs::hard_link(old, root.join(name))?)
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
        let renamed = fs::rename(root.join(draft), root.join(name));
        renamed.map_err(|error| Error::from(error).in_file(&self.address.shown))
    }
}

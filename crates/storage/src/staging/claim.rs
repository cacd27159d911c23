//! Keeping two writers apart in a bucket, with small objects that are created conditionally.
//!
//! The writer of a folder holds a *claim* for as long as it works. A killed job's claim cannot be
//! told from a running one's, so `--force` takes it over, and its owner, if alive, fails at its next
//! check. While a writer publishes, it also holds a *lock*, for which others wait. A single object
//! needs only the lock, as nothing of it shows before it is whole.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use splashdown_base::context::sleep;
use splashdown_base::options::FORCE;
use splashdown_base::{Error, ErrorKind, Result, optional};

use super::{overtaken, unique};
use crate::location::Location;

const CLAIM: &str = ".splashdown-claim";
const LOCK: &str = ".splashdown-lock";
const PROBE: &str = ".splashdown-probe";
/// How long another job's lock is respected before it is taken for a killed job's. A folder's
/// writer checks its lock before each step, so breaking a live one only stops it. An object's
/// writer has one step, which can be slow.
const FOLDER_LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const OBJECT_LOCK_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);

/// Whether the file at `path` in a destination is one of those that keep writers apart.
pub fn is_bookkeeping(path: &str) -> bool {
    [CLAIM, LOCK, PROBE].contains(&path)
}

/// One job's right to write a destination. Its workers get a copy.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Claim {
    Folder {
        token: String,
    },
    Object {
        token: String,
        /// The version of the object that is to be replaced, if there is one.
        replaces: Option<String>,
    },
}

impl Claim {
    pub fn on_object(object: &Location, token: String, replace: bool) -> Result<Claim> {
        let replaces = current_version(object)?;
        if replaces.is_some() && !replace {
            return Err(Error::exists().in_file(object));
        }
        Ok(Claim::Object { token, replaces })
    }

    /// Claims `folder`. Only with `take_over` may another job have claimed it before.
    pub fn on_folder(folder: &Location, token: String, take_over: bool) -> Result<Claim> {
        let file = folder.join(CLAIM);
        if take_over {
            file.put(token.clone().into())?;
            // The other job locks and then reads the claim, and this one does the reverse. So
            // either it sees that it has lost, or this one sees that it is publishing.
            take_lock(&folder.join(LOCK), &token, FOLDER_LOCK_TIMEOUT)?;
            remove_own(&folder.join(LOCK), &token)?;
        } else if !create(&file, token.as_bytes())? {
            return Err(taken(folder));
        }
        Ok(Claim::Folder { token })
    }

    /// Takes the lock for publishing. Fails if `root` has been lost to another job.
    pub fn lock(&self, root: &Location) -> Result<()> {
        let lock = self.lock_file(root);
        match self {
            Claim::Folder { token } => {
                self.check(root)?;
                take_lock(&lock, token, FOLDER_LOCK_TIMEOUT)?;
            }
            // An earlier try at the same part has passed the check, and may have put the object.
            Claim::Object { token, .. } if holds(&lock, token.as_bytes())? => return Ok(()),
            Claim::Object { token, .. } => take_lock(&lock, token, OBJECT_LOCK_TIMEOUT)?,
        }
        self.check(root).or_else(|lost| remove_own(&lock, self.token()).and(Err(lost)))
    }

    /// Whether a job that was killed with this claim could go on.
    pub fn is_kept(&self, root: &Location) -> Result<bool> {
        let is_kept = |outcome: Result<()>| match outcome {
            Err(lost) if lost.kind() == ErrorKind::Exists => Ok(false),
            outcome => outcome.map(|()| true),
        };
        // If the job holds the lock, a new version of the object can only be its own.
        let is_object = matches!(self, Claim::Object { .. });
        Ok(is_kept(self.check(root))? || (is_object && is_kept(self.check_lock(root))?))
    }

    /// Whether the object that is to be replaced is still there.
    pub fn finds_old_object(&self, root: &Location) -> Result<bool> {
        Ok(self.replaces().is_some() && current_version(root)?.as_deref() == self.replaces())
    }

    /// The version of the object that is to be replaced, if there is one.
    pub fn replaces(&self) -> Option<&str> {
        match self {
            Claim::Object { replaces, .. } => replaces.as_deref(),
            Claim::Folder { .. } => None,
        }
    }

    /// Fails if another job has broken the lock.
    pub fn check_lock(&self, root: &Location) -> Result<()> {
        let is_held = holds(&self.lock_file(root), self.token().as_bytes())?;
        if is_held { Ok(()) } else { Err(overtaken().in_file(root)) }
    }

    fn token(&self) -> &str {
        let (Claim::Folder { token } | Claim::Object { token, .. }) = self;
        token
    }

    /// Fails if another job has taken the folder over, or has written the object.
    pub fn check(&self, root: &Location) -> Result<()> {
        let is_kept = match self {
            Claim::Folder { token } => holds(&root.join(CLAIM), token.as_bytes())?,
            Claim::Object { replaces, .. } => {
                current_version(root)?.is_none_or(|now| Some(&now) == replaces.as_ref())
            }
        };
        if is_kept { Ok(()) } else { Err(overtaken().in_file(root)) }
    }

    pub fn release(&self, root: &Location) -> Result<()> {
        remove_own(&self.lock_file(root), self.token())?;
        match self {
            Claim::Folder { token } => remove_own(&root.join(CLAIM), token),
            Claim::Object { .. } => Ok(()),
        }
    }

    fn lock_file(&self, root: &Location) -> Location {
        match (self, root.parent()) {
            (Claim::Object { .. }, Some(folder)) => folder.join(&format!(".{}{LOCK}", root.name())),
            _ => root.join(LOCK),
        }
    }
}

/// The check that a job still holds its claim, which is made just before an object appears.
pub(super) struct ClaimCheck {
    pub claim: Claim,
    pub root: Location,
}

impl ClaimCheck {
    pub fn new(claim: &Claim, root: &Location) -> ClaimCheck {
        ClaimCheck { claim: claim.clone(), root: root.clone() }
    }

    pub fn run(&self) -> Result<()> {
        match self.claim {
            Claim::Folder { .. } => self.claim.check(&self.root),
            Claim::Object { .. } => self.claim.lock(&self.root),
        }
    }
}

pub(super) fn is_claimed(folder: &Location) -> Result<bool> {
    folder.reopened().join(CLAIM).is_file()
}

pub(super) fn taken(folder: &Location) -> Error {
    let cause =
        format!("another job is writing to it, or was killed as it did; {FORCE} takes its place");
    Error::new(ErrorKind::Exists, cause).in_file(folder)
}

/// Whether `folder`, in a bucket, is one of `others` under another name, such as its web address or
/// a mount. Nothing but writing to the one and reading from the other can tell.
pub fn is_seen_in(folder: &Location, others: &[Location]) -> Result<bool> {
    let token = token()?;
    let probe = folder.join(PROBE);
    probe.put(token.clone().into())?;
    let is_seen = others.iter().any(|it| holds(&it.join(PROBE), token.as_bytes()) == Ok(true));
    optional(probe.delete())?;
    Ok(is_seen)
}

pub(super) fn token() -> Result<String> {
    Ok(format!("{:032x}", unique()?))
}

pub(super) fn current_version(object: &Location) -> Result<Option<String>> {
    let object = object.reopened();
    Ok(optional(object.head(1))?.map(|_| object.version().unwrap_or_default()))
}

pub(super) fn holds(file: &Location, bytes: &[u8]) -> Result<bool> {
    let found = optional(file.reopened().head(bytes.len() as u64 + 1))?;
    Ok(found.is_some_and(|found| found == bytes))
}

/// Creates `file` unless it exists. A request that was sent twice finds its own first attempt.
pub(super) fn create(file: &Location, bytes: &[u8]) -> Result<bool> {
    Ok(file.create(bytes.to_vec())? || holds(file, bytes)?)
}

fn take_lock(lock: &Location, token: &str, timeout: Duration) -> Result<()> {
    let started = Instant::now();
    while !create(lock, token.as_bytes())? {
        if started.elapsed() > timeout {
            return lock.put(token.into());
        }
        sleep(POLL)?;
    }
    Ok(())
}

/// Deletes `file` if it holds `ours`, which no other job writes.
pub(super) fn remove_own(file: &Location, ours: impl AsRef<[u8]>) -> Result<()> {
    if holds(file, ours.as_ref())? {
        optional(file.delete())?;
    }
    Ok(())
}

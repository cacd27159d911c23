//! How the processes of one save tell one another what has become of their part.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, ErrorKind, Result};

/// How long one wait lasts, and so how soon a waiting process notices that it is to stop. A shorter
/// one would have a thousand hosts ask the store thousands of times a second.
const POLL: Duration = Duration::from_secs(2);

/// A key-value store that all processes of one save share, such as that of JAX's runtime. No other
/// save may see its keys.
pub trait Rendezvous: Send + Sync {
    /// Sets `key`, which is set only once.
    fn set(&self, key: &str, value: &str) -> Result<()>;

    /// The value of `key` as soon as it is set, or `None` after `timeout`.
    fn get(&self, key: &str, timeout: Duration) -> Result<Option<String>>;

    /// Frees `key` and all keys that start with it and a slash.
    fn delete(&self, key: &str) -> Result<()>;
}

/// The processes that take part in one save, and which of them this is.
#[derive(Clone)]
pub struct Processes {
    pub(super) index: usize,
    pub(super) count: usize,
    pub(super) timeout: Duration,
    rendezvous: Arc<dyn Rendezvous>,
}

/// An [`Error`] on its way to another process.
#[derive(Serialize, Deserialize)]
struct Failure {
    kind: usize,
    message: String,
}

/// The kinds of error that keep their meaning in another process. Any other becomes the first.
const KINDS: [ErrorKind; 4] =
    [ErrorKind::Io, ErrorKind::Exists, ErrorKind::Invalid, ErrorKind::Denied];

impl Processes {
    /// Process `index` of `count`. Process 0 waits `timeout` for the others once it has written
    /// its own part, and they wait twice as long for it.
    pub fn new(
        index: usize,
        count: usize,
        rendezvous: Arc<dyn Rendezvous>,
        timeout: Duration,
    ) -> Result<Processes> {
        if index >= count {
            return Err(Error::invalid(format!("there is no process {index} among {count}")));
        }
        Ok(Processes { index, count, timeout, rendezvous })
    }

    /// Publishes `outcome` under `key`.
    pub(super) fn tell<T: Serialize>(&self, key: &str, outcome: Result<T, &Error>) -> Result<()> {
        let outcome = outcome.map_err(|error| Failure {
            kind: KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0),
            message: error.to_string(),
        });
        self.rendezvous.set(key, &serde_json::to_string(&outcome).map_err(Error::invalid)?)
    }

    /// Waits for the outcome that process `from` publishes under `key`, for `patience` after `since`.
    pub(super) fn hear<T: DeserializeOwned>(
        &self,
        key: &str,
        from: usize,
        (since, patience): (Instant, Duration),
    ) -> Result<T> {
        let json = loop {
            if let Some(json) = self.rendezvous.get(key, POLL.min(patience))? {
                break json;
            }
            splashdown_base::context::check()?;
            if since.elapsed() > patience {
                let cause = format!("process {from} has not answered in {patience:?}");
                return Err(Error::new(ErrorKind::Io, cause).hint(
                    "it has died, is stuck, or did not call this save with the same location",
                ));
            }
        };
        let outcome: Result<T, Failure> = serde_json::from_str(&json).map_err(Error::invalid)?;
        outcome.map_err(|Failure { kind, message }| {
            let kind = KINDS.get(kind).copied().unwrap_or(ErrorKind::Io);
            Error::new(kind, format!("process {from} reports: {message}"))
        })
    }

    pub(super) fn forget(&self, key: &str) -> Result<()> {
        self.rendezvous.delete(key)
    }
}

impl fmt::Debug for Processes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} of {}", self.index, self.count)
    }
}

//! Keeps a second process from writing to a folder.

use std::{
    fs::{File, TryLockError},
    path::Path,
};

use crate::error::{Result, bail};
use crate::observer::Observer;

/// The lock file. It also marks a folder that holds no work yet, so it needs a name that no other
/// program uses.
pub const FILE: &str = ".splashdown.lock";

/// Locks `folder` for the `command` until the file is closed. The system releases the lock however
/// the process ends, even after a kill.
pub fn take(folder: &Path, command: &str, observer: &dyn Observer) -> Result<File> {
    let lock = File::options().create(true).append(true).open(folder.join(FILE))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!("another `{command}` is writing to it"),
        Err(TryLockError::Error(error)) => {
            observer.warn(&format!("cannot lock the folder against a second writer: {error}"));
        }
    }
    Ok(lock)
}

//! Keeps a second process from writing to a folder.

use std::{
    fs::{File, TryLockError},
    path::Path,
};

use splashdown_base::context;

use crate::error::{Result, bail};

/// The lock file. It also marks a folder that holds no work yet, so it needs a name that no other
/// program uses.
pub const FILE: &str = ".splashdown.lock";

/// Locks `folder` for the `command` until the file is closed. The system releases the lock however
/// the process ends, even after a kill.
pub fn take(folder: &Path, command: &str) -> Result<File> {
    let lock = File::options().create(true).append(true).open(folder.join(FILE))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => bail!("another `{command}` is writing to it"),
        Err(TryLockError::Error(error)) => {
            context::warn(format!("cannot lock the folder against a second writer: {error}"));
        }
    }
    Ok(lock)
}

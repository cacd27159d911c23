//! Output to a local disk: it grows in a hidden folder, and one rename publishes it.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{Address, Destination, Files, Output};
use crate::filenames::UNFINISHED;
use crate::{Error, Result};

/// What the hidden folder holds. The lock tells a running job's folder from a killed one's.
const NEW: &str = "new";
const OLD: &str = "old";
const LOCK: &str = "lock";

pub struct Stage {
    pub(super) output: Output,
    destination: PathBuf,
    replace: bool,
    durable: bool,
    _lock: File,
    hidden: TempDir,
}

impl Stage {
    pub(super) fn begin(to: &Destination) -> Result<Stage> {
        let failed = |error: io::Error| Error::from(error).in_file(&to.location);
        let destination = resolve_parent(Path::new(&to.location)).map_err(failed)?;
        // Missing folders are made last: an empty `run/100` would look like a step.
        let near = destination.ancestors().skip(1).find(|above| above.exists());
        let (Some(near), Some(name)) = (near, destination.file_name()) else {
            return Err(Error::invalid("it cannot be replaced").in_file(&to.location));
        };
        let prefix = format!(".{:.48}.splashdown-", name.to_string_lossy());
        sweep(near, &prefix);

        let make = || {
            // By its suffix, Orbax and we take it for a save that never finished.
            let hidden =
                tempfile::Builder::new().prefix(&prefix).suffix(UNFINISHED).tempdir_in(near)?;
            let lock = File::create(hidden.path().join(LOCK))?;
            // Without locks, a killed job's folder is merely never swept.
            let _unsupported = lock.lock();
            let new = hidden.path().join(NEW);
            if to.is_folder { fs::create_dir(&new) } else { File::create(&new).map(drop) }?;
            Ok((hidden, lock, new))
        };
        let (hidden, _lock, new) = make().map_err(failed)?;
        let root =
            new.to_str().ok_or_else(|| Error::invalid("its folder's name is not Unicode"))?;
        let output =
            Output::at(Address { root: root.into(), shown: to.location.clone(), tag: None })?;
        Ok(Stage { output, destination, replace: to.replace, durable: to.durable, _lock, hidden })
    }

    pub(super) fn commit(mut self, files: Files) -> Result<()> {
        files.iter().try_for_each(|(name, bytes)| self.output.put(name, bytes))?;
        let Err(error) = self.publish() else { return Ok(()) };
        let error = Error::from(error).in_file(&self.output.address.shown);
        let old = self.hidden.path().join(OLD);
        if !old.exists() {
            return Err(error);
        }
        self.hidden.disable_cleanup(true);
        Err(error.hint(format!("the old checkpoint is in {}", old.display())))
    }

    fn publish(&self) -> io::Result<()> {
        let (new, destination) = (self.hidden.path().join(NEW), &self.destination);
        let parent = destination.parent().expect("it was staged in a folder above it");
        let replacing = self.replace && destination.symlink_metadata().is_ok();
        if replacing || self.durable {
            sync_tree(&new)?;
        }
        fs::create_dir_all(parent)?;
        match (replacing, new.is_dir()) {
            (false, _) => rename_to_vacant(&new, destination)?,
            (true, false) => fs::rename(&new, destination)?,
            (true, true) => swap(&new, destination, &self.hidden.path().join(OLD))?,
        }
        if replacing || self.durable {
            sync(parent)?;
        }
        Ok(())
    }
}

/// `path` from the root, through no link but perhaps its last part. It need not exist.
pub(super) fn resolve_parent(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let Some(parent) = path.parent() else { return Ok(path) };
    let mut resolved = parent.canonicalize().or_else(|_| {
        // Below a missing folder, `..` may lead back to a link that exists.
        let parent = resolve_parent(parent)?;
        io::Result::Ok(parent.canonicalize().unwrap_or(parent))
    })?;
    match path.file_name() {
        Some(name) => resolved.push(name),
        None => _ = resolved.pop(),
    }
    Ok(resolved)
}

/// Removes what killed jobs for the same destination have left in `folder`.
fn sweep(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_ours = |name: &str| name.starts_with(prefix) && name.ends_with(UNFINISHED);
        let hidden = entry.path();
        // One that died between two renames holds the only copies.
        if !entry.file_name().to_str().is_some_and(is_ours) || hidden.join(OLD).exists() {
            continue;
        }
        let lock = File::options().write(true).open(hidden.join(LOCK));
        // Moved first, so that a job on a machine that does not see the lock fails as a whole.
        if lock.is_ok_and(|lock| lock.try_lock().is_ok())
            && (!hidden.join(NEW).exists()
                || fs::rename(hidden.join(NEW), hidden.join("swept")).is_ok())
        {
            let _best_effort = fs::remove_dir_all(&hidden);
        }
    }
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    sync(path)
}

fn sync(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        return File::options().write(true).open(path)?.sync_all();
    }
    // Windows and some network file systems cannot sync a folder.
    let _unsupported = File::open(path).and_then(|folder| folder.sync_all());
    Ok(())
}

fn rename_to_vacant(from: &Path, to: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    if rename_with(from, to, rustix::fs::RenameFlags::NOREPLACE) {
        return Ok(());
    }
    if to.symlink_metadata().is_ok() {
        return Err(io::Error::other("something else took its place while it was written"));
    }
    fs::rename(from, to)
}

/// Puts the folder `new` in the place of `destination`: at once where the system can.
fn swap(new: &Path, destination: &Path, aside: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    if rename_with(new, destination, rustix::fs::RenameFlags::EXCHANGE) {
        return Ok(());
    }
    fs::rename(destination, aside)?;
    fs::rename(new, destination).or_else(|error| fs::rename(aside, destination).and(Err(error)))
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn rename_with(from: &Path, to: &Path, flags: rustix::fs::RenameFlags) -> bool {
    rustix::fs::renameat_with(rustix::fs::CWD, from, rustix::fs::CWD, to, flags).is_ok()
}

//! Output to a local disk: it grows in a hidden folder, and one rename publishes it.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use splashdown_base::{Audience, Error, Result, parallel};

use super::hidden::{self, HiddenFolder, JOURNAL, NEW, OLD};
use super::{Target, overtaken};
use crate::backend::local::Stamp;

const SYNC_THREADS: usize = 32;

/// A local file or folder that is written under a hidden name, and takes its real one on
/// [`Staged::commit`]. If it is dropped before that, it is removed. If its process is killed, the
/// next one for the same destination removes it.
#[derive(Debug)]
pub struct Staged {
    new: PathBuf,
    destination: PathBuf,
    /// The destination as the user named it.
    shown: PathBuf,
    /// What is to be replaced, as it was at the start.
    old: Option<Occupant>,
    /// The nearest folder above the destination that existed at the start.
    nearest: PathBuf,
    audience: Audience,
    hidden: HiddenFolder,
}

/// The stamp of the file at a destination, or of each file at the top of the folder there.
type Occupant = Vec<(OsString, Stamp)>;

fn occupant(path: &Path) -> Option<Occupant> {
    let found = path.symlink_metadata().ok()?;
    if !found.is_dir() {
        return Some(vec![(OsString::new(), Stamp::of(&found))]);
    }
    let files = fs::read_dir(path).into_iter().flatten().flatten().filter_map(|entry| {
        let file = entry.metadata().ok().filter(|file| !file.is_dir())?;
        // A file manager rewrites its hidden files whenever somebody looks at the folder.
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        (!is_hidden).then(|| (entry.file_name(), Stamp::of(&file)))
    });
    let mut files: Occupant = files.collect();
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Some(files)
}

impl Staged {
    /// Starts an empty folder for `destination`, whose parent must exist. With `replace`, all that
    /// is there goes once the new folder is whole, so the caller must have checked what that is.
    pub fn folder(destination: &Path, replace: bool) -> Result<Staged> {
        Staged::in_existing_folder(destination, Target { is_folder: true, ..Target::file(replace) })
    }

    pub(super) fn file(destination: &Path, replace: bool) -> Result<Staged> {
        Staged::in_existing_folder(destination, Target::file(replace))
    }

    fn in_existing_folder(destination: &Path, target: Target) -> Result<Staged> {
        if let Some(parent) = destination.parent().filter(|parent| !parent.as_os_str().is_empty()) {
            fs::metadata(parent).map_err(|error| Error::from(error).in_file(parent.display()))?;
        }
        Staged::new(destination, target, None, false)
    }

    /// With a `plan`, it takes over what a killed job with the same one has left.
    pub(super) fn begin(shown: &Path, target: Target, plan: Option<&str>) -> Result<Staged> {
        Staged::new(shown, target, plan, true)
    }

    fn new(
        shown: &Path,
        target: Target,
        plan: Option<&str>,
        makes_folders: bool,
    ) -> Result<Staged> {
        let failed = |error: io::Error| Error::from(error).in_file(shown.display());
        let destination = resolve_parent(shown).map_err(failed)?;
        let old = occupant(&destination);
        if old.is_some() && !target.replace {
            return Err(Error::exists().in_file(shown.display()));
        }
        // Missing folders are made last, as an empty `run/100` would look like a step.
        let nearest = destination.ancestors().skip(1).find(|above| above.exists());
        let Some(nearest) = nearest.filter(|_| destination.file_name().is_some()) else {
            return Err(Error::invalid("it cannot be replaced").in_file(shown.display()));
        };
        let (mut earlier, others) = hidden::in_folder(nearest, &destination);
        if makes_folders {
            earlier.extend(hidden::further_up(nearest, &destination));
        }
        others.iter().for_each(|other| hidden::sweep_if_published(other));
        // Sweeping first makes room on a disk that a killed job has filled.
        if plan.is_none() {
            earlier.drain(..).for_each(|earlier| hidden::sweep(&earlier));
        }
        let make = |new: &Path| {
            if target.is_folder { fs::create_dir(new) } else { File::create(new).map(drop) }
        };
        let hidden =
            HiddenFolder::create(nearest, &destination, target.ending, make).map_err(failed)?;
        earlier.iter().find_map(|earlier| hidden.inherit(earlier, plan?));
        earlier.iter().for_each(|earlier| hidden::sweep(earlier));
        let replaced = old.iter().flatten().map(|(_, stamp)| stamp.audience);
        let replaced = replaced.chain([Audience::of_path(&destination)]).collect();
        let mut staged = Staged {
            new: hidden.path.join(NEW),
            nearest: nearest.to_owned(),
            destination,
            shown: shown.to_owned(),
            old,
            audience: splashdown_base::context::audience(),
            hidden,
        };
        staged.restrict(replaced)?;
        Ok(staged)
    }

    /// Keeps the output from all who are not in `audience`, from now on.
    pub fn restrict(&mut self, audience: Audience) -> Result<()> {
        self.audience = self.audience.and(audience);
        self.audience.restrict(&self.hidden.path).map_err(|error| self.failed(error))
    }

    /// Where the output lies until it is committed.
    pub fn path(&self) -> &Path {
        &self.new
    }

    pub(super) fn journal(&self) -> PathBuf {
        self.hidden.path.join(JOURNAL)
    }

    /// Leaves the hidden folder behind, as a kill would.
    pub(super) fn leave(&mut self) {
        self.hidden.leave();
    }

    pub(super) fn failed(&self, error: io::Error) -> Error {
        Error::from(error).in_file(self.shown.display())
    }

    /// Waits until the output is on the disk, and gives it its real name. Fails if another writer
    /// has got there first.
    pub fn commit(mut self) -> Result<()> {
        self.publish()
    }

    pub(super) fn publish(&mut self) -> Result<()> {
        let Err(error) = self.sync_and_rename() else { return Ok(()) };
        let old = self.hidden.path.join(OLD);
        if !old.exists() {
            return Err(self.failed(error));
        }
        self.leave();
        Err(self.failed(error).hint(format!("what was there before is in {}", old.display())))
    }

    fn sync_and_rename(&self) -> io::Result<()> {
        let Staged { new, destination, .. } = self;
        let parent = destination.parent().expect("it was staged in a folder above it");
        sync_tree(new, self.audience)?;
        fs::create_dir_all(parent)?;
        // After the rename, the hidden folder may hold the old output, which no journal describes.
        let set_aside = self.hidden.path.join("journal.done");
        let had_journal = fs::rename(self.journal(), &set_aside).is_ok();
        let renamed = match (&self.old, occupant(destination)) {
            (None, _) | (_, None) => rename_to_vacant(new, destination),
            (Some(old), Some(now)) if !is_same(old, &now) => Err(overtaken().into()),
            _ if new.is_dir() => swap(new, destination, &self.hidden.path.join(OLD)),
            _ => fs::rename(new, destination),
        };
        if renamed.is_err() && had_journal {
            fs::rename(set_aside, self.journal())?;
        }
        renamed?;
        parent.ancestors().take_while(|folder| folder.starts_with(&self.nearest)).try_for_each(sync)
    }
}

fn is_same(a: &Occupant, b: &Occupant) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && a.1.matches(&b.1))
}

/// Makes `path` absolute and resolves the links in all but its last part. It need not exist.
pub fn resolve_parent(path: &Path) -> io::Result<PathBuf> {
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

/// Keeps all at and below `root` from those who are not in `audience`, and waits until it is on the
/// disk.
pub(super) fn sync_tree(root: &Path, audience: Audience) -> io::Result<()> {
    let mut paths = Vec::new();
    list_tree(root.to_owned(), &mut paths)?;
    // A disk commits the syncs that wait together, so many small files gain from many threads.
    let threads = paths.len().div_ceil(2).min(SYNC_THREADS);
    Ok(parallel::for_each(paths.len(), threads, |(), index| {
        audience.restrict(&paths[index])?;
        Ok(sync(&paths[index])?)
    })?)
}

fn list_tree(path: PathBuf, paths: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(&path)?.try_for_each(|entry| list_tree(entry?.path(), paths))?;
    }
    paths.push(path);
    Ok(())
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        let file = File::options().write(true).open(path)?;
        let synced = file.sync_all();
        // Linux keeps in its cache the pages that it failed to write, and reports that only once. A
        // resumed job must check what is really on the disk.
        #[cfg(target_os = "linux")]
        if synced.is_err() {
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        return synced;
    }
    // Windows and some network file systems cannot sync a folder.
    let _ = File::open(path).and_then(|folder| folder.sync_all());
    Ok(())
}

fn rename_to_vacant(from: &Path, to: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    if rename_with(from, to, rustix::fs::RenameFlags::NOREPLACE) {
        return Ok(());
    }
    // Where a rename cannot refuse to replace a file, as on NFS, a link can.
    if from.is_file() && fs::hard_link(from, to).is_ok() {
        return Ok(());
    }
    if to.symlink_metadata().is_ok() {
        return Err(overtaken().into());
    }
    fs::rename(from, to)
}

/// Puts the folder `new` in the place of `destination`. Where the system cannot exchange the two in
/// one step, the old folder is first moved to `aside`.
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

//! The hidden folders in which local output grows, and the removal of those that killed jobs left.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use super::journal::JournalState;
use crate::location::Location;

/// What a hidden folder holds. The lock tells a running job's folder from a killed one's.
pub(super) const NEW: &str = "new";
pub(super) const OLD: &str = "old";
pub(super) const JOURNAL: &str = "journal";
const LOCK: &str = "lock";

const INFIX: &str = ".splashdown-";
/// So many characters of four bytes leave room for the rest of a file's name.
const NAME_CHARS: usize = 48;
/// A folder with more entries than this is not listed again for each output that goes into it.
const MANY_ENTRIES: usize = 1000;
const LISTING_LIFE: Duration = Duration::from_secs(10);

/// A hidden folder whose lock this job holds. It is removed when it is dropped.
#[derive(Debug)]
pub(super) struct HiddenFolder {
    pub path: PathBuf,
    /// `None` once the folder has been left for another run.
    lock: Option<File>,
}

impl HiddenFolder {
    /// Makes one in `folder` for `destination`, which lies below it. `make` creates its [`NEW`].
    pub fn create(
        folder: &Path,
        destination: &Path,
        ending: &str,
        make: impl Fn(&Path) -> io::Result<()>,
    ) -> io::Result<HiddenFolder> {
        let prefix = prefix(folder, destination);
        loop {
            let made = tempfile::Builder::new().prefix(&prefix).suffix(ending).tempdir_in(folder);
            let path = made?.keep();
            // The output comes before the lock, so a lock alone means that it has been published.
            match make(&path.join(NEW)).and_then(|()| File::create(path.join(LOCK))) {
                Ok(lock) => {
                    // A file system without locks only keeps killed jobs' folders from being swept.
                    let _ = lock.lock();
                    let is_ours = is_in_place(&lock, &path) && path.join(NEW).exists();
                    let hidden = HiddenFolder { path, lock: Some(lock) };
                    if is_ours {
                        return Ok(hidden);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => {
                    let _ = fs::remove_dir_all(path);
                    return Err(error);
                }
            }
            // Another job has swept the folder, which without its lock looked like a killed job's.
        }
    }

    /// Takes the lock of the hidden folder at `path`, if no running job holds it.
    fn seize(path: &Path, create_lock: bool) -> Option<HiddenFolder> {
        let lock = File::options().write(true).create(create_lock).open(path.join(LOCK)).ok()?;
        lock.try_lock().ok()?;
        is_in_place(&lock, path).then(|| HiddenFolder { path: path.into(), lock: Some(lock) })
    }

    /// Leaves the folder behind, as a kill would.
    pub fn leave(&mut self) {
        self.lock = None;
    }

    /// Takes over the output and the journal in `other`, if a killed job with this `plan` left them.
    pub fn inherit(&self, other: &Path, plan: &str) -> Option<()> {
        let lock = File::options().write(true).open(other.join(LOCK)).ok()?;
        lock.try_lock().ok()?;
        let journal = File::open(other.join(JOURNAL)).ok()?;
        (JournalState::read(&journal).plan == plan && !other.join(OLD).exists()).then_some(())?;
        fs::rename(other.join(NEW), self.path.join(NEW)).ok()?;
        // Without its journal, none of the output is kept.
        let _ = fs::rename(other.join(JOURNAL), self.path.join(JOURNAL));
        Some(())
    }

    fn remove(&mut self) -> io::Result<()> {
        // The output is moved first, so that a job whose lock was not seen fails as a whole. If the
        // disk is too full even for that, it has to go all the more.
        let _ = fs::rename(self.path.join(NEW), self.path.join("swept"));
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if entry.file_name() != LOCK {
                fs::remove_file(entry.path())?;
            }
        }
        // The lock goes last, so that any later sweep carries on if this process is killed.
        fs::remove_file(self.path.join(LOCK))?;
        self.lock = None;
        fs::remove_dir(&self.path)
    }
}

impl Drop for HiddenFolder {
    fn drop(&mut self) {
        if self.lock.is_some() {
            // What cannot be removed now is left to the next sweep.
            let _ = self.remove();
        }
    }
}

/// Whether `lock` is still the lock file of `folder`. Its last holder may have deleted it.
fn is_in_place(lock: &File, folder: &Path) -> bool {
    #[cfg(unix)]
    if lock.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) == 0) {
        return false;
    }
    folder.join(LOCK).exists()
}

/// How the names start of the hidden folders in `folder` that are for `destination`.
fn prefix(folder: &Path, destination: &Path) -> String {
    let name = destination.file_name().unwrap_or_default().to_string_lossy();
    let shortened = format!("{name:.NAME_CHARS$}");
    let below = destination.strip_prefix(folder).unwrap_or(destination).as_os_str();
    if *below == *shortened {
        return format!(".{shortened}{INFIX}");
    }
    // The name alone could be another destination's too.
    format!(".{shortened}~{:08x}{INFIX}", crc32fast::hash(below.as_encoded_bytes()))
}

/// The hidden folders for `destination` in the folders above `nearest`. A job leaves one there if
/// the folders in between did not exist yet.
pub(super) fn further_up(nearest: &Path, destination: &Path) -> Vec<PathBuf> {
    let in_folder = |folder: &Path| {
        let prefix = prefix(folder, destination);
        // Every job comes here, and none should wait for the listing of a huge folder.
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(10 * MANY_ENTRIES);
        let ours = entries.filter(move |it| it.file_name().to_string_lossy().starts_with(&prefix));
        ours.map(|entry| entry.path())
    };
    nearest.ancestors().skip(1).flat_map(in_folder).collect()
}

/// The hidden folders in `folder`: those for `destination`, and all others.
pub(super) fn in_folder(folder: &Path, destination: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let prefix = prefix(folder, destination);
    let (ours, others): (Vec<_>, _) =
        names_in(folder).into_iter().partition(|it| it.starts_with(&prefix));
    let paths = |names: Vec<String>| names.iter().map(|name| folder.join(name)).collect();
    (paths(ours), paths(others))
}

/// Removes a hidden folder for this job's own destination, unless a running job holds it.
pub(super) fn sweep(hidden: &Path) {
    // A job that died between two renames holds the only copies.
    if !hidden.join(OLD).exists() {
        drop(HiddenFolder::seize(hidden, true));
    }
}

/// Removes a hidden folder for another destination, if it holds no output. Its job could be running
/// on a machine whose locks this one does not see.
pub(super) fn sweep_if_published(hidden: &Path) {
    if fs::remove_dir(hidden).is_err() && !hidden.join(OLD).exists() {
        // The lock is looked for first. A job that has made it has made its output too.
        let is_published = hidden.join(LOCK).exists() && !hidden.join(NEW).exists();
        drop(is_published.then(|| HiddenFolder::seize(hidden, false)));
    }
}

/// Removes from `folder`, if it is local, what killed jobs have left for each destination whose
/// name `is_abandoned` picks.
pub fn sweep_folder(folder: &Location, is_abandoned: impl Fn(&str) -> bool) {
    if folder.is_remote() {
        return;
    }
    let folder = Path::new(&*folder.path);
    for hidden in names_in(folder) {
        if hidden[1..].split_once(INFIX).is_some_and(|(name, _)| is_abandoned(name)) {
            sweep(&folder.join(hidden));
        }
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    static LAST_LARGE: Mutex<Option<(PathBuf, Instant, Vec<String>)>> = Mutex::new(None);
    // The lock is never waited for, as a forked process may have inherited it from another thread.
    if let Ok(Some((known, listed, names))) = LAST_LARGE.try_lock().as_deref()
        && known == folder
        && listed.elapsed() < LISTING_LIFE
    {
        return names.clone();
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    let is_large = names.len() > MANY_ENTRIES;
    names.retain(|name| name.starts_with('.') && name.contains(INFIX));
    if is_large && let Ok(mut last) = LAST_LARGE.try_lock() {
        *last = Some((folder.to_owned(), Instant::now(), names.clone()));
    }
    names
}

//! Removing the hidden folders that killed jobs have left on a local disk.

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use super::journal::Past;
use crate::location::Location;

/// What a hidden folder holds. The lock tells a running job's folder from a killed one's.
pub(super) const NEW: &str = "new";
pub(super) const OLD: &str = "old";
pub(super) const LOCK: &str = "lock";
pub(super) const JOURNAL: &str = "journal";

const INFIX: &str = ".splashdown-";
/// A folder with more entries than this is not listed again for each output that goes into it.
const MANY_ENTRIES: usize = 1000;
const LISTING_LIFE: Duration = Duration::from_secs(10);

/// How the hidden folders for a destination called `name` start.
pub(super) fn hidden_prefix(name: &OsStr) -> String {
    format!(".{:.48}{INFIX}", name.to_string_lossy())
}

/// Removes from `folder` what killed jobs have left for the destination with this `prefix`, and
/// what any job has left after it had published.
pub(super) fn sweep(folder: &Path, prefix: &str) {
    for name in hidden_folders(folder) {
        let (hidden, is_ours) = (folder.join(&name), name.starts_with(prefix));
        // A job that died between two renames holds the only copies. Another destination's job may
        // be running on a machine whose locks this one does not see.
        if hidden.join(OLD).exists() || (!is_ours && hidden.join(NEW).exists()) {
            continue;
        }
        let is_dead = match File::options().write(true).open(hidden.join(LOCK)) {
            Ok(lock) => lock.try_lock().is_ok(),
            Err(_) => is_ours && is_stillborn(&hidden),
        };
        // The output is moved first, so that a job whose lock was not seen fails as a whole.
        if is_dead
            && (!hidden.join(NEW).exists()
                || fs::rename(hidden.join(NEW), hidden.join("swept")).is_ok())
        {
            let _best_effort = fs::remove_dir_all(&hidden);
        }
    }
}

/// Moves the output and the journal of a killed job with this `plan` into the hidden folder `heir`.
pub(super) fn inherit(heir: &Path, prefix: &str, plan: &str) {
    let Some(folder) = heir.parent() else { return };
    let take = |hidden: &Path| {
        let lock = File::options().write(true).open(hidden.join(LOCK)).ok()?;
        lock.try_lock().ok()?;
        let journal = File::open(hidden.join(JOURNAL)).ok()?;
        (Past::read(&journal).plan == plan && !hidden.join(OLD).exists()).then_some(())?;
        fs::rename(hidden.join(NEW), heir.join(NEW)).ok()?;
        let _then_nothing_is_kept = fs::rename(hidden.join(JOURNAL), heir.join(JOURNAL));
        Some(())
    };
    let ours = hidden_folders(folder).into_iter().filter(|name| name.starts_with(prefix));
    ours.into_iter().find_map(|name| take(&folder.join(name)));
}

/// Removes from `folder`, if it is local, what killed jobs have left for each destination whose
/// name `is_abandoned` picks.
pub fn sweep_folder(folder: &Location, is_abandoned: impl Fn(&str) -> bool) {
    if folder.is_remote() {
        return;
    }
    let folder = Path::new(&*folder.path);
    for hidden in hidden_folders(folder) {
        if let Some((name, _)) = hidden[1..].split_once(INFIX)
            && is_abandoned(name)
        {
            sweep(folder, &hidden_prefix(name.as_ref()));
        }
    }
}

/// Whether a folder without a lock is too old for its job to be just about to make one.
fn is_stillborn(hidden: &Path) -> bool {
    let age = fs::metadata(hidden).ok().and_then(|folder| folder.modified().ok()?.elapsed().ok());
    age > Some(Duration::from_secs(1))
}

fn hidden_folders(folder: &Path) -> Vec<String> {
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

//! Deleting a published folder, so that what a killed job leaves of it never looks whole.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use splashdown_base::{Error, Result, optional, parallel};

use super::sweep::{LOCK, hidden_prefix};
use crate::location::Location;

/// Deletes `folder` and all that is in it, if it exists.
///
/// On a disk it first moves into a hidden folder whose name ends in `ending`. In a bucket it first
/// gets `marker`, a file that shows it to be unfinished unless the file `mark` is there too.
pub fn remove_folder(
    folder: &Location,
    ending: &str,
    (marker, content): (&str, &[u8]),
    mark: &str,
) -> Result<()> {
    if !folder.is_remote() {
        let removed = remove_local(Path::new(&*folder.path), ending).map_err(Error::from);
        return optional(removed).map(drop).map_err(|error| error.in_file(folder));
    }
    let delete = |name: &str| optional(folder.join(name).delete()).map(drop);
    folder.join(marker).put(content.to_vec())?;
    delete(mark)?;
    let mut files = folder.reopened().files_below()?;
    files.retain(|name| name != marker);
    parallel::for_each(files.len(), folder.threads(), |(), index| delete(&files[index]))?;
    delete(marker)
}

fn remove_local(folder: &Path, ending: &str) -> io::Result<()> {
    let (Some(parent), Some(name)) = (folder.parent(), folder.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let prefix = hidden_prefix(name);
    let hidden = tempfile::Builder::new().prefix(&prefix).suffix(ending).tempdir_in(parent)?;
    // If this job is killed, the next sweep finds a lock that nobody holds, and carries on.
    let lock = File::create(hidden.path().join(LOCK))?;
    let _unsupported = lock.lock();
    let moved = hidden.path().join("removed");
    fs::rename(folder, &moved)?;
    fs::remove_dir_all(moved)
}

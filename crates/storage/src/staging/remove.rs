//! Deleting a published folder, so that what a killed job leaves of it never looks whole.

use std::{fs, io, path::Path};

use splashdown_base::{Error, Result, optional, parallel};

use super::hidden::{HiddenFolder, NEW};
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
    let parent = folder.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let hidden = HiddenFolder::create(parent, folder, ending, |new| fs::create_dir(new))?;
    // If this job is killed, any later sweep takes the hidden folder for a published one's.
    fs::remove_dir(hidden.path.join(NEW))?;
    let moved = hidden.path.join("removed");
    fs::rename(folder, &moved)?;
    fs::remove_dir_all(moved)
}

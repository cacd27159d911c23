//! Telling damage from the work of a training loop, which saves and deletes steps at any time.

use std::time::Duration;

use splashdown_base::{Error, ErrorKind, Result, context, optional};
use splashdown_storage::{Folder, Location};

use super::steps::{has_later_step, number_of};
use crate::context::Origin;
use crate::names::UNFINISHED;

/// How long a step is watched for a sign that it is being written or deleted.
const WATCHED: Duration = Duration::from_millis(250);

/// Whether the save at `step` is gone, or is gaining or losing files. What seems wrong with it
/// then is no damage.
pub fn is_in_flux(step: &Location) -> Result<bool> {
    let step = step.reopened();
    let Some(root) = step.parent().filter(|_| number_of(&step.name()).is_some()) else {
        return Ok(false);
    };
    // The right to read a step does not include the folder above it.
    let root = match Folder::open(&root) {
        Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::NotFound) => {
            return Ok(false);
        }
        root => root?,
    };
    let name = step.name();
    if !root.is_listed() || root.has_file(&name)? {
        return Ok(false);
    }
    if !root.has_folder(&name) {
        return Ok(true);
    }
    // Orbax deletes a step in place, file by file, but only once it has saved a later one.
    if !name.contains(UNFINISHED) && !has_later_step(&root, &name) {
        return Ok(false);
    }
    let before = step.files_below()?;
    context::sleep(WATCHED)?;
    let step = step.reopened();
    Ok(optional(Folder::open(&step))?.is_none() || step.files_below()? != before)
}

impl Origin {
    /// Fails if the step that is open is [in flux](is_in_flux). This takes a moment, so it is for
    /// a caller that is about to report damage.
    pub fn check_is_at_rest(&self) -> Result<()> {
        // An item may have been opened by itself.
        let above = self.folders.first().and_then(Location::parent);
        let named = above.iter().chain(self.folders.first());
        for place in self.step.iter().chain(named.filter(|_| self.step.is_none())) {
            if is_in_flux(place)? {
                return Err(Error::changed().in_file(place));
            }
        }
        Ok(())
    }
}

/// Whether `error` may come from no more than the changes in the run at `root`, so that a new
/// look at the run may succeed.
pub fn is_outdated(error: &Error, root: &Location) -> Result<bool> {
    let root_name = root.to_string();
    let inside = error.file().and_then(|file| file.strip_prefix(root_name.trim_end_matches('/')));
    let name = inside.and_then(|inside| inside.strip_prefix('/')?.split('/').next());
    let Some(name) = name.filter(|name| number_of(name).is_some()) else { return Ok(false) };
    // A tree has numbered folders of its own, such as the store of a process.
    if super::steps::list_steps(&root.reopened())?.is_none_or(|steps| steps.is_empty()) {
        return Ok(false);
    }
    match error.kind() {
        ErrorKind::Damaged | ErrorKind::NotFound | ErrorKind::Invalid | ErrorKind::NoSuchKey => {
            is_in_flux(&root.join(name))
        }
        _ => Ok(error.is_change()),
    }
}

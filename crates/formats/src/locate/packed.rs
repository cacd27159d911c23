//! Finding the checkpoint in an archive, and the archive in a path that leads into one.

use splashdown_array::Leaf;
use splashdown_base::{Result, some_of};
use splashdown_storage::{Entry, Folder, Location};

use super::{file, holds_tree, hub_layout, open_any, steps};
use crate::context::OpenContext;
use crate::names::SAVE_METADATA;
use crate::stores;

/// The leaves at `path` in the archive whose folder is `root`. By default it is the archive's
/// checkpoint, below any folders that only wrap it.
pub(super) fn open(root: &Location, path: &str, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let location = if path.is_empty() { unwrapped(root, context)? } else { root.join(path) };
    open_any(&location, context).map_err(|error| error.in_file(location))
}

fn unwrapped(location: &Location, context: &mut OpenContext) -> Result<Location> {
    let folder = Folder::open(location)?;
    let entries: Vec<&Entry> =
        folder.entries().iter().filter(|entry| !entry.name.starts_with('.')).collect();
    let folders: Vec<&Entry> = entries.iter().copied().filter(|entry| entry.is_folder).collect();
    let is_checkpoint = holds_tree(&folder)?
        || folder.has_file(SAVE_METADATA)?
        || !hub_layout::candidates(&folder).is_empty()
        || (!location.name().is_empty()
            && folder.files().next().is_some()
            && stores::is_nested(&folder)?);
    match (&entries[..], &folders[..]) {
        ([only], []) => Ok(location.join(&only.name)),
        (_, [only]) if !is_checkpoint && !steps::has_usual_steps(&folder) => {
            let files = some_of(folder.files().filter(|name| !name.starts_with('.')));
            let warning = (!files.is_empty())
                .then(|| format!("{location}: opened {}, and not {files}", only.name));
            context.origin.info.warnings.extend(warning);
            unwrapped(&location.join(&only.name), context)
        }
        _ => Ok(location.clone()),
    }
}

/// The leaves at `location`, if a file on the way to it is an archive, as in `run.zip/100`.
pub(super) fn open_through(
    location: &Location,
    context: &mut OpenContext,
) -> Result<Option<Vec<Leaf>>> {
    let (mut path, mut inner) = (location.name(), location.clone());
    while let Some(outer) = inner.parent().filter(|outer| !outer.name().is_empty()) {
        // Only names with an ending are tried, as each costs a request.
        if outer.name().contains('.') && outer.is_file() == Ok(true) {
            return file::open_within(&outer, &path, context);
        }
        (path, inner) = (format!("{}/{path}", outer.name()), outer);
    }
    Ok(None)
}

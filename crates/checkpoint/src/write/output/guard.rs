//! Refusing a destination at which writing would cost data.

use std::path::Path;

use super::Destination;
use super::inventory::{Role, files_below, is_safetensors_shard, role};
use super::local::resolve_parent;
use crate::error::some_of;
use crate::filenames::{COMMIT_MARK, MSGPACK, SAVE_METADATA};
use crate::storage::{Folder, Place, optional};
use crate::{Checkpoint, Error, Format, Result};

/// Fails if the path or URL `destination` is, holds or lies inside `source`, by whichever links.
pub fn check_apart(destination: &str, source: &Checkpoint) -> Result<()> {
    let origin = source.origin();
    let places = origin.orbax_trees.iter().chain(&origin.files).map(Place::to_string);
    let sources = places.chain([origin.info.location.clone()]).filter(|name| !name.is_empty());
    let ours = spellings(destination);
    for theirs in sources.flat_map(|location| spellings(&location)) {
        let cause = ours.iter().find_map(|ours| {
            match (ours.starts_with(&theirs), theirs.starts_with(ours)) {
                (true, true) => Some("it is the source"),
                (true, false) => Some("it lies inside the source"),
                (false, true) => Some("it holds the source"),
                (false, false) => None,
            }
        });
        if let Some(cause) = cause {
            let error = Error::invalid(format!("{cause}, which is never written to"));
            return Err(error.in_file(destination));
        }
    }
    Ok(())
}

/// A location as itself and, if it is a link, as what that points at.
fn spellings(location: &str) -> Vec<std::path::PathBuf> {
    let path = Path::new(location);
    match location.contains("://") {
        true => vec![path.to_owned()],
        false => resolve_parent(path).into_iter().chain(path.canonicalize()).collect(),
    }
}

/// The files in the folder that will be replaced; none for a file, and `None` if nothing is there.
pub(super) fn existing_files(destination: &Destination) -> Result<Option<Vec<String>>> {
    let place = &destination.place;
    let refuse = |cause: &str| Err(Error::invalid(cause).in_file(place));
    if place.is_remote() && !["s3://", "gs://"].iter().any(|s| destination.location.starts_with(s))
    {
        return refuse("only s3:// and gs:// can be uploaded to");
    }
    let is_file = optional(place.size())?.is_some();
    let folder = if is_file { None } else { optional(Folder::open(place))? };
    // An empty bucket lists, but is no folder that anybody made.
    let folder = folder.filter(|folder| !place.is_remote() || !folder.entries().is_empty());
    let is_dangling_link = !place.is_remote() && Path::new(&destination.location).is_symlink();
    match folder {
        None if !is_file && !is_dangling_link => Ok(None),
        Some(_) if !destination.is_folder => {
            refuse("it is a folder, which a file does not replace")
        }
        None if is_file && destination.is_folder => {
            refuse("it is a file, which a folder does not replace")
        }
        _ if !destination.replace => Err(Error::exists().in_file(place)),
        None => Ok(Some(Vec::new())),
        Some(folder) => checkpoint_files(&folder).map(Some),
    }
}

/// The files below `folder`, if it is one checkpoint and nothing else.
fn checkpoint_files(folder: &Folder) -> Result<Vec<String>> {
    let refuse = |why: String| {
        Err(Error::invalid(format!("--force replaces only a checkpoint, and {why}"))
            .in_file(&folder.place))
    };
    // Many programs have a file of this name.
    let is_old_orbax = || {
        let opened = Checkpoint::open(&folder.place.to_string());
        opened.is_ok_and(|opened| opened.info().format == Format::Orbax)
    };
    let is_mark = |path: &str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        role(path) == Some(Role::Mark) || is_safetensors_shard(name)
    };
    let is_sign = |name: &&str| if *name == MSGPACK { is_old_orbax() } else { is_mark(name) };
    let signs: Vec<_> = folder.files().filter(is_sign).collect();
    if !folder.entries().is_empty() && signs.is_empty() {
        return refuse("this folder is not one".into());
    }
    let files = files_below(&folder.place)?;
    // Only a step has checkpoints inside it, one level down.
    let depth = usize::from(signs.iter().all(|name| [SAVE_METADATA, COMMIT_MARK].contains(name)));
    let is_foreign = |path: &&String| {
        role(path).is_none() || (is_mark(path) && path.matches('/').count() > depth)
    };
    let others: Vec<_> = files.iter().filter(is_foreign).collect();
    if !others.is_empty() {
        return refuse(format!("this folder also holds {}", some_of(others)));
    }
    Ok(files)
}

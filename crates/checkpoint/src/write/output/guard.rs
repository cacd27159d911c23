//! Refusing a destination at which writing would cost data.

use std::path::Path;

use super::Destination;
use super::local::resolve_parent;
use crate::error::some_of;
use crate::formats::orbax::{ARRAY_METADATAS, MSGPACK, PROCESS_PREFIX};
use crate::storage::{Folder, Place, optional};
use crate::{Checkpoint, Error, Format, Result, limits, parallel};

/// Fails if the destination is, holds or lies inside `source`, by whichever links.
pub(super) fn check_apart(destination: &Destination, source: &Checkpoint) -> Result<()> {
    let origin = source.origin();
    let places = origin.orbax_trees.iter().chain(&origin.files).map(Place::to_string);
    let sources = places.chain([origin.info.location.clone()]).filter(|name| !name.is_empty());
    let ours = spellings(&destination.place.to_string());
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
            return Err(error.in_file(&destination.place));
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
    let is_sign = |name: &str| match name {
        MSGPACK => is_old_orbax(),
        name => role(name) == Some(Role::Mark) || is_shard(name),
    };
    if !folder.entries().is_empty() && !folder.files().any(is_sign) {
        return refuse("this folder is not one".into());
    }
    let files = files_below(&folder.place)?;
    let others: Vec<_> = files.iter().filter(|name| role(name).is_none()).collect();
    if !others.is_empty() {
        return refuse(format!("this folder also holds {}", some_of(others)));
    }
    Ok(files)
}

/// What a file is to a checkpoint.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It makes its folder open as a checkpoint.
    Mark,
    /// Other metadata.
    Detail,
    Data,
}

/// The role of the file at `path` in a checkpoint's folder, if it has one.
pub(super) fn role(path: &str) -> Option<Role> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let parent = folder.rsplit('/').next().unwrap_or_default();
    let made_of = |allowed: &str| name.chars().all(|c| allowed.contains(c));
    let is_model = |end| {
        ["model", "diffusion_pytorch_model"].iter().any(|stem| name.strip_prefix(stem) == Some(end))
    };
    Some(match name {
        _ if folder.split('/').any(|part| part.starts_with(PROCESS_PREFIX)) => Role::Data,
        "_METADATA"
        | "_CHECKPOINT_METADATA"
        | "commit_success.txt"
        | "manifest.ocdbt"
        | MSGPACK => Role::Mark,
        _ if is_model(".safetensors") || is_model(".safetensors.index.json") => Role::Mark,
        "_sharding" | "_strings.json" | "orbax.checkpoint" | "metadata" | "metrics"
        | "config.json" | "splashdown.json" | ".DS_Store" => Role::Detail,
        _ if parent == ARRAY_METADATAS => Role::Detail,
        ".zarray" | "zarr.json" | "c" => Role::Data,
        _ if made_of("0123456789.") || is_shard(name) => Role::Data,
        _ if parent == "d" && made_of("0123456789abcdef") => Role::Data,
        _ => return None,
    })
}

fn is_shard(name: &str) -> bool {
    name.contains("-of-0") && name.ends_with(".safetensors")
}

/// The path of each file below `root`, if that exists.
pub(super) fn files_below(root: &Place) -> Result<Vec<String>> {
    let (mut files, mut level) = (Vec::new(), vec![String::new()]);
    for depth in 0.. {
        if level.is_empty() {
            break;
        }
        // Links can make a folder hold itself.
        limits::check_depth(depth).map_err(|error| error.in_file(root))?;
        let list =
            |prefix: &String| optional(Folder::open(&root.join(prefix.trim_end_matches('/'))));
        let listed = parallel::map(&level, root.threads(), list);
        for (prefix, folder) in std::mem::take(&mut level).iter().zip(listed) {
            let Some(folder) = folder? else { continue };
            files.extend(folder.files().map(|name| format!("{prefix}{name}")));
            level.extend(folder.folders().map(|name| format!("{prefix}{name}/")));
        }
    }
    Ok(files)
}

//! Refusing a destination at which writing would cost data.

use std::path::{Path, PathBuf};

use splashdown_base::options::FORCE;
use splashdown_base::{Error, ErrorKind, Result, optional, some_of};
use splashdown_storage::staging::{Role, Roles, is_bookkeeping, is_seen_in, resolve_parent};
use splashdown_storage::{Folder, Location};

use super::destination::Destination;
use super::inventory;
use crate::context::Origin;

/// The folders and files that hold the leaves of `source`.
pub(crate) fn locations_of(source: &Origin) -> impl Iterator<Item = Location> {
    source.orbax_trees.iter().chain(&source.files).cloned()
}

/// Fails if the path or URL `destination` is, holds or lies inside `source`, by whichever links.
pub fn check_apart(destination: &str, source: &Origin) -> Result<()> {
    let places = locations_of(source).map(|location| location.to_string());
    let mut sources: Vec<_> = places.chain([source.info.location.clone()]).collect();
    sources.retain(|name| !name.is_empty());
    // A tree may be made of links to the files of the destination, as `cp -rs` makes it.
    if Path::new(destination).exists() {
        for tree in source.orbax_trees.iter().filter(|tree| !tree.is_remote()) {
            sources.extend(tree.files_below()?.iter().map(|file| tree.join(file).to_string()));
        }
    }
    let ours = spellings(destination);
    for theirs in sources.iter().flat_map(|location| spellings(location)) {
        let cause =
            ours.iter().find_map(|ours| match (holds(&theirs, ours), holds(ours, &theirs)) {
                (true, true) => Some("it is the source"),
                (true, false) => Some("it lies inside the source"),
                (false, true) => Some("it holds the source"),
                (false, false) => None,
            });
        if let Some(cause) = cause {
            return Err(never_written(cause).in_file(destination));
        }
    }
    Ok(())
}

fn never_written(cause: &str) -> Error {
    Error::invalid(format!("{cause}, which is never written to"))
}

/// A location as itself and, if it is a link, as what that points at.
fn spellings(location: &str) -> Vec<PathBuf> {
    let path = Path::new(location);
    if Location::is_url(location) {
        return vec![path.to_owned()];
    }
    let mut found: Vec<_> = resolve_parent(path).into_iter().chain(path.canonicalize()).collect();
    found.dedup();
    found
}

/// Whether `inner` is `outer` or lies in it. A second mount, or other capitals where they do not
/// count, give one folder two paths.
fn holds(outer: &Path, inner: &Path) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        // Replacing one of a file's hard links leaves the others as they are.
        let is_sole = outer.metadata().is_ok_and(|it| it.is_dir() || it.nlink() == 1);
        if is_sole && inner.ancestors().any(|above| identity(above) == identity(outer)) {
            return true;
        }
    }
    inner.starts_with(outer)
}

/// Fails if what would be replaced in a bucket is one of `sources` under another address.
pub(crate) fn check_no_alias(destination: &Destination, sources: &[Location]) -> Result<()> {
    let (location, target) = (&destination.location, destination.target);
    if !location.is_remote() || !target.replace {
        return Ok(());
    }
    // A source's file lies in its model's folder, and that or a tree may be an item of a step.
    let above = sources
        .iter()
        .flat_map(|it| std::iter::successors(Some(it.clone()), Location::parent).take(3));
    let mut namesakes: Vec<_> = above.filter(|it| it.name() == location.name()).collect();
    namesakes.dedup();
    let folder_of = |it: &Location| if target.is_folder { Some(it.clone()) } else { it.parent() };
    let others: Vec<_> = namesakes.iter().filter_map(folder_of).collect();
    let exists =
        || Ok::<_, Error>(location.reopened().is_file()? || !old_files(destination)?.is_empty());
    match folder_of(location) {
        Some(folder) if !others.is_empty() && exists()? && is_seen_in(&folder, &others)? => {
            Err(never_written("it is the source under another name").in_file(location))
        }
        _ => Ok(()),
    }
}

/// The files that will be replaced in the destination, if that is a folder. Fails if what is there
/// must stay.
pub(crate) fn old_files(destination: &Destination) -> Result<Roles> {
    let (location, target) = (&destination.location.reopened(), destination.target);
    let refuse = |cause: &str| Err(Error::invalid(cause).in_file(location));
    if location.is_remote() && !location.is_in_bucket() {
        return refuse("only s3:// and gs:// can be uploaded to");
    }
    let is_file = optional(location.size())?.is_some();
    let folder = if is_file { None } else { optional(Folder::open(location))? };
    if folder.as_ref().is_some_and(|folder| !folder.is_listed()) {
        return Err(Error::new(ErrorKind::Denied, "writing there takes the right to list it")
            .in_file(location));
    }
    // A bucket lists any path, and keeps placeholders for the folders of a step that was removed.
    let folder = match folder {
        Some(folder) if location.is_remote() && !holds_a_file(&folder)? => None,
        folder => folder,
    };
    let is_dangling_link = !location.is_remote() && Path::new(&destination.name).is_symlink();
    match folder {
        None if !is_file && !is_dangling_link => Ok(Roles::new()),
        Some(_) if !target.is_folder => refuse("it is a folder, which a file does not replace"),
        None if is_file && target.is_folder => {
            refuse("it is a file, which a folder does not replace")
        }
        _ if !target.replace => Err(Error::exists().in_file(location)),
        None => Ok(Roles::new()),
        Some(folder) => checkpoint_files(&folder, destination),
    }
}

/// Whether there is a file anywhere below `folder`. It stops at the first.
pub(super) fn holds_a_file(folder: &Folder) -> Result<bool> {
    if folder.files().next().is_some() {
        return Ok(true);
    }
    for name in folder.folders() {
        if holds_a_file(&Folder::open(&folder.location.join(name))?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The files below `folder`, if it is one checkpoint and nothing else.
fn checkpoint_files(folder: &Folder, destination: &Destination) -> Result<Roles> {
    let refuse = |why: String| {
        Err(Error::invalid(format!("{FORCE} replaces only a checkpoint, and {why}"))
            .in_file(&folder.location))
    };
    // This is asked first, so that a large folder that was named by mistake is not walked.
    let top: Vec<_> = folder.files().map(str::to_owned).collect();
    let at_top = inventory::roles(folder, &top, &destination.beside)?;
    let is_checkpoint = at_top.values().any(|role| *role != Role::Detail)
        || top.iter().any(|name| is_bookkeeping(name));
    if !folder.entries().is_empty() && !is_checkpoint {
        return refuse("this folder is not one".into());
    }
    let mut files = folder.location.files_below()?;
    files.retain(|path| !is_bookkeeping(path));
    let roles = inventory::roles(folder, &files, &destination.beside)?;
    files.retain(|path| !roles.contains_key(path));
    if !files.is_empty() {
        return refuse(format!("this folder also holds {}", some_of(files)));
    }
    Ok(roles)
}

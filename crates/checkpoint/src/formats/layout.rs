//! Finding the leaves from whichever level of a directory was named.

use super::advice::not_a_checkpoint;
use super::extras::if_given;
use super::{OpenContext, file, items, orbax, shards, steps};
use crate::filenames::{
    ARRAY_METADATAS, METADATA, MSGPACK, PROCESS_PREFIX, SAVE_METADATA, indexed_by,
};
use crate::storage::{Folder, Location};
use crate::{Error, Leaf, Result};

/// How many subfolders are looked into to tell what a folder is.
pub(super) const LOOK_INTO: usize = 64;

pub(super) fn open(location: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    if !location.is_file()? {
        return open_folder(&Folder::open(location)?, context);
    }
    let (name, parent) = (location.name(), location.parent());
    let tree = match &parent {
        Some(parent) if name == METADATA || name == MSGPACK => Some(parent.clone()),
        Some(parent) if parent.name() == ARRAY_METADATAS => parent.parent(),
        _ => None,
    };
    if let Some(tree) = tree {
        return open_folder(&Folder::open(&tree)?, context);
    }
    if let Some(parent) = parent.as_ref().filter(|_| indexed_by(&name).is_some()) {
        context.note_model_folder(&Folder::open(parent)?)?;
    }
    context.origin.folders.extend(parent);
    let why = match [".zip", ".tar", ".tgz", ".tar.gz"].iter().any(|end| name.ends_with(end)) {
        true => "it is an archive, so unpack it",
        false => "it is in no known format",
    };
    file::open(location, context)?.ok_or_else(|| not_a_checkpoint(location, why))
}

fn open_folder(folder: &Folder, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    if folder.location.name().starts_with(PROCESS_PREFIX) {
        return Err(not_a_checkpoint(&folder.location, "it is the store of one process"));
    }
    enter(folder, context)?;
    if let Some(leaves) = open_tree(folder, context)? {
        return Ok(leaves);
    }
    if !folder.has_file(SAVE_METADATA)?
        && let Some(step) = steps::choose(folder, context)?
    {
        if folder.files().any(|name| name == step.name()) {
            let leaves = file::open(&step, context)?;
            return leaves.ok_or_else(|| Error::damaged("it is in no known format").in_file(step));
        }
        let step = Folder::open(&step)?;
        enter(&step, context)?;
        if step.is_listed() && step.entries().is_empty() {
            return Err(Error::damaged("the step's folder is empty").in_file(&step.location));
        }
        let tree = open_tree(&step, context)?;
        return tree.map_or_else(|| items::open(&step, context), Ok);
    }
    items::open(folder, context)
}

/// Notes what a folder on the way to the leaves says about the save.
pub(super) fn enter(folder: &Folder, context: &mut OpenContext) -> Result<()> {
    context.origin.folders.push(folder.location.clone());
    let steps::Commit { finished, metadata, damage } = steps::commit(folder)?;
    if let Some(damage) = damage {
        context.damage_beside(None, damage)?;
    }
    let (info, extras) = (&mut context.origin.info, &mut context.origin.extras);
    info.committed_ns = metadata.committed_ns().or(info.committed_ns);
    for (item, handler) in metadata.handlers() {
        let item = if item.is_empty() { context.item.clone() } else { item };
        extras.handlers.entry(item).or_insert(handler);
    }
    extras.custom_metadata = extras.custom_metadata.take().or(if_given(metadata.custom_metadata));
    extras.metrics = extras.metrics.take().or(if_given(metadata.metrics));
    if finished { Ok(()) } else { context.enter_unfinished(&folder.location) }
}

/// The leaves of a folder that holds one tree, in any format.
pub(super) fn open_tree(folder: &Folder, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    if orbax::is_tree(folder)? {
        return orbax::open(folder, context).map(Some);
    }
    shards::open_folder(folder, context)
}

pub(super) fn holds_tree(folder: &Folder) -> Result<bool> {
    Ok(orbax::is_tree(folder)? || shards::holds_weights(folder))
}

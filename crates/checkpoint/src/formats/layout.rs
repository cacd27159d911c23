//! Finding the leaves from whichever level of a directory was named.

use super::advice::not_a_checkpoint;
use super::extras::if_given;
use super::{Opening, file, items, orbax, shards, steps};
use crate::filenames::{
    ARRAY_METADATAS, METADATA, MSGPACK, PROCESS_PREFIX, SAVE_METADATA, indexed_by,
};
use crate::storage::{Folder, Place};
use crate::{Error, Leaf, Result};

/// How many subfolders are looked into to tell what a folder is.
pub(super) const LOOK_INTO: usize = 64;

pub(super) fn open(place: &Place, opening: &mut Opening) -> Result<Vec<Leaf>> {
    if !place.is_file()? {
        return open_folder(&Folder::open(place)?, opening);
    }
    let (name, parent) = (place.name(), place.parent());
    let tree = match &parent {
        Some(parent) if name == METADATA || name == MSGPACK => Some(parent.clone()),
        Some(parent) if parent.name() == ARRAY_METADATAS => parent.parent(),
        _ => None,
    };
    if let Some(tree) = tree {
        return open_folder(&Folder::open(&tree)?, opening);
    }
    if let Some(parent) = parent.as_ref().filter(|_| indexed_by(&name).is_some()) {
        opening.note_model_folder(&Folder::open(parent)?)?;
    }
    opening.origin.folders.extend(parent);
    let why = match [".zip", ".tar", ".tgz", ".tar.gz"].iter().any(|end| name.ends_with(end)) {
        true => "it is an archive, so unpack it",
        false => "it is in no known format",
    };
    file::open(place, opening)?.ok_or_else(|| not_a_checkpoint(place, why))
}

fn open_folder(folder: &Folder, opening: &mut Opening) -> Result<Vec<Leaf>> {
    if folder.place.name().starts_with(PROCESS_PREFIX) {
        return Err(not_a_checkpoint(&folder.place, "it is the store of one process"));
    }
    enter(folder, opening)?;
    if let Some(leaves) = open_tree(folder, opening)? {
        return Ok(leaves);
    }
    if !folder.has_file(SAVE_METADATA)?
        && let Some(step) = steps::choose(folder, opening)?
    {
        if folder.files().any(|name| name == step.name()) {
            let leaves = file::open(&step, opening)?;
            return leaves.ok_or_else(|| Error::damaged("it is in no known format").in_file(step));
        }
        let step = Folder::open(&step)?;
        enter(&step, opening)?;
        if step.is_listed() && step.entries().is_empty() {
            return Err(Error::damaged("the step's folder is empty").in_file(&step.place));
        }
        let tree = open_tree(&step, opening)?;
        return tree.map_or_else(|| items::open(&step, opening), Ok);
    }
    items::open(folder, opening)
}

/// Notes what a folder on the way to the leaves says about the save.
pub(super) fn enter(folder: &Folder, opening: &mut Opening) -> Result<()> {
    opening.origin.folders.push(folder.place.clone());
    let steps::Commit { finished, metadata, damage } = steps::commit(folder)?;
    if let Some(damage) = damage {
        opening.damage_beside(None, damage)?;
    }
    let (info, extras) = (&mut opening.origin.info, &mut opening.origin.extras);
    info.committed_ns = metadata.committed_ns().or(info.committed_ns);
    for (item, handler) in metadata.handlers() {
        let item = if item.is_empty() { opening.item.clone() } else { item };
        extras.handlers.entry(item).or_insert(handler);
    }
    extras.custom_metadata = extras.custom_metadata.take().or(if_given(metadata.custom_metadata));
    extras.metrics = extras.metrics.take().or(if_given(metadata.metrics));
    if finished { Ok(()) } else { opening.enter_unfinished(&folder.place) }
}

/// The leaves of a folder that holds one tree, in any format.
pub(super) fn open_tree(folder: &Folder, opening: &mut Opening) -> Result<Option<Vec<Leaf>>> {
    if orbax::is_tree(folder)? {
        return orbax::open(folder, opening).map(Some);
    }
    shards::open_folder(folder, opening)
}

pub(super) fn holds_tree(folder: &Folder) -> Result<bool> {
    Ok(orbax::is_tree(folder)? || shards::holds_weights(folder))
}

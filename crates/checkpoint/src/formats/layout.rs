//! Finding the leaves from whichever level of a directory was named.

use super::advice::{not_a_checkpoint, nothing_in};
use super::{Opening, file, orbax, shards, steps};
use crate::error::some_of;
use crate::filenames::{ARRAY_METADATAS, METADATA, MSGPACK, PROCESS_PREFIX, SAVE_METADATA};
use crate::storage::{Folder, Place, optional};
use crate::{Error, ErrorKind, Key, Leaf, Result, parallel};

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
    opening.origin.folders.extend(parent);
    file::open(place, opening)?.ok_or_else(|| not_a_checkpoint(place, "it is in no known format"))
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
        return open_tree(&step, opening)?.map_or_else(|| open_items(&step, opening), Ok);
    }
    open_items(folder, opening)
}

/// Notes what a folder on the way to the leaves says about the save.
fn enter(folder: &Folder, opening: &mut Opening) -> Result<()> {
    opening.origin.folders.push(folder.place.clone());
    let commit = steps::commit(folder)?;
    let info = &mut opening.origin.info;
    info.committed_ns = commit.time_ns.or(info.committed_ns);
    if !commit.finished && opening.unfinished.is_none() {
        let cause = "the save never finished; `convert --salvage` saves the leaves that are whole";
        let error = Error::damaged(cause).in_file(&folder.place);
        opening.unfinished = Some(error.clone());
        opening.problem(error)?;
    }
    Ok(())
}

/// The leaves of a folder that holds one tree, in any format.
fn open_tree(folder: &Folder, opening: &mut Opening) -> Result<Option<Vec<Leaf>>> {
    if orbax::is_tree(folder)? {
        return orbax::open(folder, opening).map(Some);
    }
    shards::open_folder(folder, opening)
}

pub(super) fn holds_tree(folder: &Folder) -> Result<bool> {
    Ok(orbax::is_tree(folder)? || shards::holds_weights(folder))
}

/// The leaves of a step, or of a pipeline with a folder for each of its models.
fn open_items(folder: &Folder, opening: &mut Opening) -> Result<Vec<Leaf>> {
    let mut names: Vec<String> = folder.folders().map(str::to_owned).collect();
    if !folder.is_listed() {
        names = steps::item_names(folder)?;
        names.extend(opening.options.item.clone().filter(|item| !names.contains(item)));
    }
    names.retain(|name| !name.starts_with('.'));
    let wanted = |name: &String| opening.options.item.as_deref() == Some(steps::final_name(name));
    if names.len() > LOOK_INTO && !folder.has_file(SAVE_METADATA)? {
        names.retain(wanted);
    }
    let looked = parallel::map(&names, folder.place.threads(), |name| {
        let item = optional(Folder::open(&folder.place.join_untrusted(name)?))?;
        item.map_or(Ok(None), |item| holds_tree(&item).map(|holds| holds.then_some(item)))
    });
    let mut trees = Vec::new();
    for (name, item) in names.iter().zip(looked) {
        let name = steps::final_name(name).to_owned();
        match item? {
            Some(item) => trees.push((name, item)),
            None => opening.origin.info.other_items.push(name),
        }
    }
    let is_pipeline = folder.files().any(|name| name == steps::PIPELINE_INDEX);
    let has_rivals = !shards::candidates(folder).is_empty() && opening.options.item.is_none();
    if trees.is_empty() || (has_rivals && !is_pipeline && !folder.has_file(SAVE_METADATA)?) {
        return Err(nothing_in(folder));
    }
    opening.origin.info.items = trees.iter().map(|(name, _)| name.clone()).collect();
    if let Some(item) = &opening.options.item {
        trees.retain(|(name, _)| name == item);
        opening.found_item = true;
        if trees.is_empty() {
            let items = some_of(&opening.origin.info.items);
            let cause = format!("it has no tree called `{item}`; its trees are {items}");
            return Err(Error::new(ErrorKind::NoSuchKey, cause).in_file(&folder.place));
        }
    }
    if let [(_, only)] = &trees[..] {
        enter(only, opening)?;
        return Ok(open_tree(only, opening)?.unwrap_or_default());
    }
    let mut leaves = Vec::new();
    for (name, item) in &trees {
        opening.prefix = format!("{name}.");
        enter(item, opening)?;
        opening.origin.folders.pop();
        for leaf in open_tree(item, opening)?.unwrap_or_default() {
            let path = [&[Key::from(name.as_str())], leaf.path()].concat();
            leaves.push(leaf.with_path(path));
        }
    }
    Ok(leaves)
}

//! Finding the leaves from whichever level of a directory was named.

mod advice;
mod file;
mod hub_layout;
mod items;
pub(crate) mod steps;

use splashdown_array::{Leaf, Tree};
use splashdown_storage::{Error, Folder, Location, Result};

use crate::context::extras::if_given;
use crate::context::{OpenContext, Origin};
use crate::names::{ARRAY_METADATAS, METADATA, MSGPACK, PROCESS_PREFIX, SAVE_METADATA, indexed_by};
use crate::options::{OpenOptions, UnmatchedOption};
use crate::orbax;
use advice::not_a_checkpoint;

/// How many subfolders are looked into to tell what a folder is.
pub(crate) const LOOK_INTO: usize = 64;

/// The selected leaves at `location`, where they came from, and the options that found nothing.
pub fn open(
    location: &Location,
    options: &OpenOptions,
) -> Result<(Tree, Origin, Vec<UnmatchedOption>)> {
    let selector = options.selector();
    let mut context = OpenContext::new(options, &selector);
    context.origin.info.location = location.to_string();
    let mut leaves = open_any(location, &mut context).map_err(|error| error.in_file(location))?;
    context.origin.item_was_chosen = context.found_item;
    leaves.retain(|leaf| selector.keeps(leaf.name()));
    let step =
        options.step.filter(|_| context.origin.info.step.is_none()).map(UnmatchedOption::Step);
    let item = options.item.clone().filter(|_| !context.found_item).map(UnmatchedOption::Item);
    let tree = Tree::new(leaves).map_err(|error| error.in_file(location))?;
    Ok((tree, context.origin, step.into_iter().chain(item).chain(selector.unmatched()).collect()))
}

fn open_any(location: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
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
    let why = if [".zip", ".tar", ".tgz", ".tar.gz"].iter().any(|end| name.ends_with(end)) {
        "it is an archive, so unpack it"
    } else {
        "it is in no known format"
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
pub(crate) fn enter(folder: &Folder, context: &mut OpenContext) -> Result<()> {
    context.origin.folders.push(folder.location.clone());
    let orbax::Commit { finished, metadata, damage } = orbax::commit(folder)?;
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
pub(crate) fn open_tree(folder: &Folder, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    if orbax::is_tree(folder)? {
        return orbax::open(folder, context).map(Some);
    }
    hub_layout::open_folder(folder, context)
}

pub(crate) fn holds_tree(folder: &Folder) -> Result<bool> {
    Ok(orbax::is_tree(folder)? || hub_layout::holds_weights(folder))
}

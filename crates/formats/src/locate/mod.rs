//! Finding the leaves from whichever level of a directory was named.

mod advice;
mod aliases;
mod embedded;
mod file;
mod hub_layout;
mod items;
pub(crate) mod live;
mod packed;
pub(crate) mod steps;
mod unknown;

use splashdown_array::{Leaf, Tree};
use splashdown_base::{Error, ErrorKind, Result};
use splashdown_storage::{Folder, Location};

use crate::context::extras::if_given;
use crate::context::{OpenContext, Origin};
use crate::names::{
    ARRAY_METADATAS, METADATA, MSGPACK, PROCESS_PREFIX, SAVE_METADATA, V2_FILE, V3_FILE, indexed_by,
};
use crate::options::{OpenOptions, UnmatchedOption};
use crate::{orbax, stores};
use advice::not_a_checkpoint;
pub use file::{is_quick_to_open, quick_to_open};

/// How many subfolders are looked into to tell what a folder is.
pub(crate) const LOOK_INTO: usize = 64;

/// How often a run is opened if its latest step is deleted each time.
const ATTEMPTS: usize = 8;

type Opened = (Tree, Origin, Vec<UnmatchedOption>);

/// The selected leaves at `location`, where they came from, and the options that found nothing.
pub fn open(location: &Location, options: &OpenOptions) -> Result<Opened> {
    let mut opened = open_once(location, options);
    for _ in 1..ATTEMPTS {
        match &opened {
            Err(error) if error.is_change() && live::is_outdated(error, location)? => {
                opened = open_once(&location.reopened(), options);
            }
            _ => break,
        }
    }
    opened
}

fn open_once(location: &Location, options: &OpenOptions) -> Result<Opened> {
    let selector = options.selector();
    let new_context = || {
        let mut context = OpenContext::new(options, &selector);
        context.origin.info.location = location.to_string();
        context
    };
    let mut context = new_context();
    let leaves = open_any(location, &mut context);
    if seems_damaged(&leaves, &context.origin) {
        context.origin.check_is_at_rest()?;
    }
    let leaves = match leaves {
        // The path may lead into an archive. In a bucket, such a path looks like an empty folder.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => {
            context = new_context();
            packed::open_through(location, &mut context).and_then(|leaves| leaves.ok_or(error))
        }
        leaves => leaves,
    };
    let mut leaves = leaves.map_err(|error| error.in_file(location))?;
    context.origin.item_was_chosen = context.found_item;
    aliases::follow(&mut leaves, &mut context);
    leaves.retain(|leaf| selector.keeps(leaf.name()));
    let step =
        options.step.filter(|_| context.origin.info.step.is_none()).map(UnmatchedOption::Step);
    let item = options.item.clone().filter(|_| !context.found_item).map(UnmatchedOption::Item);
    let tree = Tree::new(leaves).map_err(|error| error.in_file(location))?;
    Ok((tree, context.origin, step.into_iter().chain(item).chain(selector.unmatched()).collect()))
}

fn seems_damaged(leaves: &Result<Vec<Leaf>>, origin: &Origin) -> bool {
    match leaves {
        Ok(leaves) => {
            !origin.info.problems.is_empty()
                || !origin.lost_items.is_empty()
                || !origin.damage_beside.is_empty()
                || leaves.iter().any(|leaf| leaf.fault().is_some())
        }
        Err(error) => {
            use ErrorKind::{Damaged, Invalid, NoSuchKey, NotFound};
            matches!(error.kind(), Damaged | Invalid | NoSuchKey | NotFound)
        }
    }
}

fn open_any(location: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    if !location.is_opened_as_file()? {
        return open_folder(&Folder::open(location)?, context);
    }
    let (name, parent) = (location.name(), location.parent());
    let tree = match &parent {
        Some(parent) if name == METADATA || name == stores::PYTREE_DEFINITION => {
            Some(parent.clone())
        }
        Some(parent) if name == MSGPACK && !file::is_other_than_msgpack(location)? => {
            Some(parent.clone())
        }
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
    match file::open(location, context)? {
        Some(leaves) => Ok(leaves),
        None => {
            // Beside its data, Pax's list of arrays is a part of a checkpoint like any other.
            let is_alone = advice::enclosing_checkpoint(location).is_none();
            if is_alone && let Some(leaves) = stores::list_pax_metadata(location, context)? {
                return Ok(leaves);
            }
            Err(not_a_checkpoint(location, &unknown::describe(&name, &location.head(512)?)))
        }
    }
}

fn open_folder(folder: &Folder, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    if folder.location.name().starts_with(PROCESS_PREFIX) {
        return Err(not_a_checkpoint(&folder.location, "it is the store of one process"));
    }
    enter(folder, context)?;
    if context.unfinished.is_none() && steps::is_in_unfinished_step(folder)? {
        context.enter_unfinished(&folder.location)?;
    }
    if let Some(leaves) = open_root(folder, context)? {
        return Ok(leaves);
    }
    if !folder.has_file(SAVE_METADATA)?
        && let Some(step) = steps::choose(folder, context)?
    {
        context.origin.step = Some(step.clone());
        // The step may be newer than the listing.
        if !folder.has_folder(&step.name()) && folder.is_listed() && step.is_file()? {
            let leaves = file::open(&step, context)?;
            return leaves.ok_or_else(|| Error::damaged("it is in no known format").in_file(step));
        }
        let step = Folder::open(&step)?;
        enter(&step, context)?;
        if step.is_listed() && step.entries().is_empty() {
            return Err(Error::damaged("the step's folder is empty").in_file(&step.location));
        }
        let tree = open_root(&step, context)?;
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

/// As [`open_tree`], for a folder that is no item of another. Only at that level can nested folders
/// of arrays be told from a step's items.
fn open_root(folder: &Folder, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    if let Some(leaves) = open_tree(folder, context)? {
        return Ok(Some(leaves));
    }
    let is_array = folder.files().any(|name| [V2_FILE, V3_FILE].contains(&name));
    let is_store = if is_array {
        advice::enclosing_checkpoint(&folder.location).is_none()
    } else {
        context.options.item.is_none()
            && !steps::has_usual_steps(folder)
            && !steps::is_pipeline(folder)
            && stores::is_nested(folder)?
    };
    (is_store && stores::is_bare(folder, context)?)
        .then(|| stores::open_bare(folder, context))
        .transpose()
}

/// The leaves of a folder that holds one tree, in any format.
pub(crate) fn open_tree(folder: &Folder, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    if !orbax::is_tree(folder)? {
        return match hub_layout::open_folder(folder, context)? {
            None if folder.has_file(stores::PYTREE_DEFINITION)? => {
                stores::open_pytree(folder, context).map(Some)
            }
            leaves => Ok(leaves),
        };
    }
    if folder.has_file(METADATA)? {
        return orbax::open(folder, context).map(Some);
    }
    if stores::is_bare(folder, context)? {
        return stores::open_bare(folder, context).map(Some);
    }
    // Older Orbax, T5X and users' scripts all name a file `checkpoint`, so its content decides.
    let checkpoint = folder.location.join(MSGPACK);
    if folder.has_file(MSGPACK)? && file::is_other_than_msgpack(&checkpoint)? {
        return file::open(&checkpoint, context);
    }
    stores::resolve_pointers(orbax::open(folder, context)?, &checkpoint, context).map(Some)
}

pub(crate) fn holds_tree(folder: &Folder) -> Result<bool> {
    let is_pytree = folder.files().any(|name| name == stores::PYTREE_DEFINITION);
    Ok(is_pytree || orbax::is_tree(folder)? || hub_layout::holds_weights(folder))
}

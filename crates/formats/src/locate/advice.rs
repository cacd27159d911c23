//! Errors for a location that is no checkpoint, which say what to pass instead.

use std::collections::VecDeque;

use splashdown_base::{Error, ErrorKind, optional, some_of};

use splashdown_storage::{Folder, Location};

use super::{LOOK_INTO, holds_tree, hub_layout, steps};
use crate::names::{METADATA, MSGPACK, SAVE_METADATA};
use crate::options::OpenOptions;

/// The error for a folder without a tree, with any checkpoints that lie a little further down.
pub(crate) fn nothing_in(folder: &Folder) -> Error {
    if !folder.is_listed() {
        if let Err(refusal) = optional(folder.location.join(METADATA).size()) {
            return Error::new(refusal.kind(), refusal.cause()).in_file(&folder.location);
        }
        let cause = "no checkpoint was found; a web server cannot list, so name a file, a step \
                     or a tree's folder";
        return Error::new(ErrorKind::NotFound, cause).in_file(&folder.location);
    }
    let mut below = checkpoints_in(folder);
    below.extend(hub_layout::other_candidates(folder).map(|name| folder.location.join(name)));
    if below.is_empty() {
        let what = if folder.entries().is_empty() { "it is empty" } else { "it holds no tree" };
        return not_a_checkpoint(&folder.location, what);
    }
    let cause = format!("not a checkpoint, but it holds some; pass one of: {}", some_of(below));
    Error::invalid(cause).in_file(&folder.location)
}

/// The files of weights in `folder`, and the checkpoints that lie a little further down.
pub(crate) fn checkpoints_in(folder: &Folder) -> Vec<Location> {
    let files = hub_layout::candidates(folder).into_iter();
    let mut below: Vec<_> = files.map(|name| folder.location.join(name)).collect();
    let mut queue = VecDeque::from([folder.clone()]);
    let mut looked = 0;
    while let Some(outer) = queue.pop_front() {
        let names = outer.folders().filter(|name| !name.starts_with('.'));
        for name in names.take(LOOK_INTO - looked) {
            looked += 1;
            let Ok(inner) = Folder::open(&outer.location.join(name)) else { continue };
            let is_save = inner.has_file(SAVE_METADATA) == Ok(true) || steps::has_steps(&inner);
            if is_save || holds_tree(&inner) == Ok(true) {
                below.push(inner.location);
            } else {
                below.extend(
                    hub_layout::other_candidates(&inner).map(|name| inner.location.join(name)),
                );
                queue.push_back(inner);
            }
        }
    }
    below
}

/// The error for something that is no checkpoint, with the one that it is a part of, if any.
pub(crate) fn not_a_checkpoint(location: &Location, why: &str) -> Error {
    // Advice to pass something that fails in turn would only lead the user on.
    let failure = |whole: &Location| super::open(whole, &OpenOptions::new().salvage(true)).err();
    let cause = match enclosing_checkpoint(location).map(|whole| (failure(&whole), whole)) {
        Some((None, whole)) => format!("it is only a part of a checkpoint; pass {whole}"),
        Some((Some(error), whole)) if error.is_damaged_or_unsupported() => {
            format!("it is a part of {whole}, which does not open: {}", error.cause())
        }
        _ => format!("not a checkpoint: {why}"),
    };
    Error::invalid(cause).in_file(location)
}

pub(crate) fn enclosing_checkpoint(location: &Location) -> Option<Location> {
    let is_save = |above: &Location| {
        let folder = Folder::open(above)?;
        let marks = [METADATA, SAVE_METADATA, MSGPACK];
        marks.into_iter().try_fold(false, |found, mark| Ok(found || folder.has_file(mark)?))
    };
    let mut above = std::iter::successors(location.parent(), Location::parent).take(3);
    above.find(|above| matches!(is_save(above), Ok::<_, Error>(true)))
}

//! Opening a tree's store, and making do if its root index or its description is lost.

use super::description::{Description, Sort, Stored};
use super::signs::{has_data, process_folders};
use super::strings::Strings;
use crate::filenames::{MANIFEST, V2_FILE, V3_FILE};
use crate::formats::Opening;
use crate::formats::store::{Index, Store};
use crate::storage::{Folder, Place};
use crate::{Error, ErrorKind, Result, parallel};

/// `root` is the merged index, if it has been read already.
pub(super) fn open_store(
    tree: &Folder,
    root: Option<Result<Index>>,
    use_ocdbt: Option<bool>,
    opening: &mut Opening,
) -> Result<Store> {
    let processes: Vec<Place> = process_folders(tree).map(|name| tree.place.join(name)).collect();
    let use_ocdbt = match use_ocdbt {
        Some(recorded) => recorded,
        None => !processes.is_empty() || tree.has_file(MANIFEST)?,
    };
    if !use_ocdbt {
        opening.origin.info.feature("a folder for each array");
        return Ok(Store::Files(tree.place.clone()));
    }
    opening.origin.info.feature("OCDBT");
    let root = root.unwrap_or_else(|| Index::open(&tree.place));
    let faults: Vec<Error> = match &root {
        Ok(root) => root.faults().collect(),
        Err(error) => vec![error.clone()],
    };
    let mut spares = Vec::new();
    if !faults.is_empty() {
        for spare in parallel::map(&processes, tree.place.threads(), Index::open) {
            match spare {
                Err(error) if !error.is_in_data() => return Err(error),
                spare => spares.extend(spare),
            }
        }
    }
    for fault in faults {
        opening.problem(match spares.is_empty() {
            true => fault,
            false => fault.hint("`convert --salvage` reads the per-process stores instead"),
        })?;
    }
    if !opening.options.salvage {
        spares.clear();
    }
    Ok(Store::Ocdbt { root, spares })
}

/// A description made of the store's keys, in place of the one that is `lost`.
pub(super) fn from_store_alone(
    tree: &Folder,
    lost: Error,
    opening: &mut Opening,
) -> Result<(Description, Option<Store>)> {
    if lost.kind() != ErrorKind::Damaged || !has_data(tree, &[], None)? {
        return Err(lost);
    }
    let lost = lost.hint("`convert --salvage` recovers the arrays and strings from the store");
    if !opening.options.salvage {
        return Err(lost);
    }
    opening.problem(lost)?;
    opening.origin.info.warnings.push(
        "without the tree's description, paths are guessed from names, scalars become arrays, \
         and None and empty containers are lost"
            .into(),
    );
    let store = open_store(tree, None, None, opening)?;
    let array = |key: &String| {
        let (name, file) = key.rsplit_once('/').unwrap_or(("", key));
        Stored::named(name, Sort::JaxArray, file == V3_FILE)
    };
    let mut stored: Vec<_> = store.keys_ending_in(&[V2_FILE, V3_FILE])?.iter().map(array).collect();
    let strings = Strings::read(tree, &[]).map(|strings| strings.names());
    stored.extend(strings.iter().flatten().map(|name| Stored::named(name, Sort::String, false)));
    // Nothing says any more that chunks were left out, so none may be taken for zeros.
    Ok((Description { stored, all_chunks_stored: true, ..Description::default() }, Some(store)))
}

//! Opens a tree's store, with fallbacks for a lost root index or description.

use splashdown_base::options::CONVERT_SALVAGE;
use splashdown_base::{Error, ErrorKind, Result, parallel};

use splashdown_storage::{Folder, Location};

use super::description::{Description, Stored, ValueType};
use super::detect::{has_data, process_folders};
use super::strings::Strings;
use crate::context::OpenContext;
use crate::kvstore::{Index, KvStore};
use crate::names::{MANIFEST, V2_FILE, V3_FILE};

/// `root` is the merged index, if it has been read already.
pub(super) fn open_store(
    tree: &Folder,
    root: Option<Result<Index>>,
    use_ocdbt: Option<bool>,
    context: &mut OpenContext,
) -> Result<KvStore> {
    let processes: Vec<Location> =
        process_folders(tree).map(|name| tree.location.join(name)).collect();
    let use_ocdbt = match use_ocdbt {
        Some(recorded) => recorded,
        None => !processes.is_empty() || tree.has_file(MANIFEST)?,
    };
    if !use_ocdbt {
        context.origin.info.feature("a folder for each array");
        return Ok(KvStore::Files(tree.location.clone()));
    }
    context.origin.info.feature("OCDBT");
    let root = root.unwrap_or_else(|| Index::open(&tree.location));
    let faults: Vec<Error> = match &root {
        Ok(root) => root.faults().collect(),
        Err(error) => vec![error.clone()],
    };
    let mut spares = Vec::new();
    if !faults.is_empty() {
        for spare in parallel::map(&processes, tree.location.threads(), Index::open) {
            match spare {
                Err(error) if !error.is_damaged_or_unsupported() => return Err(error),
                spare => spares.extend(spare),
            }
        }
    }
    for fault in faults {
        context.problem(if spares.is_empty() {
            fault
        } else {
            fault.hint(format!("{CONVERT_SALVAGE} reads the per-process stores instead"))
        })?;
    }
    if !context.options.salvage {
        spares.clear();
    }
    Ok(KvStore::Ocdbt { root, spares })
}

/// A description made of the store's keys, in place of the one that is `lost`.
pub(super) fn from_store_alone(
    tree: &Folder,
    lost: Error,
    context: &mut OpenContext,
) -> Result<(Description, Option<KvStore>)> {
    if lost.kind() != ErrorKind::Damaged || !has_data(tree, &[], None)? {
        return Err(lost);
    }
    let lost =
        lost.hint(format!("{CONVERT_SALVAGE} recovers the arrays and strings from the store"));
    if !context.options.salvage {
        return Err(lost);
    }
    context.problem(lost)?;
    context.origin.info.warnings.push(
        "without the tree's description, paths are guessed from names, scalars become arrays, \
         and None and empty containers are lost"
            .into(),
    );
    let store = open_store(tree, None, None, context)?;
    let array = |key: &String| {
        let (name, file) = key.rsplit_once('/').unwrap_or(("", key));
        Stored::named(name, ValueType::JaxArray, file == V3_FILE)
    };
    let mut stored: Vec<_> = store.keys_ending_in(&[V2_FILE, V3_FILE])?.iter().map(array).collect();
    let strings = Strings::read(tree, &[]).map(|strings| strings.names());
    stored
        .extend(strings.iter().flatten().map(|name| Stored::named(name, ValueType::String, false)));
    // Only the lost description could say that chunks were left out on purpose, so a missing chunk
    // counts as damage and not as zeros.
    Ok((Description { stored, all_chunks_stored: true, ..Description::default() }, Some(store)))
}

//! A store with no description of its tree, as Pax, Levanter and JAX's array serialization write
//! it: a folder for each array, or OCDBT. The arrays' keys are their names.

use std::collections::{BTreeMap, BTreeSet};

use splashdown_array::{Key, Kind, Leaf};
use splashdown_base::{Error, Result, optional, some_of};
use splashdown_storage::Folder;

use super::pax;
use crate::context::OpenContext;
use crate::info::Format;
use crate::kvstore::{Index, KvStore};
use crate::names::*;
use crate::orbax::{self, StoredArray};

/// Where Levanter keeps the step, and where Pax keeps its version, from the folder above.
const LEVANTER_METADATA: &str = "metadata.json";
const PAX_METADATA: &str = "metadata/metadata";
/// How many of a folder's subfolders are followed in search of an array, and how far.
const MAX_PROBED_FOLDERS: usize = 4;
const MAX_PROBE_DEPTH: usize = 24;

/// Whether `folder` holds something that only Orbax writes.
fn has_orbax_mark(folder: &Folder) -> Result<bool> {
    for mark in [METADATA, MSGPACK, SAVE_METADATA, SHARDING, STRINGS] {
        if folder.has_file(mark)? {
            return Ok(true);
        }
    }
    Ok(folder.folders().any(|name| name == ARRAY_METADATAS || name.starts_with(PROCESS_PREFIX)))
}

/// Whether `tree` never had a description, as opposed to an Orbax tree that has lost it.
pub(crate) fn is_bare(tree: &Folder, context: &OpenContext) -> Result<bool> {
    match context.origin.extras.handlers.get(&context.item) {
        _ if context.unfinished.is_some() => Ok(false),
        // Later releases of Pax save through Orbax, and still without a description.
        Some(handler) if handler.contains("PaxCheckpointHandler") => {
            Ok(!tree.has_file(METADATA)? && !tree.has_file(MSGPACK)?)
        }
        Some(_) => Ok(false),
        None if !has_orbax_mark(tree)? => Ok(true),
        // Pax 1.4 saves through a release of Orbax that writes `_sharding` and names no handler.
        None if tree.has_file(METADATA)?
            || tree.has_file(MSGPACK)?
            || tree.has_file(MANIFEST)? =>
        {
            Ok(false)
        }
        None => tree
            .location
            .parent()
            .map_or(Ok(false), |step| pax::is_metadata(&step.join(PAX_METADATA))),
    }
}

/// Whether `folder` is the root of arrays that lie in folders within folders.
pub(crate) fn is_nested(folder: &Folder) -> Result<bool> {
    let is_pax_step = folder.has_folder("state") && folder.has_folder("metadata");
    if !folder.is_listed() || is_pax_step || has_orbax_mark(folder)? {
        return Ok(false);
    }
    for name in folder.folders().filter(|name| !name.starts_with('.')).take(MAX_PROBED_FOLDERS) {
        let mut location = folder.location.join(name);
        for _ in 0..MAX_PROBE_DEPTH {
            let Ok(inner) = Folder::open(&location) else { break };
            if inner.has_file(V2_FILE)?
                || (inner.has_file(V3_FILE)? && inner.folders().all(|name| name == "c"))
            {
                return Ok(true);
            }
            match inner.folders().next() {
                Some(first) if inner.files().all(is_bookkeeping) => location = location.join(first),
                _ => break,
            }
        }
    }
    Ok(false)
}

fn is_bookkeeping(name: &str) -> bool {
    name.starts_with('.') || [COMMIT_MARK, V3_FILE].contains(&name)
}

pub(crate) fn open(folder: &Folder, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    context.origin.info.format = Format::Zarr;
    // Without an OCDBT index, a deleted array leaves no trace.
    context.origin.may_lack_leaves |= !folder.has_file(MANIFEST)?;
    context.note_tree(folder, None);
    let (store, keys) = if folder.has_file(MANIFEST)? {
        context.origin.info.feature("OCDBT");
        let index = Index::open(&folder.location)?;
        index.faults().try_for_each(|fault| context.problem(fault))?;
        let keys = index.keys().map(str::to_owned).collect();
        (KvStore::Ocdbt { root: Ok(index), spares: Vec::new() }, keys)
    } else {
        context.origin.info.feature("a folder for each array");
        (KvStore::Files(folder.location.clone()), folder.location.files_below()?)
    };
    let ClassifiedKeys { arrays, lost, others } = classify_keys(&keys);
    let arrays = arrays.into_iter().map(|(name, zarr3)| StoredArray {
        path: path_of(name),
        name: name.into(),
        zarr3,
    });
    let mut leaves = orbax::open_arrays(folder, store, arrays.collect(), context)?;
    for name in lost {
        let fault = Error::damaged("the array has chunks, but no .zarray or zarr.json")
            .hint("if hidden files were lost in a copy, copy again with `cp -a`");
        leaves.push(Leaf::stored(
            path_of(name),
            Kind::Array,
            Err(fault.in_file(folder.location.join(name))),
        ));
    }
    let (location, warnings) = (&folder.location, &mut context.origin.info.warnings);
    if !others.is_empty() {
        warnings.push(format!("{location}: left out what is no array: {}", some_of(others)));
    }
    let pax = location.parent().map(|step| optional(step.join(PAX_METADATA).size()));
    if !folder.has_file(LEVANTER_METADATA)? && !matches!(pax, Some(Ok(Some(_)))) {
        let doubt = "nothing describes the tree, so paths are guessed from the arrays' names; if Orbax saved it, its description is lost, with any leaves that are no arrays";
        warnings.push(format!("{location}: {doubt}"));
    }
    Ok(leaves)
}

fn path_of(name: &str) -> Vec<Key> {
    name.split(['/', '.']).filter(|_| !name.is_empty()).map(Key::from).collect()
}

struct ClassifiedKeys<'a> {
    /// The name of each array, and whether it is of Zarr v3.
    arrays: BTreeMap<&'a str, bool>,
    /// The names of the arrays of which only chunks are left.
    lost: BTreeSet<&'a str>,
    others: Vec<&'a str>,
}

fn classify_keys(keys: &[String]) -> ClassifiedKeys<'_> {
    fn split(key: &str) -> (&str, &str) {
        key.rsplit_once('/').unwrap_or(("", key))
    }
    fn folders_above(key: &str) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(key), |key| (!key.is_empty()).then(|| split(key).0)).skip(1)
    }
    let described =
        keys.iter().map(|key| split(key)).filter(|(_, file)| [V2_FILE, V3_FILE].contains(file));
    let mut arrays: BTreeMap<_, _> =
        described.map(|(name, file)| (name, file == V3_FILE)).collect();
    // In Zarr v3, a group has a file of the same name as an array's.
    let groups: BTreeSet<&str> = arrays.keys().flat_map(|name| folders_above(name)).collect();
    arrays.retain(|name, zarr3| !(*zarr3 && groups.contains(name)));

    let (mut lost, mut others) = (BTreeSet::new(), Vec::new());
    for key in keys.iter().filter(|key| !folders_above(key).any(|name| arrays.contains_key(name))) {
        let (folder, file) = split(key);
        let is_chunk = file == "c" || file.split('.').all(|index| index.parse::<u64>().is_ok());
        match folder {
            // Top-level files are handled with the other files beside a tree, so they need no
            // warning.
            _ if folder.is_empty() || is_bookkeeping(file) || key.starts_with('.') => {}
            _ if is_chunk => {
                lost.insert(key.rsplit_once("/c/").map_or(folder, |(name, _)| name));
            }
            _ => others.push(key.as_str()),
        }
    }
    ClassifiedKeys { arrays, lost, others }
}

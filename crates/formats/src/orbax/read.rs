//! Opening one tree.

use std::{collections::HashSet, sync::Arc};

use splashdown_array::{DType, Kind, Leaf};
use splashdown_base::{Error, Result, parallel};
use splashdown_storage::{Folder, Location};

use super::description::{Description, Stored, ValueType};
use super::detect::has_data;
use super::metadata_alone::without_data;
use super::recover::{from_store_alone, open_store};
use super::resolve::Resolver;
use super::{array_metadatas, commit, shardings};
use crate::context::{OpenContext, never_finished};
use crate::info::Format;
use crate::kvstore::{Index, KvStore};
use crate::names::{MANIFEST, METADATA, MSGPACK, SAVE_METADATA, UNFINISHED};

/// A local description of this size is parsed before the index is read, so that both are never in
/// memory together.
const LARGE_DESCRIPTION_BYTES: u64 = 32 << 20;
/// A smaller one is read from a disk in about the time that a thread takes to start.
const SMALL_DESCRIPTION_BYTES: u64 = 32 << 10;
/// Descriptions become leaves in batches of this size, and are then freed to bound the memory.
const BATCH: usize = 1 << 16;

pub(crate) fn open(tree: &Folder, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    context.origin.info.format = Format::Orbax;
    context.origin.orbax_trees.push(tree.location.clone());
    // The index is nearly always needed and takes as long to read as the description, so the two
    // are read at once.
    let index = || (tree.has_file(MANIFEST) == Ok(true)).then(|| Index::open(&tree.location));
    let file = tree.location.join(METADATA);
    let is_worth_a_thread =
        |size| (SMALL_DESCRIPTION_BYTES..=LARGE_DESCRIPTION_BYTES).contains(&size);
    let (described, root) = if file.is_remote() || file.size().is_ok_and(is_worth_a_thread) {
        parallel::join(|| describe(tree), index)
    } else {
        (describe(tree), None)
    };
    let (mut description, store) = match described {
        Ok(Some(description)) => (description, None),
        lost => without_description(tree, lost.err(), context)?,
    };
    context.note_tree(tree, description.custom_metadata.take());

    let mut leaves = std::mem::take(&mut description.complete);
    let has_arrays = description.stored.iter().any(Stored::is_array);
    if has_arrays && !has_data(tree, &description.stored, description.use_ocdbt)? {
        let records = array_metadatas::read(tree, context, |records| !records.is_empty())?;
        leaves.extend(without_data(description.stored, &records, &tree.location, context));
        return Ok(leaves);
    }
    let store = match store {
        Some(store) => store,
        None if has_arrays => open_store(tree, root, description.use_ocdbt, context)?,
        None => KvStore::Files(tree.location.clone()),
    };
    leaves.extend(stored_leaves(tree, description, store, context)?);
    if let Some(unfinished) = context.unfinished.as_ref().filter(|_| !context.options.salvage) {
        leaves = leaves.into_iter().map(|leaf| leaf.with_fault(unfinished.clone())).collect();
    }
    Ok(leaves)
}

/// Rebuilds a damaged or missing description, and returns the store if it had to be opened.
fn without_description(
    tree: &Folder,
    damage: Option<Error>,
    context: &mut OpenContext,
) -> Result<(Description, Option<KvStore>)> {
    if damage.is_none() && !has_data(tree, &[], None)? {
        let records = array_metadatas::read(tree, context, |_| false)?;
        return Ok((Description::from_records(records.into_values()), None));
    }
    let lost = damage.unwrap_or_else(|| tree.location.join(METADATA).missing());
    from_store_alone(tree, lost, context)
}

/// The selected leaves whose values lie in `store`, or with the strings.
fn stored_leaves(
    tree: &Folder,
    Description { mut stored, all_chunks_stored, .. }: Description,
    store: KvStore,
    context: &mut OpenContext,
) -> Result<Vec<Leaf>> {
    let threads = if matches!(store, KvStore::Files(_)) { tree.location.threads() } else { 1 };
    // In a save that never finished, nothing says that a missing chunk was meant to be missing.
    let all_stored = all_chunks_stored || context.unfinished.is_some();
    let mut resolver = Resolver::new(tree, store, &stored, all_stored);
    let zarr3 = stored.iter().find(|leaf| leaf.is_array()).map(|leaf| leaf.zarr3);
    let shared = colliding_keys(&stored);
    stored.retain(|leaf| context.keeps(&leaf.name));
    if tree.location.is_remote() {
        resolver.read_ahead(&stored);
    }
    let (mut leaves, mut key_like) = (Vec::new(), Vec::new());
    stored.reverse();
    while !stored.is_empty() {
        let mut batch = stored.split_off(stored.len().saturating_sub(BATCH));
        stored.shrink_to_fit();
        batch.reverse();
        for (stored, leaf) in
            batch.iter().zip(parallel::map(&batch, threads, |it| resolver.leaf(it)))
        {
            if stored.value_type == ValueType::JaxArray && leaf.dtype() == Some(DType::U32) {
                key_like.push((leaves.len(), stored.name.clone()));
            }
            let (name, is_string) = storage_key(stored);
            leaves.push(
                match !shared.is_empty() && shared.contains(&(name.to_owned(), is_string)) {
                    true if leaf.fault().is_none_or(|fault| fault.is_damaged_or_unsupported()) => {
                        leaf.with_fault(collision(&tree.location))
                    }
                    _ => leaf,
                },
            );
        }
    }
    if let Some(failure) =
        leaves.iter().filter_map(Leaf::fault).find(|f| !f.is_damaged_or_unsupported())
    {
        return Err(failure);
    }

    let info = &mut context.origin.info;
    if let Some(zarr3) = zarr3 {
        info.feature(if zarr3 { "Zarr v3" } else { "Zarr v2" });
    }
    resolver.codecs().into_iter().for_each(|codec| info.feature(codec));
    info.warnings.extend(resolver.omitted_chunks());
    mark_prng_keys(tree, &key_like, &mut leaves, context)?;
    Ok(leaves)
}

/// Finds damage in the files that only Orbax needs. For an item that was opened by itself, that
/// includes the commit marks of its step.
pub fn check_side_files(tree: &Location) -> Result<Vec<Error>> {
    let mut results = vec![shardings(std::slice::from_ref(tree)).map(drop)];
    let files = array_metadatas::files(&Folder::open(tree)?)?;
    results.extend(parallel::map(&files, tree.threads(), |file| {
        array_metadatas::parse(file).map(drop)
    }));
    // The folder above may be anything, and may not be ours to read.
    let is_step = |above: &Location| {
        above.name().contains(UNFINISHED) || above.join(SAVE_METADATA).is_file() == Ok(true)
    };
    if let Some(step) = tree.parent().filter(is_step)
        && !commit(&Folder::open(&step)?)?.finished
    {
        results.push(Err(never_finished(&step)));
    }
    let faults = results.into_iter().filter_map(Result::err);
    faults
        .map(|fault| if fault.is_damaged_or_unsupported() { Ok(fault) } else { Err(fault) })
        .collect()
}

fn describe(tree: &Folder) -> Result<Option<Description>> {
    let aggregate = tree.location.join(MSGPACK);
    if let Some(json) = tree.read(METADATA)? {
        return Description::from_metadata(&json, &tree.location.join(METADATA), &aggregate)
            .map(Some);
    }
    if !tree.has_file(MSGPACK)? {
        return Ok(None);
    }
    Description::from_msgpack(&aggregate).map(Some).map_err(|error| match aggregate.head(64) {
        Ok(head) if head.starts_with(b"model_checkpoint_path") => {
            Error::unsupported("it is a TensorFlow checkpoint, which is not supported")
        }
        _ => error,
    })
}

/// `candidates` are the positions, and the names in the store, of the leaves that could be keys.
fn mark_prng_keys(
    tree: &Folder,
    candidates: &[(usize, Arc<str>)],
    leaves: &mut [Leaf],
    context: &mut OpenContext,
) -> Result<()> {
    let records = array_metadatas::read(tree, context, |records| {
        candidates.iter().all(|(_, name)| records.contains_key(&**name))
    })?;
    for (index, name) in candidates {
        if let Some(generator) = records.get(&**name).and_then(|record| record.generator())
            && let Ok(key) = leaves[*index].clone().with_kind(Kind::PrngKey(generator))
        {
            leaves[*index] = key;
        }
    }
    Ok(())
}

/// A leaf's key in the store. Strings are kept apart, and an array's last slash is ignored.
fn storage_key(leaf: &Stored) -> (&str, bool) {
    match leaf.value_type {
        ValueType::String => (&leaf.name, true),
        _ => (leaf.name.strip_suffix('/').unwrap_or(&leaf.name), false),
    }
}

/// Orbax saves the paths `[a, b]` and `[a.b]` under one name, and silently keeps only one.
fn colliding_keys(all: &[Stored]) -> HashSet<(String, bool)> {
    let mut sorted: Vec<&Stored> = all.iter().collect();
    sorted.sort_unstable_by_key(|leaf| storage_key(leaf));
    let twice = sorted.windows(2).filter(|pair| storage_key(pair[0]) == storage_key(pair[1]));
    twice
        .map(|pair| storage_key(pair[0]))
        .map(|(name, is_string)| (name.to_owned(), is_string))
        .collect()
}

fn collision(tree: &Location) -> Error {
    let cause = "several paths share this name, so Orbax saved one value over the others";
    Error::damaged(cause).in_file(tree)
}

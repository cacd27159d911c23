//! Opening one tree.

use std::collections::HashMap;

use splashdown_array::{DType, Kind, Leaf};
use splashdown_storage::{Error, Folder, Location, Result, parallel};

use super::description::{Description, Stored, ValueType};
use super::detect::has_data;
use super::metadata_alone::without_data;
use super::recover::{from_store_alone, open_store};
use super::resolve::Resolver;
use super::{array_metadatas, shardings};
use crate::context::OpenContext;
use crate::info::Format;
use crate::kvstore::{Index, KvStore};
use crate::names::{MANIFEST, METADATA, MSGPACK};

pub(crate) fn open(tree: &Folder, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    context.origin.info.format = Format::Orbax;
    context.origin.orbax_trees.push(tree.location.clone());
    // The index is nearly always needed and takes as long to read as the description, so the two
    // are read at once.
    let index = || (tree.has_file(MANIFEST) == Ok(true)).then(|| Index::open(&tree.location));
    let (described, root) = parallel::join(|| describe(tree), index);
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
    leaves.extend(stored_leaves(tree, &description, store, context)?);
    if let Some(unfinished) = context.unfinished.as_ref().filter(|_| !context.options.salvage) {
        leaves = leaves.into_iter().map(|leaf| leaf.with_fault(unfinished.clone())).collect();
    }
    Ok(leaves)
}

/// What can stand in for a description that has `damage`, or is missing. If that is the store's
/// keys, the store is returned too.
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
    Description { stored, all_chunks_stored, .. }: &Description,
    store: KvStore,
    context: &mut OpenContext,
) -> Result<Vec<Leaf>> {
    let threads = if matches!(store, KvStore::Files(_)) { tree.location.threads() } else { 1 };
    // In a save that never finished, nothing says that a missing chunk was meant to be missing.
    let all_stored = *all_chunks_stored || context.unfinished.is_some();
    let mut resolver = Resolver::new(tree, store, stored, all_stored);
    let selected: Vec<&Stored> = stored.iter().filter(|leaf| context.keeps(&leaf.name)).collect();
    if tree.location.is_remote() {
        resolver.read_ahead(&selected);
    }
    let mut leaves = parallel::map(&selected, threads, |stored| resolver.leaf(stored));
    if let Some(failure) = leaves.iter().filter_map(Leaf::fault).find(|f| !f.is_in_data()) {
        return Err(failure);
    }

    let info = &mut context.origin.info;
    if let Some(array) = stored.iter().find(|leaf| leaf.is_array()) {
        info.feature(if array.zarr3 { "Zarr v3" } else { "Zarr v2" });
    }
    resolver.codecs().into_iter().for_each(|codec| info.feature(codec));
    info.warnings.extend(resolver.omitted_chunks());
    mark_prng_keys(tree, &selected, &mut leaves, context)?;
    mark_collisions(stored, &selected, &mut leaves, &tree.location);
    Ok(leaves)
}

/// The damage in files that we can do without, and Orbax cannot.
pub fn check_side_files(tree: &Location) -> Result<Vec<Error>> {
    let mut results = vec![shardings(std::slice::from_ref(tree)).map(drop)];
    let files = array_metadatas::files(&Folder::open(tree)?)?;
    results.extend(parallel::map(&files, tree.threads(), |file| {
        array_metadatas::parse(file).map(drop)
    }));
    let faults = results.into_iter().filter_map(Result::err);
    faults.map(|fault| if fault.is_in_data() { Ok(fault) } else { Err(fault) }).collect()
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

fn mark_prng_keys(
    tree: &Folder,
    stored: &[&Stored],
    leaves: &mut [Leaf],
    context: &mut OpenContext,
) -> Result<()> {
    let mut candidates: Vec<_> = stored.iter().zip(leaves).collect();
    candidates.retain(|(stored, leaf)| {
        stored.value_type == ValueType::JaxArray && leaf.dtype() == Some(DType::U32)
    });
    let records = array_metadatas::read(tree, context, |records| {
        candidates.iter().all(|(stored, _)| records.contains_key(&stored.name))
    })?;
    for (stored, leaf) in candidates {
        if let Some(generator) = records.get(&stored.name).and_then(|record| record.generator())
            && let Ok(key) = leaf.clone().with_kind(Kind::PrngKey(generator))
        {
            *leaf = key;
        }
    }
    Ok(())
}

/// Orbax saves the paths `[a, b]` and `[a.b]` under one name, and keeps one of them unasked.
fn mark_collisions(all: &[Stored], selected: &[&Stored], leaves: &mut [Leaf], tree: &Location) {
    /// Strings lie apart from arrays, and an array's key is the same with a closing slash or not.
    fn slot(leaf: &Stored) -> (&str, bool) {
        match leaf.value_type {
            ValueType::String => (&leaf.name, true),
            _ => (leaf.name.strip_suffix('/').unwrap_or(&leaf.name), false),
        }
    }
    let mut uses: HashMap<(&str, bool), usize> = HashMap::with_capacity(all.len());
    all.iter().for_each(|leaf| *uses.entry(slot(leaf)).or_default() += 1);
    for (stored, leaf) in selected.iter().zip(leaves) {
        if uses[&slot(stored)] > 1 {
            let cause = "several paths share this name, so Orbax saved one value over the others";
            *leaf = leaf.clone().with_fault(Error::damaged(cause).in_file(tree));
        }
    }
}

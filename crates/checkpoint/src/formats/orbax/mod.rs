//! One Orbax tree: a description of its leaves, and a store of Zarr arrays.

mod array_metadatas;
mod description;
mod resolve;
mod sharding;
mod strings;

use std::collections::HashMap;

pub(crate) use sharding::shardings;
use splashdown_ocdbt::MANIFEST;

use super::Opening;
use super::store::{Index, Store};
use super::zarr::{V2_FILE, V3_FILE};
use crate::storage::{Folder, Place};
use crate::{DType, Error, Format, Kind, Leaf, Result, parallel};
use description::{Description, Sort, Stored};
use resolve::Resolver;

pub(crate) const METADATA: &str = "_METADATA";
pub(crate) const SAVE_METADATA: &str = "_CHECKPOINT_METADATA";
pub(crate) const ARRAY_METADATAS: &str = "array_metadatas";
pub(crate) const PROCESS_PREFIX: &str = "ocdbt.process_";
/// The description, and small values, in older releases.
pub(crate) const MSGPACK: &str = "checkpoint";

fn process_folders(tree: &Folder) -> impl Iterator<Item = &str> {
    tree.folders().filter(|name| name.starts_with(PROCESS_PREFIX))
}

/// Whether `folder` is a tree, or what is left of one.
pub(super) fn is_tree(folder: &Folder) -> Result<bool> {
    for mark in [METADATA, MSGPACK, MANIFEST] {
        if folder.has_file(mark)? {
            return Ok(true);
        }
    }
    if folder.has_folder(ARRAY_METADATAS) || process_folders(folder).next().is_some() {
        return Ok(true);
    }
    Ok(holds_arrays(folder, 1))
}

/// Whether one of the first `count` folders in `folder` is a Zarr array.
fn holds_arrays(folder: &Folder, count: usize) -> bool {
    let mut inner = folder.folders().filter(|name| !name.starts_with('.')).take(count);
    let has = |name, file| folder.place.join(name).join(file).size().is_ok();
    inner.any(|name| has(name, V2_FILE) || has(name, V3_FILE))
}

/// Whether the folder holds anything that could be the data of an array, `described` or not.
/// Metadata that was copied alone often lies among folders that have nothing to do with it.
fn has_data(tree: &Folder, described: &[Stored], use_ocdbt: Option<bool>) -> Result<bool> {
    const LOOK_INTO: usize = 16;
    let has_folder =
        |leaf: &Stored| leaf.name.split('/').next().is_some_and(|n| tree.has_folder(n));
    Ok(process_folders(tree).next().is_some()
        || (!tree.is_listed() && use_ocdbt != Some(true))
        || tree.has_file(MANIFEST)?
        || tree.has_folder("d")
        || tree.files().any(|name| [V2_FILE, V3_FILE].contains(&name))
        || described.iter().any(has_folder)
        || holds_arrays(tree, LOOK_INTO))
}

pub(super) fn open(tree: &Folder, opening: &mut Opening) -> Result<Vec<Leaf>> {
    opening.origin.info.format = Format::Orbax;
    opening.origin.orbax_trees.push(tree.place.clone());
    // The index nearly always proves to be needed, and takes as long to read as the description.
    let index = || (tree.has_file(MANIFEST) == Ok(true)).then(|| Index::open(&tree.place));
    let (described, root) = parallel::join(|| describe(tree), index);
    let (description, store) = match described {
        Ok(Some(description)) => (description, None),
        Ok(None) if !has_data(tree, &[], None)? => {
            let records = array_metadatas::read(tree, opening, |_| false)?;
            (Description::from_records(records.into_values()), None)
        }
        Ok(None) => from_store_alone(tree, tree.place.join(METADATA).missing(), opening)?,
        Err(error) => from_store_alone(tree, error, opening)?,
    };
    let Description { stored, complete: mut leaves, use_ocdbt, all_chunks_stored } = description;
    let is_array = |leaf: &Stored| !matches!(leaf.sort, Sort::String);
    if stored.iter().any(is_array) && !has_data(tree, &stored, use_ocdbt)? {
        let records = array_metadatas::read(tree, opening, |records| !records.is_empty())?;
        leaves.extend(without_data(stored, &records, &tree.place, opening));
        return Ok(leaves);
    }
    let store = match store {
        Some(store) => store,
        None if stored.iter().any(is_array) => open_store(tree, root, use_ocdbt, opening)?,
        None => Store::Files(tree.place.clone()),
    };
    let threads = if matches!(store, Store::Files(_)) { tree.place.threads() } else { 1 };
    // In a save that never finished, nothing says that a missing chunk was meant to be missing.
    let all_stored = all_chunks_stored || opening.unfinished.is_some();
    let mut resolver = Resolver::new(tree, store, &stored, all_stored);
    let selected: Vec<&Stored> = stored.iter().filter(|leaf| opening.keeps(&leaf.name)).collect();
    if tree.place.is_remote() {
        resolver.read_ahead(&selected);
    }
    let mut resolved = parallel::map(&selected, threads, |stored| resolver.leaf(stored));
    if let Some(failure) = resolved.iter().filter_map(Leaf::fault).find(|f| !f.is_in_data()) {
        return Err(failure);
    }
    if let Some(array) = stored.iter().find(|leaf| is_array(leaf)) {
        opening.origin.info.feature(if array.zarr3 { "Zarr v3" } else { "Zarr v2" });
    }
    resolver.codecs().into_iter().for_each(|codec| opening.origin.info.feature(codec));
    mark_prng_keys(tree, &selected, &mut resolved, opening)?;
    mark_collisions(&stored, &selected, &mut resolved, &tree.place);
    leaves.extend(resolved);
    if let Some(unfinished) = opening.unfinished.as_ref().filter(|_| !opening.options.salvage) {
        leaves = leaves.into_iter().map(|leaf| leaf.with_fault(unfinished.clone())).collect();
    }
    Ok(leaves)
}

/// The leaves in a lone copy of `_METADATA` or `array_metadatas/process_N`, under any name.
pub(super) fn open_metadata_file(
    file: &Place,
    head: &str,
    opening: &mut Opening,
) -> Result<Option<Vec<Leaf>>> {
    let description = if head.contains("\"tree_metadata\"") {
        let json = file.read()?.ok_or_else(|| file.missing())?;
        Description::from_metadata(
            &json,
            file,
            &file.parent().unwrap_or(file.clone()).join(MSGPACK),
        )?
    } else if head.contains("\"array_metadatas\"") {
        Description::from_records(array_metadatas::parse(file)?)
    } else {
        return Ok(None);
    };
    opening.origin.info.format = Format::Orbax;
    let mut leaves = description.complete;
    leaves.extend(without_data(description.stored, &HashMap::new(), file, opening));
    Ok(Some(leaves))
}

/// The damage in files that we can do without, and Orbax cannot.
pub(crate) fn check_side_files(tree: &Place) -> Result<Vec<Error>> {
    let mut results = vec![shardings(std::slice::from_ref(tree)).map(drop)];
    let files = array_metadatas::files(&Folder::open(tree)?)?;
    results.extend(parallel::map(&files, tree.threads(), |file| {
        array_metadatas::parse(file).map(drop)
    }));
    let faults = results.into_iter().filter_map(Result::err);
    faults.map(|fault| if fault.is_in_data() { Ok(fault) } else { Err(fault) }).collect()
}

fn describe(tree: &Folder) -> Result<Option<Description>> {
    let aggregate = tree.place.join(MSGPACK);
    if let Some(json) = tree.read(METADATA)? {
        return Description::from_metadata(&json, &tree.place.join(METADATA), &aggregate).map(Some);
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

/// A description made of the store's keys, in place of the one that is `lost`.
fn from_store_alone(
    tree: &Folder,
    lost: Error,
    opening: &mut Opening,
) -> Result<(Description, Option<Store>)> {
    if lost.kind() != crate::ErrorKind::Damaged || !has_data(tree, &[], None)? {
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
    let strings = strings::Strings::read(tree, &[]).map(|strings| strings.names());
    stored.extend(strings.iter().flatten().map(|name| Stored::named(name, Sort::String, false)));
    // Nothing says any more that chunks were left out, so none may be taken for zeros.
    Ok((Description { stored, all_chunks_stored: true, ..Description::default() }, Some(store)))
}

/// `root` is the merged index, if it has been read already.
fn open_store(
    tree: &Folder,
    root: Option<Result<Index>>,
    use_ocdbt: Option<bool>,
    opening: &mut Opening,
) -> Result<Store> {
    let processes: Vec<Place> = process_folders(tree).map(|name| tree.place.join(name)).collect();
    if !use_ocdbt
        .map_or_else(|| Ok(!processes.is_empty() || tree.has_file(MANIFEST)?), Ok::<_, Error>)?
    {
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

/// The leaves of a tree of which only metadata is there.
fn without_data(
    stored: Vec<Stored>,
    records: &HashMap<String, array_metadatas::Record>,
    place: &Place,
    opening: &mut Opening,
) -> Vec<Leaf> {
    opening.origin.info.data_absent = true;
    let absent = Error::damaged("the data is absent: only the metadata was copied").in_file(place);
    let leaf = |Stored { path, name, sort, shard_shape, .. }| {
        let record = records.get(&name);
        let kind = match sort {
            Sort::Scalar => Kind::Scalar,
            Sort::String => Kind::String(String::new()),
            _ => record.and_then(|record| record.generator()).map_or(Kind::Array, Kind::PrngKey),
        };
        let shard_shape = shard_shape.or_else(|| record?.write_shape.clone());
        Leaf::new(path, kind, None).with_fault(absent.clone()).with_shard_shape(shard_shape)
    };
    stored.into_iter().map(leaf).collect()
}

fn mark_prng_keys(
    tree: &Folder,
    stored: &[&Stored],
    leaves: &mut [Leaf],
    opening: &mut Opening,
) -> Result<()> {
    let mut candidates: Vec<_> = stored.iter().zip(leaves).collect();
    candidates
        .retain(|(stored, leaf)| stored.sort == Sort::JaxArray && leaf.dtype() == Some(DType::U32));
    let records = array_metadatas::read(tree, opening, |records| {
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
fn mark_collisions(all: &[Stored], selected: &[&Stored], leaves: &mut [Leaf], tree: &Place) {
    let slot = |leaf: &'_ Stored| leaf.sort == Sort::String;
    let mut uses: HashMap<(&str, bool), usize> = HashMap::with_capacity(all.len());
    all.iter().for_each(|leaf| *uses.entry((&leaf.name, slot(leaf))).or_default() += 1);
    for (stored, leaf) in selected.iter().zip(leaves) {
        if uses[&(stored.name.as_str(), slot(stored))] > 1 {
            let cause = "several paths share this name, so Orbax saved one value over the others";
            *leaf = leaf.clone().with_fault(Error::damaged(cause).in_file(tree));
        }
    }
}

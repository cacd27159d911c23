//! Telling from a folder's entries whether it is a tree, and whether its data is there.

use splashdown_base::Result;

use splashdown_storage::Folder;

use super::description::Stored;
use crate::names::{
    ARRAY_METADATAS, MANIFEST, METADATA, MSGPACK, PROCESS_PREFIX, V2_FILE, V3_FILE,
};

pub(crate) fn process_folders(tree: &Folder) -> impl Iterator<Item = &str> {
    tree.folders().filter(|name| name.starts_with(PROCESS_PREFIX))
}

/// Whether `folder` is a tree, or what is left of one.
pub(crate) fn is_tree(folder: &Folder) -> Result<bool> {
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
    let has = |name, file| folder.location.join(name).join(file).size().is_ok();
    inner.any(|name| has(name, V2_FILE) || has(name, V3_FILE))
}

/// Whether the folder holds anything that could be the data of an array, `described` or not.
/// Metadata that was copied alone often lies among folders that have nothing to do with it.
pub(crate) fn has_data(
    tree: &Folder,
    described: &[Stored],
    use_ocdbt: Option<bool>,
) -> Result<bool> {
    const MAX_PROBED_FOLDERS: usize = 16;
    let has_folder =
        |leaf: &Stored| leaf.name.split('/').next().is_some_and(|n| tree.has_folder(n));
    Ok(process_folders(tree).next().is_some()
        || (!tree.is_listed() && use_ocdbt != Some(true))
        || tree.has_file(MANIFEST)?
        || tree.has_folder("d")
        || tree.files().any(|name| [V2_FILE, V3_FILE].contains(&name))
        || described.iter().any(has_folder)
        || holds_arrays(tree, MAX_PROBED_FOLDERS))
}

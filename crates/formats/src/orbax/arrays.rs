//! Opening the Zarr arrays of a store that something other than Orbax describes.

use splashdown_array::{Key, Leaf, Path, join};
use splashdown_base::{Result, parallel};
use splashdown_storage::Folder;

use super::description::{Stored, ValueType};
use super::resolve::Resolver;
use crate::context::OpenContext;
use crate::kvstore::KvStore;

pub(crate) struct StoredArray {
    pub path: Vec<Key>,
    /// The name in the store.
    pub name: String,
    pub zarr3: bool,
}

/// The selected ones of `arrays`, which lie in `store` in `folder`.
pub(crate) fn open_arrays(
    folder: &Folder,
    store: KvStore,
    arrays: Vec<StoredArray>,
    context: &mut OpenContext,
) -> Result<Vec<Leaf>> {
    if !context.origin.orbax_trees.contains(&folder.location) {
        context.origin.orbax_trees.push(folder.location.clone());
    }
    let selected = arrays.into_iter().filter(|array| context.keeps(&join(&array.path)));
    let stored = |StoredArray { path, name, zarr3 }| Stored {
        path: Path::new(path),
        ..Stored::named(&name, ValueType::NumpyArray, zarr3)
    };
    let stored: Vec<Stored> = selected.map(stored).collect();
    let resolver = Resolver::new(folder, store, &stored, false);
    let leaves = parallel::map(&stored, folder.location.threads(), |stored| resolver.leaf(stored));
    if let Some(failure) =
        leaves.iter().filter_map(Leaf::fault).find(|fault| !fault.is_damaged_or_unsupported())
    {
        return Err(failure);
    }
    let info = &mut context.origin.info;
    stored.iter().for_each(|array| info.feature(if array.zarr3 { "Zarr v3" } else { "Zarr v2" }));
    resolver.codecs().into_iter().for_each(|codec| info.feature(codec));
    info.warnings.extend(resolver.omitted_chunks());
    Ok(leaves)
}

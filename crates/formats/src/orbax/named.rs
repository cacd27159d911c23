//! Arrays of a tree whose description the caller has already read, as Orbax itself has.

use splashdown_array::{Key, Leaf};
use splashdown_base::{Error, Result, parallel};
use splashdown_storage::{Folder, Location};

use super::description::{Stored, ValueType};
use super::resolve::Resolver;
use crate::kvstore::{Index, KvStore};
use crate::names::{V2_FILE, V3_FILE};
use crate::zarr;

/// The store in a tree's folder, whose arrays are asked for by the names that Orbax gives them.
pub struct ArrayStore {
    folder: Folder,
    store: KvStore,
    zarr3: bool,
}

impl ArrayStore {
    /// Opens the store at `location`, whose form the tree's description gives. It reads no other
    /// file, and has no fallback for damage.
    pub fn open(location: &str, ocdbt: bool, zarr3: bool) -> Result<ArrayStore> {
        let folder = Folder::open(&Location::parse(location)?)?;
        let store = match ocdbt {
            true => KvStore::Ocdbt { root: Ok(Index::open(&folder.location)?), spares: Vec::new() },
            false => KvStore::Files(folder.location.clone()),
        };
        Ok(ArrayStore { folder, store, zarr3 })
    }

    /// The JSON of Zarr's metadata for each of `names`.
    pub fn metadata(&self, names: &[String]) -> Result<Vec<Vec<u8>>> {
        let read = |name: &String| {
            let key = zarr::key(name, if self.zarr3 { V3_FILE } else { V2_FILE });
            let missing = || Error::damaged(format!("it has no {key}"));
            let blob = self.store.get(&key)?.ok_or_else(missing)?;
            splashdown_base::limits::check_metadata(blob.len()?)?;
            blob.read()
        };
        let found = parallel::map(names, self.folder.location.threads(), read);
        found.into_iter().map(|it| it.map_err(|it| it.in_file(&self.folder.location))).collect()
    }

    /// A leaf for each of `names`, whose path is its position among them. With `all_stored`, a
    /// chunk that is missing is damage, and does not read as the fill value.
    pub fn into_leaves(self, names: &[String], all_stored: bool) -> Result<Vec<Leaf>> {
        let describe = |name: &String| Stored::named(name, ValueType::NumpyArray, self.zarr3);
        let stored: Vec<Stored> = names.iter().map(describe).collect();
        let location = &self.folder.location;
        let threads = if matches!(self.store, KvStore::Files(_)) { location.threads() } else { 1 };
        let mut resolver = Resolver::new(&self.folder, self.store, &stored, all_stored);
        if location.is_remote() {
            resolver.read_ahead(&stored);
        }
        let leaves = parallel::map(&stored, threads, |stored| resolver.leaf(stored));
        let placed = |(index, leaf): (usize, Leaf)| match leaf.fault() {
            Some(fault) => Err(fault),
            None => Ok(leaf.with_path(vec![Key::Index(index)])),
        };
        leaves.into_iter().enumerate().map(placed).collect()
    }
}

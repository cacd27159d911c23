//! A save in which each process writes the shards that it holds, and process 0 all else.

use std::collections::BTreeMap;

use splashdown_array::{Reader, Tree};
use splashdown_base::{Error, Result};
use splashdown_storage::staging::{Files, Output};

use super::{Orbax, ShardsByName, commit_mark, names};
use crate::kvstore::frozen::{FindEarlier, Frozen};
use crate::kvstore::write::KvStoreWriter;
use crate::names::ORBAX_MARK;
use crate::writer::{FormatWriter, WriteOptions};
use crate::zarr::write::shards::ShardedLeaf;
use crate::zarr::write::{ZarrArray, chunks, deferred};

pub(crate) struct ShardedOrbax {
    orbax: Orbax,
    /// The files that belong to no tree.
    beside: Files,
    /// Globs for the leaves whose chunks are shared with the step before. With several trees, a
    /// leaf's name starts with its tree's.
    pub frozen: Vec<String>,
}

/// An item that is one file of JSON.
pub(crate) struct JsonItem<'a> {
    pub name: &'a str,
    pub file: String,
    pub text: &'a str,
}

impl ShardedOrbax {
    /// One tree that stands alone.
    pub fn tree(leaves: &[ShardedLeaf], options: &WriteOptions) -> Result<ShardedOrbax> {
        let orbax = Orbax::sharded_tree(&tree_of(leaves)?, shards_of(leaves), options)?;
        Ok(ShardedOrbax { orbax, beside: Files::new(), frozen: Vec::new() })
    }

    /// A step with `trees` and `json` as its items, whose handlers are in `options`.
    pub fn step(
        trees: &BTreeMap<String, Vec<ShardedLeaf>>,
        json: Vec<JsonItem>,
        options: &WriteOptions,
    ) -> Result<ShardedOrbax> {
        let mut beside = Files::new();
        for JsonItem { name, file, text } in json {
            if !names::suits_item(name) || trees.contains_key(name) {
                return Err(Error::invalid(format!("the item's name {name:?} is unsafe or taken")));
            }
            let own = [(file, text.into()), commit_mark()];
            beside.extend(own.map(|(file, bytes)| (format!("{name}/{file}"), bytes)));
        }
        let described = trees.values().map(|it| tree_of(it)).collect::<Result<Vec<_>>>()?;
        let items: Vec<_> = trees.keys().map(String::as_str).zip(&described).collect();
        let shards = trees.values().map(|leaves| shards_of(leaves)).collect();
        let orbax = Orbax::sharded_step(&items, shards, options)?;
        Ok(ShardedOrbax { orbax, beside, frozen: Vec::new() })
    }

    /// Marks the save as one of Orbax's newer interface.
    pub fn mark_as_v1(&mut self) {
        self.beside.push((ORBAX_MARK.into(), Vec::new()));
    }

    pub fn marker(&self) -> Files {
        self.orbax.marker()
    }

    pub fn chunk_shapes(&self) -> Vec<(&str, &[usize])> {
        let arrays = self.orbax.trees.iter().flat_map(|tree| &tree.arrays);
        arrays.map(|array| (array.leaf.name(), &array.grid.cell[..])).collect()
    }

    /// Writes the database of `process` in each tree.
    pub fn write(
        &self,
        process: usize,
        output: &Output,
        find_earlier: FindEarlier,
        reader: &Reader,
    ) -> Result<()> {
        let mut stores = Vec::new();
        // The training loop waits for the deferred shards of all trees.
        for tree in &self.orbax.trees {
            let item = if self.orbax.trees.len() > 1 {
                tree.prefix.replace('/', ".")
            } else {
                String::new()
            };
            let frozen =
                Frozen::new(&self.frozen, &item, output, &tree.prefix, process, find_earlier);
            let store = KvStoreWriter::new(output, &tree.prefix, Some(process))?.sharing(frozen);
            deferred::write(&tree.arrays, &store, reader)?;
            stores.push(store);
        }
        for (tree, store) in self.orbax.trees.iter().zip(stores) {
            if process == 0 {
                store.put_metadata(&tree.arrays, ZarrArray::metadata)?;
                let whole = tree.arrays.iter().filter(|array| array.shards.is_none());
                let shares: Vec<_> = whole.map(|it| (it, it.grid.bounds.clone())).collect();
                chunks::write(&shares, &store, reader)?;
            }
            chunks::write_shards(&tree.arrays, &store, reader)?;
            store.finish()?;
        }
        Ok(())
    }

    /// Once all `processes` have written, the files that complete the save, in their order.
    pub fn finish(&self, processes: usize, output: &Output) -> Result<Files> {
        Ok([self.beside.clone(), self.orbax.complete(|_| processes, output)?].concat())
    }
}

pub(crate) fn tree_of(leaves: &[ShardedLeaf]) -> Result<Tree> {
    leaves.iter().find_map(|it| it.leaf.fault()).map_or(Ok(()), Err)?;
    Tree::new(leaves.iter().map(|it| it.leaf.clone()).collect())
}

fn shards_of(leaves: &[ShardedLeaf]) -> ShardsByName {
    leaves.iter().filter_map(|it| Some((it.leaf.name().to_owned(), it.shards.clone()?))).collect()
}

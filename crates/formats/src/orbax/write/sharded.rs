//! A save in which each process writes the shards that it holds, and process 0 all else.

use std::collections::BTreeMap;

use splashdown_array::{Reader, Tree};
use splashdown_storage::staging::{Files, Output};
use splashdown_storage::{Error, Result};

use super::{Orbax, ShardsByName, commit_mark, names};
use crate::kvstore::write::KvStoreWriter;
use crate::names::METRICS_ITEM;
use crate::writer::{FormatWriter, WriteOptions};
use crate::zarr::write::shards::ShardedLeaf;
use crate::zarr::write::{ZarrArray, chunks};

const JSON_HANDLER: &str =
    "orbax.checkpoint._src.handlers.json_checkpoint_handler.JsonCheckpointHandler";

pub(crate) struct ShardedOrbax {
    orbax: Orbax,
    /// The files of the items that are JSON.
    json: Files,
}

impl ShardedOrbax {
    /// One tree that stands alone.
    pub fn tree(leaves: &[ShardedLeaf], compress: bool) -> Result<ShardedOrbax> {
        let mut options = WriteOptions::new();
        options.orbax.uncompressed = !compress;
        let orbax = Orbax::sharded_tree(&tree_of(leaves)?, shards_of(leaves), &options)?;
        Ok(ShardedOrbax { orbax, json: Files::new() })
    }

    /// A step with `trees` and `json` as its items.
    pub fn step(
        trees: &BTreeMap<String, Vec<ShardedLeaf>>,
        json: &BTreeMap<String, String>,
        compress: bool,
    ) -> Result<ShardedOrbax> {
        let (mut options, mut files) = (WriteOptions::new(), Files::new());
        options.orbax.uncompressed = !compress;
        for (name, text) in json {
            if !names::suits_item(name) || trees.contains_key(name) {
                return Err(Error::invalid(format!("the item's name {name:?} is unsafe or taken")));
            }
            options.carried.handlers.insert(format!("{name}/"), JSON_HANDLER.into());
            let file = if name == METRICS_ITEM { METRICS_ITEM } else { "metadata" };
            let own = [(file.to_owned(), text.clone().into_bytes()), commit_mark()];
            files.extend(own.map(|(file, bytes)| (format!("{name}/{file}"), bytes)));
        }
        let described = trees.values().map(|it| tree_of(it)).collect::<Result<Vec<_>>>()?;
        let items: Vec<_> = trees.keys().map(String::as_str).zip(&described).collect();
        let shards = trees.values().map(|leaves| shards_of(leaves)).collect();
        Ok(ShardedOrbax { orbax: Orbax::sharded_step(&items, shards, &options)?, json: files })
    }

    pub fn marker(&self) -> Files {
        self.orbax.marker()
    }

    /// Writes the database of `process` in each tree.
    pub fn write(&self, process: usize, output: &Output, reader: &Reader) -> Result<()> {
        for tree in &self.orbax.trees {
            let store = KvStoreWriter::new(output, &tree.prefix, Some(process))?;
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
        Ok([self.json.clone(), self.orbax.complete(|_| processes, output)?].concat())
    }
}

fn tree_of(leaves: &[ShardedLeaf]) -> Result<Tree> {
    leaves.iter().find_map(|it| it.leaf.fault()).map_or(Ok(()), Err)?;
    Tree::new(leaves.iter().map(|it| it.leaf.clone()).collect())
}

fn shards_of(leaves: &[ShardedLeaf]) -> ShardsByName {
    leaves.iter().filter_map(|it| Some((it.leaf.name().to_owned(), it.shards.clone()?))).collect()
}

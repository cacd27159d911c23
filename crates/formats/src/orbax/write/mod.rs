//! Writing Orbax: one tree, or a step that holds several.

mod description;
mod names;

use std::{collections::BTreeMap, ops::Range, time::SystemTime};

use serde_json::{Value, json, value::RawValue};
use splashdown_array::{Reader, Tree};
use splashdown_storage::json::to_python;
use splashdown_storage::staging::{Files, Output};
use splashdown_storage::{Error, Result};

use super::SaveMetadata;
use crate::context::extras::Json;
use crate::kvstore;
use crate::kvstore::write::KvStoreWriter;
use crate::names::{COMMIT_MARK, SAVE_METADATA};
use crate::writer::{Carried, FormatWriter, WriteOptions, extra_files};
use crate::zarr::write::chunking::Chunking;
use crate::zarr::write::{Share, ZarrArray, chunks};

const HANDLER: &str =
    "orbax.checkpoint._src.handlers.pytree_checkpoint_handler.PyTreeCheckpointHandler";

pub(crate) struct Orbax {
    trees: Vec<ItemWriter>,
    use_ocdbt: bool,
    /// The handler of the tree, or of each item by its name.
    handlers: Value,
    files: Files,
    carried: Carried,
    started_ns: u64,
}

struct ItemWriter {
    /// Its folder with a slash, or nothing if it is the destination itself.
    prefix: String,
    arrays: Vec<ZarrArray>,
    description: Files,
}

impl Orbax {
    pub fn tree(tree: &Tree, options: &WriteOptions) -> Result<Orbax> {
        let handler = options.carried.handlers.get("").map_or(HANDLER, String::as_str);
        Orbax::new(&[(String::new(), tree)], handler.into(), options)
    }

    pub fn step(items: &[(&str, &Tree)], options: &WriteOptions) -> Result<Orbax> {
        let mut handlers = BTreeMap::new();
        for (name, _) in items {
            if !names::suits_item(name)
                || options.files.contains_key(*name)
                || handlers.insert(*name, HANDLER).is_some()
            {
                return Err(Error::invalid(format!("the item's name {name:?} is unsafe or taken")));
            }
        }
        let is_carried = |path: &String| items.iter().any(|(name, _)| path == name);
        if let Some(path) = options.carried.files.keys().find(|path| is_carried(path)) {
            return Err(Error::invalid(format!("the item's name {path:?} is taken by a file")));
        }
        for (folder, handler) in &options.carried.handlers {
            handlers.insert(folder.trim_end_matches('/'), handler);
        }
        if items.is_empty() {
            return Err(Error::invalid("a step needs an item"));
        }
        let trees: Vec<_> = items.iter().map(|(name, tree)| (format!("{name}/"), *tree)).collect();
        Orbax::new(&trees, json!(handlers), options)
    }

    fn new(trees: &[(String, &Tree)], handlers: Value, options: &WriteOptions) -> Result<Orbax> {
        let zarr3 = match options.orbax.zarr.unwrap_or(2) {
            version @ (2 | 3) => version == 3,
            other => return Err(Error::invalid(format!("Zarr has versions 2 and 3, not {other}"))),
        };
        let (use_ocdbt, mut chunking) = (!options.orbax.folders, Chunking::new(&options.orbax));
        let item = |(prefix, tree): &(String, &Tree)| {
            let tree = description::with_sound_lists(tree)?;
            names::check(tree.leaves(), options)?;
            let arrays = tree.leaves().iter().filter(|leaf| leaf.kind().has_data());
            let arrays = arrays.map(|leaf| ZarrArray::new(leaf, chunking.grid(leaf)?, zarr3));
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            let custom = options.carried.tree_metadata.get(prefix);
            let description = description::files(tree.leaves(), &arrays, use_ocdbt, zarr3, custom)?;
            Ok(ItemWriter { prefix: prefix.clone(), arrays, description })
        };
        let trees = trees.iter().map(item).collect::<Result<_>>()?;
        chunking.check_all_used()?;
        let files = extra_files(options, names::is_reserved)?;
        Ok(Orbax {
            trees,
            use_ocdbt,
            handlers,
            files,
            carried: options.carried.clone(),
            started_ns: now_ns(),
        })
    }

    fn save_metadata(&self, committed_ns: Option<u64>) -> (String, Vec<u8>) {
        let or_empty =
            |json: &Option<Json>| json.clone().or(RawValue::from_string("{}".into()).ok());
        let metadata = SaveMetadata {
            item_handlers: self.handlers.clone(),
            metrics: or_empty(&self.carried.metrics),
            performance_metrics: or_empty(&None),
            init_timestamp_nsecs: Some(self.started_ns.into()),
            commit_timestamp_nsecs: Some(committed_ns.into()),
            custom_metadata: or_empty(&self.carried.custom_metadata),
        };
        let json = serde_json::to_string(&metadata).expect("it is plain data");
        (SAVE_METADATA.into(), to_python(json).into_bytes())
    }
}

impl ItemWriter {
    /// The arrays dealt out to parts of about `part_bytes`; one part at least.
    fn parts(&self, part_bytes: u64) -> Vec<Vec<Share<'_>>> {
        let (mut parts, mut filled) = (vec![Vec::new()], 0u64);
        for array in &self.arrays {
            for region in array.split(part_bytes) {
                let bytes = (region.len() * array.dtype.size()) as u64;
                if filled > 0 && filled.saturating_add(bytes) > part_bytes {
                    parts.push(Vec::new());
                    filled = 0;
                }
                parts.last_mut().expect("there is a part").push((array, region));
                filled += bytes;
            }
        }
        parts
    }
}

impl FormatWriter for Orbax {
    fn parts(&self, part_bytes: u64) -> usize {
        self.trees.iter().map(|tree| tree.parts(part_bytes).len()).sum()
    }

    fn write(
        &self,
        parts: Range<usize>,
        part_bytes: u64,
        output: &Output,
        reader: &Reader,
    ) -> Result<()> {
        let all = self.trees.iter().flat_map(|tree| {
            tree.parts(part_bytes).into_iter().enumerate().map(move |part| (tree, part))
        });
        for (tree, (process, shares)) in all.skip(parts.start).take(parts.len()) {
            let store =
                KvStoreWriter::new(output, &tree.prefix, self.use_ocdbt.then_some(process))?;
            // As in Orbax, the first process writes the metadata of all arrays.
            if process == 0 {
                store.put_each(&tree.arrays, ZarrArray::metadata)?;
            }
            chunks::write(&shares, &store, reader)?;
            store.finish()?;
        }
        Ok(())
    }

    fn finish(&self, part_bytes: u64, output: &Output) -> Result<Files> {
        let mut files = self.files.clone();
        let mark = (COMMIT_MARK.to_owned(), b"Checkpoint commit was successful.".to_vec());
        for tree in &self.trees {
            let mut own = Files::new();
            if self.use_ocdbt {
                let keys = tree.arrays.iter().map(|array| 1 + array.grid.len()).sum();
                own.push(kvstore::write::merge(
                    output,
                    &tree.prefix,
                    tree.parts(part_bytes).len(),
                    keys,
                )?);
            }
            own.extend(tree.description.iter().cloned());
            if !tree.prefix.is_empty() {
                own.extend(self.files.iter().chain([&mark]).cloned());
            }
            files.extend(own.into_iter().map(|(name, bytes)| (tree.prefix.clone() + &name, bytes)));
        }
        files.extend([self.save_metadata(Some(now_ns())), mark]);
        Ok(files)
    }

    fn marker(&self) -> Files {
        vec![self.save_metadata(None)]
    }
}

fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

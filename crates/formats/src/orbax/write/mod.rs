//! Writing Orbax: one tree, or a step that holds several.

mod description;
pub(crate) mod names;
pub(crate) mod sharded;

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, BufWriter, Write},
    ops::Range,
    sync::Arc,
    time::SystemTime,
};

use serde_json::{Value, json, value::RawValue};
use splashdown_array::{Reader, Tree};
use splashdown_base::json::to_python;
use splashdown_base::{Error, Result};
use splashdown_storage::staging::{Files, Output, OutputFile};

use super::SaveMetadata;
use crate::context::extras::Json;
use crate::kvstore;
use crate::kvstore::write::KvStoreWriter;
use crate::names::{COMMIT_MARK, METADATA, SAVE_METADATA};
use crate::writer::{Carried, FormatWriter, WriteOptions, extra_files};
use crate::zarr::write::chunking::Chunking;
use crate::zarr::write::shards::Shards;
use crate::zarr::write::{Share, ZarrArray, chunks};

const HANDLER: &str =
    "orbax.checkpoint._src.handlers.pytree_checkpoint_handler.PyTreeCheckpointHandler";

/// Bounds the memory of a pass over the source. Few trees have so many leaves.
const SHARES_AT_ONCE: usize = 1 << 16;

const DESCRIPTION_BUFFER_BYTES: usize = 256 << 10;

/// The shards of a tree's sharded arrays, by the leaves' names.
type ShardsByName = HashMap<String, Shards>;

pub(crate) struct Orbax {
    trees: Vec<ItemWriter>,
    use_ocdbt: bool,
    use_zarr3: bool,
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
    /// All leaves, those without data too.
    tree: Tree,
    custom_metadata: Option<Json>,
}

impl Orbax {
    pub fn tree(tree: &Tree, options: &WriteOptions) -> Result<Orbax> {
        Orbax::sharded_tree(tree, ShardsByName::new(), options)
    }

    fn sharded_tree(tree: &Tree, shards: ShardsByName, options: &WriteOptions) -> Result<Orbax> {
        let handler = options.carried.handlers.get("").map_or(HANDLER, String::as_str);
        Orbax::new(vec![(String::new(), tree, shards)], handler.into(), options)
    }

    pub fn step(items: &[(&str, &Tree)], options: &WriteOptions) -> Result<Orbax> {
        Orbax::sharded_step(items, vec![ShardsByName::new(); items.len()], options)
    }

    fn sharded_step(
        items: &[(&str, &Tree)],
        shards: Vec<ShardsByName>,
        options: &WriteOptions,
    ) -> Result<Orbax> {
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
        let trees = items.iter().zip(shards);
        let trees = trees.map(|((name, tree), shards)| (format!("{name}/"), *tree, shards));
        Orbax::new(trees.collect(), json!(handlers), options)
    }

    fn new(
        trees: Vec<(String, &Tree, ShardsByName)>,
        handlers: Value,
        options: &WriteOptions,
    ) -> Result<Orbax> {
        let zarr3 = match options.orbax.zarr.unwrap_or(2) {
            version @ (2 | 3) => version == 3,
            other => return Err(Error::invalid(format!("Zarr has versions 2 and 3, not {other}"))),
        };
        let (use_ocdbt, mut chunking) = (!options.orbax.folders, Chunking::new(&options.orbax));
        let mut grids = HashMap::new();
        let item = |(prefix, tree, mut shards): (String, &Tree, ShardsByName)| {
            let tree = description::with_sound_lists(tree)?;
            names::check(tree.leaves(), options)?;
            let arrays = tree.leaves().iter().filter(|leaf| leaf.kind().has_data());
            let arrays = arrays.map(|leaf| {
                let shards = shards.remove(leaf.name());
                let grid = match &shards {
                    Some(shards) => chunking.grid_of_shards(leaf, &shards.shape)?,
                    None => chunking.grid(leaf)?,
                };
                let shapes = (grid.bounds.shape.clone(), grid.cell.clone());
                let grid = grids.entry(shapes).or_insert_with(|| Arc::new(grid)).clone();
                let mut array = ZarrArray::new(leaf, grid, zarr3, options.orbax.compression)?;
                array.shards = shards.map(Box::new);
                Ok(array)
            });
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            // The description is made only for the commit, and this is all of it that can fail.
            description::strings(tree.leaves())?;
            let custom_metadata = options.carried.tree_metadata.get(&prefix).cloned();
            Ok(ItemWriter { prefix, arrays, tree, custom_metadata })
        };
        let trees = trees.into_iter().map(item).collect::<Result<_>>()?;
        chunking.check_all_used()?;
        let files = extra_files(options, names::is_reserved)?;
        Ok(Orbax {
            trees,
            use_ocdbt,
            use_zarr3: zarr3,
            handlers,
            files,
            carried: options.carried.clone(),
            started_ns: now_ns(),
        })
    }

    /// The files that complete the save, once each tree's `processes` have written their databases.
    fn complete(&self, processes: impl Fn(&ItemWriter) -> usize, output: &Output) -> Result<Files> {
        let mut files = self.files.clone();
        let mark = commit_mark();
        for tree in &self.trees {
            let mut own = Files::new();
            if self.use_ocdbt {
                let keys = tree.arrays.iter().map(|array| 1 + array.grid.len()).sum();
                own.push(kvstore::write::merge(output, &tree.prefix, processes(tree), keys)?);
            }
            let (leaves, custom) = (tree.tree.leaves(), tree.custom_metadata.as_ref());
            own.extend(description::side_files(leaves, &tree.arrays)?);
            let describe = |out: &mut dyn Write| {
                let out = BufWriter::with_capacity(DESCRIPTION_BUFFER_BYTES, out);
                description::write_metadata(
                    leaves,
                    &tree.arrays,
                    self.use_ocdbt,
                    self.use_zarr3,
                    custom,
                    out,
                )
            };
            // A local output is hidden until it is whole. In a bucket this file makes the tree
            // look whole, so it has to wait for the commit.
            if output.is_remote() {
                let mut json = Vec::new();
                describe(&mut json)?;
                own.push((METADATA.into(), json));
            } else {
                let file = output.create(&format!("{}{METADATA}", tree.prefix), 0)?;
                describe(&mut Appender { file: &file, length: 0 })?;
                file.finish()?;
            }
            if !tree.prefix.is_empty() {
                own.extend(self.files.iter().chain([&mark]).cloned());
            }
            files.extend(own.into_iter().map(|(name, bytes)| (tree.prefix.clone() + &name, bytes)));
        }
        files.extend([self.save_metadata(Some(now_ns())), mark]);
        Ok(files)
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

/// Writes a file from its start to its end.
struct Appender<'a> {
    file: &'a OutputFile,
    length: u64,
}

impl Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.length, bytes)?;
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl ItemWriter {
    /// The arrays dealt out to parts of about `part_bytes`, each share with the number of its part.
    fn shares(&self, part_bytes: u64) -> impl Iterator<Item = (usize, Share<'_>)> {
        let (mut part, mut filled) = (0, 0u64);
        let arrays = self.arrays.iter();
        arrays.flat_map(move |array| array.split(part_bytes).map(move |it| (array, it))).map(
            move |(array, region)| {
                let bytes = (region.len() * array.dtype.size()) as u64;
                if filled > 0 && filled.saturating_add(bytes) > part_bytes {
                    (part, filled) = (part + 1, 0);
                }
                filled += bytes;
                (part, (array, region))
            },
        )
    }

    /// How many parts there are; one at least.
    fn parts(&self, part_bytes: u64) -> usize {
        match part_bytes {
            u64::MAX => 1,
            _ => self.shares(part_bytes).last().map_or(1, |(part, _)| part + 1),
        }
    }
}

impl FormatWriter for Orbax {
    fn parts(&self, part_bytes: u64) -> usize {
        self.trees.iter().map(|tree| tree.parts(part_bytes)).sum()
    }

    fn write(
        &self,
        parts: Range<usize>,
        part_bytes: u64,
        output: &Output,
        reader: &Reader,
    ) -> Result<()> {
        let all = self
            .trees
            .iter()
            .flat_map(|tree| (0..tree.parts(part_bytes)).map(move |it| (tree, it)));
        for (tree, process) in all.skip(parts.start).take(parts.len()) {
            let store =
                KvStoreWriter::new(output, &tree.prefix, self.use_ocdbt.then_some(process))?;
            // As in Orbax, the first process writes the metadata of all arrays.
            if process == 0 {
                store.put_metadata(&tree.arrays, ZarrArray::metadata)?;
            }
            let mut shares =
                tree.shares(part_bytes).filter(|(part, _)| *part == process).peekable();
            while shares.peek().is_some() {
                let some = shares.by_ref().take(SHARES_AT_ONCE).map(|(_, share)| share);
                chunks::write(&some.collect::<Vec<_>>(), &store, reader)?;
            }
            store.finish()?;
        }
        Ok(())
    }

    fn finish(&self, part_bytes: u64, output: &Output) -> Result<Files> {
        self.complete(|tree| tree.parts(part_bytes), output)
    }

    fn marker(&self) -> Files {
        vec![self.save_metadata(None)]
    }
}

pub(crate) fn commit_mark() -> (String, Vec<u8>) {
    (COMMIT_MARK.to_owned(), b"Checkpoint commit was successful.".to_vec())
}

fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

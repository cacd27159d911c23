//! Making a database.
//!
//! A [`Builder`] does no I/O. The caller stores large values in data files as it likes, says where
//! they lie, and stores the two files that [`Builder::finish`] returns.
//!
//! ```
//! use splashdown_ocdbt::write::Builder;
//!
//! let mut builder = Builder::new();
//! builder.inline("embed/.zarray", b"{}".to_vec());
//! builder.indirect("embed/0", "d/values", 0..4096);
//! let encoded = builder.finish("d/index", [7; 16])?;
//! // Store `encoded.nodes` as d/index, and then `encoded.manifest` as manifest.ocdbt.
//! # Ok::<(), splashdown_ocdbt::write::DuplicateKey>(())
//! ```

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::SystemTime};

use crate::wire::{MANIFEST_MAGIC, NODE_MAGIC};
use crate::{Database, Value};

/// Orbax keeps values of up to this size in the tree.
pub const MAX_INLINE_BYTES: usize = 1024;

/// The rest of Orbax's configuration, which TensorStore compares with the stored one.
const MAX_DECODED_NODE_BYTES: u64 = 100_000_000;
const VERSION_ARITY_LOG2: u8 = 4;

/// Large, so that listing takes few requests; a third of the limit, to leave room for lengths.
const LEAF_BYTES: usize = 32 << 20;

/// The keys of a database, in any order.
#[derive(Debug, Default)]
pub struct Builder {
    entries: Vec<Entry>,
}

type Entry = (Vec<u8>, Stored);

#[derive(Debug)]
enum Stored {
    Inline(Vec<u8>),
    Indirect(Arc<str>, Range<u64>),
}

/// The index of a database.
#[derive(Debug)]
#[non_exhaustive]
pub struct Encoded {
    /// The file that holds the tree.
    pub nodes: Vec<u8>,
    /// The file [`MANIFEST`](crate::MANIFEST).
    pub manifest: Vec<u8>,
}

/// A key was given two values.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the key {0:?} has two values")]
pub struct DuplicateKey(String);

impl Builder {
    /// A database with no key.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Adds a value to the tree itself. Keep it within [`MAX_INLINE_BYTES`].
    pub fn inline(&mut self, key: impl Into<Vec<u8>>, value: Vec<u8>) {
        self.entries.push((key.into(), Stored::Inline(value)));
    }

    /// Adds a value that lies at `range` of the file `path`, relative to the database's folder.
    pub fn indirect(
        &mut self,
        key: impl Into<Vec<u8>>,
        path: impl Into<Arc<str>>,
        range: Range<u64>,
    ) {
        self.entries.push((key.into(), Stored::Indirect(path.into(), range)));
    }

    /// Adds all keys of the database in the subfolder `folder`. Its large values stay where they
    /// are. Fails if a part of it could not be read.
    pub fn merge(&mut self, folder: &str, database: &Database) -> Result<(), crate::Error> {
        database.faults().next().cloned().map_or(Ok(()), Err)?;
        let mut moved = BTreeMap::<&str, Arc<str>>::new();
        for (key, value) in database.entries() {
            match value {
                Value::Inline(bytes) => self.inline(key, bytes.to_vec()),
                Value::Indirect { path, range } => {
                    let path =
                        moved.entry(path).or_insert_with(|| format!("{folder}/{path}").into());
                    self.indirect(key, path.clone(), range.clone());
                }
            }
        }
        Ok(())
    }

    /// Encodes the tree for the file `nodes_path`. `uuid` should be random.
    pub fn finish(self, nodes_path: &str, uuid: [u8; 16]) -> Result<Encoded, DuplicateKey> {
        self.finish_with_leaves_of(LEAF_BYTES, nodes_path, uuid)
    }

    fn finish_with_leaves_of(
        mut self,
        leaf_bytes: usize,
        path: &str,
        uuid: [u8; 16],
    ) -> Result<Encoded, DuplicateKey> {
        self.entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if let Some(pair) = self.entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(DuplicateKey(String::from_utf8_lossy(&pair[0].0).into()));
        }
        let (mut nodes, mut leaves) = (Vec::new(), Vec::new());
        let mut rest = &self.entries[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |(key, value): &&Entry| {
                bytes += key.len() + 16;
                bytes += if let Stored::Inline(value) = value { value.len() } else { 0 };
                bytes <= leaf_bytes
            };
            let entries;
            (entries, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            leaves.push((&entries[0].0[..], leaf(entries, &mut nodes)));
        }
        let root = match &leaves[..] {
            [] => None,
            [(_, only)] => Some((0, *only)),
            several => Some((1, interior(several, path, &mut nodes))),
        };
        Ok(Encoded { nodes, manifest: manifest(root, path, uuid) })
    }
}

/// Where a node lies in the file of nodes, and the totals of what is below it.
#[derive(Clone, Copy, Default)]
struct Subtree {
    offset: u64,
    length: u64,
    keys: u64,
    tree_bytes: u64,
    indirect_bytes: u64,
}

impl Subtree {
    /// Appends the node to `file`. The totals so far are those of its children.
    fn stored(self, node: Output, file: &mut Vec<u8>) -> Subtree {
        let (offset, node) = (file.len() as u64, node.envelope(NODE_MAGIC));
        file.extend_from_slice(&node);
        let length = node.len() as u64;
        Subtree { offset, length, tree_bytes: self.tree_bytes + length, ..self }
    }

    /// The columns that point at a node. The first is its file, of which there is only one.
    fn columns(&self) -> [u64; 6] {
        [0, self.offset, self.length, self.keys, self.tree_bytes, self.indirect_bytes]
    }
}

fn leaf(entries: &[Entry], file: &mut Vec<u8>) -> Subtree {
    let indirect = || {
        entries.iter().filter_map(|(_, value)| match value {
            Stored::Indirect(path, range) => Some((&**path, range)),
            Stored::Inline(_) => None,
        })
    };
    let mut paths: Vec<&str> = indirect().map(|(path, _)| path).collect();
    paths.sort_unstable();
    paths.dedup();

    let mut node = Output(vec![0]);
    node.file_table(&paths);
    node.strings(&entries.iter().map(|(key, _)| &key[..]).collect::<Vec<_>>(), 0);
    node.column(entries.iter().map(|(_, value)| match value {
        Stored::Inline(bytes) => bytes.len() as u64,
        Stored::Indirect(_, range) => range.end - range.start,
    }));
    node.column(entries.iter().map(|(_, value)| matches!(value, Stored::Indirect(..)).into()));
    node.column(indirect().map(|(path, _)| paths.partition_point(|&other| other < path) as u64));
    node.column(indirect().map(|(_, range)| range.start));
    for (_, value) in entries {
        if let Stored::Inline(bytes) = value {
            node.0.extend_from_slice(bytes);
        }
    }
    let indirect_bytes = indirect().map(|(_, range)| range.end - range.start).sum();
    Subtree { keys: entries.len() as u64, indirect_bytes, ..Subtree::default() }.stored(node, file)
}

/// The node above all `leaves`, each with its first key. One is enough for terabytes of keys.
fn interior(leaves: &[(&[u8], Subtree)], path: &str, file: &mut Vec<u8>) -> Subtree {
    let mut node = Output(vec![1]);
    node.file_table(&[path]);
    node.strings(&leaves.iter().map(|(key, _)| *key).collect::<Vec<_>>(), 1);
    let column = |index: usize| leaves.iter().map(move |(_, leaf)| leaf.columns()[index]);
    (0..6).for_each(|index| node.column(column(index)));
    let [keys, tree_bytes, indirect_bytes] = [3, 4, 5].map(|index| column(index).sum());
    Subtree { keys, tree_bytes, indirect_bytes, ..Subtree::default() }.stored(node, file)
}

/// The manifest of a database with one version, whose `root` has a height.
fn manifest(root: Option<(u8, Subtree)>, path: &str, uuid: [u8; 16]) -> Vec<u8> {
    let (single_file, zstd, zstd_level, versions, generation, older_versions) =
        (0, 1, 0i32, 1, 1, 0);
    let nothing = Subtree { offset: u64::MAX, length: u64::MAX, ..Subtree::default() };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;

    let mut body = Output(uuid.to_vec());
    body.column([single_file, MAX_INLINE_BYTES as u64, MAX_DECODED_NODE_BYTES]);
    body.0.extend([VERSION_ARITY_LOG2, zstd]);
    body.0.extend(zstd_level.to_le_bytes());
    body.file_table(&[root.map_or("", |_| path)]);
    let (height, root) = root.unwrap_or((0, nothing));
    body.0.extend([versions, generation, height]);
    body.column(root.columns());
    body.0.extend(now.to_le_bytes());
    body.0.push(older_versions);
    body.envelope(MANIFEST_MAGIC)
}

/// The body of a manifest or node so far.
struct Output(Vec<u8>);

impl Output {
    fn column(&mut self, values: impl IntoIterator<Item = u64>) {
        for mut value in values {
            while value >= 0x80 {
                self.0.push(value as u8 | 0x80);
                value >>= 7;
            }
            self.0.push(value as u8);
        }
    }

    /// A prefix-coded table, with `zero_columns` more columns before its bytes: we give paths no
    /// base and children no common prefix.
    fn strings(&mut self, strings: &[&[u8]], zero_columns: usize) {
        let common =
            |pair: &[&[u8]]| pair[0].iter().zip(pair[1]).take_while(|(a, b)| a == b).count();
        let shared: Vec<usize> = [0].into_iter().chain(strings.windows(2).map(common)).collect();
        let suffixes = || strings.iter().zip(&shared).map(|(string, &shared)| &string[shared..]);
        self.column([strings.len() as u64]);
        self.column(shared[1..].iter().map(|&shared| shared as u64));
        self.column(suffixes().map(|suffix| suffix.len() as u64));
        self.column(std::iter::repeat_n(0, zero_columns * strings.len()));
        suffixes().for_each(|suffix| self.0.extend_from_slice(suffix));
    }

    fn file_table(&mut self, paths: &[&str]) {
        self.strings(&paths.iter().map(|path| path.as_bytes()).collect::<Vec<_>>(), 1);
    }

    fn envelope(self, magic: u32) -> Vec<u8> {
        let frame = zstd::bulk::compress(&self.0, 1).expect("zstd has room for any input");
        let (version, zstd) = (0, 1);
        let length = (4 + 8 + 2 + frame.len() + 4) as u64;
        let mut bytes =
            [&magic.to_be_bytes()[..], &length.to_le_bytes(), &[version, zstd], &frame].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct OneFile(Vec<u8>);

    impl crate::Files for OneFile {
        fn read(&self, path: &str, range: Range<u64>) -> std::io::Result<Vec<u8>> {
            assert_eq!(path, "d/index");
            Ok(self.0[range.start as usize..range.end as usize].to_vec())
        }
    }

    fn reopen(builder: Builder, leaf_bytes: usize) -> Database {
        let encoded = builder.finish_with_leaves_of(leaf_bytes, "d/index", [0; 16]).unwrap();
        Database::open(&encoded.manifest, &OneFile(encoded.nodes)).unwrap()
    }

    #[test]
    fn any_keys_read_back_from_trees_of_either_height_and_after_a_merge() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 30, 300] {
            let key = |_| (0..rng.usize(0..7)).map(|_| rng.u8(b'a'..=b'c')).collect::<Vec<u8>>();
            let keys: std::collections::BTreeSet<_> = (0..count).map(key).collect();
            let mut builder = Builder::new();
            for (index, key) in keys.iter().enumerate().rev() {
                match index % 2 {
                    0 => builder.inline(key.clone(), key.repeat(3)),
                    _ => builder.indirect(
                        key.clone(),
                        format!("d/{}", index % 5),
                        7..1 << (key.len() + 30),
                    ),
                }
            }
            let mut root = Builder::new();
            root.merge("process", &reopen(builder, 200)).unwrap();
            let root = reopen(root, LEAF_BYTES);
            assert_eq!(root.entries().count(), keys.len());
            for (index, key) in keys.iter().enumerate() {
                match (index % 2, root.get(key).unwrap().unwrap()) {
                    (0, Value::Inline(bytes)) => assert_eq!(**bytes, key.repeat(3)),
                    (1, Value::Indirect { path, range }) => {
                        assert_eq!(**path, format!("process/d/{}", index % 5));
                        assert_eq!(*range, 7..1 << (key.len() + 30));
                    }
                    (_, other) => panic!("{other:?} is of the wrong sort"),
                }
            }
        }
    }

    #[test]
    fn a_key_with_two_values_is_refused() {
        let mut builder = Builder::new();
        builder.inline("a", vec![]);
        builder.indirect("a", "d/0", 0..1);
        assert!(builder.finish("d/index", [0; 16]).is_err());
    }
}

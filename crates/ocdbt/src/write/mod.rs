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

mod encode;

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::Arc,
};

use crate::{Database, Value};
use encode::{interior, leaf, manifest};

/// Orbax keeps values of up to this size in the tree.
pub const MAX_INLINE_BYTES: usize = 1024;

/// Large enough that listing takes few requests, and small enough to cost little memory.
const LEAF_BYTES: usize = 8 << 20;
const LATEST_VALUES: usize = 4096;

/// The keys of a database, in any order.
#[derive(Debug, Default)]
pub struct Builder {
    entries: Vec<Entry>,
    /// The latest inline values. Most arrays of a large tree have the same metadata.
    latest: HashSet<Arc<[u8]>>,
}

type Entry = (Box<[u8]>, Stored);

#[derive(Debug)]
enum Stored {
    Inline(Arc<[u8]>),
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
        if self.latest.len() == LATEST_VALUES {
            self.latest.clear();
        }
        let value = self.latest.get(&value[..]).cloned().unwrap_or_else(|| value.into());
        self.latest.insert(value.clone());
        self.entries.push((key.into().into(), Stored::Inline(value)));
    }

    /// Adds a value that lies at `range` of the file `path`, relative to the database's folder.
    pub fn indirect(
        &mut self,
        key: impl Into<Vec<u8>>,
        path: impl Into<Arc<str>>,
        range: Range<u64>,
    ) {
        self.entries.push((key.into().into(), Stored::Indirect(path.into(), range)));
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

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
mod run;

use std::{collections::HashMap, ops::Range, sync::Arc};

use itertools::Itertools;

use crate::{Database, Value};
use encode::{interior, leaf, manifest};
use run::{Place, Run};

/// Orbax keeps values of up to this size in the tree.
pub const MAX_INLINE_BYTES: usize = 1024;

/// Large enough that listing takes few requests, and small enough to cost little memory.
const LEAF_BYTES: usize = 8 << 20;
const LATEST_VALUES: usize = 4096;

/// How many entries are held as they came. More are sorted and packed.
const LOOSE_ENTRIES: usize = 1 << 16;

/// The keys of a database, in any order.
#[derive(Debug, Default)]
pub struct Builder {
    /// The keys of `entries`. An allocation for each would take more memory than they do.
    keys: Vec<u8>,
    entries: Vec<(Range<usize>, Place)>,
    /// The entries that came before those.
    runs: Vec<Run>,
    /// The inline values.
    values: Vec<u8>,
    files: Vec<Arc<str>>,
    /// Where the latest inline values lie. Most arrays of a large tree have the same metadata.
    latest: HashMap<Vec<u8>, Range<u64>>,
}

/// The file of a value that lies among the builder's own.
const INLINE: u32 = u32::MAX;

type Row<'a> = (Vec<u8>, Stored<'a>);

enum Stored<'a> {
    Inline(&'a [u8]),
    Indirect(&'a str, Range<u64>),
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
        let place = self.keep(&value);
        self.add(&key.into(), place);
    }

    fn keep(&mut self, value: &[u8]) -> Place {
        if let Some(range) = self.latest.get(value) {
            return (INLINE, range.clone());
        }
        if self.latest.len() == LATEST_VALUES {
            self.latest.clear();
        }
        let start = self.values.len() as u64;
        self.values.extend_from_slice(value);
        let range = start..self.values.len() as u64;
        self.latest.insert(value.to_vec(), range.clone());
        (INLINE, range)
    }

    /// Adds a value that lies at `range` of the file `path`, relative to the database's folder.
    pub fn indirect(
        &mut self,
        key: impl Into<Vec<u8>>,
        path: impl Into<Arc<str>>,
        range: Range<u64>,
    ) {
        let file = self.number_of("", &path.into());
        self.add(&key.into(), (file, range));
    }

    /// The number of the file `path` in `folder`, which is empty or ends in a slash.
    fn number_of(&mut self, folder: &str, path: &str) -> u32 {
        /// Each of a writer's threads fills one file at a time, so a file that recurs is a recent one.
        const RECENT: usize = 256;
        let mut recent = self.files.iter().enumerate().rev().take(RECENT);
        let known = recent.find(|(_, file)| file.strip_prefix(folder) == Some(path));
        known.map(|(number, _)| number).unwrap_or_else(|| {
            self.files.push([folder, path].concat().into());
            self.files.len() - 1
        }) as u32
    }

    fn add(&mut self, key: &[u8], place: Place) {
        if self.entries.len() == LOOSE_ENTRIES {
            self.pack();
        }
        let start = self.keys.len();
        self.keys.extend_from_slice(key);
        self.entries.push((start..self.keys.len(), place));
    }

    fn pack(&mut self) {
        self.entries.sort_unstable_by_key(|(key, _)| &self.keys[key.clone()]);
        let sorted = self.entries.drain(..).map(|(key, place)| (&self.keys[key], place));
        self.runs.push(Run::of(sorted));
        self.keys.clear();
    }

    /// Adds all keys of the database in the subfolder `folder`. Its large values stay where they
    /// are. Fails if a part of it could not be read.
    pub fn merge(&mut self, folder: &str, database: &Database) -> Result<(), crate::Error> {
        database.faults().next().cloned().map_or(Ok(()), Err)?;
        let folder = format!("{folder}/");
        for (key, value) in database.entries() {
            let place = match value {
                Value::Inline(bytes) => self.keep(bytes),
                Value::Indirect { path, range } => (self.number_of(&folder, path), range.clone()),
            };
            self.add(key, place);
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
        self.pack();
        let (mut nodes, mut leaves, mut leaf_rows) = (Vec::new(), Vec::new(), Vec::new());
        let (mut rows, mut filled) = (self.rows().peekable(), 0);
        while let Some(row) = rows.next() {
            let next = rows.peek();
            if next.is_some_and(|(key, _)| *key == row.0) {
                return Err(DuplicateKey(String::from_utf8_lossy(&row.0).into()));
            }
            filled += row_bytes(&row);
            leaf_rows.push(row);
            if next.is_none_or(|next| filled + row_bytes(next) > leaf_bytes) {
                leaves.push((leaf_rows[0].0.clone(), leaf(&leaf_rows, &mut nodes)));
                leaf_rows.clear();
                filled = 0;
            }
        }
        let root = match &leaves[..] {
            [] => None,
            [(_, only)] => Some((0, *only)),
            several => Some((1, interior(several, path, &mut nodes))),
        };
        Ok(Encoded { nodes, manifest: manifest(root, path, uuid) })
    }

    /// All packed rows in order.
    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let sorted = self.runs.iter().map(Run::iter).kmerge_by(|a, b| a.0 < b.0);
        sorted.map(|(key, (file, range))| match file {
            INLINE => (key, Stored::Inline(&self.values[range.start as usize..range.end as usize])),
            file => (key, Stored::Indirect(&self.files[file as usize], range)),
        })
    }
}

/// About what a row takes in a node.
fn row_bytes((key, value): &Row) -> usize {
    key.len() + 16 + if let Stored::Inline(value) = value { value.len() } else { 0 }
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
    fn more_keys_than_are_held_loose_read_back_part_by_part() {
        let count = 2 * LOOSE_ENTRIES as u64 + 5;
        let mut builder = Builder::new();
        (0..count).for_each(|at| builder.indirect(format!("k{at}"), "d/0", at..2 * at));
        let encoded = builder.finish_with_leaves_of(1 << 18, "d/index", [0; 16]).unwrap();
        let mut root = Builder::new();
        let merge = |part: Database| root.merge("p", &part).unwrap();
        Database::for_each_part(&encoded.manifest, &OneFile(encoded.nodes), merge).unwrap();
        let root = reopen(root, LEAF_BYTES);
        assert_eq!(root.entries().count() as u64, count);
        for at in 0..count {
            let value = root.get(format!("k{at}").as_bytes()).unwrap();
            assert!(matches!(value, Some(Value::Indirect { range, .. }) if *range == (at..2 * at)));
        }
    }

    #[test]
    fn a_key_with_two_values_is_refused() {
        let mut builder = Builder::new();
        builder.inline("a", vec![]);
        builder.indirect("a", "d/0", 0..1);
        assert!(builder.finish("d/index", [0; 16]).is_err());
    }

    #[test]
    fn merged_databases_interleave_and_may_not_share_a_key() {
        let of = |keys: &[&str]| {
            let mut builder = Builder::new();
            keys.iter().for_each(|key| builder.indirect(*key, "d/0", 0..1));
            builder
        };
        let with_both = |mut root: Builder| {
            root.merge("p", &reopen(of(&["a", "d"]), 20)).unwrap();
            root.merge("q", &reopen(of(&["b", "e"]), 20)).unwrap();
            root
        };
        let root = reopen(with_both(of(&["c"])), 40);
        let paths = root.entries().map(|(_, value)| match value {
            Value::Indirect { path, .. } => &**path,
            Value::Inline(_) => "",
        });
        assert_eq!(paths.collect::<Vec<_>>(), ["p/d/0", "q/d/0", "d/0", "p/d/0", "q/d/0"]);
        assert!(with_both(of(&["e"])).finish("d/index", [0; 16]).is_err());
    }
}

//! Collecting the leaves of a format that nests, such as msgpack or a pickle.

use splashdown_array::{DType, Key, Kind, LazyArray, Leaf, limits};
use splashdown_storage::{Error, Location, Result};

/// Roughly what a leaf and one key of its path take in memory, besides their text.
const LEAF_BYTES: usize = 64;
const KEY_BYTES: usize = 8;

/// The leaves found so far, and the path to the next one.
pub(crate) struct Collector {
    file: Location,
    path: Vec<Key>,
    leaves: Vec<Leaf>,
    /// How much more may be copied out. Every leaf repeats the keys above it, and a pickle can
    /// repeat whole branches, so a small file could stand for a tree that fills any memory.
    allowance: usize,
}

impl Collector {
    /// A collector for a tree that takes `size` bytes of `file`.
    pub fn new(file: &Location, size: u64) -> Collector {
        let allowance = (1 << 26) + size.saturating_mul(64).min(limits::METADATA_BYTES) as usize;
        Collector { file: file.clone(), path: Vec::new(), leaves: Vec::new(), allowance }
    }

    pub fn path(&self) -> &[Key] {
        &self.path
    }

    /// Descends by `keys`, and returns the depth to give to [`Collector::leave`].
    pub fn enter(&mut self, keys: impl IntoIterator<Item = Key>) -> Result<usize> {
        let depth = self.path.len();
        self.path.extend(keys);
        limits::check_depth(self.path.len()).map(|()| depth)
    }

    pub fn leave(&mut self, depth: usize) {
        self.path.truncate(depth);
    }

    /// Accounts for the current path and `bytes` more.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let path: usize = self.path.iter().map(|key| KEY_BYTES + key.text().len()).sum();
        let endless = || Error::unsupported("its tree repeats itself far beyond the file's size");
        let left = self.allowance.checked_sub(LEAF_BYTES + path + bytes);
        self.allowance = left.ok_or_else(endless)?;
        Ok(())
    }

    /// Adds a leaf without data.
    pub fn bare(&mut self, kind: Kind) -> Result<()> {
        self.spend(if let Kind::String(text) = &kind { text.len() } else { 0 })?;
        self.push(Leaf::new(self.path.clone(), kind, None))
    }

    /// Adds a leaf with data, or with the reason why that cannot be had.
    pub fn stored(&mut self, kind: Kind, array: Result<LazyArray>) -> Result<()> {
        self.spend(0)?;
        let array = array.map_err(|error| error.in_file(&self.file));
        self.push(Leaf::stored(self.path.clone(), kind, array))
    }

    pub fn scalar(&mut self, dtype: DType, bytes: &[u8]) -> Result<()> {
        self.stored(Kind::Scalar, LazyArray::from_bytes(dtype, &[], bytes.to_vec()))
    }

    /// Adds an integer that fits in 64 bits, with or without a sign.
    pub fn integer(&mut self, value: i128) -> Result<()> {
        let dtype = if value > i64::MAX.into() { DType::U64 } else { DType::I64 };
        self.scalar(dtype, &value.to_le_bytes()[..8])
    }

    fn push(&mut self, leaf: Leaf) -> Result<()> {
        self.leaves.push(leaf);
        limits::check_leaves(self.leaves.len())
    }

    pub fn finish(self) -> Vec<Leaf> {
        self.leaves
    }
}

//! Collecting the leaves of a format that nests, such as msgpack or a pickle.

use std::collections::{BTreeMap, BTreeSet};

use splashdown_array::{DType, Key, Kind, LazyArray, Leaf, Path, join, limits};
use splashdown_base::{Error, Result, some_of};
use splashdown_storage::{Blob, Location};

use crate::context::OpenContext;

/// Roughly what a leaf and one key of its path take in memory, besides their text.
const LEAF_BYTES: usize = 64;
const KEY_BYTES: usize = 8;
/// The most that [`Collector::allow`] adds in all, which is enough for two million leaves.
const MAX_ADDED_BYTES: u64 = 192 << 20;

/// The leaves found so far, and the path to the next one.
pub(crate) struct Collector {
    /// See [`OpenOptions::joins_numbers`](crate::OpenOptions::joins_numbers).
    pub joins_numbers: bool,
    file: Location,
    path: Vec<Key>,
    leaves: Vec<Leaf>,
    /// How much more may be copied out. Every leaf repeats the keys above it, and a pickle can
    /// repeat whole branches, so a small file could stand for a tree that fills any memory.
    allowance: usize,
    added: u64,
    /// Each warning, with the paths that it applies to.
    notes: BTreeMap<String, BTreeSet<String>>,
    /// The leaves that are plain bytes, which may be whole files.
    bytes: Vec<(Vec<Key>, Blob)>,
}

impl Collector {
    /// A collector for a tree that takes `size` bytes of `file`.
    pub fn new(file: &Location, size: u64) -> Collector {
        let allowance = (1 << 26) + size.saturating_mul(64).min(limits::METADATA_BYTES) as usize;
        let (path, leaves, notes, bytes) = Default::default();
        Collector {
            joins_numbers: false,
            file: file.clone(),
            path,
            leaves,
            allowance,
            added: 0,
            notes,
            bytes,
        }
    }

    /// Raises the allowance for a branch whose description takes `size` bytes.
    pub fn allow(&mut self, size: u64) {
        let more = size.saturating_mul(64).min(MAX_ADDED_BYTES - self.added);
        self.added += more;
        self.allowance += more as usize;
    }

    /// Records that the warning `what` is true of the current path, which holds `detail`.
    pub fn note(&mut self, what: &str, detail: &str) -> Result<()> {
        self.spend(detail.len())?;
        let place = match (join(&self.path), detail) {
            (name, "") if name.is_empty() => "the array".into(),
            (name, "") => name,
            (name, detail) if name.is_empty() => detail.into(),
            (name, detail) => format!("{name} ({detail})"),
        };
        self.notes.entry(what.into()).or_default().insert(place);
        Ok(())
    }

    /// Calls `collect`, and takes its leaves back unless it returns `true`.
    pub fn attempt(&mut self, collect: impl FnOnce(&mut Self) -> Result<bool>) -> Result<bool> {
        let (depth, count) = (self.path.len(), self.leaves.len());
        let is_kept = collect(self)?;
        self.leave(depth);
        if !is_kept {
            self.leaves.truncate(count);
        }
        Ok(is_kept)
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
        self.spend_bytes(bytes.saturating_add(LEAF_BYTES + path))
    }

    /// Accounts for `bytes` that are copied or looked through.
    pub fn spend_bytes(&mut self, bytes: usize) -> Result<()> {
        let cause = "its tree repeats itself, or its names and strings pass the limit for its size";
        self.allowance =
            self.allowance.checked_sub(bytes).ok_or_else(|| Error::unsupported(cause))?;
        Ok(())
    }

    /// Adds a leaf without data.
    pub fn bare(&mut self, kind: Kind) -> Result<()> {
        self.spend(if let Kind::String(text) = &kind { text.len() } else { 0 })?;
        self.push(Leaf::at(Path::of(&self.path), kind, None))
    }

    /// Adds a leaf with data, or with the reason why that cannot be had.
    pub fn stored(&mut self, kind: Kind, array: Result<LazyArray>) -> Result<()> {
        self.spend(0)?;
        let array = array.map_err(|error| error.in_file(&self.file));
        self.push(Leaf::stored_at(Path::of(&self.path), kind, array))
    }

    /// Adds bytes of no known type, as an array of `uint8`.
    pub fn bytes(&mut self, blob: Blob) -> Result<()> {
        self.stored(
            Kind::Array,
            LazyArray::plain(DType::U8, &[blob.len()? as usize], blob.clone()),
        )?;
        self.bytes.push((self.path.clone(), blob));
        Ok(())
    }

    /// Adds a whole list of numbers, which take eight of `bytes` each, as one leaf.
    pub fn numbers(&mut self, dtype: DType, bytes: Vec<u8>) -> Result<()> {
        self.spend_bytes(bytes.len())?;
        self.stored(Kind::Numbers, LazyArray::from_bytes(dtype, &[bytes.len() / 8], bytes))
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

    pub fn extend(&mut self, leaves: Vec<Leaf>) {
        self.leaves.extend(leaves);
    }

    pub fn leaves(&self) -> &[Leaf] {
        &self.leaves
    }

    /// Makes the last leaf unreadable.
    pub fn fail_last(&mut self, fault: Error) {
        let last = self.leaves.pop();
        self.leaves.extend(last.map(|leaf| leaf.with_fault(fault)));
    }

    pub fn finish(self) -> Vec<Leaf> {
        self.leaves
    }

    /// Turns the notes into warnings, and returns the leaves. Fails if there are notes but no
    /// leaves.
    pub fn report(self, context: &mut OpenContext) -> Result<Vec<Leaf>> {
        let mut notes =
            self.notes.iter().map(|(what, places)| format!("{what}: {}", some_of(places)));
        if self.leaves.is_empty()
            && let Some(note) = notes.next()
        {
            return Err(Error::unsupported(format!("it holds no data; {note}")));
        }
        context.origin.info.warnings.extend(notes.map(|note| format!("{}: {note}", self.file)));
        context.untyped_bytes.extend(self.bytes);
        Ok(self.leaves)
    }
}

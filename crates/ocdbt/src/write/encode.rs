//! Nodes and manifests as bytes.

use std::time::SystemTime;

use super::{MAX_INLINE_BYTES, Row, Stored};
use crate::wire::{MANIFEST_MAGIC, NODE_MAGIC};

/// Orbax's configuration, which TensorStore compares with the stored one.
const MAX_DECODED_NODE_BYTES: u64 = 100_000_000;
const VERSION_ARITY_LOG2: u8 = 4;

/// Where a node lies in the file of nodes, and the totals of what is below it.
#[derive(Clone, Copy, Default)]
pub(super) struct Subtree {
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

pub(super) fn leaf(entries: &[Row], file: &mut Vec<u8>) -> Subtree {
    let indirect = || {
        entries.iter().filter_map(|(_, value)| match value {
            Stored::Indirect(path, range) => Some((*path, range)),
            Stored::Inline(_) => None,
        })
    };
    let mut paths: Vec<_> = indirect().map(|(path, _)| path).collect();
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

/// Encodes the root above `leaves`, each with its first key. One level holds terabytes of keys.
pub(super) fn interior(leaves: &[(Vec<u8>, Subtree)], path: &str, file: &mut Vec<u8>) -> Subtree {
    let mut node = Output(vec![1]);
    node.file_table(&[path]);
    node.strings(&leaves.iter().map(|(key, _)| &key[..]).collect::<Vec<_>>(), 1);
    let column = |index: usize| leaves.iter().map(move |(_, leaf)| leaf.columns()[index]);
    (0..6).for_each(|index| node.column(column(index)));
    let [keys, tree_bytes, indirect_bytes] = [3, 4, 5].map(|index| column(index).sum());
    Subtree { keys, tree_bytes, indirect_bytes, ..Subtree::default() }.stored(node, file)
}

/// The manifest of a database with one version, whose `root` has a height.
pub(super) fn manifest(root: Option<(u8, Subtree)>, path: &str, uuid: [u8; 16]) -> Vec<u8> {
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

pub(super) fn push_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// A manifest's or node's body while it is encoded.
struct Output(Vec<u8>);

impl Output {
    fn column(&mut self, values: impl IntoIterator<Item = u64>) {
        values.into_iter().for_each(|value| push_varint(&mut self.0, value));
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

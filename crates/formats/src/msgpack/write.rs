//! Writing a tree as `flax.serialization.to_bytes` does.

use std::ops::Range;

use rmp::{Marker, encode};
use splashdown_array::{DType, Key, Kind, Leaf, Tree};
use splashdown_base::{Error, Result, some_of};

use super::{ARRAY, CHUNKED, NUMPY_SCALAR};
use crate::optax::Optimizers;
use crate::writer::{Sequence, WriteOptions};

/// Flax cuts a larger array into flat parts, as msgpack holds no more than 4 GiB in one value.
const CHUNK_BYTES: u64 = 1 << 30;

pub(crate) fn writer(tree: &Tree, options: &WriteOptions) -> Result<Sequence> {
    lay_out(tree, options, CHUNK_BYTES)
}

fn lay_out(tree: &Tree, options: &WriteOptions, chunk_bytes: u64) -> Result<Sequence> {
    let has_none = tree.leaves().iter().any(|leaf| *leaf.kind() == Kind::None);
    let optimizers = Optimizers::find(if has_none { tree.leaves() } else { &[] });
    let file = Sequence::new("Flax's msgpack", options);
    let mut layout = Layout { file, chunk_bytes, optimizers };
    layout.branch(tree.leaves(), 0)?;
    let is_changed = |leaf: &&Leaf| matches!(leaf.kind(), Kind::PrngKey(_) | Kind::Placeholder);
    let changed = some_of(tree.leaves().iter().filter(is_changed).map(Leaf::name));
    if !changed.is_empty() {
        layout.file.warn(format!("in Flax's msgpack, typed PRNG keys become their data and placeholders become None: {changed}"));
    }
    Ok(layout.file)
}

/// Returns the bytes that `write` produces. Writing to memory cannot fail.
fn encoded<T, E: std::fmt::Debug>(write: impl FnOnce(&mut Vec<u8>) -> Result<T, E>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).expect("it is written to memory");
    bytes
}

struct Layout {
    file: Sequence,
    chunk_bytes: u64,
    optimizers: Optimizers,
}

impl Layout {
    fn text(&mut self, text: &str) {
        self.file.bytes(&encoded(|out| encode::write_str(out, text)));
    }

    fn map(&mut self, entries: usize) {
        self.file.bytes(&encoded(|out| encode::write_map_len(out, entries as u32)));
    }

    fn marker(&mut self, marker: Marker) {
        self.file.bytes(&[marker.to_u8()]);
    }

    /// Adds `leaves`, whose paths share their first `depth` keys. Flax writes a list as a map
    /// keyed by position, and takes only that for one.
    fn branch(&mut self, leaves: &[Leaf], depth: usize) -> Result<()> {
        if let [leaf] = leaves
            && leaf.path().len() == depth
        {
            return self.leaf(leaf).map_err(|error| error.in_leaf(leaf.name()));
        }
        let children: Vec<_> = leaves.chunk_by(|a, b| a.path()[depth] == b.path()[depth]).collect();
        let mut keys = std::collections::HashSet::new();
        self.map(children.len());
        for child in children {
            let key = child[0].path()[depth].text();
            if let Key::Index(_) = child[0].path()[depth] {
                self.file
                    .bytes(&[&[Marker::Str8.to_u8(), key.len() as u8], key.as_bytes()].concat());
            } else {
                self.text(&key);
            }
            if key == CHUNKED || !keys.insert(key) {
                return Err(Error::invalid("its name is taken already in the output; rename it")
                    .in_leaf(child[0].name()));
            }
            self.branch(child, depth + 1)?;
        }
        Ok(())
    }

    fn leaf(&mut self, leaf: &Leaf) -> Result<()> {
        let big_endian = |bytes: &[u8]| bytes.iter().rev().copied().collect();
        match (leaf.kind(), leaf.fault()) {
            (_, Some(fault)) => return Err(fault),
            (Kind::String(text), _) => self.text(text),
            (Kind::Empty(_), _) => self.map(0),
            (Kind::None, _) if self.optimizers.has_empty_state_at(leaf.path()) => {
                self.file.bytes(&[Marker::Map16.to_u8(), 0, 0]);
            }
            (kind, _) if !kind.has_data() => self.marker(Marker::Null),
            // Python's `bool`, `int` and `float` are written as native msgpack values.
            (Kind::Scalar, _) if leaf.dtype() == Some(DType::Bool) => {
                self.file.scalar(leaf, |byte| {
                    vec![if byte == [0] { Marker::False } else { Marker::True }.to_u8()]
                });
            }
            (Kind::Scalar, _) if matches!(leaf.dtype(), Some(DType::I64 | DType::F64)) => {
                self.marker(if leaf.dtype() == Some(DType::I64) {
                    Marker::I64
                } else {
                    Marker::F64
                });
                self.file.scalar(leaf, big_endian);
            }
            (Kind::Scalar, _) => self.array(NUMPY_SCALAR, leaf, &[], 0..leaf.bytes())?,
            _ if leaf.bytes() > self.chunk_bytes => self.chunked_array(leaf)?,
            _ => self.array(ARRAY, leaf, &leaf.array()?.shape, 0..leaf.bytes())?,
        }
        Ok(())
    }

    /// Adds the extension `code` for an array of `shape`, which is `range` of the leaf's bytes.
    fn array(&mut self, code: u8, leaf: &Leaf, shape: &[usize], range: Range<u64>) -> Result<()> {
        let (dtype, length) = (leaf.array()?.dtype, (range.end - range.start) as u32);
        let mut head = encoded(|out| encode::write_array_len(out, 3));
        head.extend(encoded(|out| encode::write_array_len(out, shape.len() as u32)));
        head.extend(
            shape.iter().flat_map(|&dim| encoded(|out| encode::write_uint(out, dim as u64))),
        );
        head.extend(encoded(|out| encode::write_str(out, dtype.name())));
        head.extend(encoded(|out| encode::write_bin_len(out, length)));
        self.file.bytes(&encoded(|out| {
            encode::write_ext_meta(out, head.len() as u32 + length, code as i8)
        }));
        self.file.bytes(&head);
        self.file.data(leaf, range);
        Ok(())
    }

    fn chunked_array(&mut self, leaf: &Leaf) -> Result<()> {
        let (array, chunk_bytes) = (leaf.array()?, self.chunk_bytes);
        self.map(3);
        self.text(CHUNKED);
        self.marker(Marker::True);
        self.text("shape");
        self.map(array.shape.len());
        for (axis, &dim) in array.shape.iter().enumerate() {
            self.text(&axis.to_string());
            self.file.bytes(&encoded(|out| encode::write_uint(out, dim as u64)));
        }
        self.text("chunks");
        self.map(leaf.bytes().div_ceil(chunk_bytes) as usize);
        for (number, start) in (0..leaf.bytes()).step_by(chunk_bytes as usize).enumerate() {
            let end = leaf.bytes().min(start + chunk_bytes);
            self.text(&number.to_string());
            self.array(ARRAY, leaf, &[(end - start) as usize / array.dtype.size()], start..end)?;
        }
        Ok(())
    }
}

//! One node of the B-tree.

use std::{
    collections::HashMap,
    ops::{Deref, Range},
    sync::Arc,
};

use crate::MAX_TREE_BYTES;
use crate::wire::{
    DataFile, FileTable, Input, NODE_MAGIC, Parsed, Strings, byte_range, unwrap_envelope,
};

/// A key's value, or where it lies. The format has only these two kinds.
#[derive(Clone, Debug)]
pub enum Value {
    /// A value held in the tree, and so covered by a checksum.
    Inline(Inline),
    /// A value in a data file. Nothing in the database can vouch for its bytes.
    Indirect {
        /// The file, relative to the database's folder.
        path: Arc<str>,
        /// The value's bytes in that file.
        range: Range<u64>,
    },
}

/// The bytes of an inline value, shared with the other values of its node.
#[derive(Clone)]
pub struct Inline {
    body: Arc<Vec<u8>>,
    span: Range<u32>,
}

impl Deref for Inline {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.body[self.span.start as usize..self.span.end as usize]
    }
}

impl AsRef<[u8]> for Inline {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for Inline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.deref().fmt(f)
    }
}

pub(crate) struct Link {
    pub file: DataFile,
    pub range: Range<u64>,
    pub height: u8,
    /// No key below this node is smaller.
    pub first_key: Vec<u8>,
    /// How many bytes of `first_key` all its keys start with, and so leave out.
    pub common: usize,
}

pub(crate) struct Entries {
    pub keys: Strings,
    pub values: Vec<Value>,
}

pub(crate) enum Node {
    Leaf(Entries),
    Interior(Vec<Link>),
}

/// Roughly what a row of a node takes in memory while it is parsed, besides its key.
const ROW_BYTES: usize = 64;

/// Subtracts `bytes` from the tree's memory budget. After one failure, every call fails.
pub(crate) fn spend(room: &mut usize, bytes: usize) -> Parsed<()> {
    *room = room.saturating_sub(bytes);
    match room {
        0 => Err(format!("the tree takes more than the limit of {MAX_TREE_BYTES} bytes")),
        _ => Ok(()),
    }
}

impl Node {
    /// Parses the node that `link` points at, whose keys must all be below `end`. What it takes in
    /// memory comes out of `room`.
    pub fn parse(bytes: &[u8], link: &Link, end: Option<&[u8]>, room: &mut usize) -> Parsed<Node> {
        spend(room, bytes.len())?;
        let body = unwrap_envelope(bytes, NODE_MAGIC)?;
        spend(room, body.len())?;
        let body = Arc::new(body);
        let mut input = Input(&body);
        let height = input.byte()?;
        if height != link.height {
            return Err(format!("it has height {height} where {} belongs", link.height));
        }
        let files = input.file_table(&link.file.path[..link.file.base])?;
        let rows = input.count()?;
        spend(room, rows * ROW_BYTES)?;
        let lengths = input.prefix_lengths(rows)?;
        let common = input.column(if height == 0 { 0 } else { rows })?;
        let keys = input.strings(&link.first_key[..link.common], &lengths)?;
        spend(room, keys.iter().map(<[u8]>::len).sum())?;
        let in_order = keys.iter().is_sorted_by(|a, b| a < b)
            && keys.iter().next().is_some_and(|first| first >= &link.first_key[..])
            && end.is_none_or(|end| keys.iter().next_back() < Some(end));
        if !in_order {
            return Err("its keys are out of order".into());
        }
        if height == 0 {
            let values = values(&mut input, &body, rows, &files)?;
            return Ok(Node::Leaf(Entries { keys, values }));
        }
        let (file, offset, length) =
            (input.column(rows)?, input.column(rows)?, input.column(rows)?);
        let children = keys.iter().enumerate().map(|(row, key)| {
            let common = link.common.saturating_add(common[row] as usize);
            if common > key.len() {
                return Err("a child's common prefix is longer than its key".into());
            }
            Ok(Link {
                file: files.get(file[row])?.clone(),
                range: byte_range(offset[row], length[row])?,
                height: height - 1,
                first_key: key.to_vec(),
                common,
            })
        });
        children.collect::<Parsed<_>>().map(Node::Interior)
    }
}

/// `input` is the rest of `body`.
fn values(
    input: &mut Input,
    body: &Arc<Vec<u8>>,
    rows: usize,
    files: &FileTable,
) -> Parsed<Vec<Value>> {
    let (lengths, kinds) = (input.column(rows)?, input.column(rows)?);
    let indirect = kinds.iter().filter(|&&kind| kind == 1).count();
    let mut places = input.column(indirect)?.into_iter().zip(input.column(indirect)?);
    let mut spans = Vec::new();
    for (&length, _) in lengths.iter().zip(&kinds).filter(|(_, kind)| **kind == 0) {
        let start = body.len() - input.0.len();
        spans.push(start as u32..(start + input.take(length)?.len()) as u32);
    }
    let body = without_repeats(body, &mut spans).map_or_else(|| body.clone(), Arc::new);
    let mut spans = spans.into_iter();
    let value = |(length, kind)| match kind {
        0 => {
            let span = spans.next().expect("one was made for each inline value");
            Ok(Value::Inline(Inline { body: body.clone(), span }))
        }
        1 => {
            let (file, offset) = places.next().expect("one was read for each indirect value");
            let path = files.get(file)?.path.clone();
            Ok(Value::Indirect { path, range: byte_range(offset, length)? })
        }
        _ => Err(format!("it holds a value of the unknown kind {kind}")),
    };
    lengths.into_iter().zip(kinds).map(value).collect()
}

/// The distinct values among these `spans` of `body`, to which the spans are moved.
///
/// Most arrays of a large tree have the same JSON metadata. If less than half is JSON there is no
/// result, since hashing and copying the arrays' own data would take long and save little.
fn without_repeats(body: &[u8], spans: &mut [Range<u32>]) -> Option<Vec<u8>> {
    let value = |span: &Range<u32>| &body[span.start as usize..span.end as usize];
    let values = || spans.iter().map(value);
    let json: usize = values().filter(|it| it.starts_with(b"{")).map(<[u8]>::len).sum();
    if 2 * json < values().map(<[u8]>::len).sum() {
        return None;
    }
    let (mut distinct, mut known) = (Vec::new(), HashMap::new());
    for span in spans {
        let bytes = value(span);
        let add = || {
            distinct.extend_from_slice(bytes);
            (distinct.len() - bytes.len()) as u32..distinct.len() as u32
        };
        *span = known.entry(bytes).or_insert_with(add).clone();
    }
    Some(distinct)
}

//! The whole tree, read level by level.

use std::{collections::HashSet, sync::Arc};

use crate::node::{Entries, Link, Node, spend};
use crate::{Error, Files, MANIFEST, MAX_NODE_BYTES, MAX_TREE_BYTES, Value, manifest};

/// Nodes are requested this many at a time.
const BATCH: usize = 256;

/// The newest version of a database: every key, and where its value lies.
///
/// A node that cannot be read costs only the keys below it. Looking one of those up gives the
/// node's error, never "no such key".
pub struct Database {
    /// The key ranges in order. Each ends where the next one starts.
    spans: Vec<Span>,
}

struct Span {
    first_key: Vec<u8>,
    entries: Result<Entries, Error>,
}

/// A node still to be read, and the key at which its right neighbour starts.
type Pending = (Link, Option<Vec<u8>>);

/// The limits that stop a corrupt tree from looping or filling the memory.
struct Walk {
    /// Where each node so far starts.
    seen: HashSet<(Arc<str>, u64)>,
    /// How many more bytes the nodes may take in memory.
    room: usize,
}

impl Database {
    /// Reads the tree that `manifest`, the bytes of the file [`MANIFEST`], points at.
    ///
    /// Fails only if the manifest itself is bad; see [`Database::faults`] for the nodes.
    pub fn open(manifest: &[u8], files: &dyn Files) -> Result<Database, Error> {
        let mut spans = Vec::new();
        Database::for_each_part(manifest, files, |part| spans.extend(part.spans))?;
        spans.sort_by(|a, b| a.first_key.cmp(&b.first_key));
        Ok(Database { spans })
    }

    /// As [`Database::open`], in bounded memory: `take` gets the keys of each node by themselves,
    /// in no set order.
    pub fn for_each_part(
        manifest: &[u8],
        files: &dyn Files,
        mut take: impl FnMut(Database),
    ) -> Result<(), Error> {
        let root = manifest::root(manifest).map_err(|cause| match cause.as_str() {
            manifest::NUMBERED => Error::Unsupported(manifest::NUMBERED),
            _ => Error::Corrupt { path: MANIFEST.into(), cause },
        })?;
        let mut walk = Walk { seen: HashSet::new(), room: MAX_TREE_BYTES };
        let mut level: Vec<Pending> = root.into_iter().map(|link| (link, None)).collect();
        while !level.is_empty() {
            let mut below = Vec::new();
            for batch in level.chunks(BATCH) {
                for ((link, end), node) in batch.iter().zip(read_nodes(batch, files, &mut walk)) {
                    let first_key = link.first_key.clone();
                    let part = |entries| Database { spans: vec![Span { first_key, entries }] };
                    match node {
                        Ok(Node::Interior(children)) => below.extend(with_ends(children, end)),
                        Ok(Node::Leaf(leaf)) => take(part(Ok(leaf))),
                        Err(error) => take(part(Err(error))),
                    }
                }
            }
            level = below;
        }
        Ok(())
    }

    /// The value of `key`, or the error of the node that would hold it.
    pub fn get(&self, key: &[u8]) -> Result<Option<&Value>, &Error> {
        let after = self.spans.partition_point(|span| &span.first_key[..] <= key);
        let Some(span) = self.spans[..after].last() else { return Ok(None) };
        let entries = span.entries.as_ref()?;
        Ok(entries.keys.find(key).map(|row| &entries.values[row]))
    }

    /// Every key in a sound node, in order, with its value.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &Value)> {
        let sound = self.spans.iter().filter_map(|span| span.entries.as_ref().ok());
        sound.flat_map(|entries| entries.keys.iter().zip(&entries.values))
    }

    /// The error of each node that could not be read.
    pub fn faults(&self) -> impl Iterator<Item = &Error> {
        self.spans.iter().filter_map(|span| span.entries.as_ref().err())
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (keys, faults) = (self.entries().count(), self.faults().count());
        f.debug_struct("Database").field("keys", &keys).field("faults", &faults).finish()
    }
}

fn with_ends(children: Vec<Link>, end: &Option<Vec<u8>>) -> impl Iterator<Item = Pending> {
    let neighbours = children.iter().skip(1).map(|child| Some(child.first_key.clone()));
    let ends: Vec<_> = neighbours.chain([end.clone()]).collect();
    children.into_iter().zip(ends)
}

fn read_nodes(
    batch: &[Pending],
    files: &dyn Files,
    Walk { seen, room }: &mut Walk,
) -> impl Iterator<Item = Result<Node, Error>> {
    let mut refusal = |Link { file, range, .. }: &Link| {
        let stored = (range.end - range.start) as usize;
        if stored > MAX_NODE_BYTES {
            Some(format!("it is larger than the limit of {MAX_NODE_BYTES} bytes"))
        } else if let Err(cause) = spend(room, stored) {
            Some(cause)
        } else if !seen.insert((file.path.clone(), range.start)) {
            Some("the tree points at it more than once".to_owned())
        } else {
            None
        }
    };
    let refusals: Vec<_> = batch.iter().map(|(link, _)| refusal(link)).collect();
    let wanted = batch.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
    let ranges: Vec<_> =
        wanted.map(|((link, _), _)| (&*link.file.path, link.range.clone())).collect();
    let mut fetched = files.read_many(&ranges).into_iter();

    let parse = move |((link, end), refusal): (&Pending, Option<String>)| {
        let path = || link.file.path.to_string();
        let corrupt = |cause| {
            let at = link.range.start;
            let cause = format!("the index node at byte {at} is damaged: {cause}");
            Error::Corrupt { path: path(), cause }
        };
        if let Some(cause) = refusal {
            return Err(corrupt(cause));
        }
        let bytes = fetched.next().expect("`read_many` gives one result for each range");
        let bytes = bytes.map_err(|cause| Error::Read { path: path(), cause: cause.into() })?;
        Node::parse(&bytes, link, end.as_deref(), room).map_err(corrupt)
    };
    batch.iter().zip(refusals).map(parse)
}

//! Tar files. Their members lie whole in the file, so nothing is copied.

use std::{collections::BTreeMap, io, ops::Range};

use ::tar::{Archive, EntryType};
use splashdown_array::limits;
use splashdown_base::{Error, Result, some_of};
use splashdown_storage::{Content, Cursor, Location};

use super::{mount, plain_path};
use crate::context::OpenContext;

const BLOCK_BYTES: u64 = 512;
/// At most this many symbolic links are followed, because they can form a loop.
const MAX_LINK_HOPS: usize = 40;

pub(crate) fn starts(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

fn text(name: &[u8]) -> Result<&str> {
    str::from_utf8(name).map_err(|_| {
        Error::unsupported(format!("the name `{}` is not UTF-8; unpack it", name.escape_ascii()))
    })
}

/// The path that the symbolic link at `link` points to, unless that lies outside the tar file.
fn resolved(link: &str, target: &str) -> Option<String> {
    let mut parts: Vec<&str> = link.split('/').collect();
    parts.pop();
    for part in target.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." {
            parts.pop()?;
        } else {
            parts.push(part);
        }
    }
    (!target.starts_with('/')).then(|| parts.join("/"))
}

/// Opens a tar file as a folder.
pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Location> {
    let damaged = |error: io::Error| {
        let corrupt = || Error::damaged(format!("the tar file is cut off or corrupt ({error})"));
        Error::inside(&error).unwrap_or_else(corrupt)
    };
    let (cursor, mut end) = (Cursor::new(file)?, 0);
    let size = cursor.size;
    let (mut members, mut left_out) = (BTreeMap::<String, Range<u64>>::new(), Vec::new());
    let mut links = BTreeMap::new();
    for entry in Archive::new(cursor).entries_with_seek().map_err(damaged)? {
        let entry = entry.map_err(damaged)?;
        let (path, start) = (plain_path(text(&entry.path_bytes())?), entry.raw_file_position());
        end = start.saturating_add(entry.size());
        let target = entry.link_name_bytes();
        match (entry.header().entry_type(), target.as_deref().map(text).transpose()?) {
            (EntryType::Directory | EntryType::XGlobalHeader, _) => {}
            (EntryType::GNUSparse, _) => {
                return Err(Error::unsupported("the tar file has sparse members; unpack it"));
            }
            _ if end > size => return Err(file.cut_off(end)),
            (EntryType::Regular | EntryType::Continuous, _) => {
                members.insert(path, start..end);
            }
            (EntryType::Link, Some(target))
                if let Some(range) = members.get(&plain_path(target)) =>
            {
                members.insert(path, range.clone());
            }
            (EntryType::Symlink, Some(target)) if let Some(target) = resolved(&path, target) => {
                links.insert(path, target);
            }
            _ => left_out.push(path),
        }
        limits::check_leaves(members.len() + links.len() + left_out.len())?;
    }
    // Only the empty block at the end shows that no member was lost after the last one here.
    let closed = end.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES;
    if size < closed {
        return Err(file.cut_off(closed));
    }
    for path in links.keys() {
        let chain = std::iter::successors(Some(path), |path| links.get(*path));
        match chain.take(MAX_LINK_HOPS).find_map(|path| members.get(path)) {
            Some(range) => drop(members.insert(path.clone(), range.clone())),
            None => left_out.push(path.clone()),
        }
    }
    if !left_out.is_empty() {
        let warning =
            format!("{file}: left out devices, and links to no file in it: {}", some_of(left_out));
        context.origin.info.warnings.push(warning);
    }
    context.origin.info.feature("in a tar file");
    mount(file, members.into_iter().map(|(path, range)| (path, Content::Stored(range))).collect())
}

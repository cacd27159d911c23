//! Tar files. Their members lie whole in the file, so nothing is copied.

use std::{collections::BTreeMap, io, ops::Range};

use ::tar::{Archive, EntryType};
use splashdown_array::limits;
use splashdown_storage::{Content, Cursor, Error, Location, Result, some_of};

use super::{mount, plain_path};
use crate::context::OpenContext;

const BLOCK_BYTES: u64 = 512;

pub(crate) fn starts(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

/// The folder that a tar file holds.
pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Location> {
    let damaged = |error: io::Error| {
        let corrupt = || Error::damaged(format!("the tar file is cut off or corrupt ({error})"));
        Error::inside(&error).unwrap_or_else(corrupt)
    };
    let text = |bytes: &[u8]| plain_path(&String::from_utf8_lossy(bytes));
    let (cursor, mut end) = (Cursor::new(file)?, 0);
    let size = cursor.size;
    let (mut members, mut left_out) = (BTreeMap::<String, Range<u64>>::new(), Vec::new());
    for entry in Archive::new(cursor).entries_with_seek().map_err(damaged)? {
        let entry = entry.map_err(damaged)?;
        let (path, start) = (text(&entry.path_bytes()), entry.raw_file_position());
        end = start.saturating_add(entry.size());
        let target = entry.link_name_bytes().and_then(|target| members.get(&text(&target)));
        match (entry.header().entry_type(), target.cloned()) {
            (EntryType::Directory | EntryType::XGlobalHeader, _) => {}
            (EntryType::GNUSparse, _) => {
                return Err(Error::unsupported("the tar file has sparse members; unpack it"));
            }
            _ if end > size => return Err(file.cut_off(end)),
            (EntryType::Regular | EntryType::Continuous, _) => {
                members.insert(path, start..end);
            }
            (EntryType::Link, Some(range)) => {
                members.insert(path, range);
            }
            _ => left_out.push(path),
        }
        limits::check_leaves(members.len() + left_out.len())?;
    }
    // Only the empty block at the end shows that no member was lost after the last one here.
    let closed = end.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES;
    if size < closed {
        return Err(file.cut_off(closed));
    }
    if !left_out.is_empty() {
        let warning = format!("{file}: left out links and devices: {}", some_of(left_out));
        context.origin.info.warnings.push(warning);
    }
    context.origin.info.feature("in a tar file");
    mount(file, members.into_iter().map(|(path, range)| (path, Content::Stored(range))).collect())
}

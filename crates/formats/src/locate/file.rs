//! Telling a file's format by its content, whatever its name.

use splashdown_array::Leaf;
use splashdown_base::{Error, Result};
use splashdown_storage::{Cursor, Location};

use super::{embedded, hub_layout, packed, unknown};
use crate::archive::{self, Compression};
use crate::context::OpenContext;
use crate::info::Format;
use crate::names::indexed_by;
use crate::numpy::equinox;
use crate::registry::{FORMATS, Reading, Row};
use crate::zip::{self, Archive};
use crate::{orbax, torch};

const HEAD_BYTES: u64 = 4096;
/// From a disk this much is read with the head, which is often all the metadata that there is. A
/// member of an archive would be checked if all of it were read, and so fail to open if damaged.
const LOCAL_START_BYTES: u64 = 8 << 10;
/// Whatever a file of this size holds, it is opened in a moment.
const QUICK_BYTES: u64 = 1 << 20;
/// The same for this much metadata that is not packed.
const QUICK_UNPACKED_BYTES: u64 = 16 << 20;

/// The file's leaves, or `None` if it is in no known format.
pub(super) fn open(file: &Location, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    open_within(file, "", context)
}

/// As [`open`]. If `path` is not empty, the file has to be an archive, and that path in it is opened.
pub(super) fn open_within(
    file: &Location,
    path: &str,
    context: &mut OpenContext,
) -> Result<Option<Vec<Leaf>>> {
    context.unpacking.enter(file)?;
    let leaves = open_by_content(file, path, context)
        .and_then(|leaves| leaves.map(|leaves| embedded::open_all(leaves, context)).transpose());
    context.unpacking.leave();
    leaves.map_err(|error| error.in_file(file))
}

/// The format of the file that starts with `head`, unless it is packed.
fn row_of(head: &[u8]) -> Option<&'static Row> {
    FORMATS.iter().find(|row| matches!(row.reading, Reading::File(starts, _) if starts(head)))
}

fn is_packed(head: &[u8]) -> bool {
    archive::is_tar(head) || zip::starts(head) || Compression::of(head).is_some()
}

/// Whether `path` is a local file that is opened in a moment.
pub fn is_quick_to_open(path: &str) -> bool {
    quick_to_open(path).is_some()
}

/// The file at `path`, if it is a local one that is opened in a moment.
pub fn quick_to_open(path: &str) -> Option<Location> {
    let file = (!path.contains("://")).then(|| Location::parse(path).ok())??;
    let size = file.size().ok()?;
    let metadata_bytes = || {
        let head = file.head(HEAD_BYTES).ok()?;
        Some(match row_of(&head)?.format {
            Format::Safetensors => u64::from_le_bytes(*head.first_chunk()?),
            _ => size,
        })
    };
    (size <= QUICK_BYTES || metadata_bytes()? <= QUICK_UNPACKED_BYTES).then_some(file)
}

/// Whether `file` is known to be something other than msgpack.
pub(super) fn is_other_than_msgpack(file: &Location) -> Result<bool> {
    let head = file.head(HEAD_BYTES)?;
    Ok(row_of(&head).map_or(is_packed(&head), |row| row.format != Format::Msgpack))
}

fn open_by_content(
    file: &Location,
    path: &str,
    context: &mut OpenContext,
) -> Result<Option<Vec<Leaf>>> {
    let start = match file.held() {
        Some(all) => all.to_vec(),
        None => file.head(if file.is_on_disk() { LOCAL_START_BYTES } else { HEAD_BYTES })?,
    };
    let head = &start[..start.len().min(HEAD_BYTES as usize)];
    file.refuse_placeholder(head)?;
    context.origin.files.push(file.clone());
    match row_of(head) {
        Some(&Row { format, reading: Reading::File(_, open), .. }) if path.is_empty() => {
            context.origin.info.format = format;
            open(Cursor::with_head(file, start)?, context).map(Some)
        }
        _ if archive::is_tar(head) => {
            let folder = archive::open_tar(file, context)?;
            if path.is_empty() && torch::tar::is_torch(&folder) {
                return torch::tar::open(&folder, context).map(Some);
            }
            packed::open(&folder, path, context).map(Some)
        }
        _ if zip::starts(head) => open_zip(&Archive::open(file)?, path, context).map(Some),
        _ if let Some(compression) = Compression::of(head) => {
            // The inner format is checked first, so that an unknown file is not unpacked in vain.
            let inner = compression.head(file, HEAD_BYTES)?;
            if row_of(&inner).is_none() && !is_packed(&inner) {
                let (name, what) = (compression.name, unknown::describe(&file.name(), &inner));
                return Err(Error::invalid(format!(
                    "not a checkpoint: once its {name} is unpacked, {what}"
                )));
            }
            open_within(&compression.unpack(file, context)?, path, context)
        }
        _ if path.is_empty() && head.trim_ascii_start().starts_with(b"{") => {
            open_json(file, head, context)
        }
        _ => Ok(None),
    }
}

fn open_zip(zip: &Archive, path: &str, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    for row in FORMATS.iter().filter(|_| path.is_empty()) {
        if let Reading::Zip(holds, open) = row.reading
            && holds(zip)
        {
            context.origin.info.format = row.format;
            return open(zip, context);
        }
    }
    let folder = archive::open_zip(zip, context)?;
    if path.is_empty() && context.options.without_globs().is_none() && !context.options.has_item() {
        let members = folder.files_below()?.into_iter().map(|name| folder.join(&name));
        context.origin.zip_members.extend(members);
    }
    packed::open(&folder, path, context)
}

fn open_json(file: &Location, head: &[u8], context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    let (text, name) = (String::from_utf8_lossy(head), file.name());
    if text.contains("\"weight_map\"")
        || indexed_by(&name).is_some()
        || name.ends_with(".weights.json")
    {
        return hub_layout::open_index(file, context).map(Some);
    }
    match orbax::open_metadata_file(file, &text, context)? {
        // The line of hyperparameters can be longer than the head.
        None if equinox::starts(&file.head(equinox::TEXT_BYTES)?) => {
            equinox::open(file, context).map(Some)
        }
        leaves => Ok(leaves),
    }
}

//! Telling a file's format by its content, whatever its name.

use splashdown_array::Leaf;
use splashdown_storage::{Error, Location, Result};

use super::hub_layout;
use crate::context::OpenContext;
use crate::names::indexed_by;
use crate::registry::{FORMATS, Reading};
use crate::zip::{self, Archive};
use crate::{orbax, torch};

/// The file's leaves, or `None` if it is in no known format.
pub(super) fn open(file: &Location, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    open_by_content(file, context).map_err(|error| error.in_file(file))
}

fn open_by_content(file: &Location, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    let head = file.head(4096)?;
    file.refuse_placeholder(&head)?;
    context.origin.files.push(file.clone());
    let mut archive = None;
    for row in FORMATS {
        let leaves = match row.reading {
            Reading::File(starts, open) if starts(&head) => open(file, context),
            Reading::Zip(holds, open) if head.starts_with(zip::MAGIC) => {
                match archive.get_or_insert_with(|| Archive::open(file)) {
                    Ok(archive) if holds(archive) => open(archive, context),
                    Ok(_) => continue,
                    Err(error) => Err(error.clone()),
                }
            }
            _ => continue,
        };
        context.origin.info.format = row.format;
        return leaves.map(Some);
    }
    if torch::is_legacy(&head) {
        let cause = "it is in the format of PyTorch before 1.6; load it there and save it again";
        return Err(Error::unsupported(cause));
    }
    if matches!(head[..], [0x80, 2..=5, _, ..]) {
        return Err(Error::unsupported("it is a plain Python pickle, which is never loaded"));
    }
    if head.trim_ascii_start().starts_with(b"{") {
        return open_json(file, &head, context);
    }
    Ok(None)
}

fn open_json(file: &Location, head: &[u8], context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    let head = String::from_utf8_lossy(head);
    if head.contains("\"weight_map\"") || indexed_by(&file.name()).is_some() {
        return hub_layout::open_index(file, context).map(Some);
    }
    orbax::open_metadata_file(file, &head, context)
}

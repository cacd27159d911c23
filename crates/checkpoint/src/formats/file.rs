//! Telling a file's format by its content, whatever its name.

use super::{Opening, msgpack, npy, orbax, safetensors, shards};
use crate::storage::Place;
use crate::{Format, Leaf, Result};

/// The file's leaves, or `None` if it is in no known format.
pub(super) fn open(file: &Place, opening: &mut Opening) -> Result<Option<Vec<Leaf>>> {
    let head = file.head(4096)?;
    file.refuse_placeholder(&head)?;
    let (format, leaves) = if safetensors::starts(&head) {
        (Format::Safetensors, safetensors::open(file, opening))
    } else if head.starts_with(npy::MAGIC) {
        (Format::Npy, npy::open(file))
    } else if msgpack::starts(&head) {
        (Format::Msgpack, msgpack::open(file))
    } else if head.trim_ascii_start().starts_with(b"{") {
        return open_json(file, &head, opening).map_err(|error| error.in_file(file));
    } else {
        return Ok(None);
    };
    opening.origin.info.format = format;
    leaves.map(Some).map_err(|error| error.in_file(file))
}

fn open_json(file: &Place, head: &[u8], opening: &mut Opening) -> Result<Option<Vec<Leaf>>> {
    let head = String::from_utf8_lossy(head);
    if head.contains("\"weight_map\"") || file.name().ends_with(shards::INDEX_SUFFIX) {
        return shards::open_index(file, opening).map(Some);
    }
    orbax::open_metadata_file(file, &head, opening)
}

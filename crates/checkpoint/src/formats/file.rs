//! Telling a file's format by its content, whatever its name.

use super::archive::{self, Archive};
use super::{OpenContext, msgpack, npy, npz, orbax, safetensors, shards, torch};
use crate::filenames::indexed_by;
use crate::storage::Location;
use crate::{Error, Format, Leaf, Result};

/// The file's leaves, or `None` if it is in no known format.
pub(super) fn open(file: &Location, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    let head = file.head(4096)?;
    file.refuse_placeholder(&head)?;
    context.origin.files.push(file.clone());
    let (format, leaves) = if safetensors::starts(&head) {
        (Format::Safetensors, safetensors::open(file, context))
    } else if head.starts_with(npy::MAGIC) {
        (Format::Npy, npy::open(file, context))
    } else if head.starts_with(archive::MAGIC) {
        let archive = Archive::open(file).map_err(|error| error.in_file(file))?;
        match torch::pickle_in(&archive) {
            Some(pickle) => (Format::Torch, torch::open(&archive, pickle, context)),
            None if npz::is_npz(&archive) => (Format::Npz, npz::open(&archive, context)),
            None => return Ok(None),
        }
    } else if torch::is_legacy(&head) {
        let cause = "it is in the format of PyTorch before 1.6; load it there and save it again";
        return Err(Error::unsupported(cause).in_file(file));
    } else if matches!(head[..], [0x80, 2..=5, _, ..]) {
        return Err(
            Error::unsupported("it is a plain Python pickle, which is never loaded").in_file(file)
        );
    } else if msgpack::starts(&head) {
        (Format::Msgpack, msgpack::open(file))
    } else if head.trim_ascii_start().starts_with(b"{") {
        return open_json(file, &head, context).map_err(|error| error.in_file(file));
    } else {
        return Ok(None);
    };
    context.origin.info.format = format;
    leaves.map(Some).map_err(|error| error.in_file(file))
}

fn open_json(file: &Location, head: &[u8], context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    let head = String::from_utf8_lossy(head);
    if head.contains("\"weight_map\"") || indexed_by(&file.name()).is_some() {
        return shards::open_index(file, context).map(Some);
    }
    orbax::open_metadata_file(file, &head, context)
}

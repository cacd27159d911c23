//! Writing one safetensors file.

use std::{cmp::Reverse, collections::HashSet, path::Path};

use serde::{Serializer, ser::SerializeMap};

use super::StagedFile;
use crate::formats::notes::Notes;
use crate::formats::safetensors::{METADATA_KEY, NOTES_KEY, Tensor, is_native};
use crate::{Checkpoint, Error, Leaf, Reader, Result};

/// The safetensors library refuses a longer header.
const MAX_HEADER_BYTES: usize = 100_000_000;

/// Writes `checkpoint` to the file `destination`, which appears whole or not at all.
///
/// Nothing is lost: what safetensors cannot express rides in the file's metadata. Unless `replace`
/// is set, an existing file is refused.
pub fn safetensors(
    checkpoint: &Checkpoint,
    destination: &Path,
    replace: bool,
    reader: &Reader,
) -> Result<()> {
    checkpoint.check()?;
    let leaves = checkpoint.leaves();
    let Layout { header, offsets } = Layout::of(leaves)?;
    let file = StagedFile::create(destination, replace)?;
    file.write_at(0, &header)?;
    let start = header.len() as u64;
    reader
        .runs(leaves, |leaf, offset, bytes| file.write_at(start + offsets[leaf] + offset, bytes))?;
    file.commit()
}

struct Layout {
    /// All that comes before the data.
    header: Vec<u8>,
    /// Where each leaf starts in the data.
    offsets: Vec<u64>,
}

impl Layout {
    fn of(leaves: &[Leaf]) -> Result<Layout> {
        let mut order: Vec<usize> = (0..leaves.len()).collect();
        order.retain(|&index| leaves[index].kind().has_data());
        // With the widest types first, every tensor is aligned.
        order.sort_by_key(|&index| Reverse(leaves[index].dtype().map(|dtype| dtype.size())));

        let mut header = vec![0; 8];
        let mut json = serde_json::Serializer::new(&mut header);
        let mut entries = json.serialize_map(None).map_err(Error::invalid)?;
        let notes = serde_json::to_string(&Notes::on(leaves, is_native)).map_err(Error::invalid)?;
        // transformers refuses a file whose metadata does not name a framework.
        let metadata = serde_json::json!({"format": "pt", NOTES_KEY: notes});
        entries.serialize_entry(METADATA_KEY, &metadata).map_err(Error::invalid)?;

        let (mut offsets, mut end) = (vec![0; leaves.len()], 0u64);
        let mut names = HashSet::from([METADATA_KEY]);
        for index in order {
            let leaf = &leaves[index];
            if !names.insert(leaf.name()) {
                let cause = "its name is taken already in the safetensors file; rename it";
                return Err(Error::invalid(cause).in_leaf(leaf.name()));
            }
            offsets[index] = end;
            let too_large = || Error::unsupported("the leaves are too large for one file");
            end = end.checked_add(leaf.bytes()).ok_or_else(too_large)?;
            let tensor = Tensor::of(leaf.array()?, offsets[index]);
            entries.serialize_entry(leaf.name(), &tensor).map_err(Error::invalid)?;
        }
        entries.end().map_err(Error::invalid)?;

        header.resize(header.len().next_multiple_of(8), b' ');
        let length = header.len() - 8;
        if length > MAX_HEADER_BYTES {
            let cause =
                format!("the header would take {length} bytes, more than safetensors allows");
            return Err(Error::unsupported(cause));
        }
        header[..8].copy_from_slice(&(length as u64).to_le_bytes());
        Ok(Layout { header, offsets })
    }
}

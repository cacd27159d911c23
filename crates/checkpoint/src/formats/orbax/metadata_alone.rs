//! Listing a tree of which only metadata was copied.

use std::collections::HashMap;

use super::array_metadatas;
use super::description::{Description, Sort, Stored};
use crate::filenames::MSGPACK;
use crate::formats::Opening;
use crate::storage::Place;
use crate::{Error, Format, Kind, Leaf, Result};

/// The leaves in a lone copy of `_METADATA` or `array_metadatas/process_N`, under any name.
pub(crate) fn open_metadata_file(
    file: &Place,
    head: &str,
    opening: &mut Opening,
) -> Result<Option<Vec<Leaf>>> {
    let description = if head.contains("\"tree_metadata\"") {
        let json = file.read()?.ok_or_else(|| file.missing())?;
        Description::from_metadata(
            &json,
            file,
            &file.parent().unwrap_or(file.clone()).join(MSGPACK),
        )?
    } else if head.contains("\"array_metadatas\"") {
        Description::from_records(array_metadatas::parse(file)?)
    } else {
        return Ok(None);
    };
    opening.origin.info.format = Format::Orbax;
    let mut leaves = description.complete;
    leaves.extend(without_data(description.stored, &HashMap::new(), file, opening));
    Ok(Some(leaves))
}

/// The leaves of a tree of which only metadata is there.
pub(super) fn without_data(
    stored: Vec<Stored>,
    records: &HashMap<String, array_metadatas::Record>,
    place: &Place,
    opening: &mut Opening,
) -> Vec<Leaf> {
    opening.origin.info.data_absent = true;
    let absent = Error::damaged("the data is absent: only the metadata was copied").in_file(place);
    let leaf = |Stored { path, name, sort, shard_shape, .. }| {
        let record = records.get(&name);
        let kind = match sort {
            Sort::Scalar => Kind::Scalar,
            Sort::String => Kind::String(String::new()),
            _ => record.and_then(|record| record.generator()).map_or(Kind::Array, Kind::PrngKey),
        };
        let shard_shape = shard_shape.or_else(|| record?.write_shape.clone());
        Leaf::new(path, kind, None).with_fault(absent.clone()).with_shard_shape(shard_shape)
    };
    stored.into_iter().map(leaf).collect()
}

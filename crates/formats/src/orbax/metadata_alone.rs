//! Listing a tree of which only metadata was copied.

use std::collections::HashMap;

use splashdown_array::{Kind, Leaf};
use splashdown_base::{Error, Result};
use splashdown_storage::Location;

use super::array_metadatas;
use super::description::{Description, Stored, ValueType};
use crate::context::OpenContext;
use crate::info::Format;
use crate::names::MSGPACK;

/// The leaves in a lone copy of `_METADATA` or `array_metadatas/process_N`, under any name.
pub(crate) fn open_metadata_file(
    file: &Location,
    head: &str,
    context: &mut OpenContext,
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
    context.origin.info.format = Format::Orbax;
    let mut leaves = description.complete;
    leaves.extend(without_data(description.stored, &HashMap::new(), file, context));
    Ok(Some(leaves))
}

/// Lists the leaves of a tree whose data is absent, each with that fault.
pub(super) fn without_data(
    stored: Vec<Stored>,
    records: &HashMap<String, array_metadatas::Record>,
    location: &Location,
    context: &mut OpenContext,
) -> Vec<Leaf> {
    context.origin.info.data_absent = true;
    let absent =
        Error::damaged("the data is absent: only the metadata was copied").in_file(location);
    let leaf = |Stored { path, name, value_type, shard_shape, .. }| {
        let record = records.get(&*name);
        let kind = match value_type {
            ValueType::Scalar => Kind::Scalar,
            ValueType::String => Kind::String(String::new()),
            _ => record.and_then(|record| record.generator()).map_or(Kind::Array, Kind::PrngKey),
        };
        let shard_shape = shard_shape.as_deref().or_else(|| record?.write_shape.as_deref());
        Leaf::at(path, kind, None).with_fault(absent.clone()).with_shard_shape(shard_shape)
    };
    stored.into_iter().map(leaf).collect()
}

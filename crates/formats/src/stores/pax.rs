//! Pax's metadata, which gives the name, the type and the shape of every array.

use serde_json::Value;
use splashdown_array::{Key, Kind, LazyArray, Leaf, limits};
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Folder, Location};

use crate::context::OpenContext;
use crate::info::Format;

const NAME: &str = "metadata";
const TREE: &str = "train_state_metadata";

/// Where Pax's metadata would lie in the step `folder`. A copy often lacks the folder around it.
pub(crate) fn find_metadata(folder: &Folder) -> Location {
    let entry = folder.location.join(NAME);
    if folder.has_folder(NAME) { entry.join(NAME) } else { entry }
}

pub(super) fn is_metadata(file: &Location) -> Result<bool> {
    Ok(file.is_file()? && String::from_utf8_lossy(&file.head(256)?).contains(TREE))
}

/// The leaves that `file` lists, each with the fault that its data is absent; `None` if there is
/// no such file or it is something else.
pub(crate) fn list(file: &Location, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    if !is_metadata(file)? {
        return Ok(None);
    }
    let json: Value = parse_json(&file.read()?.ok_or_else(|| file.missing())?, file)?;
    let mut leaves = Vec::new();
    collect(&json[TREE], &mut Vec::new(), file, &mut leaves).map_err(|it| it.in_file(file))?;
    context.origin.info.format = Format::Zarr;
    context.origin.info.data_absent = !leaves.is_empty();
    Ok(Some(leaves).filter(|leaves| !leaves.is_empty()))
}

fn collect(
    node: &Value,
    path: &mut Vec<Key>,
    file: &Location,
    leaves: &mut Vec<Leaf>,
) -> Result<()> {
    let children: Vec<(Key, &Value)> = match node {
        _ if node["is_optax_masked_node"] == true => Vec::new(),
        _ if node["_array_metadata_tag"] == true => {
            let absent = Error::damaged("the data is absent: only Pax's metadata is here");
            let leaf = Leaf::new(path.clone(), Kind::Array, described(node, file));
            leaves.push(leaf.with_fault(absent.in_file(file)));
            Vec::new()
        }
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.as_str().into(), it)).collect(),
        Value::Array(items) => (0..).map(Key::Index).zip(items).collect(),
        _ => Vec::new(),
    };
    for (key, child) in children {
        path.push(key);
        limits::check_depth(path.len())?;
        collect(child, path, file, leaves)?;
        path.pop();
    }
    Ok(())
}

/// An array of the type and shape that `entry` gives. Its leaf's fault keeps it from being read.
fn described(entry: &Value, file: &Location) -> Option<LazyArray> {
    let dtype = entry["dtype"].as_str()?.parse().ok()?;
    let dims = entry["unpadded_shape"].as_array()?.iter().map(|dim| Some(dim.as_u64()? as usize));
    let shape: Vec<usize> = dims.collect::<Option<_>>()?;
    let bytes = limits::array_bytes(dtype, &shape).ok()?;
    LazyArray::plain(dtype, &shape, Blob::Part(file.clone(), 0..bytes)).ok()
}

//! A msgpack tree in which large arrays are only pointed at: by T5X with a TensorStore spec, and by
//! Flax's `save_checkpoint_multiprocess` with a placeholder for a folder beside the file.

use std::collections::HashMap;

use splashdown_array::{DType, Key, Kind, LazyArray, Leaf};
use splashdown_base::{Error, Result, optional};
use splashdown_storage::{Cursor, Folder, Location};

use crate::context::OpenContext;
use crate::info::Format;
use crate::kvstore::KvStore;
use crate::msgpack;
use crate::orbax::{self, StoredArray};

const GDA_PLACEHOLDER: &str = "//GDAPlaceholder:";
/// Follows a file's name to name the folder of its arrays.
const GDA_SUFFIX: &str = "_gda";

/// The leaves of a msgpack file, with the arrays that it points at.
pub(crate) fn open_msgpack(mut input: Cursor, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let file = input.file.clone();
    context.origin.may_lack_leaves |= msgpack::is_stream(&input.peek(64)?);
    resolve(msgpack::open(input)?, &file, context)
}

/// `leaves`, which are those of the msgpack `file`, with arrays in place of their pointers.
pub(crate) fn resolve(
    leaves: Vec<Leaf>,
    file: &Location,
    context: &mut OpenContext,
) -> Result<Vec<Leaf>> {
    let (gda, t5x) = (gda_arrays(&leaves), t5x_arrays(&leaves));
    if gda.is_empty() && t5x.is_empty() {
        return Ok(leaves);
    }
    let apart = || Error::invalid("its arrays lie in folders beside it, so unpack it there");
    let (mut leaves, parent) = (leaves, file.parent().ok_or_else(apart)?);
    let pointers: std::collections::HashSet<&[Key]> =
        gda.iter().chain(&t5x).map(|array| &array.path[..]).collect();
    leaves.retain(|leaf| {
        !(0..=leaf.path().len()).any(|depth| pointers.contains(&leaf.path()[..depth]))
    });
    if !gda.is_empty() {
        context.origin.info.feature("arrays in a _gda folder");
        leaves.extend(open_arrays(
            &parent.join(&format!("{}{GDA_SUFFIX}", file.name())),
            gda,
            context,
        )?);
    }
    if !t5x.is_empty() {
        context.origin.info.format = Format::T5x;
        leaves.extend(open_arrays(&parent, t5x, context)?.into_iter().map(with_bfloat16));
    }
    Ok(leaves)
}

fn open_arrays(
    location: &Location,
    arrays: Vec<StoredArray>,
    context: &mut OpenContext,
) -> Result<Vec<Leaf>> {
    let Some(folder) = optional(Folder::open(location))? else {
        let lost = Error::damaged("the folder of the arrays is missing").in_file(location);
        let leaf = |array: StoredArray| Leaf::stored(array.path, Kind::Array, Err(lost.clone()));
        return Ok(arrays.into_iter().map(leaf).collect());
    };
    orbax::open_arrays(&folder, KvStore::Files(location.clone()), arrays, context)
}

fn text(leaf: &Leaf) -> Option<&str> {
    if let Kind::String(text) = leaf.kind() { Some(text) } else { None }
}

fn gda_arrays(leaves: &[Leaf]) -> Vec<StoredArray> {
    let array = |leaf: &Leaf| {
        let name = text(leaf)?.strip_prefix(GDA_PLACEHOLDER)?.into();
        Some(StoredArray { path: leaf.path().to_vec(), name, zarr3: false })
    };
    leaves.iter().filter_map(array).collect()
}

/// A spec has a `driver`, and its folder under `path` or `kvstore.path`. That folder lies beside
/// the file, though older releases record where it was when it was saved.
fn t5x_arrays(leaves: &[Leaf]) -> Vec<StoredArray> {
    let is_driver =
        |leaf: &&Leaf| text(leaf) == Some("zarr") && leaf.path().last() == Some(&"driver".into());
    let drivers: Vec<&Leaf> = leaves.iter().filter(is_driver).collect();
    let texts = leaves.iter().filter(|_| !drivers.is_empty());
    let texts: HashMap<&[Key], &str> =
        texts.filter_map(|leaf| Some((leaf.path(), text(leaf)?))).collect();
    let array = |driver: &Leaf| {
        let path = driver.path().split_last()?.1;
        let field = |name| texts.get(&[path, &Key::split(name)].concat()[..]);
        let folder = field("path").or(field("kvstore.path"))?.trim_end_matches('/');
        Some(StoredArray {
            path: path.to_vec(),
            name: folder.rsplit('/').next()?.into(),
            zarr3: false,
        })
    };
    drivers.into_iter().filter_map(array).collect()
}

/// T5X stored `bfloat16` as `uint16` before Zarr had it, and reads every `uint16` array as that.
fn with_bfloat16(leaf: Leaf) -> Leaf {
    match leaf.array().ok().filter(|array| array.dtype == DType::U16).cloned() {
        Some(array) => leaf.with_array(LazyArray { dtype: DType::BF16, ..array }),
        None => leaf,
    }
}

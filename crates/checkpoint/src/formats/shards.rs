//! Models in the Hugging Face layout: a folder with one file of weights, or shards and an index.

use std::collections::{BTreeMap, HashSet};

use super::{Opening, file};
use crate::error::some_of;
use crate::filenames::{INDEX_SUFFIX, is_shard};
use crate::json::parse_json;
use crate::storage::{Folder, Place, optional};
use crate::{Error, Key, Kind, Leaf, Result};

/// The names that transformers and diffusers load by default, the best first.
const USUAL_NAMES: [&str; 6] = [
    "model.safetensors",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.bin",
    "flax_model.msgpack",
    "diffusion_flax_model.msgpack",
];
const EXTENSIONS: [&str; 5] = [".safetensors", ".msgpack", ".npz", ".pt", ".pth"];

fn usual_names() -> impl Iterator<Item = String> {
    USUAL_NAMES.into_iter().flat_map(|name| [name.to_owned(), format!("{name}{INDEX_SUFFIX}")])
}

/// The files in `folder` that could each be the model.
pub(super) fn candidates(folder: &Folder) -> Vec<&str> {
    let is_weights = |name: &&str| {
        let whole = name.strip_suffix(INDEX_SUFFIX).unwrap_or(name);
        !is_shard(name)
            && !name.starts_with('.')
            && EXTENSIONS.iter().any(|end| whole.ends_with(end))
    };
    folder.files().filter(is_weights).collect()
}

pub(super) fn holds_weights(folder: &Folder) -> bool {
    let is_usual = |name: &str| usual_names().any(|usual| usual == name);
    let has_folders = folder.folders().any(|name| !name.starts_with('.'));
    (candidates(folder).len() == 1 && !has_folders) || folder.files().any(is_usual)
}

/// The file or index that stands for the model in `folder`, if there is one.
fn main_file(folder: &Folder, opening: &Opening) -> Result<Option<Place>> {
    let names_item = opening.options.item.as_deref().is_some_and(|item| folder.has_folder(item));
    if !opening.found_item && names_item {
        return Ok(None);
    }
    for name in usual_names() {
        if folder.has_file(&name)? {
            return Ok(Some(folder.place.join(&name)));
        }
    }
    // Beside folders, as in a pipeline or a training run, a file need not be what was meant.
    if folder.folders().any(|name| !name.starts_with('.')) {
        return Ok(None);
    }
    match candidates(folder)[..] {
        [] => match folder.files().find(|name| is_shard(name)) {
            Some(shard) => {
                let cause = format!("it holds shards such as {shard}, but not their index file");
                Err(Error::damaged(cause).in_file(&folder.place))
            }
            None => Ok(None),
        },
        [only] => Ok(Some(folder.place.join(only))),
        ref several => {
            let cause = format!("it holds several checkpoints; pass one of: {}", some_of(several));
            Err(Error::invalid(cause).in_file(&folder.place))
        }
    }
}

pub(super) fn open_folder(folder: &Folder, opening: &mut Opening) -> Result<Option<Vec<Leaf>>> {
    main_file(folder, opening)?.map(|file| open_weights(&file, opening)).transpose()
}

fn open_weights(file: &Place, opening: &mut Opening) -> Result<Vec<Leaf>> {
    let leaves = optional(file::open(file, opening))?.ok_or_else(|| file.missing())?;
    leaves.ok_or_else(|| Error::damaged("it is in no known format").in_file(file))
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

pub(super) fn open_index(index: &Place, opening: &mut Opening) -> Result<Vec<Leaf>> {
    if opening.in_index {
        return Err(Error::damaged("it is an index where a shard belongs"));
    }
    let json = index.read()?.ok_or_else(|| index.missing())?;
    let mut shards: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, shard) in parse_json::<Index>(&json, index)?.weight_map {
        shards.entry(shard).or_default().push(name);
    }
    let folder = index.parent().ok_or_else(|| Error::invalid("the index lies in no folder"))?;
    let shards: Vec<_> = shards.into_iter().collect();
    let opened = crate::parallel::map(&shards, folder.threads(), |(shard, _)| {
        let shard = folder.join_untrusted(shard)?;
        let mut alone =
            Opening { in_index: true, ..Opening::new(opening.options, opening.selector) };
        open_weights(&shard, &mut alone).map(|leaves| (leaves, alone.origin.info))
    });
    opening.origin.info.feature(&format!("{} shards", shards.len()));

    let mut all = Vec::new();
    for ((shard, names), opened) in shards.iter().zip(opened) {
        let (leaves, fault) = match opened {
            Ok((leaves, info)) => {
                opening.origin.files.push(folder.join(shard));
                opening.origin.info.format = info.format;
                opening.origin.info.problems.extend(info.problems);
                opening.origin.info.warnings.extend(info.warnings);
                let cause = "the index places the tensor in this file, which lacks it";
                (leaves, Error::damaged(cause).in_file(folder.join(shard)))
            }
            Err(error) if error.is_in_data() => (Vec::new(), error),
            Err(error) => return Err(error),
        };
        let found: HashSet<&str> = leaves.iter().map(Leaf::name).collect();
        let lost = names.iter().filter(|name| !found.contains(name.as_str()));
        all.extend(
            lost.map(|name| Leaf::stored(Key::split(name), Kind::Array, Err(fault.clone()))),
        );
        all.extend(leaves);
    }
    Ok(all)
}

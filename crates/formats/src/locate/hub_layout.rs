//! Models in the Hugging Face layout: a folder with one file of weights, or shards and an index.

use std::collections::{BTreeMap, HashSet};

use splashdown_array::{Key, Kind, Leaf};
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result, optional, some_of};
use splashdown_storage::{Folder, Location};

use super::{advice, file};
use crate::archive;
use crate::context::{OpenContext, Origin};
use crate::names::{INDEX_SUFFIX, indexed_by, is_shard};
use crate::registry::{FORMATS, ending};
use crate::safetensors::WITHOUT_DATA_KEY;

/// The names that transformers and diffusers load by default, the best first.
const USUAL_NAMES: [&str; 6] = [
    "model.safetensors",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.bin",
    "flax_model.msgpack",
    "diffusion_flax_model.msgpack",
];

/// What KerasHub calls the index of a model's shards.
const KERAS_INDEX: &str = "model.weights.json";

fn usual_names() -> impl Iterator<Item = String> {
    let with_index = |name: &str| [name.to_owned(), format!("{name}{INDEX_SUFFIX}")];
    USUAL_NAMES.into_iter().flat_map(with_index).chain([KERAS_INDEX.into()])
}

/// The files in `folder` that could each be the model.
pub(crate) fn candidates(folder: &Folder) -> Vec<&str> {
    let is_weights = |name: &&str| {
        let whole = indexed_by(name).unwrap_or(name);
        !is_shard(name)
            && !name.starts_with('.')
            && FORMATS.iter().any(|row| row.endings.contains(&&*ending(whole)))
    };
    folder.files().filter(is_weights).collect()
}

/// The files in `folder` whose endings, such as `.pkl` or `.zip`, do not show if they are weights.
pub(crate) fn other_candidates(folder: &Folder) -> impl Iterator<Item = &str> {
    let is_shared = |name: &str| {
        let mut endings = FORMATS.iter().flat_map(|row| row.shared_endings).chain(archive::ENDINGS);
        endings.any(|known| *known == ending(name))
    };
    folder.files().filter(move |name| !name.starts_with('.') && is_shared(name))
}

/// Opens the only file with an ambiguous ending, if `folder` holds no other checkpoint.
pub(crate) fn open_sole_candidate(
    folder: &Folder,
    context: &mut OpenContext,
) -> Result<Option<Vec<Leaf>>> {
    let [name] = other_candidates(folder).collect::<Vec<_>>()[..] else { return Ok(None) };
    if !advice::checkpoints_in(folder).is_empty() {
        return Ok(None);
    }
    context.note_model_folder(folder)?;
    open_weights(&folder.location.join(name), context).map(Some)
}

pub(crate) fn holds_weights(folder: &Folder) -> bool {
    let is_usual = |name: &str| usual_names().any(|usual| usual == name);
    let has_folders = folder.folders().any(|name| !name.starts_with('.'));
    (candidates(folder).len() == 1 && !has_folders) || folder.files().any(is_usual)
}

/// The file or index that stands for the model in `folder`, if there is one.
fn main_file(folder: &Folder, context: &OpenContext) -> Result<Option<Location>> {
    let names_item = context.options.item.as_deref().is_some_and(|item| folder.has_folder(item));
    if !context.found_item && names_item {
        return Ok(None);
    }
    for name in usual_names() {
        if folder.has_file(&name)? {
            return Ok(Some(folder.location.join(&name)));
        }
    }
    // In a pipeline or a training run, a lone file of weights lies beside the folders that the user
    // more likely means.
    if folder.folders().any(|name| !name.starts_with('.')) {
        return Ok(None);
    }
    match candidates(folder)[..] {
        [] => match folder.files().find(|name| is_shard(name)) {
            Some(shard) => {
                let cause = format!("it holds shards such as {shard}, but not their index file");
                Err(Error::damaged(cause).in_file(&folder.location))
            }
            None => Ok(None),
        },
        [only] => Ok(Some(folder.location.join(only))),
        ref several => {
            let cause = format!("it holds several checkpoints; pass one of: {}", some_of(several));
            Err(Error::invalid(cause).in_file(&folder.location))
        }
    }
}

pub(crate) fn open_folder(folder: &Folder, context: &mut OpenContext) -> Result<Option<Vec<Leaf>>> {
    let Some(file) = main_file(folder, context)? else { return Ok(None) };
    context.note_model_folder(folder)?;
    open_weights(&file, context).map(Some)
}

fn open_weights(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let leaves = optional(file::open(file, context))?.ok_or_else(|| file.missing())?;
    leaves.ok_or_else(|| Error::damaged("it is in no known format").in_file(file))
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, Shards>,
    #[serde(default)]
    metadata: serde_json::Value,
}

/// Where a tensor lies. Keras lists groups of tensors instead, and a group may span several shards.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Shards {
    One(String),
    Several(Vec<String>),
}

impl Shards {
    fn into_names(self) -> Vec<String> {
        match self {
            Shards::One(name) => vec![name],
            Shards::Several(names) => names,
        }
    }
}

/// The paths of the entries `names` of an index that are not among the `leaves` of their `shard`.
fn missing(names: &[String], leaves: &[Leaf], shard: &str) -> Vec<Vec<Key>> {
    if !shard.ends_with(".weights.h5") {
        let found: HashSet<&str> = leaves.iter().map(Leaf::name).collect();
        return names
            .iter()
            .filter(|name| !found.contains(name.as_str()))
            .map(|it| Key::split(it))
            .collect();
    }
    let found: HashSet<&[Key]> = leaves
        .iter()
        .map(Leaf::path)
        .flat_map(|path| (0..path.len()).map(|depth| &path[..depth]))
        .collect();
    let keys = |group: &String| -> Vec<Key> {
        group.split('/').filter(|key| !key.is_empty()).map(|key| Key::Name(key.into())).collect()
    };
    // Nothing says which of a group's tensors are gone, so one leaf with the shard's name stands for them.
    let groups = names.iter().map(keys).filter(|group| !found.contains(&group[..]));
    groups.map(|group| [group, vec![Key::Name(shard.into())]].concat()).collect()
}

pub(crate) fn open_index(index: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    if context.in_index {
        return Err(Error::damaged("it is an index where a shard belongs"));
    }
    let json = index.read()?.ok_or_else(|| index.missing())?;
    let mut shards: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let Index { weight_map, metadata } = parse_json(&json, index)?;
    let without_data = metadata[WITHOUT_DATA_KEY].as_object();
    let noted = without_data.into_iter().flatten();
    let noted = noted.filter_map(|(name, shard)| Some((name.clone(), shard.as_str()?.to_owned())));
    // Another tool may have cut the shards anew and kept the index's metadata.
    let places = |(name, shards): (String, Shards)| {
        shards.into_names().into_iter().map(move |shard| (name.clone(), shard))
    };
    let weight_map: Vec<_> = weight_map.into_iter().flat_map(places).collect();
    let files: HashSet<String> = weight_map.iter().map(|(_, shard)| shard.clone()).collect();
    for (name, shard) in weight_map.into_iter().chain(noted.filter(|(_, in_)| files.contains(in_)))
    {
        shards.entry(shard).or_default().push(name);
    }
    let folder = index.parent().ok_or_else(|| Error::invalid("the index lies in no folder"))?;
    let shards: Vec<_> = shards.into_iter().collect();
    let opened = splashdown_base::parallel::map(&shards, folder.threads(), |(shard, _)| {
        let shard = folder.join_untrusted(shard)?;
        let mut alone = OpenContext {
            in_index: true,
            unpacking: context.unpacking.clone(),
            ..OpenContext::new(context.options, context.selector)
        };
        open_weights(&shard, &mut alone).map(|leaves| (leaves, alone.origin))
    });
    context.origin.info.feature(&format!("{} shards", shards.len()));

    let mut all = Vec::new();
    for ((shard, names), opened) in shards.iter().zip(opened) {
        let (leaves, fault) = match opened {
            Ok((leaves, Origin { info, extras, has_notes, .. })) => {
                context.origin.extras.safetensors.extend(extras.safetensors);
                context.origin.has_notes |= has_notes;
                context.origin.files.push(folder.join(shard));
                context.origin.info.format = info.format;
                context.origin.info.problems.extend(info.problems);
                context.origin.info.warnings.extend(info.warnings);
                let cause = "the index places the tensor in this file, which lacks it";
                (leaves, Error::damaged(cause).in_file(folder.join(shard)))
            }
            Err(error) if error.is_damaged_or_unsupported() => (Vec::new(), error),
            Err(error) => return Err(error),
        };
        let lost = missing(names, &leaves, shard).into_iter();
        all.extend(lost.map(|path| Leaf::stored(path, Kind::Array, Err(fault.clone()))));
        all.extend(leaves);
    }
    let lost_a_shard =
        shards.iter().any(|(shard, _)| !context.origin.files.contains(&folder.join(shard)));
    if lost_a_shard && context.origin.has_notes && without_data.is_none() {
        let unnamed = "a lost shard may also have held strings, None and empty containers, which \
                       this index does not name";
        context.origin.info.warnings.push(format!("{index}: {unnamed}"));
    }
    Ok(all)
}

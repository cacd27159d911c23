//! Telling which files in a folder belong to the checkpoint there, and what each is to it.
//!
//! A name alone proves little, as people call their own files `1000` or `config.json`. So a file
//! counts only at the very place where the checkpoint's format has it.

use std::collections::{BTreeSet, HashSet};

use splashdown_base::Result;
use splashdown_base::model_files::{CONFIG_FILE, DIFFUSERS_STEM, SETTINGS_FILE, TRANSFORMERS_STEM};

use splashdown_storage::Folder;
use splashdown_storage::staging::{Role, Roles};

use crate::info::Format;
use crate::names::{
    ARRAY_METADATAS, COMMIT_MARK, FROZEN_TABLE, INDEX_SUFFIX, MANIFEST, METADATA, MSGPACK,
    ORBAX_MARK, PROCESS_PREFIX, SAVE_METADATA, SHARDING, STRINGS, V2_FILE, V3_FILE, is_shard,
};
use crate::{locate, orbax};

/// The roles of those of `files` that belong to the checkpoint in `folder`. `beside` are the paths
/// that the new output writes beside its arrays, in the folder or in each item.
pub(crate) fn roles(folder: &Folder, files: &[String], beside: &BTreeSet<String>) -> Result<Roles> {
    let all: HashSet<&str> = files.iter().map(String::as_str).collect();
    let handlers = orbax::commit(folder)?.metadata.handlers().into_iter();
    let items = handlers.filter(|(item, _)| !item.is_empty());
    let items: Vec<_> = items.map(|(item, class)| (item, orbax::saves_trees(&class))).collect();
    let top = Occupant::at(folder, "", &all);
    let mut trees: Vec<_> =
        items.iter().map(|(item, _)| Occupant::at(folder, item, &all)).collect();
    // Some releases of Orbax do not name a step's items.
    if items.is_empty() && !top.is_orbax && top.stem.is_none() && top.is_save {
        trees.extend(folder.folders().map(|item| Occupant::at(folder, item, &all)));
        trees.retain(|tree| tree.is_orbax || all.contains(&*format!("{}metadata", tree.prefix)));
    }
    let role = |path: &str| {
        let item = trees.iter().find_map(|tree| Some((tree, path.strip_prefix(&tree.prefix)?)));
        let (tree, inner) = item.unwrap_or((&top, path));
        // Only an item's handler knows its files, so all of an item that is no tree is the step's.
        let is_in_other_item = path.split_once('/').is_some_and(|(folder, _)| {
            items.iter().any(|(item, is_tree)| item == folder && !is_tree) && !tree.is_orbax
        });
        let is_detail = is_in_other_item
            || beside.contains(path)
            || beside.contains(inner)
            || (item.is_some() && ["metadata", "metrics"].contains(&inner))
            || path.rsplit('/').next() == Some(".DS_Store");
        tree.role(inner, &all).or(is_detail.then_some(Role::Detail))
    };
    Ok(files.iter().filter_map(|path| Some((path.clone(), role(path)?))).collect())
}

/// The files that hold arrays in an unfinished output of ours, which may be a step.
pub(crate) fn data_among(files: &[String]) -> Vec<String> {
    let all: HashSet<&str> = files.iter().map(String::as_str).collect();
    let is_data = |path: &&String| {
        is_database(path) || is_weights_shard(path) || array_of(path, &all).is_some()
    };
    files.iter().filter(is_data).cloned().collect()
}

/// The folder itself, or one item of a step.
struct Occupant {
    /// The item's name with a slash, or nothing.
    prefix: String,
    is_orbax: bool,
    /// Whether Orbax began a save here, of a tree or of a step.
    is_save: bool,
    /// What its safetensors files are called, if that is its format.
    stem: Option<&'static str>,
    /// The names of its leaves, where arrays have folders and the tree can be opened.
    leaves: Option<HashSet<String>>,
}

impl Occupant {
    fn at(folder: &Folder, item: &str, all: &HashSet<&str>) -> Occupant {
        let prefix = if item.is_empty() { String::new() } else { format!("{item}/") };
        let inner = || all.iter().filter_map(|path| path.strip_prefix(&prefix));
        let has = |name: &str| all.contains(&*format!("{prefix}{name}"));
        let location =
            if item.is_empty() { folder.location.clone() } else { folder.location.join(item) };
        let open = || {
            let (tree, origin, _) = locate::open(&location, &Default::default()).ok()?;
            (origin.info.format == Format::Orbax).then_some(tree)
        };
        // Many programs have a file called `checkpoint`.
        let is_orbax = has(METADATA) || has(MANIFEST) || (has(MSGPACK) && open().is_some());
        let is_save = has(SAVE_METADATA) || has(COMMIT_MARK);
        let has_arrays = inner().any(|path| path.ends_with(V2_FILE) || path.ends_with(V3_FILE));
        let leaves = (is_orbax && has_arrays).then(open).flatten();
        let leaves = leaves.map(|it| it.leaves().iter().map(|leaf| leaf.name().into()).collect());
        let is_used = |stem: &&str| inner().any(|path| weights_role(path, stem).is_some());
        let stem = [TRANSFORMERS_STEM, DIFFUSERS_STEM].into_iter().find(is_used);
        Occupant { stem: stem.filter(|_| !is_orbax), prefix, is_orbax, is_save, leaves }
    }

    /// The role of the file at `path` in this tree.
    fn role(&self, path: &str, all: &HashSet<&str>) -> Option<Role> {
        if let Some(role) = self.stem.and_then(|stem| weights_role(path, stem)) {
            return Some(role);
        }
        let is_array_file = || {
            let whole = format!("{}{path}", self.prefix);
            let array = array_of(&whole, all).map(|folder| {
                folder.get(self.prefix.len()..).unwrap_or_default().trim_end_matches('/')
            });
            let is_leaf = |name| self.leaves.as_ref().is_none_or(|leaves| leaves.contains(name));
            (self.is_orbax || self.is_save || !self.prefix.is_empty()) && array.is_some_and(is_leaf)
        };
        let is_record = || {
            let name =
                path.strip_prefix(ARRAY_METADATAS).and_then(|it| it.strip_prefix("/process_"));
            name.is_some_and(|number| is_made_of(number, "0123456789"))
        };
        Some(match path {
            METADATA | MANIFEST | SAVE_METADATA | COMMIT_MARK => Role::Mark,
            MSGPACK if self.is_orbax => Role::Mark,
            SHARDING | STRINGS | ORBAX_MARK | SETTINGS_FILE => Role::Detail,
            CONFIG_FILE if self.stem.is_some() => Role::Detail,
            _ if is_record() => Role::Detail,
            // A replacement that was killed in a bucket may have left data of any format.
            _ if is_database(path) || is_tagged_shard(path) || is_array_file() => Role::Data,
            _ => return None,
        })
    }
}

fn is_made_of(text: &str, allowed: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| allowed.contains(c))
}

fn weights_role(path: &str, stem: &str) -> Option<Role> {
    let rest = path.strip_prefix(stem)?;
    if rest.strip_suffix(INDEX_SUFFIX).unwrap_or(rest) == ".safetensors" {
        return Some(Role::Mark);
    }
    let numbers = rest.strip_suffix(".safetensors").filter(|rest| is_shard(rest))?;
    (is_made_of(numbers, "-of0123456789") || is_tagged_shard(path)).then_some(Role::Data)
}

fn is_weights_shard(path: &str) -> bool {
    let is_data = |stem| weights_role(path, stem) == Some(Role::Data);
    is_data(TRANSFORMERS_STEM) || is_data(DIFFUSERS_STEM)
}

/// Whether `path` is like `model-00001-of-00002.0123abcd.safetensors`, as only we name a shard.
fn is_tagged_shard(path: &str) -> bool {
    let named = path.strip_suffix(".safetensors").and_then(|rest| rest.rsplit_once('.'));
    named.is_some_and(|(shard, tag)| {
        is_shard(shard) && !shard.contains('/') && tag.len() == 8 && is_made_of(tag, HEX)
    })
}

const HEX: &str = "0123456789abcdef";

/// Whether `path` is a data file or a process's manifest of an OCDBT database, here or in an item.
fn is_database(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').collect();
    let is_data_file = |name: &str| name.len() == 32 && is_made_of(name, HEX);
    match parts[..] {
        ["d", name] | [_, "d", name] => is_data_file(name),
        [_, process, "d", name] => process.starts_with(PROCESS_PREFIX) && is_data_file(name),
        [process, name] | [_, process, name] => {
            process.starts_with(PROCESS_PREFIX)
                && (name.starts_with("manifest.") || name == FROZEN_TABLE)
        }
        _ => false,
    }
}

/// The folder, with its slash, of the Zarr array whose metadata or chunk lies at `path`.
fn array_of<'a>(path: &'a str, all: &HashSet<&str>) -> Option<&'a str> {
    let starts = path.match_indices('/').map(|(slash, _)| slash + 1);
    let mut splits = std::iter::once(0).chain(starts).map(|start| path.split_at(start));
    let found = splits.find(|(folder, key)| {
        let has = |file| all.contains(&*format!("{folder}{file}"));
        let is_v3_chunk = || {
            let indices = key.strip_prefix('c');
            indices.is_some_and(|indices| indices.is_empty() || is_made_of(indices, "0123456789./"))
        };
        [V2_FILE, V3_FILE].contains(key)
            || (is_made_of(key, "0123456789.") && has(V2_FILE))
            || (is_v3_chunk() && has(V3_FILE))
    });
    found.map(|(folder, _)| folder)
}

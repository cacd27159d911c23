//! The files in a destination, and what each is to a checkpoint.

use crate::filenames::{
    ARRAY_METADATAS, COMMIT_MARK, CONFIG_FILE, DIFFUSERS_STEM, MANIFEST, METADATA, MSGPACK,
    ORBAX_MARK, PROCESS_PREFIX, SAVE_METADATA, SETTINGS_FILE, SHARDING, STRINGS, TRANSFORMERS_STEM,
    V2_FILE, V3_FILE, is_shard,
};
use crate::storage::{Folder, Place, optional};
use crate::{Result, limits, parallel};

/// What a file is to a checkpoint.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It makes its folder open as a checkpoint.
    Mark,
    /// Other metadata.
    Detail,
    Data,
}

/// The role of the file at `path` in a checkpoint's folder, if it has one.
pub(super) fn role(path: &str) -> Option<Role> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let parent = folder.rsplit('/').next().unwrap_or_default();
    let made_of = |allowed: &str| name.chars().all(|c| allowed.contains(c));
    let is_model = |end| {
        [TRANSFORMERS_STEM, DIFFUSERS_STEM].iter().any(|stem| name.strip_prefix(stem) == Some(end))
    };
    Some(match name {
        _ if folder.split('/').any(|part| part.starts_with(PROCESS_PREFIX)) => Role::Data,
        METADATA | MSGPACK | MANIFEST | SAVE_METADATA | COMMIT_MARK => Role::Mark,
        _ if is_model(".safetensors") || is_model(".safetensors.index.json") => Role::Mark,
        SHARDING | STRINGS | ORBAX_MARK | CONFIG_FILE | SETTINGS_FILE => Role::Detail,
        "metadata" | "metrics" | ".DS_Store" => Role::Detail,
        _ if parent == ARRAY_METADATAS => Role::Detail,
        V2_FILE | V3_FILE | "c" => Role::Data,
        _ if made_of("0123456789.") || is_safetensors_shard(name) => Role::Data,
        _ if parent == "d" && made_of("0123456789abcdef") => Role::Data,
        _ => return None,
    })
}

pub(super) fn is_safetensors_shard(name: &str) -> bool {
    is_shard(name) && name.ends_with(".safetensors")
}

/// The path of each file below `root`, if that exists.
pub(super) fn files_below(root: &Place) -> Result<Vec<String>> {
    let (mut files, mut level) = (Vec::new(), vec![String::new()]);
    for depth in 0.. {
        if level.is_empty() {
            break;
        }
        // Links can make a folder hold itself.
        limits::check_depth(depth).map_err(|error| error.in_file(root))?;
        let list =
            |prefix: &String| optional(Folder::open(&root.join(prefix.trim_end_matches('/'))));
        let listed = parallel::map(&level, root.threads(), list);
        for (prefix, folder) in std::mem::take(&mut level).iter().zip(listed) {
            let Some(folder) = folder? else { continue };
            files.extend(folder.files().map(|name| format!("{prefix}{name}")));
            level.extend(folder.folders().map(|name| format!("{prefix}{name}/")));
        }
    }
    Ok(files)
}

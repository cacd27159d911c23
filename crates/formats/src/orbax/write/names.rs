//! Refusing names that Orbax would confuse, or that are unsafe as paths.

use std::collections::HashSet;

use splashdown_array::Leaf;
use splashdown_base::{Error, Result};

use crate::names::{
    ARRAY_METADATAS, COMMIT_MARK, MANIFEST, METADATA, MSGPACK, ORBAX_MARK, PROCESS_PREFIX,
    SAVE_METADATA, SHARDING, STRINGS, V2_FILE, V3_FILE,
};
use crate::writer::{WriteOptions, check_distinct};

/// The most bytes in a file's name on common file systems, and in a key that we read back.
const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 60_000;

/// Whether a file or folder of this name means something to Orbax in a tree's folder.
pub(crate) fn is_reserved(name: &str) -> bool {
    [METADATA, MSGPACK, STRINGS, SHARDING, ARRAY_METADATAS, MANIFEST].contains(&name)
        || [SAVE_METADATA, COMMIT_MARK, ORBAX_MARK].contains(&name)
        || name.starts_with(PROCESS_PREFIX)
}

pub(crate) fn suits_item(name: &str) -> bool {
    suits_folder(name) && !name.starts_with('.') && !name.contains('/') && !is_reserved(name)
}

fn suits_key(part: &str) -> bool {
    !["", ".", ".."].contains(&part) && !part.contains('\0')
}

fn suits_folder(part: &str) -> bool {
    suits_key(part)
        && part.len() <= MAX_FILE_NAME_BYTES
        // TensorStore takes a backslash for a slash, and keeps this ending for itself.
        && !part.contains('\\')
        && !part.ends_with(".__lock")
        && !(cfg!(windows) && part.contains([':', '*', '?', '"', '<', '>', '|']))
}

pub(crate) fn check(leaves: &[Leaf], options: &WriteOptions) -> Result<()> {
    check_distinct(leaves, None)?;
    let arrays = || leaves.iter().filter(|leaf| leaf.kind().has_data() && leaf.keys().depth() > 0);
    let refuse =
        |leaf: &Leaf, why| Err(Error::invalid(format!("{why}; rename it")).in_leaf(leaf.name()));
    let is_safe = |name: &str| name.len() <= MAX_NAME_BYTES && name.split('/').all(suits_key);
    if let Some(leaf) = arrays().find(|leaf| !is_safe(leaf.name())) {
        return refuse(leaf, "Orbax takes its name for a path, and as that it is not safe");
    }
    if !options.orbax.folders {
        return Ok(());
    }
    let fold = |name: &str| {
        if cfg!(any(windows, target_os = "macos")) { name.to_lowercase() } else { name.to_owned() }
    };
    let mut folders = HashSet::new();
    if let Some(leaf) = arrays().find(|leaf| !folders.insert(fold(leaf.name()))) {
        return refuse(leaf, "without OCDBT it shares a folder with a name in other capitals");
    }
    for leaf in arrays() {
        let name = leaf.name();
        let top = name.split('/').next().unwrap_or_default();
        // Below another array's folder, a name may be that of a chunk or of the metadata.
        let hits_a_file = |(at, _): (usize, &str)| {
            let below = name[at + 1..].split('/').next().unwrap_or_default();
            let is_chunk = below.chars().all(|c| c.is_ascii_digit() || c == '.');
            folders.contains(&fold(&name[..at]))
                && (is_chunk || ["c", V2_FILE, V3_FILE].contains(&below))
        };
        if is_reserved(top)
            || options.files.contains_key(top)
            || options.carried.files.keys().any(|path| path.split('/').next() == Some(top))
            || !name.split('/').all(suits_folder)
            || name.match_indices('/').any(hits_a_file)
        {
            return refuse(
                leaf,
                "without OCDBT its name is a folder's, and that one is taken or not safe",
            );
        }
    }
    Ok(())
}

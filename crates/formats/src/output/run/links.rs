//! Finding what the symbolic links in a folder depend on.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The one name of the entry at `path`, which may itself be a link.
pub(super) fn real_entry(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
}

/// Every folder, link and file through which `top`, or a link at any depth in it, leads.
pub(super) fn entries_passed(top: &Path) -> HashSet<PathBuf> {
    let mut links = Vec::from_iter(real_entry(top));
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                Ok(kind) if kind.is_symlink() => links.extend(real_entry(&entry.path())),
                _ => {}
            }
        }
    }
    let mut passed = HashSet::new();
    while let Some(link) = links.pop() {
        let Ok(target) = fs::read_link(&link) else { continue };
        // Any entry on the way may be another link.
        for entry in link.with_file_name(target).ancestors().filter_map(real_entry) {
            if passed.insert(entry.clone()) {
                links.push(entry);
            }
        }
    }
    passed
}

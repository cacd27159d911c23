//! Output files, which appear whole or not at all.

use std::{
    fs::File,
    io::{self, BufWriter},
    path::Path,
};

use anyhow::{Result, ensure};
use splashdown_checkpoint::Checkpoint;

/// Calls `write` on a hidden file, which is renamed to `path` only on success. Without `force`, it
/// fails if another program has written there meanwhile.
pub fn write_file(
    path: &Path,
    force: bool,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let write = |out: &mut BufWriter<&File>| write(out).map_err(io::Error::other);
    Ok(splashdown_pipelines::output::write_file(path, force, |out| Ok(write(out)?))?)
}

/// Fails if writing `path` would touch `source`, or replace anything without `force`.
pub fn check_free(path: &Path, source: &Checkpoint, force: bool) -> Result<()> {
    source.check_apart(&path.to_string_lossy())?;
    check_new(path, force)
}

/// Fails if writing `path` would replace anything without `force`.
pub fn check_new(path: &Path, force: bool) -> Result<()> {
    let is_free = force || path.symlink_metadata().is_err();
    ensure!(is_free, "{}: it exists already; --force replaces it", path.display());
    Ok(())
}

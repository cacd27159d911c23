//! Output files, which appear whole or not at all.

use std::{
    fs::File,
    io::{self, BufWriter},
    path::Path,
};

use anyhow::{Result, ensure};
use splashdown_base::{Audience, context};
use splashdown_checkpoint::Checkpoint;

/// Has `write` fill a hidden file, which replaces `path` only if it succeeds. Only those in
/// `audience` may read it.
pub fn write_file(
    path: &Path,
    audience: Audience,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let write = |out: &mut BufWriter<&File>| write(out).map_err(io::Error::other);
    let publish = || splashdown_pipelines::output::write_file(path, |out| Ok(write(out)?));
    Ok(context::made_from(audience, publish)?)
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

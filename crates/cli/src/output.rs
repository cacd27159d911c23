//! Output files, which appear whole or not at all.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use splashdown_checkpoint::internal::{StagedFile, check_apart};
use splashdown_checkpoint::{Checkpoint, Error};

/// Has `write` fill a hidden file, which replaces `path` only if it succeeds.
pub fn write_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    fill_file(path, |out| write(out).with_context(|| cannot_write(path)))
}

/// As [`write_file`], for a `fill` that does other work too, and whose errors speak for themselves.
pub fn fill_file(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let staged = StagedFile::create(path, true)?;
    let mut out = BufWriter::new(staged.file());
    fill(&mut out)?;
    out.flush().with_context(|| cannot_write(path))?;
    drop(out);
    Ok(staged.commit()?)
}

/// Has `fill` fill a hidden folder, which becomes `path` only if it succeeds. Nothing may be at
/// `path` but an empty folder.
pub fn fill_folder(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let is_empty = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if !is_empty {
        refuse_existing(path)?;
    }
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let above = path.parent().filter(|above| !above.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    builder.prefix(".splashdown-").suffix(".tmp");
    let staged = builder.tempdir_in(above.unwrap_or(Path::new(".")));
    let staged = staged.map_err(Error::from).with_context(|| cannot_write(path))?;
    fill(staged.path())?;
    std::fs::rename(staged.path(), path).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Fails if writing `path` would touch `source`, or replace anything without `force`.
pub fn check_free(path: &Path, source: &Checkpoint, force: bool) -> Result<()> {
    check_apart(&path.to_string_lossy(), source)?;
    if force {
        return Ok(());
    }
    refuse_existing(path).map_err(|error| anyhow!("{error}; --force replaces it"))
}

/// Fails if something is at `path`, which might be an input or the only copy of anything.
fn refuse_existing(path: &Path) -> Result<()> {
    ensure!(path.symlink_metadata().is_err(), "{}: it exists already", path.display());
    Ok(())
}

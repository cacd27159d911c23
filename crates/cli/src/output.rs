//! Output files, which appear whole or not at all.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use splashdown_checkpoint::write::StagedFile;

/// Has `write` fill a hidden file, which replaces `path` only if it succeeds.
pub fn write_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let staged = StagedFile::create(path, true)?;
    let mut out = BufWriter::new(staged.file());
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    drop(out);
    Ok(staged.commit()?)
}

/// Fails if something is at `path`, which might be an input or the only copy of anything.
pub fn refuse_existing(path: &Path) -> Result<()> {
    ensure!(path.symlink_metadata().is_err(), "{}: it exists already", path.display());
    Ok(())
}

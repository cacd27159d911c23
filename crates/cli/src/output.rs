//! Output files, which appear whole or not at all.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result};
use splashdown_checkpoint::write::StagedFile;

/// Has `write` fill a hidden file, which replaces `path` only if it succeeds.
#[allow(dead_code)]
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

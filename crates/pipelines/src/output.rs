//! Output files and folders, which appear whole or not at all.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use splashdown_storage::staging::Staged;
use splashdown_storage::staging::StagedFile;

use crate::error::{At, Result};

/// Has `fill` fill a hidden file, which replaces `path` only if it succeeds.
pub fn fill_file(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let staged = StagedFile::create(path, true)?;
    let mut out = BufWriter::new(staged.file());
    fill(&mut out)?;
    out.flush().at(cannot_write(path))?;
    drop(out);
    Ok(staged.commit()?)
}

/// As [`fill_file`], for a `write` that does nothing else, so that any error is about the file.
pub fn write_file(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    fill_file(path, |out| write(out).at(cannot_write(path)))
}

pub(crate) fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_file(path, |out| Ok(out.write_all(bytes.as_ref())?))
}

/// Has `fill` fill a hidden folder, which becomes `path` only if it succeeds. A folder that is there
/// already is replaced if `check_old` accepts it, both before the work and after it.
pub(crate) fn fill_folder(
    path: &Path,
    check_old: fn(&Path) -> Result<()>,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let check = || if path.is_dir() { check_old(path) } else { Ok(()) };
    check()?;
    // If `path` is a link, the folder that it leads to is replaced, and the link stays.
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let staged = Staged::folder(&real, path.is_dir())?;
    fill(staged.path())?;
    check()?;
    Ok(staged.commit()?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

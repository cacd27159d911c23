//! Output files and folders, which appear whole or not at all.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use splashdown_checkpoint::internal::StagedFile;

use crate::error::{At, Result, ensure};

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

/// Has `fill` fill a hidden folder, which becomes `path` only if it succeeds. An empty folder may
/// be there already. Any other is replaced only if `check_old` accepts it, both before the work and
/// after it.
pub(crate) fn fill_folder(
    path: &Path,
    check_old: Option<fn(&Path) -> Result<()>>,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let is_free = || {
        let is_empty = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        is_empty || path.symlink_metadata().is_err()
    };
    let check = || match check_old {
        Some(check_old) if path.is_dir() => check_old(path),
        _ => {
            ensure!(is_free(), "{}: it exists already", path.display());
            Ok(())
        }
    };
    check()?;
    let real = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let above = real.parent().filter(|above| !above.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    builder.prefix(".splashdown-").suffix(".tmp");
    let hidden = || builder.tempdir_in(above.unwrap_or(Path::new("."))).at(cannot_write(path));
    let staged = hidden()?;
    fill(staged.path())?;
    check()?;
    if is_free() {
        return fs::rename(staged.path(), real).at(cannot_write(path));
    }
    let old = hidden()?;
    fs::rename(real, old.path()).at(cannot_write(path))?;
    let published = fs::rename(staged.path(), real).inspect_err(|_| {
        let _the_first_error_matters_more = fs::rename(old.path(), real);
    });
    published.at(cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

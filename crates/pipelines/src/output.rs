//! Output files and folders, which appear whole or not at all.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use splashdown_base::{Audience, context, versioned};
use splashdown_storage::staging::{Staged, StagedFile};

use crate::error::{At, Result};

/// Fails if a file is at `output`, or a folder that is not empty.
pub(crate) fn check_free(output: &Path) -> Result<()> {
    let is_empty_folder = output.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if is_empty_folder || output.symlink_metadata().is_err() {
        return Ok(());
    }
    Err(splashdown_base::Error::exists().in_file(output.display()).into())
}

/// Where a job writes: the output that was `given`, or else its `default`. Without `force`, the
/// first must be free, and the second gets a number if it is not, as in `samples-2.png`.
pub(crate) fn choose(given: Option<&Path>, default: &Path, force: bool) -> Result<PathBuf> {
    if force {
        return Ok(given.unwrap_or(default).into());
    }
    if let Some(given) = given {
        return check_free(given).map(|()| given.into());
    }
    let numbered = (2u64..).map(|number| {
        let mut name = default.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        default.with_file_name(name).with_added_extension(default.extension().unwrap_or_default())
    });
    let mut names = [default.to_owned()].into_iter().chain(numbered);
    Ok(names.find(|name| name.symlink_metadata().is_err()).expect("the numbers do not run out"))
}

/// Runs `write`, and gives its outputs no wider read permissions than `input` has.
pub fn made_from<T>(input: &Path, write: impl FnOnce() -> T) -> T {
    context::made_from(Audience::of_path(input), write)
}

/// Calls `fill` on a hidden file, which is renamed to `path` only on success. Unless `replace` is
/// set, `path` must be free both before the work and after it.
pub fn fill_file(
    path: &Path,
    replace: bool,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let mut staged = StagedFile::create(path, replace)?;
    let mut out = BufWriter::new(staged.file());
    fill(&mut out)?;
    out.flush().at(cannot_write(path))?;
    drop(out);
    staged.restrict(context::audience())?;
    Ok(staged.commit()?)
}

/// As [`fill_file`], for a `write` that does nothing else, so that any error is about the file.
pub fn write_file(
    path: &Path,
    replace: bool,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    fill_file(path, replace, |out| write(out).at(cannot_write(path)))
}

/// Reads a versioned JSON file that an earlier job wrote, or returns `None` if there is none.
pub(crate) fn read_record<T: DeserializeOwned>(path: &Path, version: u64) -> Result<Option<T>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        bytes => versioned::from_json(&bytes.at(path.display())?, version).at(path.display()),
    }
}

pub(crate) fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_file(path, true, |out| Ok(out.write_all(bytes.as_ref())?))
}

/// Calls `fill` on a hidden folder, which is renamed to `path` only on success. An existing folder
/// is replaced if `check_old` accepts it, both before the work and after it.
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

//! A file that appears whole or not at all.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use super::output::write_all_at;
use crate::{Error, Result};

/// A file that is written under a hidden name and takes its real one on [`StagedFile::commit`].
/// If it is dropped before that, it is removed.
#[derive(Debug)]
pub struct StagedFile {
    temporary: NamedTempFile,
    destination: PathBuf,
    replace: bool,
}

impl StagedFile {
    /// Starts a file for `destination`. Unless `replace` is set, nothing may be there yet.
    pub fn create(destination: &Path, replace: bool) -> Result<StagedFile> {
        let refuse = |cause| Err(Error::invalid(cause).in_file(destination.display()));
        match destination.symlink_metadata() {
            Ok(_) if destination.is_dir() => return refuse("it is a folder"),
            Ok(_) if !replace => return Err(Error::exists().in_file(destination.display())),
            Ok(old) if !old.is_file() && !old.is_symlink() => return refuse("it is not a file"),
            _ => {}
        }
        let folder = destination.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        let mut builder = tempfile::Builder::new();
        builder.prefix(".splashdown-").suffix(".tmp");
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let temporary = builder.tempfile_in(folder);
        let temporary = temporary.map_err(|error| Error::from(error).in_file(folder.display()))?;
        Ok(StagedFile { temporary, destination: destination.to_owned(), replace })
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Where the file lies until it is committed.
    pub fn path(&self) -> &Path {
        self.temporary.path()
    }

    /// Writes `bytes` at `offset`. Several threads may do so at once.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        write_all_at(self.file(), offset, bytes).map_err(|error| failed(error, &self.destination))
    }

    /// Gives the file its real name.
    pub fn commit(self) -> Result<()> {
        let StagedFile { temporary, destination, replace } = self;
        // The old file goes only once the new one is on the disk.
        if replace && destination.exists() {
            temporary.as_file().sync_all().map_err(|error| failed(error, &destination))?;
        }
        let moved = match replace {
            true => temporary.persist(&destination),
            false => temporary.persist_noclobber(&destination),
        };
        moved.map(drop).map_err(|error| failed(error.error, &destination))
    }
}

fn failed(error: io::Error, destination: &Path) -> Error {
    Error::from(error).in_file(destination.display())
}

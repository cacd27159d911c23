//! A file that appears whole or not at all.

use std::{fs::File, path::Path};

use splashdown_base::{Audience, Error, Result};

use super::file::{close, write_all_at};
use super::local::Staged;
use super::write_back::WriteBack;

/// A file that is written under a hidden name and takes its real one on [`StagedFile::commit`].
/// If it is dropped before that, it is removed.
#[derive(Debug)]
pub struct StagedFile {
    file: File,
    staged: Staged,
    write_back: WriteBack,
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
        let staged = Staged::file(destination, replace)?;
        let file = File::options().read(true).write(true).open(staged.path());
        Ok(StagedFile {
            file: file.map_err(|error| staged.failed(error))?,
            staged,
            write_back: WriteBack::default(),
        })
    }

    /// Keeps the file from all who are not in `audience`, from now on.
    pub fn restrict(&mut self, audience: Audience) -> Result<()> {
        self.staged.restrict(audience)
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Where the file lies until it is committed.
    pub fn path(&self) -> &Path {
        self.staged.path()
    }

    /// Writes `bytes` at `offset`. Several threads may do so at once.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        write_all_at(&self.file, offset, bytes).map_err(|error| self.staged.failed(error))?;
        self.write_back.wrote(&self.file, bytes.len());
        Ok(())
    }

    /// Waits until the file is on the disk, and gives it its real name.
    pub fn commit(self) -> Result<()> {
        close(self.file).map_err(|error| self.staged.failed(error))?;
        self.staged.commit()
    }
}

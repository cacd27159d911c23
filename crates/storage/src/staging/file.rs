//! One file of the output, written at any offsets from any threads.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use splashdown_base::parallel::{self, lock};
use splashdown_base::{Error, Result};

use super::journal::{Event, Journal, Piece};
use super::output::Output;
use super::small_writes::SmallWrites;
use super::uncached::Uncached;
use super::upload::Object;
use super::write_back::WriteBack;

/// The most in one write to a disk. Linux caches a longer one in pages of up to 2 MiB, and in a
/// virtual machine those are often memory that the host has taken back, which is slow to touch.
const WRITE_BYTES: u64 = 256 << 10;

/// Each byte must be written exactly once, with no gap, before [`OutputFile::finish`]. Only those
/// that an earlier run has [kept](super::Output::kept) may be left out.
pub struct OutputFile {
    place: Place,
    journal: FileJournal,
}

enum Place {
    Local(LocalFile, SmallWrites),
    Remote(Box<Object>),
}

struct LocalFile {
    file: File,
    path: PathBuf,
    /// The name to use in messages.
    shown: String,
    write_back: WriteBack,
    uncached: Option<Uncached>,
}

impl LocalFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let cached = |offset, bytes: &[u8]| self.write_to_cache(offset, bytes);
        let written = match &self.uncached {
            Some(uncached) => uncached.write_at(offset, bytes, cached),
            None => cached(offset, bytes),
        };
        written.map_err(|error| Error::from(error).in_file(&self.shown))
    }

    fn write_to_cache(&self, mut offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut rest = bytes;
        while !rest.is_empty() {
            // A page of the cache starts at a multiple of its size, so other cuts make many small ones.
            let length = rest.len().min((WRITE_BYTES - offset % WRITE_BYTES) as usize);
            write_all_at(&self.file, offset, &rest[..length])?;
            offset += length as u64;
            rest = &rest[length..];
        }
        self.write_back.wrote(&self.file, bytes.len());
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let cached = |offset, bytes: &[u8]| self.write_to_cache(offset, bytes);
        let written = self.uncached.as_ref().map_or(Ok(()), |uncached| uncached.finish(cached));
        written.and(close(self.file)).map_err(|error| Error::from(error).in_file(self.shown))
    }
}

/// The job's journal and a file's name in it, if the job can be resumed.
#[derive(Clone)]
pub(super) struct FileJournal(pub Option<(Arc<Journal>, String)>);

impl FileJournal {
    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    /// Notes the `event` for this file's name.
    pub fn note(&self, event: impl FnOnce(String) -> Event) {
        if let Some((journal, file)) = &self.0 {
            journal.note(&event(file.clone()));
        }
    }
}

impl OutputFile {
    /// The file `name` below `root`. If `root` has been removed, it is not made again.
    pub(super) fn local(
        root: &Path,
        name: &str,
        shown: String,
        journal: FileJournal,
    ) -> Result<OutputFile> {
        let path = if name.is_empty() { root.to_owned() } else { root.join(name) };
        // The file is never truncated. A worker that was given up for dead may still be writing the
        // same bytes as its replacement, which does no harm unless it first empties the file.
        let open = || File::options().write(true).create(true).truncate(false).open(&path);
        let file = open().or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                return Err(error);
            }
            for (end, _) in name.match_indices('/') {
                let folder = root.join(&name[..end]);
                fs::create_dir(&folder)
                    .or_else(|e| if folder.is_dir() { Ok(()) } else { Err(e) })?;
            }
            open()
        });
        match file {
            Ok(file) => {
                let file = LocalFile {
                    file,
                    path,
                    shown,
                    write_back: WriteBack::default(),
                    uncached: None,
                };
                Ok(OutputFile { place: Place::Local(file, SmallWrites::default()), journal })
            }
            Err(error) => Err(Error::from(error).in_file(shown)),
        }
    }

    pub(super) fn remote(object: Object, journal: FileJournal) -> OutputFile {
        OutputFile { place: Place::Remote(Box::new(object)), journal }
    }

    /// Lets a local file of at least `size` bytes bypass the system's cache.
    pub(super) fn set_size(&mut self, size: u64) {
        // What the journal names must be in the file if the job is killed.
        if let Place::Local(local, _) = &mut self.place
            && !self.journal.exists()
        {
            local.uncached = Uncached::open(&local.file, &local.path, size);
        }
    }

    /// As [`OutputFile::write_at`], for data that a resumed job need not make again.
    pub fn write_piece(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write_at(offset, bytes)?;
        let range = offset..offset + bytes.len() as u64;
        self.note_piece(|| Piece { range, crc: crc32fast::hash(bytes), key: None });
        Ok(())
    }

    /// Notes that a piece has been written. The closure is called only if the job can be resumed.
    pub fn note_piece(&self, piece: impl FnOnce() -> Piece) {
        if let Some((journal, file)) = &self.journal.0 {
            let piece = piece();
            let bytes = piece.range.end - piece.range.start;
            journal.note_data(&Event::Piece(file.clone(), piece), bytes);
        }
    }

    /// Writes `bytes` at `offset`. Several threads may do so at once.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match &self.place {
            // What the journal names must be in the file if the job is killed.
            Place::Local(local, _) if self.journal.exists() => local.write_at(offset, bytes),
            Place::Local(local, small) => {
                small.add(offset, bytes, |offset, bytes| local.write_at(offset, bytes))
            }
            Place::Remote(object) => object.write_at(offset as usize, bytes),
        }
    }

    /// Ends `files` of `output`, side by side if that takes requests.
    pub fn finish_all(files: Vec<OutputFile>, output: &Output) -> Result<()> {
        let threads = if output.is_remote() { output.root.threads() } else { 1 };
        let count = files.len();
        let files = Mutex::new(files.into_iter());
        parallel::for_each(count, threads, |(), _| {
            let next = lock(&files).next();
            next.map_or(Ok(()), OutputFile::finish)
        })
    }

    /// Ends the file, once all of it is written.
    pub fn finish(self) -> Result<()> {
        match self.place {
            Place::Local(local, small) => {
                small.finish(|offset, bytes| local.write_at(offset, bytes))?;
                local.finish()
            }
            Place::Remote(object) => object.finish(),
        }
    }
}

/// Closes `file` and reports any error, which dropping it would ignore. A network file system may
/// report a full disk only at this point.
#[cfg(unix)]
pub(super) fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is taken out of `file`, so nothing else uses or closes it.
    match unsafe { libc::close(std::os::fd::IntoRawFd::into_raw_fd(file)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(windows)]
pub(super) fn close(_: File) -> io::Result<()> {
    Ok(())
}

#[cfg(unix)]
pub fn write_all_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub fn write_all_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_write(file, &bytes[done..], offset + done as u64)?
        {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => done += count,
        }
    }
    Ok(())
}

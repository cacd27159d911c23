//! One file of the output, written at any offsets from any threads.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::Path,
    sync::{Arc, Mutex, OnceLock},
};

use super::claim::Gate;
use crate::backend::Upload;
use crate::error::{Error, Result};
use crate::location::Location;
use crate::parallel::lock;

/// S3 takes 10,000 parts of 5 MiB or more.
const MIN_PART_BYTES: u64 = 5 << 20;
const MAX_PARTS: u64 = 9_000;

/// Each byte must be written exactly once, with no gap, before [`OutputFile::finish`].
pub enum OutputFile {
    /// A file on a disk, with the name to use in messages.
    Local(File, String),
    /// An object in a bucket.
    Remote(Object),
}

impl OutputFile {
    /// The file `name` below `root`. If `root` has been removed, it is not made again.
    pub(super) fn local(root: &Path, name: &str, shown: String) -> Result<OutputFile> {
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
            Ok(file) => Ok(OutputFile::Local(file, shown)),
            Err(error) => Err(Error::from(error).in_file(shown)),
        }
    }

    pub(super) fn remote(location: Location, bytes: u64, gate: Option<Gate>) -> OutputFile {
        let part_bytes = bytes.div_ceil(MAX_PARTS).max(MIN_PART_BYTES) as usize;
        OutputFile::Remote(Object {
            location,
            gate: gate.map(Box::new),
            part_bytes,
            parts: Mutex::default(),
            upload: OnceLock::new(),
        })
    }

    /// Writes `bytes` at `offset`. Several threads may do so at once.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match self {
            OutputFile::Local(file, shown) => {
                write_all_at(file, offset, bytes).map_err(|error| Error::from(error).in_file(shown))
            }
            OutputFile::Remote(object) => object.write_at(offset as usize, bytes),
        }
    }

    /// Has the disk start on the `length` bytes at `offset`, so that a later sync has less to wait
    /// for. It is only a hint, and one that Linux alone takes.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn start_sync(&self, offset: u64, length: u64) {
        #[cfg(target_os = "linux")]
        if let OutputFile::Local(file, _) = self {
            let _only_a_hint = rustix::fs::fadvise(
                file,
                offset,
                length.try_into().ok(),
                rustix::fs::Advice::DontNeed,
            );
        }
    }

    /// Ends the file, once all of it is written.
    pub fn finish(self) -> Result<()> {
        match self {
            OutputFile::Local(file, shown) => {
                close(file).map_err(|error| Error::from(error).in_file(shown))
            }
            OutputFile::Remote(object) => object.finish(),
        }
    }
}

/// An object in a bucket. Each part is sent as soon as it is full.
pub struct Object {
    location: Location,
    /// Set if the object could take the place of another writer's.
    gate: Option<Box<Gate>>,
    part_bytes: usize,
    parts: Mutex<HashMap<usize, Arc<Mutex<Part>>>>,
    /// The upload begins only when a part is full, since a small object needs just one request.
    upload: OnceLock<Result<Box<dyn Upload>>>,
}

#[derive(Default)]
struct Part {
    bytes: Vec<u8>,
    filled: usize,
}

impl Object {
    fn write_at(&self, mut offset: usize, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (index, start) = (offset / self.part_bytes, offset % self.part_bytes);
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(self.part_bytes - start));
            offset += piece.len();

            let part = lock(&self.parts).entry(index).or_default().clone();
            let mut part = lock(&part);
            let (length, end) = (part.bytes.len(), start + piece.len());
            part.bytes.reserve_exact(self.part_bytes - length);
            part.bytes.resize(length.max(end), 0);
            part.bytes[start..end].copy_from_slice(piece);
            part.filled += piece.len();
            if part.filled == self.part_bytes {
                lock(&self.parts).remove(&index);
                let upload = self.upload.get_or_init(|| self.location.upload());
                upload
                    .as_ref()
                    .map_err(Error::clone)?
                    .put_part(index, std::mem::take(&mut part.bytes))?;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let mut open = std::mem::take(&mut *lock(&self.parts)).into_iter();
        let last = open.next().map(|(index, part)| (index, std::mem::take(&mut *lock(&part))));
        let has_gap = last.as_ref().is_some_and(|(_, part)| part.filled != part.bytes.len());
        assert!(!has_gap && open.next().is_none(), "every byte of a file is written");
        let pass = || self.gate.as_ref().map_or(Ok(()), |gate| gate.pass());
        let Some(upload) = self.upload.into_inner().transpose()? else {
            pass()?;
            return self.location.put(last.map(|(_, part)| part.bytes).unwrap_or_default());
        };
        if let Some((index, part)) = last {
            upload.put_part(index, part.bytes)?;
        }
        pass()?;
        upload.complete()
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

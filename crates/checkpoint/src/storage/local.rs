//! The local file system.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
    sync::Arc,
};

use super::{Backend, Entry, Place};
use crate::{Error, Result};

/// Small enough to stay in the cache while it is decoded.
const BUFFER_BYTES: u64 = 256 << 10;

struct Local;

pub(super) fn place(path: &str) -> Place {
    Place { backend: Arc::new(Local), path: path.into() }
}

impl Backend for Local {
    fn open(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        // Asked first, because opening a named pipe would wait for ever.
        let size = self.size(path)?;
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(range.start.min(size)))?;
        let length = range.end.min(size).saturating_sub(range.start);
        Ok(Box::new(BufReader::with_capacity(length.min(BUFFER_BYTES) as usize, file.take(length))))
    }

    fn size(&self, path: &str) -> Result<u64> {
        match fs::metadata(path)? {
            file if file.is_file() => Ok(file.len()),
            folder if folder.is_dir() => Err(io::Error::from(io::ErrorKind::NotFound).into()),
            _ => Err(Error::invalid("it is a pipe or a device, not a file")),
        }
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            let name = entry.file_name().to_string_lossy().into();
            entries.push(Entry { name, is_folder, size: None, sha256: None });
        }
        Ok(Some(entries))
    }

    fn split(&self, path: &str) -> Option<(String, String)> {
        let resolved;
        let mut path = Path::new(path);
        if path.file_name().is_none() {
            resolved = path.canonicalize().ok()?;
            path = &resolved;
        }
        let parent = Some(path.parent()?.to_str()?).filter(|parent| !parent.is_empty());
        Some((parent.unwrap_or(".").to_owned(), path.file_name()?.to_str()?.to_owned()))
    }

    fn display(&self, path: &str) -> String {
        path.to_owned()
    }

    fn is_remote(&self) -> bool {
        false
    }
}

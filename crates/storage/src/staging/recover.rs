//! Finding out how much of what a killed job's journal names is really there.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Mutex,
};

use sha2::{Digest, Sha256};
use splashdown_base::parallel::{self, lock};
use splashdown_base::{Result, optional};

use super::journal::{Event, Journal, Past, PastFile, PastUpload, Piece};
use super::upload::PROBED_PART;
use crate::location::Location;

/// Where the journal for a destination in a bucket lies.
pub(super) fn journal_of(root: &Location) -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join(format!("splashdown/jobs/{:x}", Sha256::digest(root.to_string()))))
}

fn file_in(root: &Location, name: &str) -> Result<Location> {
    if name.is_empty() { Ok(root.clone()) } else { root.join_untrusted(name) }
}

fn check_each(
    past: &mut Past,
    threads: usize,
    check: impl Fn(&str, &mut PastFile) -> Result<()> + Sync,
) -> Result<()> {
    let files: Vec<_> = past.files.iter_mut().map(Mutex::new).collect();
    parallel::for_each(files.len(), threads, |(), index| {
        let (name, file) = &mut *lock(&files[index]);
        check(name, file)
    })
}

/// Keeps of the local output `root` the pieces that match their checksums, and deletes other files.
pub(super) fn on_disk(root: &Location, past: &mut Past) -> Result<()> {
    check_each(past, root.threads(), |name, past| {
        let path = file_in(root, name)?.path;
        let file = File::options().read(true).write(true).open(&*path);
        past.keep(|piece| {
            splashdown_base::context::check().is_ok()
                && file.as_ref().is_ok_and(|file| matches(file, piece).unwrap_or(false))
        });
        splashdown_base::context::check()?;
        // Nothing is added to a file of values, so what follows the last of them is waste.
        match (file, past.pieces.last()) {
            (Ok(file), Some(last)) if last.key.is_some() => Ok(file.set_len(last.range.end)?),
            _ => Ok(()),
        }
    })?;
    past.files.retain(|_, file| !file.pieces.is_empty());
    if Path::new(&*root.path).is_dir() {
        for name in root.files_below()?.iter().filter(|name| !past.files.contains_key(*name)) {
            fs::remove_file(&*root.join(name).path)?;
        }
    }
    Ok(())
}

fn matches(mut file: &File, piece: &Piece) -> io::Result<bool> {
    let (mut left, mut hasher) = (piece.range.end - piece.range.start, crc32fast::Hasher::new());
    let mut buffer = vec![0; left.min(256 << 10) as usize];
    file.seek(SeekFrom::Start(piece.range.start))?;
    while left > 0 {
        let part = &mut buffer[..left.min(256 << 10) as usize];
        file.read_exact(part)?;
        hasher.update(part);
        left -= part.len() as u64;
    }
    Ok(hasher.finalize() == piece.crc)
}

/// Keeps of the output `root` in a bucket the pieces that lie in whole objects, or in parts of
/// uploads that are still open. Returns the names of the objects that are of no use.
pub(super) fn in_bucket(
    root: &Location,
    past: &mut Past,
    journal: &Journal,
) -> Result<Vec<String>> {
    check_each(past, root.threads(), |name, file| {
        let object = file_in(root, name)?.reopened();
        if file.whole.is_some() && optional(object.size())? == file.whole {
            let size = file.whole.unwrap_or(0);
            file.upload = None;
            file.keep(|piece| piece.range.end <= size);
            return Ok(());
        }
        file.whole = None;
        let Some(mut upload) = file.upload.take() else {
            file.pieces.clear();
            return Ok(());
        };
        // A file of values cannot be filled in, so it ends before the first part that it lacks.
        let has_values = file.pieces.iter().any(|piece| piece.key.is_some());
        if has_values {
            upload.parts.split_off(&(0..).find(|it| !upload.parts.contains_key(it)).unwrap_or(0));
        }
        let part = |offset: u64| (offset / upload.part_bytes) as usize;
        file.keep(|Piece { range, .. }| {
            (part(range.start)..=part(range.end - 1)).all(|it| upload.parts.contains_key(&it))
        });
        if file.pieces.is_empty() {
            return abort(&object, &upload);
        }
        // A bucket's lifecycle rule may have ended the upload. Sending a part is the way to ask.
        let probe = object.write(|it| it.put_part(&object.path, &upload.id, PROBED_PART, vec![0]));
        if optional(probe)?.is_none() {
            file.pieces.clear();
        } else if has_values {
            let (sizes, receipts): (Vec<u64>, _) = upload.parts.into_values().unzip();
            file.whole = Some(sizes.iter().sum());
            journal.note(&Event::Whole(name.into(), sizes.iter().sum()));
            object.write(|it| it.complete_upload(&object.path, &upload.id, receipts))?;
        } else {
            file.upload = Some(upload);
        }
        Ok(())
    })?;
    let useless = past.files.extract_if(|_, file| file.pieces.is_empty());
    Ok(useless.filter(|(_, file)| file.whole.is_some()).map(|(name, _)| name).collect())
}

fn abort(object: &Location, upload: &PastUpload) -> Result<()> {
    optional(object.write(|bucket| bucket.abort_upload(&object.path, &upload.id))).map(drop)
}

/// Ends the uploads that `past` has left open, whose parts would otherwise be paid for.
pub(super) fn abort_uploads(root: &Location, past: &mut Past) {
    let _best_effort = check_each(past, root.threads(), |name, file| {
        file.upload.iter().try_for_each(|upload| abort(&file_in(root, name)?, upload))
    });
}

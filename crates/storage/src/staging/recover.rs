//! Finding out how much of what a killed job's journal names is really there.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Mutex,
};

use splashdown_base::parallel::{self, lock};
use splashdown_base::{Result, context, fingerprint::Fingerprint, optional};

use super::journal::{Event, FileState, Journal, JournalState, Piece, UploadState};
use super::upload::{PROBED_PART, complete};
use crate::location::Location;

/// Where the journal for `root` lies, if that is in a bucket. Two servers can each have a bucket of
/// the same name.
pub(super) fn journal_of(root: &Location) -> Option<PathBuf> {
    let endpoint = root.backend.writable()?.endpoint().ok()?;
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    let name = Fingerprint::default().add(&(endpoint, root.to_string())).finish();
    Some(cache.join("splashdown/jobs").join(name))
}

fn file_in(root: &Location, name: &str) -> Result<Location> {
    if name.is_empty() { Ok(root.clone()) } else { root.join_untrusted(name) }
}

fn check_each(
    past: &mut JournalState,
    threads: usize,
    check: impl Fn(&str, &mut FileState) -> Result<()> + Sync,
) -> Result<()> {
    let files: Vec<_> = past.files.iter_mut().map(Mutex::new).collect();
    parallel::for_each(files.len(), threads, |(), index| {
        let (name, file) = &mut *lock(&files[index]);
        check(name, file)
    })
}

/// Keeps of the local output `root` the pieces that match their checksums, and deletes other files.
pub(super) fn on_disk(root: &Location, past: &mut JournalState) -> Result<()> {
    check_each(past, root.threads(), |name, past| {
        let path = file_in(root, name)?.path;
        let file = File::options().read(true).write(true).open(&*path);
        past.keep(|piece| {
            context::check().is_ok()
                && file.as_ref().is_ok_and(|file| matches(file, piece).unwrap_or(false))
        });
        context::check()?;
        // A resumed job adds nothing to a file of keyed pieces, so it ends with the last one.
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
    let mut left = piece.range.end - piece.range.start;
    let mut hasher = crc32fast::Hasher::new();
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
    past: &mut JournalState,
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
        // The gaps in a file of keyed pieces cannot be filled, so it ends before the first one.
        let is_append_only = file.pieces.iter().any(|piece| piece.key.is_some());
        if is_append_only {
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
        } else if is_append_only {
            let size = upload.parts.values().map(|(size, _)| size).sum();
            file.whole = Some(size);
            journal.note(&Event::Whole(name.into(), size));
            complete(&object, &upload.id, upload.parts, None)?;
        } else {
            file.upload = Some(upload);
        }
        Ok(())
    })?;
    let useless = past.files.extract_if(|_, file| file.pieces.is_empty());
    Ok(useless.filter(|(_, file)| file.whole.is_some()).map(|(name, _)| name).collect())
}

fn abort(object: &Location, upload: &UploadState) -> Result<()> {
    optional(object.write(|bucket| bucket.abort_upload(&object.path, &upload.id))).map(drop)
}

/// Ends the uploads that `past` has left open, whose parts would otherwise be paid for.
pub(super) fn abort_uploads(root: &Location, past: &mut JournalState) {
    // An upload that cannot be ended must not stop the job, or hide its own error.
    let _ = check_each(past, root.threads(), |name, file| {
        file.upload.iter().try_for_each(|upload| abort(&file_in(root, name)?, upload))
    });
}

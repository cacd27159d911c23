//! Local copies of files on the Hub, in the cache that Hugging Face's own tools keep.
//!
//! A repository's folder there holds `blobs/DIGEST`, links to those at `snapshots/COMMIT/PATH`, and
//! `refs/REVISION`, which names a commit. We add `.splashdown/`, with a receipt for each finished
//! download, because a snapshot does not say whether it has all files of a model.

use std::{
    fs,
    io::{self, Write},
    path::{Component, Path, PathBuf},
    sync::Arc,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use sha2::{Digest, Sha256};
use splashdown_base::{Error, ErrorKind, Result, context, parallel};

use crate::backend::Entry;
use crate::backend::remote::environment::{hub_home, is_on, variable};
use crate::backend::remote::hub::{COMMIT_DIGITS, Hub, is_hex};
use crate::backend::remote::{Failure, Remote, retry};
use crate::location::{Blob, Location, ReadAhead, Wanted};
use crate::staging::StagedFile;

const SHA256_DIGITS: usize = 64;

/// A location on the Hub, and its repository's folder in the cache.
pub struct CachedRepository {
    /// All that is read through it is of one commit.
    pub location: Location,
    hub: Arc<Hub>,
    folder: PathBuf,
    selection: String,
}

impl CachedRepository {
    /// `location` is what follows `hf://`. `selection` tells apart downloads of different parts.
    pub fn open(location: &str, selection: &str) -> Result<CachedRepository> {
        let (hub, path) = Hub::parse(location)?;
        let is_plain = |part| matches!(part, Component::Normal(_));
        if !Path::new(&hub.revision).components().all(is_plain) {
            return Err(Error::invalid(format!("{:?} is no revision", hub.revision)));
        }
        let named = ["SPLASHDOWN_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"];
        let cache = named.into_iter().find_map(variable).map(PathBuf::from);
        let cache = cache.or_else(|| Some(hub_home()?.join("hub")));
        let cache = cache.ok_or_else(|| Error::invalid("there is no home; set HF_HOME"))?;
        let folder = cache.join(format!("{}--{}", hub.kind, hub.repository.replace('/', "--")));
        let hub = Arc::new(hub);
        let location =
            Location { backend: Remote::new(hub.clone()), path: path.trim_matches('/').into() };
        Ok(CachedRepository { location, hub, folder, selection: selection.into() })
    }

    /// The copy that an earlier download made, if all of it is still there. It makes no request.
    pub fn complete_copy(&self) -> Option<PathBuf> {
        let named = fs::read_to_string(self.reference());
        self.copy_at(named.as_deref().map_or(&*self.hub.revision, str::trim))
    }

    /// As [`CachedRepository::complete_copy`], unless the Hub says that the revision has moved on.
    /// If the Hub does not say, the copy serves, as it does for Hugging Face's own tools.
    pub fn current_copy(&self) -> Result<Option<PathBuf>> {
        let Some(copy) = self.complete_copy() else { return Ok(None) };
        if is_on("HF_HUB_OFFLINE") {
            return Ok(Some(copy));
        }
        match self.hub.commit().map_err(Failure::into_error) {
            Ok(commit) => Ok(self.copy_at(commit).filter(|current| *current == copy)),
            Err(error)
                if [ErrorKind::Interrupted, ErrorKind::NoSuchKey].contains(&error.kind()) =>
            {
                Err(error.in_file(&self.location))
            }
            Err(error) => {
                let (location, cause) = (&self.location, error.cause());
                context::status(format_args!("{location}: {cause}; using the copy in the cache"));
                Ok(Some(copy))
            }
        }
    }

    fn copy_at(&self, commit: &str) -> Option<PathBuf> {
        (is_hex(commit, COMMIT_DIGITS) && has_all(&self.receipt(commit), &self.snapshot(commit)))
            .then(|| self.copy_of(&self.location, commit))
    }

    /// Downloads those of `files` that the cache lacks, and returns the copy of the location.
    pub fn fetch(&self, files: &[(Location, Entry)]) -> Result<PathBuf> {
        let commit = retry(&*self.hub, || self.hub.commit())?;
        let content = |(file, entry): &(Location, Entry)| match blob_name(entry) {
            Some(name) => self.folder.join("blobs").join(name),
            None => self.copy_of(file, commit),
        };
        let mut unlinked: Vec<_> = files.iter().collect();
        unlinked.retain(|(file, entry)| !is_whole(&self.copy_of(file, commit), entry));
        let mut lacking = unlinked.clone();
        lacking.retain(|file| !is_whole(&content(file), &file.1));
        lacking.sort_by_key(|file| content(file));
        lacking.dedup_by_key(|file| content(file));

        let total = lacking.iter().filter_map(|(_, entry)| entry.size).sum();
        let done = AtomicU64::new(0);
        let progress = context::start("downloading", splashdown_base::Unit::Bytes);
        let advance = |bytes| progress.set(done.fetch_add(bytes, Relaxed) + bytes, total);
        let whole = |(file, _): &&(Location, Entry)| {
            Ok(Wanted::all_of(Blob::Part(file.clone(), 0..file.size()?)))
        };
        let ahead = ReadAhead::new(
            lacking.iter().map(whole).collect::<Result<_>>()?,
            context::memory().data_bytes(),
        );
        parallel::for_each(lacking.len(), parallel::cores().min(4), |(), index| {
            let (file, entry) = lacking[index];
            download(file, &ahead.take(index), entry, &content(lacking[index]), &advance)
        })?;
        for (file, entry) in unlinked {
            let Some(name) = blob_name(entry) else { continue };
            let up = "../".repeat(2 + file.path.matches('/').count());
            let copy = self.copy_of(file, commit);
            link(&format!("{up}blobs/{name}"), &copy).map_err(|error| failed(error, &copy))?;
        }
        let names: String = files.iter().map(|(file, _)| format!("{}\n", file.path)).collect();
        write_text(&self.receipt(commit), &names)?;
        if commit != self.hub.revision {
            write_text(&self.reference(), commit)?;
        }
        Ok(self.copy_of(&self.location, commit))
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(&self.hub.revision)
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn copy_of(&self, location: &Location, commit: &str) -> PathBuf {
        let mut path = self.snapshot(commit);
        path.extend(location.path.split('/').filter(|part| !part.is_empty()));
        path
    }

    fn receipt(&self, commit: &str) -> PathBuf {
        let request =
            Sha256::digest(format!("{commit}\n{}\n{}", self.location.path, self.selection));
        self.folder.join(format!(".splashdown/{request:x}"))
    }
}

fn has_all(receipt: &Path, folder: &Path) -> bool {
    let listed = fs::read_to_string(receipt);
    listed.is_ok_and(|files| files.lines().all(|file| folder.join(file).is_file()))
}

fn is_whole(path: &Path, entry: &Entry) -> bool {
    fs::metadata(path).is_ok_and(|file| Some(file.len()) == entry.size)
}

/// A file without a blob lies in the snapshot itself. That is so where links need privileges, and
/// where the Hub hides the digest behind asterisks, as it does in a gated repository.
fn blob_name(entry: &Entry) -> Option<&str> {
    let is_digest = |name: &&str| is_hex(name, SHA256_DIGITS) || is_hex(name, COMMIT_DIGITS);
    entry.digest.as_deref().filter(|name| cfg!(unix) && is_digest(name))
}

fn link(target: &str, path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().expect("it lies in the cache"))?;
    if fs::read_link(path).is_ok_and(|found| found == Path::new(target)) {
        return Ok(());
    }
    // Usually there is no such file.
    let _ = fs::remove_file(path);
    #[cfg(unix)]
    match std::os::unix::fs::symlink(target, path) {
        // Another process that fetches the same model has just made it.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        made => made?,
    }
    Ok(())
}

fn stage(path: &Path, replace: bool) -> Result<StagedFile> {
    let folder = path.parent().expect("it lies in the cache");
    fs::create_dir_all(folder).map_err(|error| failed(error, folder))?;
    StagedFile::create(path, replace)
}

/// Losing a race is no failure here, as the winner has written the same.
fn unless_overtaken(written: Result<()>) -> Result<()> {
    written.or_else(|error| if error.kind() == ErrorKind::Exists { Ok(()) } else { Err(error) })
}

fn write_text(path: &Path, text: &str) -> Result<()> {
    let staged = stage(path, true)?;
    staged.write_at(0, text.as_bytes())?;
    unless_overtaken(staged.commit())
}

fn download(
    file: &Location,
    blob: &Blob,
    entry: &Entry,
    path: &Path,
    advance: &dyn Fn(u64),
) -> Result<()> {
    // A whole copy that has appeared meanwhile stays, as another process may be reading it.
    let is_broken = path.symlink_metadata().is_ok() && !is_whole(path, entry);
    let staged = match stage(path, is_broken) {
        Ok(staged) => staged,
        Err(error) => return unless_overtaken(Err(error)),
    };
    let (mut stream, mut hasher) = (blob.open()?, Sha256::new());
    loop {
        let bytes = stream.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            break;
        }
        hasher.update(bytes);
        staged.file().write_all(bytes).map_err(|error| failed(error, path))?;
        stream.consume(count);
        advance(count as u64);
        context::check()?;
    }
    let sha256 = entry.digest.as_deref().filter(|digest| is_hex(digest, SHA256_DIGITS));
    if sha256.is_some_and(|digest| digest != format!("{:x}", hasher.finalize())) {
        return Err(Error::damaged("the download does not match the Hub's SHA-256").in_file(file));
    }
    unless_overtaken(staged.commit())
}

fn failed(error: io::Error, path: &Path) -> Error {
    Error::from(error).in_file(path.display())
}

//! A local copy of a model on the Hugging Face Hub, for those who will read all of it often.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use sha2::{Digest, Sha256};

use crate::filenames::INDEX_SUFFIX;
use crate::storage::{Blob, Entry, Folder, Place};
use crate::write::staged::StagedFile;
use crate::{Checkpoint, Error, OpenOptions, Result, parallel};

/// Changes if the cache's layout ever does.
const LAYOUT: &str = "hub-v1";
/// Settings are smaller than this, and tokenizers are larger.
const SETTINGS_BYTES: u64 = 1 << 20;

/// The user's folder for caches.
pub(crate) fn user_cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")))
}

/// Downloads what `options` select of the checkpoint at an `hf://` location, with the settings
/// files beside it, and returns the path to open instead, with the same options.
///
/// Any other location is returned as it is. A second call makes no request at all, so name a
/// revision, or delete the copy, to get a newer one. The cache is `$SPLASHDOWN_CACHE`, by default
/// `~/.cache/splashdown`. `progress` gets the bytes done and their total, and may return `false`
/// to stop.
pub fn download(
    location: &str,
    options: &OpenOptions,
    progress: &(dyn Fn(u64, u64) -> bool + Sync),
) -> Result<String> {
    if !location.starts_with("hf://") {
        return Ok(location.to_owned());
    }
    let cache = env::var_os("SPLASHDOWN_CACHE").map(PathBuf::from);
    let cache = cache.or_else(|| Some(user_cache()?.join("splashdown")));
    let cache = cache.ok_or_else(|| Error::invalid("there is no home; set SPLASHDOWN_CACHE"))?;
    let local = |place: &Place| cache.join(LAYOUT).join(&place.to_string()["hf://".len()..]);

    let place = Place::parse(location)?;
    let request = Sha256::digest(format!("{place}\n{:?}\n{:?}", options.step, options.item));
    let receipt = cache.join(LAYOUT).join(".complete").join(format!("{request:x}"));
    let listed = fs::read_to_string(&receipt);
    if !listed.is_ok_and(|files| files.lines().all(|file| cache.join(file).is_file())) {
        let mut files = needed_files(&Checkpoint::open_with(location, options)?)?;
        let names = files
            .iter()
            .map(|(file, _)| format!("{LAYOUT}/{}\n", &file.to_string()["hf://".len()..]));
        let names: String = names.collect();
        files.retain(|(file, entry)| fs::metadata(local(file)).ok().map(|m| m.len()) != entry.size);
        let total = files.iter().filter_map(|(_, entry)| entry.size).sum();
        let done = AtomicU64::new(0);
        let advance = |bytes| progress(done.fetch_add(bytes, Relaxed) + bytes, total);
        parallel::for_each(files.len(), place.threads(), |(), index| {
            let (file, entry) = &files[index];
            copy(file, entry.sha256.as_deref(), &local(file), &advance)
        })?;
        let staged = stage(&receipt)?;
        staged.file().write_all(names.as_bytes())?;
        staged.commit()?;
    }
    let path = local(&place).into_os_string().into_string();
    path.map_err(|_| Error::invalid("the cache's path is not UTF-8; set SPLASHDOWN_CACHE"))
}

/// The files that hold the leaves, and the small ones that describe them.
fn needed_files(checkpoint: &Checkpoint) -> Result<Vec<(Place, Entry)>> {
    let origin = checkpoint.origin();
    // Each folder, and whether all that lies in and below it is needed.
    let mut folders: Vec<_> = origin.orbax_trees.iter().map(|tree| (tree.clone(), true)).collect();
    let others =
        origin.folders.iter().cloned().chain(origin.files.iter().filter_map(Place::parent));
    for folder in others {
        if !folders.iter().any(|(known, _)| *known == folder) {
            folders.push((folder, false));
        }
    }
    let mut files = Vec::new();
    while let Some((place, whole)) = folders.pop() {
        for entry in Folder::open(&place)?.entries() {
            let (inner, name) = (place.join(&entry.name), &entry.name);
            let is_settings = entry.size < Some(SETTINGS_BYTES)
                && (name.starts_with('_')
                    || [".json", ".toml", ".txt"].iter().any(|end| name.ends_with(end)))
                && !name.ends_with(INDEX_SUFFIX);
            if entry.is_folder && (whole || name == "scheduler") {
                folders.push((inner, whole));
            } else if !entry.is_folder && (whole || is_settings || origin.files.contains(&inner)) {
                files.push((inner, entry.clone()));
            }
        }
    }
    Ok(files)
}

fn stage(destination: &Path) -> Result<StagedFile> {
    let folder = destination.parent().expect("it lies in the cache");
    fs::create_dir_all(folder).map_err(|error| Error::from(error).in_file(folder.display()))?;
    StagedFile::create(destination, true)
}

fn copy(
    file: &Place,
    sha256: Option<&str>,
    destination: &Path,
    advance: &dyn Fn(u64) -> bool,
) -> Result<()> {
    let (staged, mut hasher) = (stage(destination)?, Sha256::new());
    let blob = Blob::Part(file.clone(), 0..file.size()?);
    let mut stream = blob.open()?;
    loop {
        let bytes = stream.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            break;
        }
        hasher.update(bytes);
        let written = staged.file().write_all(bytes);
        written.map_err(|error| Error::from(error).in_file(destination.display()))?;
        stream.consume(count);
        if !advance(count as u64) {
            return Err(Error::interrupted());
        }
    }
    // The Hub hides the digests of a gated repository's files behind asterisks.
    let sha256 = sha256.filter(|digest| !digest.contains('*'));
    if sha256.is_some_and(|digest| digest != format!("{:x}", hasher.finalize())) {
        return Err(Error::damaged("the download does not match the Hub's SHA-256").in_file(file));
    }
    staged.commit()
}

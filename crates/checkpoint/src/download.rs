//! Downloads a model from the Hugging Face Hub, so that repeated reads are local.

use crate::{OpenOptions, Result};

/// Downloads what `options` select of the checkpoint at an `hf://` location, with the settings
/// files beside it, and returns the path to open instead, with the same options.
///
/// Any other location is returned as it is. The copy lies in the cache of Hugging Face's own tools,
/// or in `$SPLASHDOWN_CACHE`, and what they have fetched is not fetched again. A second call only
/// asks whether the revision has moved on, and uses the copy if the Hub does not answer.
pub fn download(location: &str, options: &OpenOptions) -> Result<String> {
    #[cfg(feature = "remote")]
    if let Some(location) = location.strip_prefix("hf://") {
        return hub::download(location, options);
    }
    #[cfg(not(feature = "remote"))]
    let _unused = options;
    Ok(location.to_owned())
}

/// Whether [`download`] would find all of an `hf://` location in the cache. It makes no request.
pub fn is_downloaded(location: &str, options: &OpenOptions) -> bool {
    #[cfg(feature = "remote")]
    if let Some(location) = location.strip_prefix("hf://") {
        return hub::cache(location, options).is_ok_and(|cache| cache.complete_copy().is_some());
    }
    let _unused = (location, options);
    false
}

#[cfg(feature = "remote")]
mod hub {
    use crate::Checkpoint;
    use splashdown_base::{Error, Result, fingerprint::Fingerprint};
    use splashdown_formats::OpenOptions;
    use splashdown_formats::names::INDEX_SUFFIX;
    use splashdown_storage::hub_cache::CachedRepository;
    use splashdown_storage::{Entry, Folder, Location};

    /// Settings are smaller than this, and tokenizers are larger.
    const SETTINGS_BYTES: u64 = 1 << 20;

    pub fn cache(location: &str, options: &OpenOptions) -> Result<CachedRepository> {
        let selection = Fingerprint::default().add(&(options.step, &options.item)).finish();
        CachedRepository::open(location, &selection)
    }

    pub fn download(location: &str, options: &OpenOptions) -> Result<String> {
        let cache = cache(location, options)?;
        let path = match cache.current_copy()? {
            Some(path) => path,
            None => cache
                .fetch(&needed_files(&Checkpoint::open_strictly(&cache.location, options)?)?)?,
        };
        let path = path.into_os_string().into_string();
        path.map_err(|_| Error::invalid("the cache's path is not UTF-8; set SPLASHDOWN_CACHE"))
    }

    /// The files that hold the leaves, and the small ones that describe them.
    fn needed_files(checkpoint: &Checkpoint) -> Result<Vec<(Location, Entry)>> {
        let origin = checkpoint.origin();
        // Each folder, and whether all that lies in and below it is needed.
        let mut folders: Vec<_> =
            origin.orbax_trees.iter().map(|tree| (tree.clone(), true)).collect();
        let others =
            origin.folders.iter().cloned().chain(origin.files.iter().filter_map(Location::parent));
        for folder in others.chain(checkpoint.folders_above()?) {
            if !folders.iter().any(|(known, _)| *known == folder) {
                folders.push((folder, false));
            }
        }
        // Folders inside an archive are skipped, since the archive is downloaded whole.
        let opened = origin.folders.first().or(origin.files.first());
        folders.retain(|(folder, _)| opened.is_none_or(|opened| folder.shares_opening(opened)));
        let mut files = Vec::new();
        while let Some((location, whole)) = folders.pop() {
            for entry in Folder::open(&location)?.entries() {
                let (inner, name) = (location.join(&entry.name), &entry.name);
                let is_settings = entry.size < Some(SETTINGS_BYTES)
                    && (name.starts_with('_')
                        || [".json", ".toml", ".txt"].iter().any(|end| name.ends_with(end)))
                    && !name.ends_with(INDEX_SUFFIX);
                if entry.is_folder && (whole || name == "scheduler") {
                    folders.push((inner, whole));
                } else if !entry.is_folder
                    && (whole || is_settings || origin.files.contains(&inner))
                {
                    files.push((inner, entry.clone()));
                }
            }
        }
        Ok(files)
    }
}

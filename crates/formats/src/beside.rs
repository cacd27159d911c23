//! The files that lie beside a checkpoint's weights, such as a tokenizer.

use serde::Serialize;
use splashdown_array::limits;
use splashdown_base::model_files::{
    CONFIG_FILE, goes_with_weights, modules_named_in, names_credential,
};
use splashdown_base::{Error, Result, parallel, text};
use splashdown_storage::{Folder, Location};

use crate::context::extras::{ASSETS, Extras};
use crate::names::{COMMIT_MARK, MSGPACK, ORBAX_MARK, V2_FILE, V3_FILE, indexed_by};
use crate::registry::{FORMATS, Row, ending};

/// These names are probed on a web server, which cannot list a folder.
const USUAL_FILES: &[&str] = &[
    CONFIG_FILE,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "chat_template.jinja",
    "vocab.json",
    "merges.txt",
];

/// The files that lie beside the weights in a folder, by their paths in it.
#[derive(Default)]
pub struct FilesBeside {
    /// Those that go with the weights, such as the tokenizer and the assets.
    pub known: Vec<(String, Location)>,
    /// The others, apart from hidden files and from weights in any format.
    pub unknown: Vec<String>,
}

/// Sorts the files in `folder`, and in those of its folders that are a part of the model.
pub fn files_beside(folder: &Folder) -> Result<FilesBeside> {
    let is_beside = |name: &&str| !holds_weights(name) || goes_with_weights(name);
    let mut names: Vec<&str> = folder.files().filter(is_beside).collect();
    if !folder.is_listed() {
        let found =
            parallel::map(USUAL_FILES, folder.location.threads(), |name| folder.has_file(name));
        for (name, is_there) in USUAL_FILES.iter().zip(found) {
            names.extend(is_there?.then_some(name));
        }
    }
    let mut files = FilesBeside::default();
    for name in names {
        files.add(name.into(), folder.location.join(name), goes_with_weights(name));
    }
    files.add_modules(folder)?;
    for name in folder.folders().filter(|name| is_part_of_model(folder, name)) {
        for (path, file) in files_below(&folder.location, name)? {
            let name = file.name();
            let is_known =
                goes_with_weights(&name) || name.ends_with(".jinja") || holds_weights(&name);
            files.add(path, file, is_known);
        }
    }
    if folder.has_folder(ASSETS) {
        let assets = files_below(&folder.location, ASSETS)?;
        // Without OCDBT, a leaf called `assets` is stored in this folder, and is no asset.
        let is_array =
            |(name, _): &(String, Location)| name.ends_with(V2_FILE) || name.ends_with(V3_FILE);
        if !assets.iter().any(is_array) {
            for (path, file) in assets {
                let is_asset = !path.contains("/.") && !names_credential(&file.name());
                files.add(path, file, is_asset);
            }
        }
    }
    Ok(files)
}

/// Whether the subfolder `name` holds further chat templates, or a module of sentence-transformers,
/// such as `1_Pooling`.
fn is_part_of_model(folder: &Folder, name: &str) -> bool {
    let is_numbered = name.split_once('_').is_some_and(|(number, _)| number.parse::<u8>().is_ok());
    name == "additional_chat_templates"
        || (is_numbered && folder.files().any(|file| file == "modules.json"))
}

impl FilesBeside {
    /// Adds the Python files that the configurations name, and all that the model's code imports.
    fn add_modules(&mut self, folder: &Folder) -> Result<()> {
        /// No configuration and no module that a person wrote is longer.
        const SOURCE_BYTES: u64 = 16 << 20;
        let mut next = 0;
        while next < self.known.len() && self.unknown.iter().any(|name| name.ends_with(".py")) {
            let (name, file) = &self.known[next];
            next += 1;
            if !name.ends_with(".py") && !name.ends_with(CONFIG_FILE) {
                continue;
            }
            let bytes = file.head(SOURCE_BYTES)?;
            // Listing the files must not fail for a damaged one, which `verify` is to report.
            let Ok(source) = text::decode(&bytes) else { continue };
            for module in modules_named_in(&source).map(|module| format!("{module}.py")) {
                for name in self.unknown.extract_if(.., |name| *name == module) {
                    self.known.push((name, folder.location.join(&module)));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, path: String, file: Location, is_known: bool) {
        if is_known {
            self.known.push((path, file));
        } else if !path.starts_with('.') {
            self.unknown.push(path);
        }
    }
}

/// Whether `name` is a file of this checkpoint, or of the same weights in another format.
fn holds_weights(name: &str) -> bool {
    let has_ending =
        |row: &Row| row.endings.iter().chain(row.shared_endings).any(|it| *it == ending(name));
    [COMMIT_MARK, V3_FILE, MSGPACK, ORBAX_MARK].contains(&name)
        || name.starts_with('_')
        || name.starts_with("manifest.")
        || indexed_by(name).is_some()
        || FORMATS.iter().any(has_ending)
}

/// All files in the folder `path` of `root`, by their paths in `root`.
pub fn files_below(root: &Location, path: &str) -> Result<Vec<(String, Location)>> {
    // Links can make a folder hold itself.
    limits::check_depth(path.matches('/').count())?;
    let mut files = Vec::new();
    for entry in Folder::open(&root.join(path))?.entries() {
        let path = format!("{path}/{}", entry.name);
        if entry.is_folder {
            files.extend(files_below(root, &path)?);
        } else {
            files.push((path.clone(), root.join(&path)));
        }
    }
    Ok(files)
}

impl Extras {
    /// Serializes the metadata as JSON, with the paths of the accompanying files under `files`.
    pub fn to_json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct Described<'a> {
            #[serde(flatten)]
            extras: &'a Extras,
            files: Vec<String>,
        }
        let mut files = Vec::new();
        let trees = self.trees.iter().map(|(item, folder)| (item.as_str(), folder));
        for (item, folder) in self.step.iter().map(|step| ("", step)).chain(trees) {
            let slash = if item.is_empty() { "" } else { "/" };
            files.extend(
                files_beside(folder)?.known.iter().map(|(name, _)| format!("{item}{slash}{name}")),
            );
        }
        serde_json::to_string(&Described { extras: self, files }).map_err(Error::invalid)
    }
}

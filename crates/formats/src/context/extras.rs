//! What a checkpoint holds besides its leaves: its saver's metadata, and the files beside it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use splashdown_array::limits;
use splashdown_storage::json::parse_json;
use splashdown_storage::model_files::CONFIG_FILE;
use splashdown_storage::{Error, Folder, Location, Result, optional, parallel};

use crate::names::{COMMIT_MARK, STRINGS, V2_FILE, V3_FILE, indexed_by};

/// The folder in which openpi and others keep what a model needs, such as its inputs' statistics.
pub const ASSETS: &str = "assets";
/// The endings of a model's configuration, tokenizer, code and description. Weights in another
/// format lie beside them too, and are no part of this checkpoint.
const ENDINGS: &[&str] =
    &[".json", ".txt", ".model", ".tiktoken", ".jinja", ".py", ".md", ".yaml", ".yml", ".toml"];
/// What to try on a web server, which cannot list.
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
/// What Orbax's handlers of JSON call their one file.
const JSON_ITEM_FILES: [&str; 3] = ["metadata", "metrics", "data.json"];

/// JSON that is carried along as it was written.
pub type Json = Box<RawValue>;

/// The metadata that a checkpoint's saver gave it. A tree outside any step has the item name `""`.
#[derive(Clone, Default, Serialize)]
pub struct Extras {
    /// That of an Orbax save as a whole.
    pub custom_metadata: Option<Json>,
    /// The metrics in an Orbax save's own metadata.
    pub metrics: Option<Json>,
    /// That of the manager whose step is open.
    pub root_metadata: Option<Json>,
    /// The `custom_metadata` of each Orbax tree, by its item.
    pub tree_metadata: BTreeMap<String, Json>,
    /// The class that saved each item, which Orbax needs in order to restore it.
    pub handlers: BTreeMap<String, String>,
    /// The content of each item that is one file of JSON.
    pub json_items: BTreeMap<String, Json>,
    /// The `__metadata__` of safetensors, without our notes.
    #[serde(rename = "safetensors_metadata")]
    pub safetensors: BTreeMap<String, String>,
    /// The folder of the step that is open.
    #[serde(skip)]
    pub step: Option<Folder>,
    /// The folder of each open tree or model, by its item.
    #[serde(skip)]
    pub trees: BTreeMap<String, Folder>,
}

/// `json`, unless it is what Orbax writes where the user gave nothing.
pub(crate) fn if_given(json: Option<Json>) -> Option<Json> {
    json.filter(|json| json.get() != "{}")
}

/// The content of the item at `location`, which one of Orbax's handlers of JSON saved.
pub(crate) fn read_json_item(location: &Location) -> Result<Json> {
    let lost =
        || Error::damaged("the step was saved with this item, which is missing").in_file(location);
    let folder = optional(Folder::open(location))?.ok_or_else(lost)?;
    // A handler may be given another name for its file.
    let listed = folder.files().filter(|name| *name != COMMIT_MARK && !name.starts_with('.'));
    for name in JSON_ITEM_FILES.into_iter().chain(listed) {
        if let Some(json) = folder.read(name)? {
            return parse_json(&json, location.join(name));
        }
    }
    Err(lost())
}

/// The files in `folder` that go with its weights, and those in its assets, by their paths in it.
pub fn files_beside(folder: &Folder) -> Result<Vec<(String, Location)>> {
    let mut names: Vec<&str> = folder.files().filter(|name| goes_with_weights(name)).collect();
    if !folder.is_listed() {
        let found =
            parallel::map(USUAL_FILES, folder.location.threads(), |name| folder.has_file(name));
        for (name, is_there) in USUAL_FILES.iter().zip(found) {
            names.extend(is_there?.then_some(name));
        }
    }
    let mut files: Vec<_> =
        names.iter().map(|&name| (name.into(), folder.location.join(name))).collect();
    if folder.has_folder(ASSETS) {
        let assets = files_below(&folder.location, ASSETS)?;
        // Without OCDBT, a leaf of that name has this folder.
        let is_array =
            |(name, _): &(String, Location)| name.ends_with(V2_FILE) || name.ends_with(V3_FILE);
        if !assets.iter().any(is_array) {
            files.extend(assets);
        }
    }
    Ok(files)
}

fn goes_with_weights(name: &str) -> bool {
    let is_ours = [STRINGS, COMMIT_MARK, V3_FILE].contains(&name) || indexed_by(name).is_some();
    let is_known =
        ENDINGS.iter().any(|ending| name.ends_with(ending)) || name.starts_with("LICENSE");
    is_known && !is_ours && !name.starts_with('.')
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
    /// All of it as a JSON object, with the paths of the files that go along under `files`.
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
                files_beside(folder)?.iter().map(|(name, _)| format!("{item}{slash}{name}")),
            );
        }
        serde_json::to_string(&Described { extras: self, files }).map_err(Error::invalid)
    }
}

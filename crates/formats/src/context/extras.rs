//! What a checkpoint holds besides its leaves: its saver's metadata.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result, optional};
use splashdown_storage::{Folder, Location};

use crate::names::COMMIT_MARK;

/// The folder in which openpi and others keep what a model needs, such as its inputs' statistics.
pub const ASSETS: &str = "assets";
/// Orbax's JSON handlers give their one file one of these names.
const JSON_ITEM_FILES: [&str; 3] = ["metadata", "metrics", "data.json"];

/// JSON that is carried along as it was written.
pub type Json = Box<RawValue>;

/// The metadata that a checkpoint's saver gave it. A tree outside any step has the item name `""`.
#[derive(Clone, Default, Serialize)]
pub struct Extras {
    /// The `custom_metadata` of an Orbax save as a whole.
    pub custom_metadata: Option<Json>,
    /// The metrics in an Orbax save's own metadata.
    pub metrics: Option<Json>,
    /// The `custom_metadata` of the manager whose step is open.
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

/// Filters out `{}`, which Orbax writes where the user gave no metadata.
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

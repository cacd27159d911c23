//! What a save says about itself: its items, their handlers, and whether it finished.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};

use splashdown_storage::Folder;

use crate::context::extras::Json;
use crate::names::{COMMIT_MARK, ORBAX_MARK, SAVE_METADATA, UNFINISHED};

/// Whether a save was committed, and its metadata.
#[derive(Clone)]
pub(crate) struct Commit {
    pub finished: bool,
    pub metadata: SaveMetadata,
    /// Why the metadata cannot be read. No leaf's value depends on it.
    pub damage: Option<Error>,
}

/// `_CHECKPOINT_METADATA`.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct SaveMetadata {
    /// The class that saved the one tree, or that of each item.
    pub item_handlers: Value,
    pub performance_metrics: Option<Json>,
    pub init_timestamp_nsecs: Option<Value>,
    /// Null while the save is under way, and absent in the oldest releases.
    #[serde(deserialize_with = "present")]
    pub commit_timestamp_nsecs: Option<Value>,
    pub custom_metadata: Option<Json>,
    pub metrics: Option<Json>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl SaveMetadata {
    pub fn committed_ns(&self) -> Option<u64> {
        self.commit_timestamp_nsecs.as_ref()?.as_u64()
    }

    /// The class that saved each item. A lone tree has the name `""`.
    pub fn handlers(&self) -> BTreeMap<String, String> {
        let items = self.item_handlers.as_object().into_iter().flatten();
        let items = items.map(|(name, class)| (name.as_str(), class));
        let named = items.chain([("", &self.item_handlers)]);
        named.filter_map(|(name, class)| Some((name.into(), class.as_str()?.into()))).collect()
    }
}

fn class_name(handler: &str) -> &str {
    handler.rsplit('.').next().unwrap_or_default()
}

/// Whether the class `handler` saves any tree.
pub fn saves_trees(handler: &str) -> bool {
    class_name(handler).contains("PyTree") || class_name(handler).starts_with("Standard")
}

/// Whether the class `handler` is one of Orbax's that save a single file of JSON.
pub(crate) fn saves_json(handler: &str) -> bool {
    let classes = ["JsonCheckpointHandler", "JsonHandler", "MetricsHandler"];
    handler.starts_with("orbax.") && classes.contains(&class_name(handler))
}

pub(crate) fn commit(folder: &Folder) -> Result<Commit> {
    let parse = |json: Vec<u8>| parse_json(&json, folder.location.join(SAVE_METADATA));
    let read = folder.read(SAVE_METADATA).and_then(|json| json.map(parse).transpose());
    let (metadata, damage): (Option<SaveMetadata>, _) = match read {
        Err(error) if error.is_damaged_or_unsupported() => (None, Some(error)),
        read => (read?, None),
    };
    // Where renaming is not atomic, a save has its final name from the start. Orbax's older
    // interface then writes its metadata first, without a time, and the newer one writes it last.
    let under_way = match &metadata {
        Some(metadata) => metadata.commit_timestamp_nsecs.as_ref().is_some_and(Value::is_null),
        None => damage.is_none() && folder.has_file(ORBAX_MARK)?,
    };
    let pending = under_way && !folder.has_file(COMMIT_MARK)?;
    let finished = !pending && !folder.location.name().contains(UNFINISHED);
    Ok(Commit { finished, metadata: metadata.unwrap_or_default(), damage })
}

//! The order in which JAX flattened a saved tree. Equinox's format has nothing else to go by.

use serde::{Deserialize, Deserializer};
use splashdown_base::Result;
use splashdown_base::json::{for_each_value, parse_json};

use super::Origin;
use crate::names::METADATA;

/// How `_METADATA` starts if we wrote it. Python's `json` puts a space after the colon.
const OUR_START: &[u8] = br#"{"tree_metadata":{"#;

#[derive(Deserialize)]
struct Metadata {
    #[serde(deserialize_with = "names")]
    tree_metadata: Vec<String>,
}

#[derive(Deserialize)]
struct Entry {
    key_metadata: Vec<KeyMetadata>,
}

#[derive(Deserialize)]
struct KeyMetadata {
    key: String,
}

fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let mut names = Vec::new();
    for_each_value(deserializer, |entry: Entry| {
        names.push(Vec::from_iter(entry.key_metadata.into_iter().map(|it| it.key)).join("."));
    })?;
    Ok(names)
}

impl Origin {
    /// The names of the leaves in the order in which JAX flattened them, as far as that is recorded.
    /// Only Orbax itself records it: our own `_METADATA` is sorted.
    pub fn saved_order(&self) -> Result<Vec<String>> {
        let mut order = Vec::new();
        let is_prefixed = self.extras.trees.len() + self.lost_items.len() > 1;
        for (item, folder) in &self.extras.trees {
            let json = folder.read(METADATA)?.filter(|json| !json.starts_with(OUR_START));
            let metadata = json.and_then(|json| parse_json::<Metadata>(&json, METADATA).ok());
            let names = metadata.into_iter().flat_map(|metadata| metadata.tree_metadata);
            order.extend(
                names.map(|name| if is_prefixed { format!("{item}.{name}") } else { name }),
            );
        }
        Ok(order)
    }
}

//! `_sharding`, which says how arrays lay on devices.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE};
use serde::Deserialize;
use serde_json::Value;
use splashdown_base::Result;
use splashdown_base::json::parse_json;

use splashdown_storage::Location;

use crate::context::Origin;
use crate::info::Sharding;
use crate::names::SHARDING;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    sharding_type: String,
    device_str: Option<String>,
    shape: Vec<i64>,
    axis_names: Vec<String>,
    partition_spec: Option<Vec<Value>>,
}

/// The distinct shardings in the folders `trees`, the commonest first.
pub fn shardings(trees: &[Location]) -> Result<Vec<Sharding>> {
    let mut counts = HashMap::new();
    for file in trees.iter().map(|tree| tree.join(SHARDING)) {
        let Some(json) = file.read_if_there()? else { continue };
        for text in parse_json::<HashMap<String, String>>(&json, &file)?.into_values() {
            let entry: Entry = parse_json(text.as_bytes(), &file)?;
            let placement = entry.partition_spec.map(|spec| python(&Value::Array(spec)));
            let placement = placement.or(entry.device_str).unwrap_or(entry.sharding_type);
            let mesh: Vec<_> = entry.axis_names.into_iter().zip(entry.shape).collect();
            *counts.entry((mesh, placement)).or_insert(0) += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    let sharding = |((mesh, placement), arrays)| Sharding { mesh, placement, arrays };
    Ok(counts.into_iter().map(sharding).collect())
}

impl Origin {
    /// Reads each leaf's entry in `_sharding`, which is JSON, by the leaf's name.
    pub fn sharding_entries(&self) -> Result<HashMap<String, String>> {
        let mut entries = HashMap::new();
        let is_prefixed = self.extras.trees.len() + self.lost_items.len() > 1;
        for (item, folder) in &self.extras.trees {
            let Some(json) = folder.read(SHARDING)? else { continue };
            let file = folder.location.join(SHARDING);
            for (key, entry) in parse_json::<HashMap<String, String>>(&json, &file)? {
                // Old releases of Orbax did not encode the names.
                let decoded = BASE64_URL_SAFE.decode(&key).ok();
                let name = decoded.and_then(|name| String::from_utf8(name).ok()).unwrap_or(key);
                entries.insert(if is_prefixed { format!("{item}.{name}") } else { name }, entry);
            }
        }
        Ok(entries)
    }
}

/// A partition spec, much as Python prints it.
fn python(spec: &Value) -> String {
    match spec {
        Value::Null => "None".into(),
        Value::String(axis) => axis.clone(),
        Value::Array(axes) => {
            format!("({})", axes.iter().map(python).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

//! `_sharding`, which says how arrays lay on devices.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use splashdown_base::Result;
use splashdown_base::json::parse_json;

use splashdown_storage::Location;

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

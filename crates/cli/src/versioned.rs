//! JSON that we store, which carries the version of its format.

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const FIELD: &str = "format_version";

/// The fields of a struct, and the version among them.
pub fn to_json(fields: &impl Serialize, version: u64) -> Value {
    let mut json = json!(fields);
    json[FIELD] = version.into();
    json
}

/// The version is looked at first, since a later format's other fields may be anything.
pub fn from_json<T: DeserializeOwned>(text: &[u8], newest: u64) -> Result<T> {
    let json: Value = serde_json::from_slice(text)?;
    let version = json[FIELD].as_u64().with_context(|| format!("it has no `{FIELD}`"))?;
    ensure!(version <= newest, "format version {version} needs a newer splashdown");
    Ok(T::deserialize(json)?)
}

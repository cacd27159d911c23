//! JSON that we store, which carries the version of its format.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::error::{Error, Result};

const FIELD: &str = "format_version";

/// The fields of a struct, and the version among them.
pub fn to_json(fields: &impl Serialize, version: u64) -> Value {
    let mut json = json!(fields);
    json[FIELD] = version.into();
    json
}

/// Reads what [`to_json`] wrote in any version up to `newest`.
pub fn from_json<T: DeserializeOwned>(text: &[u8], newest: u64) -> Result<T> {
    let json: Value = serde_json::from_str(&crate::text::decode(text)?).map_err(Error::invalid)?;
    // The version is checked first, since a later format's other fields may be anything.
    let version =
        json[FIELD].as_u64().ok_or_else(|| Error::invalid(format!("it has no `{FIELD}`")));
    check(version?, newest)?;
    T::deserialize(json).map_err(Error::invalid)
}

/// Refuses a format that a later release introduced.
pub fn check(version: u64, newest: u64) -> Result<()> {
    if version > newest {
        return Err(Error::unsupported(format!(
            "format version {version} needs a newer splashdown"
        )));
    }
    Ok(())
}

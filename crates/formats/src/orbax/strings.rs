//! `_strings.json`, which holds a tree's string leaves.

use std::sync::Arc;

use serde_json::Value;
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};

use splashdown_storage::{Folder, Location};

use crate::names::STRINGS;

pub(super) struct Strings {
    file: Location,
    json: Value,
}

impl Strings {
    /// Finds the file: in the tree's folder or, for Orbax 0.3, in that of the first of `leaves`.
    pub fn read(tree: &Folder, leaves: &[Arc<str>]) -> Result<Strings> {
        let in_leaves = leaves.iter().map(|name| format!("{name}/{STRINGS}"));
        for name in std::iter::once(STRINGS.to_owned()).chain(in_leaves) {
            let file = tree.location.join_untrusted(&name)?;
            if let Some(json) = file.read_if_there()? {
                return Ok(Strings { json: parse_json(&json, &file)?, file });
            }
        }
        Err(tree.location.join(STRINGS).missing())
    }

    /// A slash in a name descends a level, except in Orbax 0.3.
    pub fn get(&self, name: &str) -> Result<String> {
        let value = self.json.pointer(&format!("/{name}")).or(self.json.get(name));
        let text = value.and_then(Value::as_str).map(str::to_owned);
        text.ok_or_else(|| Error::damaged("it lacks the leaf's text").in_file(&self.file))
    }

    pub fn names(&self) -> Vec<String> {
        fn below(json: &Value) -> Vec<String> {
            let entries = json.as_object().into_iter().flatten();
            let names = entries.flat_map(|(key, value)| match value {
                Value::String(_) => vec![key.clone()],
                nested => below(nested).iter().map(|rest| format!("{key}/{rest}")).collect(),
            });
            names.collect()
        }
        below(&self.json)
    }
}

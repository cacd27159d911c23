//! Telling a model's `config.json` from the many other files of that name.
//!
//! A project's own settings often have that name too, and may hold its keys. So the file counts as
//! the model's only if something in it shows that.

use std::collections::HashSet;

use serde_json::Value;
use splashdown_base::json::{parse_json, to_python};
use splashdown_base::model_files::{CONFIG_FILE, is_service_key, names_credential};
use splashdown_base::redact;
use splashdown_base::vae_settings::{VAE_KEYS, is_encoder_or_decoder};

use crate::Leaf;

/// The keys by which transformers, diffusers and timm mark a model's configuration.
const LIBRARY_KEYS: [&str; 7] = [
    "model_type",
    "architectures",
    "architecture",
    "_class_name",
    "torch_dtype",
    "transformers_version",
    "_diffusers_version",
];
/// The keys whose number is always the length of some axis of the model's weights.
const WIDTH_KEYS: [&str; 4] = ["hidden_size", "d_model", "n_embd", "block_out_channels"];
/// A key that contains one of these words often gives the length of an axis.
const SIZE_WORDS: [&str; 8] =
    ["dim", "channels", "width", "features", "classes", "hidden", "vocab", "d_model"];

/// The options in a `config.json`.
pub struct ModelConfig(Value);

impl ModelConfig {
    /// Text that is not JSON describes nothing.
    pub fn parse(bytes: &[u8]) -> ModelConfig {
        ModelConfig(parse_json(bytes, CONFIG_FILE).unwrap_or_default())
    }

    /// Whether it describes `leaves`. Less evidence will do if it `shares_folder` with them alone,
    /// as in a model's folder or an Orbax tree's.
    pub fn describes(&self, leaves: &[Leaf], shares_folder: bool) -> bool {
        let mut entries = Vec::new();
        flatten("", &self.0, &mut entries);
        let has = |keys: &[&str]| entries.iter().any(|(key, _)| keys.contains(key));
        let dims: HashSet<u64> =
            leaves.iter().filter_map(Leaf::shape).flatten().map(|&dim| dim as u64).collect();
        let fits = |is_size: &dyn Fn(&str) -> bool| {
            let sizes = entries.iter().filter(|(key, _)| is_size(key));
            sizes.filter_map(|(_, size)| size.as_u64()).any(|size| dims.contains(&size))
        };
        let has_vae_key = has(&VAE_KEYS) || has(&["norm_num_groups"]);
        if has_vae_key && leaves.iter().any(|leaf| is_encoder_or_decoder(leaf.name())) {
            return true;
        }
        let has_width = fits(&|key| WIDTH_KEYS.contains(&key));
        if has(&WIDTH_KEYS) && !has_width {
            return false;
        }
        let has_size = has_width || fits(&|key| SIZE_WORDS.iter().any(|word| key.contains(word)));
        if has(&LIBRARY_KEYS) {
            return shares_folder || has_size;
        }
        shares_folder && has_size && !entries.iter().any(|(key, value)| is_credential(key, value))
    }

    /// The file's text without its credentials, and their keys. `None` if it has none.
    pub fn without_credentials(mut self) -> Option<(String, Vec<String>)> {
        let mut removed = Vec::new();
        remove_credentials(&mut self.0, &mut removed);
        (!removed.is_empty()).then(|| (to_python(format!("{:#}\n", self.0)), removed))
    }
}

/// Lists each plain value in `value` with the key that it lies under.
fn flatten<'a>(key: &'a str, value: &'a Value, entries: &mut Vec<(&'a str, &'a Value)>) {
    match value {
        Value::Object(inner) => inner.iter().for_each(|(key, value)| flatten(key, value, entries)),
        Value::Array(items) => items.iter().for_each(|item| flatten(key, item, entries)),
        plain => entries.push((key, plain)),
    }
}

fn is_credential(key: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => {
            let is_one_word = !text.contains(char::is_whitespace);
            names_credential(key)
                || is_service_key(text)
                || (is_one_word && redact::location(text) != *text)
        }
        Value::Array(items) => {
            names_credential(key) || items.iter().any(|it| is_credential(key, it))
        }
        Value::Object(_) => names_credential(key),
        _ => false,
    }
}

fn remove_credentials(value: &mut Value, removed: &mut Vec<String>) {
    match value {
        Value::Object(entries) => entries.retain(|key, value| {
            let is_secret = is_credential(key, value);
            if is_secret {
                removed.push(key.clone());
            } else {
                remove_credentials(value, removed);
            }
            !is_secret
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| remove_credentials(item, removed)),
        _ => {}
    }
}

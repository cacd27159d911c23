use std::collections::BTreeMap;

use serde_json::{Value, json};
use splashdown_checkpoint::{Checkpoint, Kind, Reader, sha256};

pub fn fixture(path: &str) -> String {
    format!("{}/../../fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Each leaf by name, as the scripts that make the fixtures describe it.
pub fn listing(checkpoint: &Checkpoint) -> BTreeMap<String, Value> {
    let digests = sha256(checkpoint.leaves(), &Reader::new()).unwrap();
    let entries = checkpoint.leaves().iter().zip(digests).map(|(leaf, digest)| {
        let mut entry = json!({"name": leaf.name(), "kind": leaf.kind().name()});
        if let Some(digest) = digest {
            entry["dtype"] = leaf.dtype().unwrap().name().into();
            entry["shape"] = leaf.shape().unwrap().into();
            entry["sha256"] = digest.into();
        }
        match leaf.kind() {
            Kind::PrngKey(generator) => entry["impl"] = generator.as_str().into(),
            Kind::String(text) => entry["value"] = text.as_str().into(),
            Kind::Empty(container) => entry["container"] = container.name().into(),
            _ => {}
        }
        (leaf.name().to_owned(), entry)
    });
    entries.collect()
}

/// What was saved as the fixture at `path`.
pub fn expected(path: &str) -> BTreeMap<String, Value> {
    let json = std::fs::read(fixture(&format!("{path}.json"))).unwrap();
    let json: Value = serde_json::from_slice(&json).unwrap();
    let named = |leaf: &Value| (leaf["name"].as_str().unwrap().to_owned(), leaf.clone());
    json["leaves"].as_array().unwrap().iter().map(named).collect()
}

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use splashdown_checkpoint::{Checkpoint, Key, Kind, Leaf, Reader, sha256};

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

pub fn names(checkpoint: &Checkpoint) -> Vec<&str> {
    checkpoint.leaves().iter().map(Leaf::name).collect()
}

/// A copy of a fixture, to be damaged.
pub struct Copied {
    pub path: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Copied {
    pub fn of(name: &str) -> Copied {
        let (source, scratch) = (PathBuf::from(fixture(name)), tempfile::tempdir().unwrap());
        for file in files_in(&source) {
            let copy = scratch.path().join(file.strip_prefix(source.parent().unwrap()).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, fs::read(file).unwrap()).unwrap();
        }
        Copied { path: scratch.path().join(source.file_name().unwrap()), _scratch: scratch }
    }

    pub fn location(&self) -> &str {
        self.path.to_str().unwrap()
    }
}

/// The files at and below `path`, sorted.
pub fn files_in(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.to_owned()] };
    let mut files: Vec<_> = entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect();
    files.sort();
    files
}

pub fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// A `float32` leaf whose values count up from zero.
pub fn counting(name: &str, shape: &[usize]) -> Leaf {
    let values = (0..shape.iter().product()).map(|index: usize| index as f32).collect();
    Leaf::from_f32(Key::split(name), shape, values).unwrap()
}

pub fn tree(leaves: impl IntoIterator<Item = Leaf>) -> Checkpoint {
    Checkpoint::from_leaves(leaves.into_iter().collect()).unwrap()
}

/// An empty folder to write in.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch(tempfile::tempdir().unwrap())
    }

    pub fn at(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    /// What is in it, hidden or not.
    pub fn names(&self) -> Vec<std::ffi::OsString> {
        self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }
}

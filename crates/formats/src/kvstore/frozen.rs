//! Storing once the chunks that stay the same from step to step, as a LoRA run's base weights do.
//!
//! The chunks of frozen leaves have data files of their own, and a table beside the database says
//! where each lies, by a digest of its elements. The next step gives those files a second name in
//! its own folder, by a hard link, and its index refers to them as to any other. So every step is
//! plain Orbax, and whole without the others. A chunk that has changed is written like a new one.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};
use splashdown_base::Result;
use splashdown_base::parallel::lock;
use splashdown_storage::staging::Output;
use splashdown_storage::{Folder, Location};
use xxhash_rust::xxh3::Xxh3Default;

use crate::names::{FROZEN_TABLE, PROCESS_PREFIX};
use crate::options::Glob;

const VERSION: u32 = 1;

/// Given a step's destination and a tree's prefix in it, finds that tree in the step before.
pub(crate) type FindEarlier = fn(&str, &str) -> Option<Folder>;

/// What one process knows of the frozen chunks of one tree.
pub(crate) struct Frozen {
    globs: Vec<Glob>,
    /// What comes before the name of a leaf of this tree, in the names that the globs are for.
    name_prefix: String,
    earlier: HashMap<String, (Arc<EarlierFile>, Range<u64>)>,
    table: Mutex<Table>,
}

/// For each data file, by its path in the database, its chunks' places by their digests.
#[derive(Default, Serialize, Deserialize)]
struct Table {
    version: u32,
    files: BTreeMap<String, BTreeMap<String, Range<u64>>>,
}

/// A data file of the step before.
struct EarlierFile {
    location: Location,
    path: Arc<str>,
    /// Where the last of its chunks ends.
    length: u64,
    /// Whether it is in the new step too, once that has been tried.
    is_linked: Mutex<Option<bool>>,
}

impl Frozen {
    /// For the tree at `prefix` of `output`, as `process` writes it. `None` if no leaf is frozen, or
    /// in a bucket, which has no links.
    pub fn new(
        globs: &[String],
        name_prefix: &str,
        output: &Output,
        prefix: &str,
        process: usize,
        find_earlier: FindEarlier,
    ) -> Option<Frozen> {
        if globs.is_empty() || output.is_remote() {
            return None;
        }
        let tree = find_earlier(output.destination(), prefix);
        Some(Frozen {
            globs: globs.iter().map(|glob| Glob::new(glob)).collect(),
            name_prefix: name_prefix.into(),
            earlier: tree.map(|tree| chunks_in(&tree, process)).unwrap_or_default(),
            table: Mutex::new(Table { version: VERSION, ..Table::default() }),
        })
    }

    pub fn covers(&self, leaf: &str) -> bool {
        let name = format!("{}{leaf}", self.name_prefix);
        self.globs.iter().any(|glob| glob.matches(&name))
    }

    /// The place of the chunk with `digest` in the database at `prefix`, if the step before has that
    /// chunk and its file can be linked.
    pub fn link(
        &self,
        digest: &str,
        output: &Output,
        prefix: &str,
    ) -> Option<(Arc<str>, Range<u64>)> {
        let (file, range) = self.earlier.get(digest)?;
        let link = || output.link(&format!("{prefix}{}", file.path), &file.location, file.length);
        let is_linked = *lock(&file.is_linked).get_or_insert_with(|| link().is_ok());
        is_linked.then(|| (file.path.clone(), range.clone()))
    }

    /// Notes for the next step where the chunk with `digest` lies.
    pub fn record(&self, digest: String, path: &str, range: Range<u64>) {
        lock(&self.table).files.entry(path.into()).or_default().insert(digest, range);
    }

    /// Writes the table into the database at `prefix`.
    pub fn finish(&self, output: &Output, prefix: &str) -> Result<()> {
        let table = lock(&self.table);
        if table.files.is_empty() {
            return Ok(());
        }
        let json = serde_json::to_vec(&*table).expect("it is plain data");
        output.put(&format!("{prefix}{FROZEN_TABLE}"), &json)
    }
}

/// What tells a chunk from all others: its key, its array's `metadata`, which says how it is
/// encoded, and its elements.
pub(crate) fn digest(key: &str, metadata: &[u8], elements: &[u8]) -> String {
    let mut hasher = Xxh3Default::new();
    for part in [key.as_bytes(), metadata, elements] {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    format!("{:032x}", hasher.digest128())
}

/// The frozen chunks that `process` wrote into `tree`, by their digests. What cannot be read is left
/// out, and so is written again.
fn chunks_in(tree: &Folder, process: usize) -> HashMap<String, (Arc<EarlierFile>, Range<u64>)> {
    // A database's name may have a tag before the process's number.
    let number = process.to_string();
    let is_own = |name: &&str| name.starts_with(PROCESS_PREFIX) && name.ends_with(&number);
    let mut chunks = HashMap::new();
    for database in tree.folders().filter(is_own).map(|name| tree.location.join(name)) {
        let json = database.join(FROZEN_TABLE).read_if_there().ok().flatten();
        let table = json.and_then(|json| serde_json::from_slice::<Table>(&json).ok());
        let files = table.filter(|table| table.version == VERSION).unwrap_or_default().files;
        for (path, places) in files.into_iter().filter(|(path, _)| is_data_path(path)) {
            let file = Arc::new(EarlierFile {
                location: database.join(&path),
                path: path.into(),
                length: places.values().map(|range| range.end).max().unwrap_or(0),
                is_linked: Mutex::default(),
            });
            chunks
                .extend(places.into_iter().map(|(digest, range)| (digest, (file.clone(), range))));
        }
    }
    chunks
}

fn is_data_path(path: &str) -> bool {
    path.strip_prefix("d/").is_some_and(|name| name.bytes().all(|it| it.is_ascii_hexdigit()))
}

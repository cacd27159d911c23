//! The key-value store of a tree that is being written: plain files, or one process's database.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use crc32fast::Hasher;

use splashdown_base::parallel::lock;
use splashdown_base::{Error, Result, parallel};
use splashdown_ocdbt::write::Builder;
use splashdown_ocdbt::{Database, MANIFEST};
use splashdown_storage::staging::{Output, OutputFile, Piece, unique};

use super::DatabaseFiles;
use super::frozen::{self, Frozen};
use crate::names::PROCESS_PREFIX;

/// Values up to this size lie in the index itself, which is enough for an array's metadata. Orbax
/// allows twice as much, and every listing then has to read it.
const INLINE_BYTES: usize = 512;
/// An index is held in memory, so past this many bytes even small chunks go to a data file.
const ALL_INLINE_CHUNKS_BYTES: usize = 8 << 20;
/// A data file takes no more values once it has this size.
const DATA_FILE_BYTES: u64 = 1 << 30;

pub(crate) struct KvStoreWriter<'a> {
    pub output: &'a Output,
    /// The folder that keys or data files are relative to, with a slash unless it is the root.
    prefix: String,
    index: Option<Mutex<Builder>>,
    /// The data files that no thread is using. Each thread takes one for itself, because threads
    /// that shared a file would wait for its lock.
    idle: Mutex<Vec<DataFile>>,
    /// The keys whose values an earlier run has written.
    kept: HashSet<&'a str>,
    /// The bytes so far of the chunks that are small enough to lie in the index.
    small_chunks_bytes: AtomicUsize,
    frozen: Option<Frozen>,
    /// As `idle`, for the chunks of frozen leaves. A link to a file with others would keep those too.
    idle_frozen: Mutex<Vec<DataFile>>,
}

/// A file that grows at its end.
pub(crate) struct DataFile {
    file: OutputFile,
    path: Arc<str>,
    length: u64,
    /// The checksum of the value that is being written, if the job can be resumed.
    crc: Option<Hasher>,
}

impl DataFile {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_at(self.length, bytes)?;
        self.length += bytes.len() as u64;
        self.crc.iter_mut().for_each(|crc| crc.update(bytes));
        Ok(())
    }

    /// Says that all from `start` on is the value of `key` in the store at `prefix`.
    fn note_value(&mut self, prefix: &str, key: &str, start: u64) {
        if let Some(crc) = self.crc.as_mut().map(std::mem::take) {
            let (range, key) = (start..self.length, Some(format!("{prefix}{key}")));
            self.file.note_piece(|| Piece { range, crc: crc.finalize(), key });
        }
    }
}

fn process_folder(process: usize, output: &Output) -> String {
    format!("{PROCESS_PREFIX}{}{process}", output.tag().unwrap_or_default())
}

fn new_data_path() -> Result<String> {
    Ok(format!("d/{:032x}", unique()?))
}

impl<'a> KvStoreWriter<'a> {
    /// The store of the tree at `prefix`: the database of `process`, or else plain files.
    pub fn new(output: &'a Output, prefix: &str, process: Option<usize>) -> Result<Self> {
        if process.is_none() && output.tag().is_some() {
            let cause = "without OCDBT, new chunks would overwrite old ones before all are safe";
            return Err(Error::invalid(cause)
                .hint("write to a new location")
                .in_file(output.location("")));
        }
        let folder = process.map(|process| process_folder(process, output) + "/");
        let prefix = format!("{prefix}{}", folder.unwrap_or_default());
        let (mut index, mut kept) = (process.map(|_| Builder::new()), HashSet::new());
        for (file, piece) in output.all_kept() {
            if let Some(key) = piece.key.as_ref().and_then(|key| key.strip_prefix(&prefix))
                && kept.insert(key)
                && let Some(index) = &mut index
            {
                index.indirect(
                    key.to_owned(),
                    Arc::from(&file[prefix.len()..]),
                    piece.range.clone(),
                );
            }
        }
        for (key, value) in output.kept_inline() {
            if let Some((key, index)) = key.strip_prefix(&prefix).zip(index.as_mut())
                && kept.insert(key)
            {
                index.inline(key.to_owned(), value.to_vec());
            }
        }
        Ok(KvStoreWriter {
            output,
            prefix,
            index: index.map(Mutex::new),
            idle: Mutex::default(),
            kept,
            small_chunks_bytes: AtomicUsize::new(0),
            frozen: None,
            idle_frozen: Mutex::default(),
        })
    }

    /// Has a database share the chunks of `frozen` leaves with the steps before and after.
    pub fn sharing(self, frozen: Option<Frozen>) -> Self {
        Self { frozen, ..self }
    }

    /// Whether the chunks of the leaf `name` go to [`KvStoreWriter::put_frozen`].
    pub fn is_frozen(&self, name: &str) -> bool {
        self.frozen.as_ref().is_some_and(|frozen| frozen.covers(name))
    }

    /// Puts a chunk with these `elements` of an array with this `metadata`. Its value is asked of
    /// `encode` only if it cannot be shared with the step before.
    pub fn put_frozen<'v>(
        &self,
        key: String,
        metadata: &[u8],
        elements: &[u8],
        encode: impl FnOnce() -> Result<&'v [u8]>,
    ) -> Result<()> {
        let shared = self.frozen.as_ref().zip(self.index.as_ref());
        let Some((frozen, index)) = shared.filter(|_| elements.len() > INLINE_BYTES) else {
            return self.put_chunk(key, encode()?);
        };
        let digest = frozen::digest(&key, metadata, elements);
        let (path, range) = match frozen.link(&digest, self.output, &self.prefix) {
            Some(place) => place,
            None => self.append(&self.idle_frozen, &key, encode()?)?,
        };
        frozen.record(digest, &path, range.clone());
        lock(index).indirect(key, path, range);
        Ok(())
    }

    /// Whether this run carries on from an earlier one.
    pub fn is_resumed(&self) -> bool {
        !self.kept.is_empty()
    }

    /// Whether an earlier run has written the value of `key`.
    pub fn has(&self, key: &str) -> bool {
        self.kept.contains(key)
    }

    pub fn put_chunk(&self, key: String, value: &[u8]) -> Result<()> {
        let is_inline = value.len() <= INLINE_BYTES
            && self.small_chunks_bytes.fetch_add(value.len(), Ordering::Relaxed)
                < ALL_INLINE_CHUNKS_BYTES;
        self.put(key, value, is_inline)
    }

    fn put(&self, key: String, value: &[u8], is_inline: bool) -> Result<()> {
        if self.has(&key) {
            return Ok(());
        }
        let Some(index) = &self.index else {
            let mut file = self.begin_value(&key, value.len() as u64)?;
            file.append(value)?;
            return self.end_value(key, file);
        };
        if is_inline {
            self.output.note_inline(|| format!("{}{key}", self.prefix), value);
            lock(index).inline(key, value.to_vec());
            return Ok(());
        }
        let (path, range) = self.append(&self.idle, &key, value)?;
        lock(index).indirect(key, path, range);
        Ok(())
    }

    /// Adds the value of `key` to one of the `idle` data files or to a new one, and returns its place.
    fn append(
        &self,
        idle: &Mutex<Vec<DataFile>>,
        key: &str,
        value: &[u8],
    ) -> Result<(Arc<str>, Range<u64>)> {
        let taken = lock(idle).pop();
        let mut data = taken.map_or_else(|| self.create(new_data_path()?, DATA_FILE_BYTES), Ok)?;
        let start = data.length;
        data.append(value)?;
        data.note_value(&self.prefix, key, start);
        let place = (data.path.clone(), start..data.length);
        if data.length >= DATA_FILE_BYTES {
            data.file.finish()?;
        } else {
            lock(idle).push(data);
        }
        Ok(place)
    }

    /// Puts the metadata of each of `items`, whose key and value `entry` makes.
    pub fn put_metadata<T: Sync>(
        &self,
        items: &[T],
        entry: impl Fn(&T) -> (String, Vec<u8>) + Sync,
    ) -> Result<()> {
        parallel::for_each(items.len(), self.output.location("").threads(), |(), index| {
            let (key, value) = entry(&items[index]);
            self.put(key, &value, value.len() <= INLINE_BYTES)
        })
    }

    /// Starts a value of about `bytes` that is too large to hold. It gets a file of its own.
    pub fn begin_value(&self, key: &str, bytes: u64) -> Result<DataFile> {
        self.create(if self.index.is_some() { new_data_path()? } else { key.into() }, bytes)
    }

    pub fn end_value(&self, key: String, mut value: DataFile) -> Result<()> {
        value.note_value(&self.prefix, &key, 0);
        if let Some(index) = &self.index {
            lock(index).indirect(key, value.path, 0..value.length);
        }
        value.file.finish()
    }

    fn create(&self, path: String, bytes: u64) -> Result<DataFile> {
        let file = self.output.create(&format!("{}{path}", self.prefix), bytes)?;
        Ok(DataFile {
            file,
            path: path.into(),
            length: 0,
            crc: self.output.is_resumable().then(Hasher::new),
        })
    }

    pub fn finish(self) -> Result<()> {
        let mut idle = std::mem::take(&mut *lock(&self.idle));
        idle.append(&mut lock(&self.idle_frozen));
        OutputFile::finish_all(idle.into_iter().map(|data| data.file).collect(), self.output)?;
        let Some(index) = &self.index else { return Ok(()) };
        self.frozen.iter().try_for_each(|frozen| frozen.finish(self.output, &self.prefix))?;
        let manifest = write_index(std::mem::take(&mut *lock(index)), self.output, &self.prefix)?;
        self.output.replace(&format!("{}{MANIFEST}", self.prefix), &manifest)
    }
}

/// Writes the nodes of the database at `prefix`, and returns its manifest.
fn write_index(index: Builder, output: &Output, prefix: &str) -> Result<Vec<u8>> {
    let path = new_data_path()?;
    let encoded = index.finish(&path, unique()?.to_le_bytes()).map_err(Error::invalid)?;
    if !encoded.nodes.is_empty() {
        output.put(&format!("{prefix}{path}"), &encoded.nodes)?;
    }
    Ok(encoded.manifest)
}

/// Writes the index of the tree at `prefix` over the databases of its `processes`, which must hold
/// `keys` keys between them. Returns its manifest by name.
pub(crate) fn merge(
    output: &Output,
    prefix: &str,
    processes: usize,
    keys: usize,
) -> Result<(String, Vec<u8>)> {
    let (root, found) = (Mutex::new(Builder::new()), Mutex::new(0));
    parallel::for_each(processes, output.location("").threads(), |(), process| {
        let name = process_folder(process, output);
        let folder = output.location(&format!("{prefix}{name}")).reopened();
        let file = folder.join(MANIFEST);
        let damaged = |error| Error::damaged(error).in_file(&folder);
        let manifest = file.read()?.ok_or_else(|| file.missing())?;
        let mut merged = Ok(());
        let merge = |part: Database| {
            *lock(&found) += part.entries().count();
            if merged.is_ok() {
                merged = lock(&root).merge(&name, &part);
            }
        };
        let read = Database::for_each_part(&manifest, &DatabaseFiles(&folder), merge);
        read.and(merged).map_err(damaged)
    })?;
    let found = *lock(&found);
    if found != keys {
        return Err(Error::damaged(format!("the processes wrote {found} keys, not {keys}")));
    }
    Ok((MANIFEST.into(), write_index(std::mem::take(&mut *lock(&root)), output, prefix)?))
}

//! Turning described leaves into real ones, by finding their metadata in the store.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, OnceLock},
};

use splashdown_array::{Kind, LazyArray, Leaf};
use splashdown_base::parallel::lock;
use splashdown_base::{Error, Result, optional, some_of};
use splashdown_storage::{Blob, Folder, read_parts};

use super::description::{Stored, ValueType};
use super::strings::Strings;
use crate::kvstore::KvStore;
use crate::names::{V2_FILE, V3_FILE};
use crate::zarr;
use crate::zarr::{Layout, Metadata};

/// Zarr's metadata takes a few hundred bytes. More than this is not read ahead.
const USUAL_METADATA_BYTES: u64 = 4 << 10;

pub(super) struct Resolver<'a> {
    tree: &'a Folder,
    store: Arc<KvStore>,
    /// The names of the leaves that may be strings.
    texts: Vec<Arc<str>>,
    all_chunks_stored: bool,
    strings: OnceLock<Result<Strings>>,
    /// Parsed metadata by its JSON. A large tree has few distinct shapes.
    parsed: Mutex<HashMap<Vec<u8>, Arc<Layout>>>,
    /// Metadata that was read ahead, by its key.
    fetched: HashMap<String, Result<Vec<u8>>>,
    /// The names of the arrays so far that have chunks which are not stored.
    with_omitted_chunks: Mutex<BTreeSet<String>>,
}

impl<'a> Resolver<'a> {
    pub fn new(tree: &'a Folder, store: KvStore, described: &[Stored], all_stored: bool) -> Self {
        let may_be_text =
            |leaf: &&Stored| matches!(leaf.value_type, ValueType::String | ValueType::Unknown);
        Resolver {
            tree,
            store: Arc::new(store),
            texts: described.iter().filter(may_be_text).map(|leaf| leaf.name.clone()).collect(),
            all_chunks_stored: all_stored,
            strings: OnceLock::new(),
            parsed: Mutex::default(),
            fetched: HashMap::new(),
            with_omitted_chunks: Mutex::default(),
        }
    }

    /// Older releases keep each array's metadata in a data file, not in the index. This fetches
    /// it for all `leaves` in shared requests.
    pub fn read_ahead(&mut self, leaves: &[Stored]) {
        let part = |key: String| match self.store.get(&key) {
            Ok(Some(Blob::Part(file, at))) if at.end - at.start <= USUAL_METADATA_BYTES => {
                Some((key, (file, at)))
            }
            _ => None,
        };
        let (keys, parts): (Vec<_>, Vec<_>) =
            leaves.iter().map(metadata_key).filter_map(part).unzip();
        self.fetched = keys.into_iter().zip(read_parts(&parts)).collect();
    }

    /// The leaf, with its fault if it has one.
    pub fn leaf(&self, stored: &Stored) -> Leaf {
        let path = stored.path.clone();
        if stored.value_type == ValueType::String {
            return match self.text(stored) {
                Ok(text) => Leaf::at(path, Kind::String(text), None),
                Err(fault) => Leaf::at(path, Kind::String(String::new()), None).with_fault(fault),
            };
        }
        let array = self.array(stored).map_err(|error| match &stored.custom_type {
            Some(name) if error.is_damaged_or_unsupported() => {
                let cause = format!("a program's own handler saved it, as the type `{name}`");
                Error::unsupported(cause).in_file(&self.tree.location)
            }
            _ => error,
        });
        if stored.value_type == ValueType::Unknown
            && array.is_err()
            && let Ok(text) = self.text(stored)
        {
            return Leaf::at(path, Kind::String(text), None);
        }
        let has_axes = array.as_ref().is_ok_and(|array| !array.shape.is_empty());
        let kind = if stored.value_type == ValueType::Scalar && !has_axes {
            Kind::Scalar
        } else {
            Kind::Array
        };
        let leaf = match array {
            Ok(array) => Leaf::at(path, kind, Some(array)),
            Err(fault) => Leaf::at(path, kind, None).with_fault(fault),
        };
        leaf.with_shard_shape(stored.shard_shape.as_deref())
    }

    /// The compressors of the arrays resolved so far.
    pub fn codecs(&self) -> BTreeSet<&'static str> {
        lock(&self.parsed).values().map(|layout| layout.metadata.encoding.codec.name()).collect()
    }

    /// A warning, if any of the arrays resolved so far has chunks that are not stored.
    pub fn omitted_chunks(&self) -> Option<String> {
        let names = lock(&self.with_omitted_chunks);
        let doubt = "are not stored and read as the fill value; this format cannot tell them from \
                     lost ones";
        let (tree, shown) = (&self.tree.location, some_of(&*names));
        (!names.is_empty()).then(|| format!("{tree}: chunks of {shown} {doubt}"))
    }

    fn text(&self, stored: &Stored) -> Result<String> {
        let strings = self.strings.get_or_init(|| Strings::read(self.tree, &self.texts));
        strings.as_ref().map_err(Error::clone)?.get(&stored.name)
    }

    fn array(&self, stored @ Stored { name, zarr3, .. }: &Stored) -> Result<LazyArray> {
        let key = metadata_key(stored);
        let json = match self.store.get(&key)? {
            _ if let Some(json) = self.fetched.get(&key) => json.clone()?,
            Some(Blob::File(file)) => file.read()?.ok_or_else(|| self.lost_file(name, &key))?,
            Some(blob) => {
                splashdown_base::limits::check_metadata(blob.len()?).and_then(|()| blob.read())?
            }
            None => {
                let cause = format!("its index has no entry for {key}");
                return Err(Error::damaged(cause).in_file(&self.tree.location));
            }
        };
        let known = lock(&self.parsed).get(&json).cloned();
        let layout = match known {
            Some(layout) => layout,
            None => {
                let parsed =
                    Metadata::parse(&json, *zarr3, &self.tree.location.join(&key).to_string());
                let (store, all_stored) = (self.store.clone(), self.all_chunks_stored);
                let layout = Layout { store, metadata: parsed?, all_stored };
                lock(&self.parsed).entry(json).or_insert(Arc::new(layout)).clone()
            }
        };
        let (array, omits) = zarr::array(&layout, name)?;
        lock(&self.with_omitted_chunks).extend(omits.then(|| name.to_string()));
        Ok(array)
    }

    /// Why the metadata at `key` is not in a store of plain files.
    fn lost_file(&self, name: &str, key: &str) -> Error {
        let (folder, file) = (self.tree.location.join(name), self.tree.location.join(key));
        match optional(Folder::open(&folder)) {
            Ok(None) => Error::damaged("the array's folder is missing").in_file(folder),
            Ok(Some(folder)) if folder.is_listed() && key.ends_with(V2_FILE) => {
                file.missing().hint("hidden files were lost in a copy, so copy again with `cp -a`")
            }
            _ => file.missing(),
        }
    }
}

fn metadata_key(leaf: &Stored) -> String {
    zarr::key(&leaf.name, if leaf.zarr3 { V3_FILE } else { V2_FILE })
}

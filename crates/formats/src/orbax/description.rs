//! The list of a tree's leaves, from whichever file of whichever release describes it.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use splashdown_array::{Key, Kind, Leaf, Path, shared_shape};
use splashdown_base::json::{for_each_value, parse_json};
use splashdown_base::{Error, Result};
use splashdown_storage::Location;

use super::array_metadatas::Record;
use super::schema::{Entry, KeyMetadata, Metadata, ValueMetadata};
use crate::msgpack;

#[derive(Default)]
pub(super) struct Description {
    /// The leaves whose values lie in the store or with the strings.
    pub stored: Vec<Stored>,
    /// The leaves that the description holds itself.
    pub complete: Vec<Leaf>,
    pub use_ocdbt: Option<bool>,
    pub all_chunks_stored: bool,
    pub custom_metadata: Option<Box<RawValue>>,
}

pub(super) struct Stored {
    pub path: Path,
    /// The name in the store.
    pub name: Arc<str>,
    pub value_type: ValueType,
    pub zarr3: bool,
    pub shard_shape: Option<Arc<[usize]>>,
    /// The name of its type, if that is not one of Orbax's. It may still be stored as an array.
    pub custom_type: Option<Box<str>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueType {
    /// Only these can be PRNG keys.
    JaxArray,
    NumpyArray,
    Scalar,
    String,
    /// An array or a string: a msgpack placeholder does not say.
    Unknown,
}

impl Stored {
    /// Whether it may be an array, and so may lie in the store.
    pub fn is_array(&self) -> bool {
        self.value_type != ValueType::String
    }

    /// A leaf of which only the name in the store is known.
    pub fn named(name: &str, value_type: ValueType, zarr3: bool) -> Stored {
        let path = if name.is_empty() { Vec::new() } else { Key::split(name) };
        Stored {
            path: Path::new(path),
            name: name.into(),
            value_type,
            zarr3,
            shard_shape: None,
            custom_type: None,
        }
    }
}

impl ValueMetadata {
    fn value_type(&self) -> Option<ValueType> {
        match &*self.value_type {
            "jax.Array" => Some(ValueType::JaxArray),
            "np.ndarray" => Some(ValueType::NumpyArray),
            "scalar" => Some(ValueType::Scalar),
            "string" => Some(ValueType::String),
            _ => None,
        }
    }
}

/// The entries of `_METADATA`. Each is reduced to a compact form as soon as it is parsed.
#[derive(Default)]
struct Entries {
    stored: Vec<Stored>,
    complete: Vec<Leaf>,
    /// The paths of the values that lie in the msgpack file.
    aggregated: Vec<Vec<Key>>,
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entries = Entries::default();
        for_each_value(deserializer, |entry| entries.add(entry)).map(|()| entries)
    }
}

impl Entries {
    fn add(&mut self, Entry { key_metadata, value_metadata: value }: Entry) {
        let path: Vec<Key> = key_metadata.into_iter().map(KeyMetadata::into_key).collect();
        if let Some(kind) = value.empty_kind() {
            self.complete.push(Leaf::new(path, kind, None));
        } else if value.skip_deserialize {
            self.aggregated.push(path);
        } else {
            let (path, known) = (Path::new(path), value.value_type());
            self.stored.push(Stored {
                name: path.name().clone(),
                path,
                value_type: known.unwrap_or(ValueType::JaxArray),
                zarr3: false,
                shard_shape: value.write_shape.as_deref().map(shared_shape),
                custom_type: known.is_none().then(|| value.value_type.into()),
            });
        }
    }
}

impl Description {
    /// Parses `_METADATA`. Older releases keep some values in the msgpack file `aggregate`.
    pub fn from_metadata(
        json: &[u8],
        file: &Location,
        aggregate: &Location,
    ) -> Result<Description> {
        let metadata: Metadata<Entries> = parse_json(json, file)?;
        let Entries { mut stored, complete, aggregated } = metadata.tree_metadata;
        stored.iter_mut().for_each(|stored| stored.zarr3 = metadata.use_zarr3.unwrap_or(false));
        let mut description = Description {
            stored,
            complete,
            use_ocdbt: metadata.use_ocdbt,
            custom_metadata: metadata.custom_metadata,
            all_chunks_stored: metadata.store_array_data_equal_to_fill_value.unwrap_or(false),
        };
        if !aggregated.is_empty() {
            description.complete.extend(look_up(aggregated, aggregate)?);
        }
        Ok(description)
    }

    /// Parses the msgpack file of a release before `_METADATA`.
    pub fn from_msgpack(file: &Location) -> Result<Description> {
        let mut description = Description::default();
        for leaf in msgpack::parse(file)? {
            match msgpack::stored_name(&leaf) {
                Some(name) => {
                    let path = leaf.keys().clone();
                    description
                        .stored
                        .push(Stored { path, ..Stored::named(name, ValueType::Unknown, false) });
                }
                None => description.complete.push(leaf),
            }
        }
        Ok(description)
    }

    /// The arrays that `array_metadatas` lists. Their paths are guessed from their names.
    pub fn from_records(records: impl IntoIterator<Item = Record>) -> Description {
        let stored = records.into_iter().map(|record| Stored {
            shard_shape: record.write_shape.map(Arc::from),
            ..Stored::named(&record.param_name, ValueType::JaxArray, false)
        });
        Description { stored: stored.collect(), ..Description::default() }
    }
}

/// The leaves at `paths` in the msgpack file, which may spell an index as a name.
fn look_up(paths: Vec<Vec<Key>>, file: &Location) -> Result<Vec<Leaf>> {
    let texts = |path: &[Key]| path.iter().map(Key::to_string).collect::<Vec<_>>();
    let parsed = splashdown_base::optional(msgpack::open_file(file)).transpose();
    let (mut values, fault): (HashMap<_, _>, _) = match parsed.unwrap_or(Err(file.missing())) {
        Ok(leaves) => (
            leaves.into_iter().map(|leaf| (texts(leaf.path()), leaf)).collect(),
            Error::damaged("it lacks the leaf's value").in_file(file),
        ),
        Err(error) if error.is_damaged_or_unsupported() => (HashMap::new(), error),
        Err(error) => return Err(error),
    };
    let leaf = |path: Vec<Key>| match values.remove(&texts(&path)) {
        Some(leaf) => leaf.with_path(path),
        None => Leaf::stored(path, Kind::Array, Err(fault.clone())),
    };
    Ok(paths.into_iter().map(leaf).collect())
}

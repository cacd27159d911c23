//! `_METADATA`, the description of a tree, as both the reader and the writer see it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use splashdown_array::{Container, Key, KeyRef, Kind, Leaf};

use crate::context::extras::Json;

/// The `key_type` of a position in a list, and of a name.
const INDEX: u8 = 1;
const NAME: u8 = 2;

/// Orbax's names for the kinds of leaf that have no value to store.
const EMPTY_KINDS: [(&str, Kind); 6] = [
    ("None", Kind::None),
    // This is how optax's `EmptyState` is usually saved.
    ("NamedTuple", Kind::None),
    ("Dict", Kind::Empty(Container::Dict)),
    ("List", Kind::Empty(Container::List)),
    ("Tuple", Kind::Empty(Container::Tuple)),
    ("placeholder", Kind::Placeholder),
];

/// The whole file. `Entries` is a map to [`Entry`], whose keys Orbax never parses.
#[derive(Deserialize, Serialize)]
pub(super) struct Metadata<Entries> {
    pub tree_metadata: Entries,
    pub use_ocdbt: Option<bool>,
    pub use_zarr3: Option<bool>,
    /// If it is set, a chunk that is missing was lost, and must not be read as zeros.
    pub store_array_data_equal_to_fill_value: Option<bool>,
    pub custom_metadata: Option<Json>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Entry<'a> {
    pub key_metadata: Vec<KeyMetadata<'a>>,
    pub value_metadata: ValueMetadata,
}

#[derive(Deserialize, Serialize)]
pub(super) struct KeyMetadata<'a> {
    key: Cow<'a, str>,
    key_type: u8,
}

#[derive(Deserialize, Serialize)]
pub(super) struct ValueMetadata {
    pub value_type: Cow<'static, str>,
    /// Whether the store has nothing for the leaf. Older releases keep its value in msgpack then.
    #[serde(default)]
    pub skip_deserialize: bool,
    /// The shape of one device's shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_shape: Option<Vec<usize>>,
}

impl KeyMetadata<'_> {
    pub fn into_key(self) -> Key {
        let index = self.key.parse().ok().filter(|_| self.key_type == INDEX).map(Key::Index);
        index.filter(|index| index.text() == self.key).unwrap_or(Key::Name(self.key.into()))
    }
}

impl ValueMetadata {
    /// The kind, if the leaf has no value to store.
    pub fn empty_kind(&self) -> Option<Kind> {
        EMPTY_KINDS.into_iter().find(|(name, _)| *name == self.value_type).map(|(_, kind)| kind)
    }
}

impl<'a> Entry<'a> {
    /// The entry of `leaf`, which has a `shard_shape` if it is saved from devices.
    pub fn of(leaf: &'a Leaf, shard_shape: Option<&[usize]>) -> Self {
        let key = |key: KeyRef<'a>| KeyMetadata {
            key: key.text(),
            key_type: if matches!(key, KeyRef::Index(_)) { INDEX } else { NAME },
        };
        let value_type = match leaf.kind() {
            Kind::Array if shard_shape.is_some() => "jax.Array",
            // Unlike a `jax.Array`, this needs no record of devices, which may not exist later.
            Kind::Array => "np.ndarray",
            Kind::PrngKey(_) => "jax.Array",
            Kind::Scalar => "scalar",
            Kind::String(_) => "string",
            empty => {
                let named = EMPTY_KINDS.into_iter().find(|(_, kind)| kind == empty);
                named.expect("every other kind has no value").0
            }
        };
        let skip_deserialize = matches!(leaf.kind(), Kind::None | Kind::Empty(_));
        let value_metadata = ValueMetadata {
            value_type: value_type.into(),
            skip_deserialize,
            write_shape: shard_shape.map(Vec::from),
        };
        Entry { key_metadata: leaf.keys().iter().map(key).collect(), value_metadata }
    }
}

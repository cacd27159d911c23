//! The JSON files that describe a tree to Orbax.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use base64::{Engine, prelude::BASE64_URL_SAFE};
use serde::Serialize;
use serde_json::{Map, Value, json};
use splashdown_array::{Key, KeyRef, Kind, Leaf, Tree};
use splashdown_base::json::to_python;
use splashdown_base::{Error, Result};
use splashdown_storage::staging::Files;

use crate::context::extras::Json;
use crate::names::{ARRAY_METADATAS, SHARDING, STRINGS};
use crate::orbax::schema::{Entry, Metadata};
use crate::zarr::write::ZarrArray;

/// Replicated over however many devices there are, so that it restores on any machine.
const ANY_MESH: &str = r#"{"sharding_type": "NamedSharding", "shape": [-1], "axis_names": ["x"], "partition_spec": []}"#;

/// The same tree, in which a list that has lost an element, or gained a name, is a dict.
pub(crate) fn with_sound_lists(tree: &Tree) -> Result<Tree> {
    fn key(leaf: &Leaf, depth: usize) -> Option<KeyRef<'_>> {
        leaf.keys().iter().nth(depth)
    }
    fn mend(leaves: &mut [Leaf], depth: usize) -> bool {
        if leaves.first().is_none_or(|leaf| leaf.keys().depth() == depth) {
            return false;
        }
        let same_child = |a: &Leaf, b: &Leaf| key(a, depth) == key(b, depth);
        let mut children =
            leaves.chunk_by(same_child).map(|child| key(&child[0], depth)).enumerate();
        // Indices sort before names.
        let has_index = matches!(key(&leaves[0], depth), Some(KeyRef::Index(_)));
        if !has_index || children.all(|(index, key)| key == Some(KeyRef::Index(index))) {
            return leaves
                .chunk_by_mut(same_child)
                .fold(false, |any, child| mend(child, depth + 1) | any);
        }
        for leaf in leaves {
            let mut path = leaf.path().to_vec();
            path[depth] = Key::Name(path[depth].to_string());
            *leaf = leaf.clone().with_path(path);
        }
        true
    }
    let mut leaves = tree.leaves().to_vec();
    if mend(&mut leaves, 0) { with_sound_lists(&Tree::new(leaves)?) } else { Ok(tree.clone()) }
}

/// The files that go with `_METADATA`, by name.
pub(crate) fn side_files(leaves: &[Leaf], arrays: &[ZarrArray]) -> Result<Files> {
    let mut files = Files::new();
    let mut add =
        |name: &str, json: Value| files.push((name.into(), json.to_string().into_bytes()));
    let strings = strings(leaves)?;
    if !strings.is_null() {
        add(STRINGS, strings);
    }
    let (mut shardings, mut records) = (BTreeMap::new(), Vec::new());
    // Orbax has a file of records for each process, and they are all alike. One is enough.
    for ZarrArray { leaf, grid, shards, .. } in arrays {
        let extra = match (leaf.kind(), shards) {
            (Kind::PrngKey(generator), _) => json!({"random_key_impl": generator}),
            (_, Some(_)) => Value::Null,
            (_, None) => continue,
        };
        let sharding = shards.as_ref().and_then(|shards| shards.sharding.as_deref());
        shardings.insert(BASE64_URL_SAFE.encode(leaf.name()), sharding.unwrap_or(ANY_MESH));
        let shard_shape = shards.as_ref().map(|shards| &shards.shape[..]);
        records.push(json!({"array_metadata": {
            "param_name": leaf.name(),
            "write_shape": shard_shape.or(leaf.shape()),
            "chunk_shape": grid.cell,
            "ext_metadata": extra,
        }}));
    }
    if !records.is_empty() {
        add(SHARDING, json!(shardings));
        add(&format!("{ARRAY_METADATAS}/process_0"), json!({"array_metadatas": records}));
    }
    Ok(files)
}

/// Writes `_METADATA` leaf by leaf, as it takes more memory than the tree that it describes.
pub(crate) fn write_metadata(
    leaves: &[Leaf],
    arrays: &[ZarrArray],
    use_ocdbt: bool,
    use_zarr3: bool,
    custom_metadata: Option<&Json>,
    mut out: impl Write,
) -> io::Result<()> {
    let sharded =
        arrays.iter().filter_map(|it| Some((it.leaf.name(), &it.shards.as_ref()?.shape[..])));
    let entries = Entries { leaves, shard_shapes: sharded.collect() };
    let without_entries = Metadata {
        tree_metadata: (),
        use_ocdbt: Some(use_ocdbt),
        use_zarr3: Some(use_zarr3),
        store_array_data_equal_to_fill_value: Some(true),
        custom_metadata: custom_metadata.cloned(),
    };
    let frame = to_python(serde_json::to_string(&without_entries)?);
    let (before, after) = frame.split_once("null").expect("the entries are the first field");
    out.write_all(before.as_bytes())?;
    serde_json::to_writer(&mut out, &entries)?;
    out.write_all(after.as_bytes())?;
    out.flush()
}

/// The strings, each where its name leads as a JSON Pointer; null if there is none.
pub(super) fn strings(leaves: &[Leaf]) -> Result<Value> {
    let mut root = Value::Null;
    for leaf in leaves {
        let Kind::String(text) = leaf.kind() else { continue };
        let refuse = |why| Error::invalid(format!("{why}; rename it")).in_leaf(leaf.name());
        if !leaf.name().split('~').skip(1).all(|rest| rest.starts_with(['0', '1'])) {
            return Err(refuse("Orbax cannot hold a string whose name has a `~`"));
        }
        let place = leaf.name().split('/').try_fold(&mut root, |above, part| {
            if above.is_null() {
                *above = Map::new().into();
            }
            let key = part.replace("~1", "/").replace("~0", "~");
            Some(above.as_object_mut()?.entry(key).or_insert(Value::Null))
        });
        let place = place.filter(|place| place.is_null());
        *place.ok_or_else(|| refuse("its name collides with another string's"))? =
            text.as_str().into();
    }
    Ok(root)
}

/// The leaves in their order, on which Orbax relies to rebuild lists.
struct Entries<'a> {
    leaves: &'a [Leaf],
    /// Those of the arrays that were saved in shards, by name.
    shard_shapes: HashMap<&'a str, &'a [usize]>,
}

impl Serialize for Entries<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.leaves.iter().map(|leaf| {
            let shard_shape = self.shard_shapes.get(leaf.name()).filter(|_| leaf.kind().has_data());
            (as_tuple(&leaf.keys().to_keys()), Entry::of(leaf, shard_shape.copied()))
        }))
    }
}

/// The path as a Python tuple of strings.
fn as_tuple(path: &[Key]) -> String {
    let quote = |key: &Key| format!("'{}'", key.text().replace('\\', r"\\").replace('\'', r"\'"));
    let keys: Vec<String> = path.iter().map(quote).collect();
    format!("({}{})", keys.join(", "), if keys.len() == 1 { "," } else { "" })
}

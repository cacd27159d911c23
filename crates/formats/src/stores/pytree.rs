//! What JAX's `pytree_serialization.save` writes: the tree's definition as a FlatBuffer in JSON,
//! and an OCDBT store whose arrays are named by their leaves' numbers.

use base64::{Engine, prelude::BASE64_STANDARD};
use splashdown_array::{Container, Key, Kind, Leaf};
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result, optional};
use splashdown_storage::Folder;

use crate::context::OpenContext;
use crate::info::Format;
use crate::kvstore::{Index, KvStore};
use crate::names::V3_FILE;
use crate::nested::Collector;
use crate::orbax::{self, StoredArray};
use crate::zarr;

pub(crate) const DEFINITION: &str = "pytreedef.json";
const STORE: &str = "array_store";

/// The fields of a node's table, and the values of the first.
const KIND: usize = 0;
const CHILDREN: usize = 1;
const NAMES: usize = 2;
const LEAF: u8 = 0;
const NONE: u8 = 1;
const TUPLE: u8 = 2;
const LIST: u8 = 3;

#[derive(serde::Deserialize)]
struct Definition {
    #[serde(rename = "__jax_pytreedef_repr")]
    tree: String,
    /// What each leaf is, such as `Array(float32[8])`.
    #[serde(rename = "__jax_leaf_ids")]
    leaves: Vec<serde_json::Value>,
}

pub(crate) fn open(folder: &Folder, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    context.origin.info.format = Format::Zarr;
    context.origin.info.feature("JAX's pytree serialization");
    let file = folder.location.join(DEFINITION);
    context.origin.files.push(file.clone());
    let definition: Definition = parse_json(&file.read()?.ok_or_else(|| file.missing())?, &file)?;
    let buffer = BASE64_STANDARD.decode(&definition.tree).map_err(|_| damaged().in_file(&file))?;
    let (buffer, mut tree) = (FlatBuffer(&buffer), Collector::new(&file, buffer.len() as u64));
    let root = buffer.follow(0).ok_or_else(damaged);
    root.and_then(|root| buffer.collect(root, &mut tree)).map_err(|error| error.in_file(&file))?;

    let (slots, mut leaves): (Vec<_>, Vec<_>) =
        tree.finish().into_iter().partition(|leaf| *leaf.kind() == Kind::Placeholder);
    if slots.len() != definition.leaves.len() {
        return Err(damaged().in_file(file));
    }
    let location = folder.location.join(STORE);
    let store = KvStore::Ocdbt { root: Index::open(&location), spares: Vec::new() };
    let mut arrays = Vec::new();
    for (number, (slot, what)) in slots.iter().zip(&definition.leaves).enumerate() {
        let (path, name) = (slot.path().to_vec(), number.to_string());
        match what.as_str() {
            _ if what.is_null() || what == "null" => leaves.push(Leaf::new(path, Kind::None, None)),
            Some(other) if !other.starts_with("Array(") => {
                let fault = Error::unsupported(format!(
                    "it is a Python `{other}`, which is not in the store of arrays"
                ));
                leaves.push(Leaf::stored(path, Kind::Array, Err(fault.in_file(&file))));
            }
            _ => {
                let zarr3 = matches!(store.get(&zarr::key(&name, V3_FILE)), Ok(Some(_)));
                arrays.push(StoredArray { path, name, zarr3 });
            }
        }
    }
    let arrays_folder = optional(Folder::open(&location))?;
    leaves.extend(orbax::open_arrays(
        arrays_folder.as_ref().unwrap_or(folder),
        store,
        arrays,
        context,
    )?);
    Ok(leaves)
}

fn damaged() -> Error {
    Error::damaged("its definition of the tree is damaged")
}

/// A minimal FlatBuffers reader for a tree's definition. Objects are addressed by their offsets.
struct FlatBuffer<'a>(&'a [u8]);

impl FlatBuffer<'_> {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    fn word(&self, at: usize) -> Option<usize> {
        self.bytes(at).map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    /// What the reference at `at` points to.
    fn follow(&self, at: usize) -> Option<usize> {
        Some(at + self.word(at)?)
    }

    /// Where the field of `number` lies in `table`, if it is set. `None` if the table is damaged.
    fn field(&self, table: usize, number: usize) -> Option<Option<usize>> {
        let layout =
            table.checked_add_signed(-(i32::from_le_bytes(self.bytes(table)?) as isize))?;
        let short =
            |at| self.bytes(layout + at).map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        let entry = 4 + 2 * number;
        let offset = if entry < short(0)? { short(entry)? } else { 0 };
        Some((offset > 0).then_some(table + offset))
    }

    /// What the references in a table's vector point to.
    fn vector(&self, table: usize, number: usize) -> Option<Vec<usize>> {
        let Some(field) = self.field(table, number)? else { return Some(Vec::new()) };
        let vector = self.follow(field)?;
        (0..self.word(vector)?).map(|index| self.follow(vector + 4 + 4 * index)).collect()
    }

    fn text(&self, at: usize) -> Option<&str> {
        str::from_utf8(self.0.get(at + 4..)?.get(..self.word(at)?)?).ok()
    }

    /// Adds the leaves of `node` to `tree` in JAX's order, those with a value as placeholders.
    fn collect(&self, node: usize, tree: &mut Collector) -> Result<()> {
        let kind =
            self.field(node, KIND).and_then(|at| at.map_or(Some([LEAF]), |at| self.bytes(at)));
        let parts = kind.zip(self.vector(node, CHILDREN)).zip(self.vector(node, NAMES));
        let (([kind], children), names) = parts.ok_or_else(damaged)?;
        tree.spend_bytes(size_of::<usize>() * (children.len() + names.len()))?;
        match kind {
            LEAF => return tree.bare(Kind::Placeholder),
            NONE => return tree.bare(Kind::None),
            TUPLE if children.is_empty() => return tree.bare(Kind::Empty(Container::Tuple)),
            LIST if children.is_empty() => return tree.bare(Kind::Empty(Container::List)),
            _ if children.is_empty() => return tree.bare(Kind::Empty(Container::Dict)),
            _ => {}
        }
        for (index, child) in children.into_iter().enumerate() {
            let name =
                names.get(index).map(|&name| self.text(name).ok_or_else(damaged)).transpose()?;
            let depth = tree.enter([name.map_or(Key::Index(index), Key::from)])?;
            self.collect(child, tree)?;
            tree.leave(depth);
        }
        Ok(())
    }
}

//! The notes that we put in a flat file so that it reads back as the same tree.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use splashdown_array::{Container, DType, Key, KeyRef, Kind, LazyArray, Leaf, Path};
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};
use splashdown_storage::Location;

use crate::context::Origin;

const NOTES_VERSION: u32 = 1;

/// What names, dtypes and shapes alone do not say about the leaves of a flat file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Notes {
    version: u32,
    leaves: Vec<Note>,
    /// Small files that would lie beside the leaves in a folder, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    files: BTreeMap<String, String>,
}

/// A leaf that is not a plain array whose path is its name split at the dots.
#[derive(Serialize, Deserialize)]
struct Note {
    /// Text for a name, a number for an index.
    path: Vec<serde_json::Value>,
    kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dtype: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "impl")]
    generator: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    container: Option<String>,
    /// A placeholder has the kind `none` and this flag, so that older releases read it as `None`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    placeholder: bool,
}

impl Notes {
    /// The notes on `leaves`, for a format that can name the dtypes for which `is_native` holds.
    pub fn on(
        leaves: &[Leaf],
        is_native: impl Fn(DType) -> bool,
        files: &BTreeMap<String, String>,
    ) -> Notes {
        let note = |leaf: &Leaf| {
            let dtype = leaf.dtype().filter(|&dtype| !is_native(dtype));
            let splits = |key| matches!(key, KeyRef::Name(name) if !name.contains('.'));
            let plain_path = leaf.keys().depth() > 0 && leaf.keys().iter().all(splits);
            if plain_path && dtype.is_none() && *leaf.kind() == Kind::Array {
                return None;
            }
            let key = |key| match key {
                KeyRef::Index(index) => serde_json::Value::from(index),
                name => name.text().into(),
            };
            let mut note = Note {
                path: leaf.keys().iter().map(key).collect(),
                kind: leaf.kind().name().into(),
                dtype: dtype.map(|dtype| dtype.name().into()),
                generator: None,
                value: None,
                container: None,
                placeholder: false,
            };
            match leaf.kind() {
                Kind::PrngKey(generator) => note.generator = Some(generator.clone()),
                Kind::String(value) => note.value = Some(value.clone()),
                Kind::Empty(container) => note.container = Some(container.name().into()),
                Kind::Placeholder => (note.kind, note.placeholder) = ("none".into(), true),
                _ => {}
            }
            Some(note)
        };
        Notes {
            version: NOTES_VERSION,
            leaves: leaves.iter().filter_map(note).collect(),
            files: files.clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.leaves.is_empty() && self.files.is_empty()
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("notes are plain data")
    }

    /// A warning that other programs will misread some of `leaves`, if `format` cannot name a type.
    pub fn stand_in_warning<'a>(
        leaves: impl IntoIterator<Item = &'a Leaf>,
        is_native: impl Fn(DType) -> bool,
        format: &str,
    ) -> Option<String> {
        let types = leaves.into_iter().filter_map(Leaf::dtype).filter(|&dtype| !is_native(dtype));
        let types = splashdown_base::some_of(std::collections::BTreeSet::from_iter(types));
        let seen = "splashdown reads them back as they were, \
                    and other programs see their raw bits or parts";
        (!types.is_empty())
            .then(|| format!("{format} has no type for the leaves of {types}: {seen}"))
    }

    pub fn parse(json: &[u8], file: &Location) -> Result<Notes> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match parse_json::<Versioned>(json, file)?.version {
            NOTES_VERSION => parse_json(json, file),
            other => {
                Err(Error::unsupported(format!("a newer splashdown wrote it (format {other})")))
            }
        }
    }
}

impl Note {
    fn path_and_kind(&self) -> Option<(Vec<Key>, Kind)> {
        let key = |key: &serde_json::Value| match key.as_str() {
            Some(name) => Some(Key::from(name)),
            None => Some(Key::Index(key.as_u64()? as usize)),
        };
        let kind = match self.kind.as_str() {
            "array" => Kind::Array,
            "scalar" => Kind::Scalar,
            "prng_key" => Kind::PrngKey(self.generator.clone()?),
            "string" => Kind::String(self.value.clone()?),
            "empty" => Kind::Empty(Container::named(self.container.as_ref()?)?),
            "none" if self.placeholder => Kind::Placeholder,
            "none" => Kind::None,
            _ => return None,
        };
        Some((self.path.iter().map(key).collect::<Option<_>>()?, kind))
    }
}

/// Makes leaves of the arrays of a flat file, with the help of any notes in it.
pub(crate) struct Unflatten {
    /// The notes on arrays, by name: the path, the kind and the true dtype.
    noted: HashMap<String, (Vec<Key>, Kind, Option<DType>)>,
    leaves: Vec<Leaf>,
}

impl Unflatten {
    pub fn new(mut notes: Option<Notes>, origin: &mut Origin) -> Result<Unflatten> {
        if let Some(notes) = &mut notes {
            origin.carried.append(&mut notes.files);
            origin.has_notes = true;
        }
        let mut this = Unflatten { noted: HashMap::new(), leaves: Vec::new() };
        for note in notes.map(|notes| notes.leaves).unwrap_or_default() {
            let damaged = || Error::damaged("its notes on the tree are damaged");
            let (path, kind) = note.path_and_kind().ok_or_else(damaged)?;
            if kind.has_data() {
                let dtype = note.dtype.map(|name| name.parse()).transpose()?;
                this.noted.insert(splashdown_array::join(&path), (path, kind, dtype));
            } else {
                this.leaves.push(Leaf::new(path, kind, None));
            }
        }
        Ok(this)
    }

    /// Adds the array called `name`. `array` gets its true dtype, if the file could not name it.
    pub fn push(
        &mut self,
        name: &str,
        array: impl FnOnce(Option<DType>) -> Result<LazyArray>,
        fault: Option<Error>,
    ) {
        let noted = (!self.noted.is_empty()).then(|| self.noted.remove(name)).flatten();
        let leaf = match noted {
            None => Leaf::stored_at(Path::split_from(name), Kind::Array, array(None)),
            // Another tool may have changed a tensor and kept our notes. If the two disagree, the
            // tensor is believed.
            Some((path, kind, dtype)) => {
                let leaf = Leaf::stored(path, Kind::Array, array(dtype));
                leaf.clone().with_kind(kind).unwrap_or(leaf)
            }
        };
        self.leaves.push(match fault {
            Some(fault) => leaf.with_fault(fault),
            None => leaf,
        });
    }

    pub fn finish(self) -> Vec<Leaf> {
        self.leaves
    }
}

/// A type that the format lacks is stored as a stand-in: its raw bits, or pairs of its parts. This
/// gives the true dtype and shape of one that is stored as `stored` and `shape`, if the notes say
/// `noted`.
pub(crate) fn undo_stand_in(
    stored: DType,
    shape: &[usize],
    noted: Option<DType>,
) -> (DType, &[usize]) {
    match (noted, shape) {
        (Some(noted), [shape @ .., 2]) if noted.is_complex() && noted.part() == stored => {
            (noted, shape)
        }
        (Some(noted), _)
            if [DType::U8, DType::U16].contains(&stored) && noted.size() == stored.size() =>
        {
            (noted, shape)
        }
        _ => (stored, shape),
    }
}

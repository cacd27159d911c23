//! `array_metadatas/process_N`: the only record of which arrays are PRNG keys.

use std::collections::HashMap;

use serde::Deserialize;

use super::ARRAY_METADATAS;
use crate::formats::Opening;
use crate::storage::{Folder, Place, optional, parse_json};
use crate::{Result, parallel};

#[derive(Deserialize)]
struct File {
    array_metadatas: Vec<Wrapper>,
}

#[derive(Deserialize)]
struct Wrapper {
    array_metadata: Record,
}

#[derive(Deserialize)]
pub(super) struct Record {
    pub param_name: String,
    pub write_shape: Option<Vec<usize>>,
    ext_metadata: Option<Extra>,
}

#[derive(Deserialize)]
struct Extra {
    random_key_impl: Option<String>,
}

impl Record {
    /// The generator's name, if the array is a PRNG key.
    pub fn generator(&self) -> Option<String> {
        self.ext_metadata.as_ref()?.random_key_impl.clone()
    }
}

pub(super) fn parse(file: &Place) -> Result<Vec<Record>> {
    let Some(json) = file.read()? else { return Ok(Vec::new()) };
    let wrapped = parse_json::<File>(&json, file)?.array_metadatas;
    Ok(wrapped.into_iter().map(|wrapper| wrapper.array_metadata).collect())
}

/// The records by name, from as few processes' files as it takes to have `enough`.
pub(super) fn read(
    tree: &Folder,
    opening: &mut Opening,
    enough: impl Fn(&HashMap<String, Record>) -> bool,
) -> Result<HashMap<String, Record>> {
    let mut records = HashMap::new();
    if enough(&records) || (tree.is_listed() && !tree.has_folder(ARRAY_METADATAS)) {
        return Ok(records);
    }
    let place = tree.place.join(ARRAY_METADATAS);
    let files: Vec<Place> = match optional(Folder::open(&place))?.filter(Folder::is_listed) {
        Some(folder) => {
            let names = folder.files().filter(|name| name.starts_with("process_"));
            names.map(|name| place.join(name)).collect()
        }
        None => vec![place.join("process_0")],
    };
    // One file nearly always lists every array.
    let (first, rest) = files.split_at(files.len().min(1));
    for batch in std::iter::once(first).chain(rest.chunks(place.threads())) {
        for parsed in parallel::map(batch, place.threads(), parse) {
            match parsed {
                Ok(more) => records.extend(more.into_iter().map(|r| (r.param_name.clone(), r))),
                Err(error) => opening.problem(error)?,
            }
        }
        if enough(&records) {
            break;
        }
    }
    Ok(records)
}

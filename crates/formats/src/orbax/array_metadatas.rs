//! `array_metadatas/process_N`: the only record of which arrays are PRNG keys.

use std::collections::HashMap;

use serde::Deserialize;
use splashdown_base::json::parse_json;
use splashdown_base::{Result, parallel};

use splashdown_storage::{Folder, Location};

use crate::context::OpenContext;
use crate::names::ARRAY_METADATAS;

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
        let name = self.ext_metadata.as_ref()?.random_key_impl.as_deref()?;
        Some(crate::names::generator_name(name).into())
    }
}

pub(super) fn parse(file: &Location) -> Result<Vec<Record>> {
    let Some(json) = file.read_if_there()? else { return Ok(Vec::new()) };
    let wrapped = parse_json::<File>(&json, file)?.array_metadatas;
    Ok(wrapped.into_iter().map(|wrapper| wrapper.array_metadata).collect())
}

/// The file of each process. Where folders cannot be listed, only the first one's name is known.
pub(super) fn files(tree: &Folder) -> Result<Vec<Location>> {
    let location = tree.location.join(ARRAY_METADATAS);
    if !tree.is_listed() {
        return Ok(vec![location.join("process_0")]);
    }
    let folder = tree.has_folder(ARRAY_METADATAS).then(|| Folder::open(&location)).transpose()?;
    let names = folder.iter().flat_map(Folder::files).filter(|name| name.starts_with("process_"));
    Ok(names.map(|name| location.join(name)).collect())
}

/// The records by name, from as few processes' files as it takes to have `enough`.
pub(super) fn read(
    tree: &Folder,
    context: &mut OpenContext,
    enough: impl Fn(&HashMap<String, Record>) -> bool,
) -> Result<HashMap<String, Record>> {
    let mut records = HashMap::new();
    if enough(&records) {
        return Ok(records);
    }
    let (files, location) = (files(tree)?, &tree.location);
    // The first file nearly always lists every array, so it is read alone before the others are.
    let (first, rest) = files.split_at(files.len().min(1));
    for batch in std::iter::once(first).chain(rest.chunks(location.threads())) {
        for parsed in parallel::map(batch, location.threads(), parse) {
            match parsed {
                Ok(more) => records.extend(more.into_iter().map(|r| (r.param_name.clone(), r))),
                Err(error) => context.problem(error)?,
            }
        }
        if enough(&records) {
            break;
        }
    }
    Ok(records)
}

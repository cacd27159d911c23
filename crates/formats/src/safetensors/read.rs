//! Reading safetensors.

use std::{borrow::Cow, cell::OnceCell};

use serde::Deserialize;
use serde_json::value::RawValue;
use splashdown_array::{LazyArray, Leaf, limits};
use splashdown_base::json::{Pairs, parse_json, parse_strict_json};
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Location};

use super::{DTYPES, METADATA_KEY, NOTES_KEY, Tensor};
use crate::context::OpenContext;
use crate::notes::{Notes, Unflatten, undo_stand_in};

pub(crate) fn starts(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, _, 0, 0, 0, b'{', ..])
}

/// A tensor's name, which is copied out of the header only if it has an escape.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let length = Blob::Part(file.clone(), 0..8).read()?;
    let length = u64::from_le_bytes(length.try_into().expect("eight bytes were read"));
    limits::check_metadata(length)?;
    let (start, size) = (8 + length, file.size()?);
    let header = Blob::Part(file.clone(), 8..start).read()?;

    let mut tensors = parse_strict_json::<Pairs<Name, &RawValue>>(&header, file)?.0;
    let mut notes = None;
    for (_, json) in tensors.extract_if(.., |(name, _)| name.0 == METADATA_KEY) {
        let metadata: serde_json::Value = parse_json(json.get().as_bytes(), file)?;
        let text = metadata[NOTES_KEY].as_str();
        notes = text.map(|text| Notes::parse(text.as_bytes(), file)).transpose()?;
        for (key, value) in metadata.as_object().into_iter().flatten() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let entry = (key != NOTES_KEY).then(|| (key.clone(), text));
            context.origin.extras.safetensors.extend(entry);
        }
    }
    let parse = |(Name(name), json): &(Name, &RawValue)| {
        parse_strict_json::<Tensor>(json.get().as_bytes(), file)
            .map_err(|error| error.in_leaf(name))
    };
    let misplaced = || Error::damaged("its tensors overlap or leave gaps");
    let cut_off = OnceCell::new();
    let explain_cut = || {
        let end = tensors.iter().flat_map(parse).map(|tensor| tensor.data_offsets[1]).max();
        file.cut_off(start.saturating_add(end.unwrap_or(0)))
    };

    let (mut leaves, mut places) = (Unflatten::new(notes, &mut context.origin)?, Vec::new());
    for entry @ (Name(name), _) in &tensors {
        let Tensor { dtype, shape, data_offsets: [from, to] } = &parse(entry)?;
        if to < from || start.checked_add(*to).is_none() {
            return Err(misplaced());
        }
        places.push([*from, *to]);
        let array = |noted| {
            let unknown = || Error::unsupported(format!("the dtype `{dtype}` is not supported"));
            let stored = DTYPES.iter().find(|(_, code)| code == dtype).ok_or_else(unknown)?.0;
            let (dtype, shape) = undo_stand_in(stored, shape, noted);
            LazyArray::plain(dtype, shape, Blob::Part(file.clone(), start + from..start + to))
        };
        let array = |noted| array(noted).map_err(|error| error.in_file(file));
        leaves.push(
            name,
            array,
            (start + to > size).then(|| cut_off.get_or_init(explain_cut).clone()),
        );
    }
    places.sort_unstable();
    let end = places.iter().try_fold(0, |end, &[from, to]| (from == end).then_some(to));
    if let extra @ 1.. = size.saturating_sub(start + end.ok_or_else(misplaced)?) {
        context.origin.info.warnings.push(format!("{file}: {extra} bytes follow the last tensor"));
    }
    Ok(leaves.finish())
}

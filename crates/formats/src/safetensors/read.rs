//! Reading safetensors.

use serde_json::value::RawValue;
use splashdown_array::{LazyArray, Leaf, limits};
use splashdown_storage::json::{Pairs, parse_json, parse_strict_json};
use splashdown_storage::{Blob, Error, Location, Result};

use super::{DTYPES, METADATA_KEY, NOTES_KEY, Tensor};
use crate::context::OpenContext;
use crate::notes::{Notes, Unflatten, undo_stand_in};

pub(crate) fn starts(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, _, 0, 0, 0, b'{', ..])
}

pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let length = Blob::Part(file.clone(), 0..8).read()?;
    let length = u64::from_le_bytes(length.try_into().expect("eight bytes were read"));
    limits::check_metadata(length)?;
    let (start, size) = (8 + length, file.size()?);
    let header = Blob::Part(file.clone(), 8..start).read()?;

    let (mut tensors, mut notes) = (Vec::new(), None);
    for (name, json) in parse_strict_json::<Pairs<String, &RawValue>>(&header, file)?.0 {
        if name == METADATA_KEY {
            let metadata: serde_json::Value = parse_json(json.get().as_bytes(), file)?;
            let text = metadata[NOTES_KEY].as_str();
            notes = text.map(|text| Notes::parse(text.as_bytes(), file)).transpose()?;
            for (key, value) in metadata.as_object().into_iter().flatten() {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                context
                    .origin
                    .extras
                    .safetensors
                    .extend((key != NOTES_KEY).then(|| (key.clone(), text)));
            }
        } else {
            let tensor = parse_strict_json::<Tensor>(json.get().as_bytes(), file);
            tensors.push((tensor.map_err(|error| error.in_leaf(&name))?, name));
        }
    }
    tensors.sort_by_key(|(tensor, _)| tensor.data_offsets);
    let mut offsets = tensors.iter().map(|(tensor, _)| tensor.data_offsets);
    let end = offsets
        .try_fold(0, |end, [from, to]| (from == end && to >= from).then_some(to))
        .and_then(|end| start.checked_add(end))
        .ok_or_else(|| Error::damaged("its tensors overlap or leave gaps"))?;
    if size > end {
        let extra = size - end;
        context.origin.info.warnings.push(format!("{file}: {extra} bytes follow the last tensor"));
    }
    let cut_off = (size < end).then(|| file.cut_off(end));

    let mut leaves = Unflatten::new(notes, &mut context.origin)?;
    for (Tensor { dtype, shape, data_offsets: [from, to] }, name) in &tensors {
        let array = |noted| {
            let unknown = || Error::unsupported(format!("the dtype `{dtype}` is not supported"));
            let stored = DTYPES.iter().find(|(_, code)| code == dtype).ok_or_else(unknown)?.0;
            let (dtype, shape) = undo_stand_in(stored, shape, noted);
            LazyArray::plain(dtype, shape, Blob::Part(file.clone(), start + from..start + to))
        };
        let array = |noted| array(noted).map_err(|error| error.in_file(file));
        leaves.push(name, array, cut_off.clone().filter(|_| start + to > size));
    }
    Ok(leaves.finish())
}

//! Reading safetensors.

use std::cell::OnceCell;

use splashdown_array::{LazyArray, Leaf, limits};
use splashdown_base::json::parse_json;
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Cursor};

use super::header::Header;
use super::{DTYPES, NOTES_KEY, Tensor};
use crate::context::OpenContext;
use crate::notes::{Notes, Unflatten, undo_stand_in};

pub(crate) fn starts(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, _, 0, 0, 0, b'{', ..])
}

pub(crate) fn open(mut input: Cursor, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let file = &input.file.clone();
    let size = input.size;
    let length =
        u64::from_le_bytes(input.take_bytes(8)?.try_into().expect("eight bytes were read"));
    limits::check_metadata(length)?;
    let start = 8 + length;
    let json = input.take_exactly(length)?;
    let Header { metadata, tensors, .. } =
        Header::parse(&json).map_err(|error| error.in_file(file))?;

    let mut notes = None;
    for json in metadata {
        let metadata: serde_json::Value = parse_json(json.get().as_bytes(), file)?;
        let text = metadata[NOTES_KEY].as_str();
        notes = text.map(|text| Notes::parse(text.as_bytes(), file)).transpose()?;
        for (key, value) in metadata.as_object().into_iter().flatten() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let entry = (key != NOTES_KEY).then(|| (key.clone(), text));
            context.origin.extras.safetensors.extend(entry);
        }
    }
    let misplaced = || Error::damaged("its tensors overlap or leave gaps");
    let cut_off = OnceCell::new();
    let explain_cut = || {
        let end = tensors.iter().map(|(_, tensor)| tensor.data_offsets[1]).max();
        file.cut_off(start.saturating_add(end.unwrap_or(0)))
    };

    let mut leaves = Unflatten::new(notes, &mut context.origin)?;
    let mut places = Vec::with_capacity(tensors.len());
    for (name, Tensor { dtype, shape, data_offsets: [from, to] }) in &tensors {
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

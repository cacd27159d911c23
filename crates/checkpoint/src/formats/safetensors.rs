//! Reading safetensors.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::OpenContext;
use super::notes::{Notes, Unflatten, undo_stand_in};
use crate::array::LazyArray;
use crate::json::{Pairs, parse_json, parse_strict_json};
use crate::storage::{Blob, Location};
use crate::{DType, Error, Leaf, Result, limits};

/// The header's one entry that is not a tensor.
pub(crate) const METADATA_KEY: &str = "__metadata__";
/// The entry of the metadata that holds [`Notes`], as JSON in a string.
pub(crate) const NOTES_KEY: &str = "splashdown";

const DTYPES: &[(DType, &str)] = &[
    (DType::Bool, "BOOL"),
    (DType::I8, "I8"),
    (DType::I16, "I16"),
    (DType::I32, "I32"),
    (DType::I64, "I64"),
    (DType::U8, "U8"),
    (DType::U16, "U16"),
    (DType::U32, "U32"),
    (DType::U64, "U64"),
    (DType::F8E4M3Fn, "F8_E4M3"),
    (DType::F8E4M3Fnuz, "F8_E4M3FNUZ"),
    (DType::F8E5M2, "F8_E5M2"),
    (DType::F8E5M2Fnuz, "F8_E5M2FNUZ"),
    (DType::F8E8M0Fnu, "F8_E8M0"),
    (DType::BF16, "BF16"),
    (DType::F16, "F16"),
    (DType::F32, "F32"),
    (DType::F64, "F64"),
    (DType::C64, "C64"),
];

#[derive(Serialize, Deserialize)]
pub(crate) struct Tensor {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

impl Tensor {
    /// The entry for an array at `offset`. A dtype that safetensors lacks goes as `U8`, or, if it
    /// is complex, as pairs of its parts along one more axis.
    pub fn of(array: &LazyArray, offset: u64) -> Tensor {
        let mut shape = array.shape.to_vec();
        let dtype = code(array.dtype).unwrap_or_else(|| {
            shape.extend(array.dtype.is_complex().then_some(2));
            code(array.dtype.part()).unwrap_or("U8")
        });
        Tensor { dtype: dtype.into(), shape, data_offsets: [offset, offset + array.bytes()] }
    }
}

fn code(dtype: DType) -> Option<&'static str> {
    DTYPES.iter().find(|(known, _)| *known == dtype).map(|(_, code)| *code)
}

/// Whether safetensors has a name for `dtype`.
pub(crate) fn is_native(dtype: DType) -> bool {
    code(dtype).is_some()
}

pub(super) fn starts(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, _, 0, 0, 0, b'{', ..])
}

pub(super) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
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

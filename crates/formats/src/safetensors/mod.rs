//! Safetensors: a header of JSON, and then each tensor's bytes.

mod header;
pub(crate) mod read;
pub(crate) mod write;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use splashdown_array::{DType, LazyArray};

/// The header's one entry that is not a tensor.
const METADATA_KEY: &str = "__metadata__";
/// The entry of the metadata that holds [`Notes`], as JSON in a string.
const NOTES_KEY: &str = "splashdown";

/// The entry of an index's metadata that gives the shard of each leaf without data. Such a leaf is
/// only in its shard's notes, so nothing else could name it once that shard is lost.
pub(crate) const WITHOUT_DATA_KEY: &str = "splashdown_without_data";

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
struct Tensor<'a> {
    #[serde(borrow)]
    pub dtype: Cow<'a, str>,
    pub shape: Vec<usize>,
    pub data_offsets: [u64; 2],
}

impl Tensor<'_> {
    /// The entry for an array at `offset`. A dtype that safetensors lacks goes as `U8`, or, if it
    /// is complex, as pairs of its parts along one more axis.
    pub fn of(array: &LazyArray, offset: u64) -> Self {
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

fn is_native(dtype: DType) -> bool {
    code(dtype).is_some()
}

//! The conjugation and negation that PyTorch notes beside a tensor, instead of computing them.

use splashdown_array::{DType, LazyArray};
use splashdown_base::{Error, Result};

use super::value::{Id, Value, Values};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Signs {
    is_conjugated: bool,
    is_negated: bool,
}

impl Signs {
    /// From the tensor's flags. `None` if one of them is unknown.
    pub fn of(values: &Values, flags: Id) -> Option<Signs> {
        let mut signs = Signs::default();
        let Value::Dict(entries) = values.get(flags) else { return Some(signs) };
        for entry in entries.chunks_exact(2) {
            let &Value::Bool(is_set) = values.get(entry[1]) else { return None };
            match values.text(entry[0])? {
                "conj" => signs.is_conjugated = is_set,
                "neg" => signs.is_negated = is_set,
                _ => return None,
            }
        }
        Some(signs)
    }

    /// The values that the `stored` ones stand for.
    pub fn apply(self, stored: LazyArray) -> Result<LazyArray> {
        let dtype = stored.dtype;
        if self == Signs::default() {
            return Ok(stored);
        }
        if ![DType::F16, DType::BF16, DType::F32, DType::F64].contains(&dtype.part()) {
            return Err(Error::unsupported(format!("it is a negated tensor of {dtype}")));
        }
        let flips_imaginary = dtype.is_complex() && self.is_conjugated;
        let width = dtype.part().size();
        Ok(stored.map(dtype, move |bytes, out| {
            out.copy_from_slice(bytes);
            for (at, part) in out.chunks_exact_mut(width).enumerate() {
                if self.is_negated != (flips_imaginary && at % 2 == 1) {
                    // The sign is the highest bit of the last byte.
                    part[width - 1] ^= 0x80;
                }
            }
            Ok(())
        }))
    }
}

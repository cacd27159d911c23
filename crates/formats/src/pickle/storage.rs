//! How a pickle of PyTorch's refers to a storage, whose bytes lie outside it.

use splashdown_array::DType;

use super::value::{Id, Value, Values};

const STORAGES: &[(&str, DType)] = &[
    ("BoolStorage", DType::Bool),
    ("CharStorage", DType::I8),
    ("ShortStorage", DType::I16),
    ("IntStorage", DType::I32),
    ("LongStorage", DType::I64),
    ("ByteStorage", DType::U8),
    ("BFloat16Storage", DType::BF16),
    ("HalfStorage", DType::F16),
    ("FloatStorage", DType::F32),
    ("DoubleStorage", DType::F64),
    ("ComplexFloatStorage", DType::C64),
    ("ComplexDoubleStorage", DType::C128),
];

/// The type of the elements of PyTorch's storage class `class`, unless it is untyped or quantised.
pub(crate) fn dtype_of(class: &str) -> Option<DType> {
    let name = super::value::last_name(class);
    STORAGES.iter().find(|(known, _)| *known == name).map(|(_, dtype)| *dtype)
}

pub(crate) struct Storage {
    pub key: String,
    pub dtype: Option<DType>,
    /// The number of its elements.
    pub count: u64,
    pub item_size: u64,
    /// The element at which the part that is meant starts. Only old files have such parts.
    pub start: usize,
}

impl Storage {
    /// The storage that `id` refers to, if it does.
    pub fn of(values: &Values, id: Id) -> Option<Storage> {
        let Value::Persistent(reference) = *values.get(id) else { return None };
        let &[_, class, key, _, count, ref part @ ..] = values.tuple(reference)? else {
            return None;
        };
        let class = values.global(class)?;
        let dtype = dtype_of(class);
        let otherwise = if class.ends_with("QInt32Storage") { 4 } else { 1 };
        let start = match part.first().and_then(|&part| values.tuple(part)) {
            Some(part) => values.size(*part.get(1)?)?,
            None => 0,
        };
        Some(Storage {
            key: values.text(key)?.into(),
            dtype,
            count: values.size(count)? as u64,
            item_size: dtype.map_or(otherwise, |dtype| dtype.size() as u64),
            start,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.count.saturating_mul(self.item_size)
    }
}

//! Recognising the calls by which PyTorch rebuilds a tensor from its storage.

use std::collections::HashMap;

use splashdown_array::{DType, LazyArray};
use splashdown_base::{Error, Result};
use splashdown_storage::{Content, Cursor, Location};

use super::arrays::Bytes;
use super::legacy::Legacy;
use super::signs::Signs;
use super::storage::Storage;
use super::strided;
use super::value::{Id, Record, Values};

/// Enough for the pickles that come before the bytes of one storage.
const STORAGE_HEAD_BYTES: u64 = 1024;

/// The data that a file of `torch.save` keeps outside its pickle.
pub(crate) trait Outside {
    /// The storage called `key`, as a flat array of `dtype`.
    fn storage(&self, key: &str, dtype: DType) -> Result<LazyArray>;

    /// The tensor called `key`. Only PyTorch's first format keeps whole tensors outside.
    fn tensor(&self, _key: &str) -> Option<Result<LazyArray>> {
        None
    }
}

pub(super) fn is_tensor(callee: &str) -> bool {
    ["torch._utils._rebuild_", "torch._tensor._rebuild_"]
        .iter()
        .any(|start| callee.starts_with(start))
}

pub(super) struct Tensors<'a> {
    values: &'a Values,
    file: &'a Location,
    outside: Option<&'a dyn Outside>,
    /// Tensors that share a storage share its array, so it is read once for them all.
    storages: HashMap<(String, DType), LazyArray>,
}

impl<'a> Tensors<'a> {
    pub fn new(values: &'a Values, file: &'a Location, outside: Option<&'a dyn Outside>) -> Self {
        Tensors { values, file, outside, storages: HashMap::new() }
    }

    /// The tensor that `record` would rebuild.
    pub fn rebuild(&mut self, record: &Record) -> Result<LazyArray> {
        let function = self.values.callee(record);
        let tensor = self.tensor(function, self.values.arguments(record), 0);
        tensor.expect("the caller has seen that the function rebuilds a tensor")
    }

    /// The tensor that calling `function` would rebuild; `None` if it would make something else.
    fn tensor(
        &mut self,
        function: &str,
        arguments: &[Id],
        depth: usize,
    ) -> Option<Result<LazyArray>> {
        let unusual = || {
            Err(Error::unsupported(format!(
                "it is a sparse, quantised or otherwise unusual tensor ({function})"
            )))
        };
        let name = function.strip_prefix("torch._utils._rebuild_");
        let inner = match (name.or(function.strip_prefix("torch._tensor._rebuild_"))?, arguments) {
            ("tensor" | "tensor_v2", [_, _, _, _, rest @ ..]) => {
                return Some(self.dense(arguments, None, rest.get(2)).unwrap_or_else(unusual));
            }
            ("tensor_v3", [_, _, _, _, _, _, dtype, rest @ ..]) => {
                return Some(
                    self.dense(arguments, Some(*dtype), rest.first()).unwrap_or_else(unusual),
                );
            }
            ("parameter" | "parameter_with_state", [data, ..]) => {
                self.values.record(*data).map(|data| (data.callee, data.arguments))
            }
            ("from_type_v2", [function, _, arguments, ..]) => Some((*function, *arguments)),
            _ => None,
        };
        let inner = inner.filter(|_| depth < 4).and_then(|(function, arguments)| {
            self.tensor(self.values.global(function)?, self.values.tuple(arguments)?, depth + 1)
        });
        Some(inner.unwrap_or_else(unusual))
    }

    /// A tensor from its storage, offset, shape and strides. `flags` may say that its values are
    /// to be conjugated or negated.
    fn dense(
        &mut self,
        arguments: &[Id],
        dtype: Option<Id>,
        flags: Option<&Id>,
    ) -> Option<Result<LazyArray>> {
        let signs = flags.map_or(Some(Signs::default()), |&id| Signs::of(self.values, id))?;
        let (storage, bytes) = match self.locate(arguments[0])? {
            Ok(found) => found,
            Err(error) => return Some(Err(error)),
        };
        let dtype = match dtype {
            // PyTorch's own small integers are packed, and not ml_dtypes' types of the same names.
            Some(dtype) => (self.values.global(dtype)?.strip_prefix("torch.")?.parse().ok())
                .filter(|dtype| ![DType::I2, DType::I4, DType::U2, DType::U4].contains(dtype))?,
            None => storage.dtype?,
        };
        let offset = self.values.size(arguments[1])?.checked_add(storage.start)?;
        let (shape, strides) = (self.values.sizes(arguments[2])?, self.values.sizes(arguments[3])?);
        Some(
            self.storage(&storage, bytes, dtype)
                .and_then(|flat| strided::view(&flat, offset, &shape, &strides))
                .and_then(|array| signs.apply(array)),
        )
    }

    /// The storage that `id` stands for, with its bytes if the pickle itself holds them.
    fn locate(&self, id: Id) -> Option<Result<(Storage, Option<Bytes>)>> {
        if let Some(storage) = Storage::of(self.values, id) {
            return Some(Ok((storage, None)));
        }
        // In a plain pickle, each storage is a whole file in PyTorch's old format.
        let record = self.values.record(id)?;
        let ("torch.storage._load_from_bytes", &[bytes]) =
            (self.values.callee(record), self.values.arguments(record))
        else {
            return None;
        };
        let bytes = Bytes::of(self.values, bytes, self.file)?;
        Some(self.unwrap(bytes).map(|(storage, bytes)| (storage, Some(bytes))))
    }

    /// The one storage that `file` holds, and its bytes.
    fn unwrap(&self, file: Bytes) -> Result<(Storage, Bytes)> {
        let head = file.head(STORAGE_HEAD_BYTES)?;
        let copy = self.file.archive([(String::new(), Content::Memory(head.clone()))]);
        let mut input = Cursor::new(&copy)?;
        let Legacy { pickle, .. } = Legacy::parse(&mut input)?;
        let storage = Storage::of(&pickle.values, pickle.root);
        let storage = storage.ok_or_else(|| Error::damaged("the tensor's storage is missing"))?;
        input.skip(Legacy::COUNT_BYTES)?;
        Ok((storage, file.after(&head[..input.position as usize])?))
    }

    fn storage(
        &mut self,
        storage: &Storage,
        bytes: Option<Bytes>,
        dtype: DType,
    ) -> Result<LazyArray> {
        if let Some(bytes) = bytes {
            return bytes.array(dtype, &[storage.bytes() as usize / dtype.size()]);
        }
        let key = (storage.key.clone(), dtype);
        if let Some(array) = self.storages.get(&key) {
            return Ok(array.clone());
        }
        let apart = || Error::unsupported("its storage is in another file; pass the whole archive");
        let array = self.outside.ok_or_else(apart)?.storage(&storage.key, dtype)?;
        Ok(self.storages.entry(key).or_insert(array).clone())
    }
}

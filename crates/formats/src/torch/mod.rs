//! What `torch.save` writes: a zip file with a pickle of the tree and a member for each storage.

mod strided;

use std::collections::HashMap;

use splashdown_array::{DType, LazyArray, Leaf};
use splashdown_base::{Error, Result};
use splashdown_storage::Cursor;

use crate::context::OpenContext;
use crate::nested::Collector;
use crate::pickle::{self, Id, Pickle, Record, Value, Values};
use crate::zip::Archive;

const PICKLE: &str = "data.pkl";

const STORAGES: &[(&str, DType)] = &[
    ("torch.BoolStorage", DType::Bool),
    ("torch.CharStorage", DType::I8),
    ("torch.ShortStorage", DType::I16),
    ("torch.IntStorage", DType::I32),
    ("torch.LongStorage", DType::I64),
    ("torch.ByteStorage", DType::U8),
    ("torch.BFloat16Storage", DType::BF16),
    ("torch.HalfStorage", DType::F16),
    ("torch.FloatStorage", DType::F32),
    ("torch.DoubleStorage", DType::F64),
    ("torch.ComplexFloatStorage", DType::C64),
    ("torch.ComplexDoubleStorage", DType::C128),
];

/// The name of the archive's pickle, if it is PyTorch's.
fn pickle_in(archive: &Archive) -> Option<&str> {
    let has = |folder: &str, file: &str| archive.members.contains_key(&format!("{folder}/{file}"));
    let marks = ["version", ".data/version", "data/0"];
    let is_pickle = |name: &&String| {
        name.split_once('/').is_some_and(|(folder, file)| {
            file == PICKLE && marks.iter().any(|mark| has(folder, mark))
        })
    };
    archive.members.keys().find(is_pickle).map(String::as_str)
}

pub(crate) fn is_torch(archive: &Archive) -> bool {
    pickle_in(archive).is_some()
}

pub(crate) fn open(archive: &Archive, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let name = pickle_in(archive).expect("the archive was recognised by its pickle");
    let folder = &name[..name.len() - PICKLE.len()];
    if let Some(order) = archive.members.get(&format!("{folder}byteorder"))
        && order.read()? != b"little"
    {
        return Err(Error::unsupported("it was saved on a big-endian machine"));
    }
    // The storages are checked as their tensors are read.
    let storages = format!("{folder}data/");
    context.origin.zip_members.extend(archive.checkable(|name| !name.starts_with(&storages)));
    let file = archive.members[name].file(context)?;
    let pickle = Pickle::parse(&mut Cursor::new(&file)?, false)?;
    let (values, mut tree) = (&pickle.values, Collector::new(&archive.file, 0));
    let mut tensors = Tensors { archive, folder, values, storages: HashMap::new() };
    let mut tensor =
        |record: &Record| tensors.tensor(values.callee(record), values.arguments(record), 0);
    pickle::collect(&pickle, &file, &mut tree, context.options.void_dtype, Some(&mut tensor))?;
    tree.report(context)
}

struct Tensors<'a> {
    archive: &'a Archive,
    folder: &'a str,
    values: &'a Values,
    /// Tensors that share a storage share its array, so it is read once for them all.
    storages: HashMap<(&'a str, DType), LazyArray>,
}

impl<'a> Tensors<'a> {
    /// The tensor that calling `function` would rebuild; `None` if it would make something else.
    fn tensor(
        &mut self,
        function: &str,
        arguments: &[Id],
        depth: usize,
    ) -> Option<Result<LazyArray>> {
        let unusual = || {
            Err(Error::unsupported(format!(
                "it is a sparse, quantised, conjugated or otherwise unusual tensor ({function})"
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
        if flags
            .is_some_and(|&id| matches!(self.values.get(id), Value::Dict(set) if !set.is_empty()))
        {
            return None;
        }
        let Value::Persistent(storage) = *self.values.get(arguments[0]) else { return None };
        let &[_, class, key, ..] = self.values.tuple(storage)? else { return None };
        let key = self.values.text(key)?;
        let dtype = match dtype {
            // PyTorch's own small integers are packed, and not ml_dtypes' types of the same names.
            Some(dtype) => (self.values.global(dtype)?.strip_prefix("torch.")?.parse().ok())
                .filter(|dtype| ![DType::I2, DType::I4, DType::U2, DType::U4].contains(dtype))?,
            None => STORAGES.iter().find(|(name, _)| Some(*name) == self.values.global(class))?.1,
        };
        let offset = self.values.size(arguments[1])?;
        let (shape, strides) = (self.values.sizes(arguments[2])?, self.values.sizes(arguments[3])?);
        Some(
            self.storage(key, dtype)
                .and_then(|flat| strided::view(&flat, offset, &shape, &strides)),
        )
    }

    fn storage(&mut self, key: &'a str, dtype: DType) -> Result<LazyArray> {
        if let Some(array) = self.storages.get(&(key, dtype)) {
            return Ok(array.clone());
        }
        let member = self.archive.members.get(&format!("{}data/{key}", self.folder));
        let member = member.ok_or_else(|| Error::damaged("the tensor's storage is missing"))?;
        let array = member.array(0, dtype, &[member.size as usize / dtype.size()])?;
        Ok(self.storages.entry((key, dtype)).or_insert(array).clone())
    }
}

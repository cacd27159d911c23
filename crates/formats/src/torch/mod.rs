//! What `torch.save` writes: a zip file with a pickle of the tree and a member for each storage.

mod pickle;
mod strided;

use std::collections::{BTreeSet, HashMap};

use splashdown_array::{Container, DType, Key, Kind, LazyArray, Leaf, join, limits};
use splashdown_storage::{Error, Result, some_of};

use crate::context::OpenContext;
use crate::nested::Collector;
use crate::zip::Archive;
use pickle::{Id, Pickle, Value};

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

/// Whether the file starts with the pickled magic number of the format before zip files.
pub(crate) fn is_legacy(head: &[u8]) -> bool {
    head.starts_with(b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")
}

/// The name of the archive's pickle, if it is PyTorch's.
fn pickle_in(archive: &Archive) -> Option<&str> {
    let is_pickle = |name: &&String| name.split_once('/').is_some_and(|(_, file)| file == PICKLE);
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
    let bytes = archive.members[name].read()?;
    let Pickle { values, root } = Pickle::parse(&bytes)?;
    let mut walk = Walk {
        archive,
        folder,
        values: &values,
        storages: HashMap::new(),
        tree: Collector::new(&archive.file, bytes.len() as u64),
        skipped: BTreeSet::new(),
    };
    walk.visit(root)?;
    let leaves = walk.tree.finish();
    if !walk.skipped.is_empty() {
        let skipped = some_of(&walk.skipped);
        if leaves.is_empty() {
            let cause = format!("it holds a Python object, {skipped}, which is never loaded");
            return Err(Error::unsupported(cause).hint("save its `state_dict()` instead"));
        }
        let file = &archive.file;
        context.origin.info.warnings.push(format!("{file}: left out Python objects: {skipped}"));
    }
    Ok(leaves)
}

struct Walk<'a> {
    archive: &'a Archive,
    folder: &'a str,
    values: &'a [Value],
    /// Tensors that share a storage share its array, so it is read once for them all.
    storages: HashMap<(&'a str, DType), LazyArray>,
    tree: Collector,
    skipped: BTreeSet<String>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, id: Id) -> Result<()> {
        match &self.values[id] {
            Value::None => self.tree.bare(Kind::None),
            Value::Text(text) => self.tree.bare(Kind::String(text.clone())),
            Value::Bool(value) => self.tree.scalar(DType::Bool, &[u8::from(*value)]),
            Value::Float(value) => self.tree.scalar(DType::F64, &value.to_le_bytes()),
            Value::Int(value) if (i64::MIN.into()..=u64::MAX.into()).contains(value) => {
                self.tree.integer(*value)
            }
            Value::Int(_) => self.skip("int"),
            Value::List(items) => self.sequence(items, Container::List),
            Value::Tuple(items) => self.sequence(items, Container::Tuple),
            Value::Dict(items) => self.dict(items),
            Value::Call { function, arguments, items } => {
                let arguments = self.tuple(*arguments).unwrap_or_default();
                match (self.global(*function).unwrap_or("object"), arguments) {
                    ("collections.OrderedDict", []) | ("collections.defaultdict", _) => {
                        self.dict(items)
                    }
                    ("torch.Size", &[dims]) => {
                        self.sequence(self.tuple(dims).unwrap_or_default(), Container::Tuple)
                    }
                    (name, _) => match self.tensor(name, arguments, 0) {
                        Some(array) => self.tree.stored(Kind::Array, array),
                        None => self.skip(name),
                    },
                }
            }
            Value::Global(name) => self.skip(name),
            Value::Persistent(_) => self.skip("storage"),
            Value::Opaque(name) => self.skip(name),
        }
    }

    fn skip(&mut self, what: &str) -> Result<()> {
        self.tree.spend(what.len())?;
        let name = join(self.tree.path());
        self.skipped.insert(if name.is_empty() { what.into() } else { format!("{name} ({what})") });
        Ok(())
    }

    fn below(&mut self, keys: Vec<Key>, id: Id) -> Result<()> {
        let depth = self.tree.enter(keys)?;
        self.visit(id)?;
        self.tree.leave(depth);
        Ok(())
    }

    fn sequence(&mut self, items: &[Id], container: Container) -> Result<()> {
        if items.is_empty() {
            return self.tree.bare(Kind::Empty(container));
        }
        (items.iter().enumerate()).try_for_each(|(at, &id)| self.below(vec![Key::Index(at)], id))
    }

    /// A state dict's keys are split at their dots, as the names in safetensors are.
    fn dict(&mut self, items: &[Id]) -> Result<()> {
        if items.is_empty() {
            return self.tree.bare(Kind::Empty(Container::Dict));
        }
        items.as_chunks().0.iter().try_for_each(|&[key, value]| match &self.values[key] {
            Value::Text(name) => self.below(Key::split(name), value),
            Value::Int(number) => self.below(vec![Key::Name(number.to_string())], value),
            _ => self.skip("an entry whose key is neither text nor an integer"),
        })
    }

    fn global(&self, id: Id) -> Option<&'a str> {
        if let Value::Global(name) = &self.values[id] { Some(name) } else { None }
    }

    fn tuple(&self, id: Id) -> Option<&'a [Id]> {
        if let Value::Tuple(items) = &self.values[id] { Some(items) } else { None }
    }

    fn size(&self, id: Id) -> Option<usize> {
        if let Value::Int(size) = self.values[id] { size.try_into().ok() } else { None }
    }

    fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        self.tuple(id)?.iter().take(limits::RANK + 1).map(|&id| self.size(id)).collect()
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
            ("parameter" | "parameter_with_state", [data, ..]) => match self.values[*data] {
                Value::Call { function, arguments, .. } => Some((function, arguments)),
                _ => None,
            },
            ("from_type_v2", [function, _, arguments, ..]) => Some((*function, *arguments)),
            _ => None,
        };
        let inner = inner.filter(|_| depth < 4).and_then(|(function, arguments)| {
            self.tensor(self.global(function)?, self.tuple(arguments)?, depth + 1)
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
        if flags.is_some_and(|&id| matches!(&self.values[id], Value::Dict(set) if !set.is_empty()))
        {
            return None;
        }
        let Value::Persistent(storage) = self.values[arguments[0]] else { return None };
        let &[_, class, key, ..] = self.tuple(storage)? else { return None };
        let Value::Text(key) = &self.values[key] else { return None };
        let dtype = match dtype {
            // PyTorch's own small integers are packed, and not ml_dtypes' types of the same names.
            Some(dtype) => (self.global(dtype)?.strip_prefix("torch.")?.parse().ok())
                .filter(|dtype| ![DType::I2, DType::I4, DType::U2, DType::U4].contains(dtype))?,
            None => STORAGES.iter().find(|(name, _)| Some(*name) == self.global(class))?.1,
        };
        let offset = self.size(arguments[1])?;
        let (shape, strides) = (self.sizes(arguments[2])?, self.sizes(arguments[3])?);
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

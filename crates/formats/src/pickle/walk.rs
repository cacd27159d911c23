//! Turning a pickle's values into leaves.

use std::collections::{HashMap, HashSet};

use smallvec::SmallVec;
use splashdown_array::{Container, DType, Key, Kind, LazyArray};
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Location};

use super::arrays::{self, Bytes, Pickled};
use super::classes;
use super::machine::Pickle;
use super::tensors::{Outside, Tensors, is_tensor};
use super::value::{Id, Record, Value, Values, last_name};
use crate::descr::{Element, keys_of, text_of};
use crate::msgpack;
use crate::nested::Collector;

const LEFT_OUT: &str = "left out Python objects";
const NOT_CALLED: &str = "these calls were not made, and only their arguments are kept";
const EFFECTS: &str = "the pickle would also call these, which nothing here did";
/// How deep values may lie in one another, counting the wrappers that add no key to the path.
const MAX_NESTING: usize = 320;

/// What one key of a dict stands for, which is nearly always one key of a path.
type Keys = SmallVec<[Key; 1]>;

/// Adds the leaves of `pickle`, which lies in `file`, to `tree`.
///
/// With data `outside` it is one of PyTorch's. Then keys are split at their dots, as the names in
/// safetensors are, and objects without arrays are left out, as they are no part of a state dict.
pub(crate) fn collect(
    pickle: &Pickle,
    file: &Location,
    tree: &mut Collector,
    void_dtype: Option<DType>,
    outside: Option<&dyn Outside>,
) -> Result<()> {
    tree.allow(pickle.opcode_bytes);
    let values = &pickle.values;
    let (open, without_arrays) = Default::default();
    let tensors = Tensors::new(values, file, outside);
    let mut walk = Walk { values, file, tree, void_dtype, outside, tensors, open, without_arrays };
    walk.visit(pickle.root)?;
    let callees = pickle.discarded.iter().filter_map(|&id| Some(values.callee(values.record(id)?)));
    // cloudpickle fills in its functions and classes by such calls, and those are named already.
    let mut effects = callees.filter(|callee| !classes::is_code(callee));
    effects.try_for_each(|callee| walk.tree.note(EFFECTS, callee))
}

struct Walk<'a> {
    values: &'a Values,
    file: &'a Location,
    tree: &'a mut Collector,
    void_dtype: Option<DType>,
    outside: Option<&'a dyn Outside>,
    tensors: Tensors<'a>,
    /// The values from the root down to the one that is being visited.
    open: Vec<Id>,
    without_arrays: HashSet<Id>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, id: Id) -> Result<()> {
        if self.open.contains(&id) {
            return self.tree.note(LEFT_OUT, "a reference to what holds it");
        }
        if self.open.len() >= MAX_NESTING {
            return Err(Error::unsupported(format!(
                "its objects nest deeper than the limit of {MAX_NESTING}"
            )));
        }
        self.tree.spend_bytes(size_of::<Id>())?;
        self.open.push(id);
        self.value(id)?;
        self.open.pop();
        Ok(())
    }

    fn value(&mut self, id: Id) -> Result<()> {
        match self.values.get(id) {
            Value::None => self.tree.bare(Kind::None),
            Value::Bool(value) => self.tree.scalar(DType::Bool, &[u8::from(*value)]),
            Value::Int(value) => self.tree.integer((*value).into()),
            Value::Unsigned(value) => self.tree.integer((*value).into()),
            Value::Float(value) => self.tree.scalar(DType::F64, &value.to_le_bytes()),
            Value::Text(_) | Value::LongText(_) | Value::Str(_) => {
                let text = self.text(id)?.expect("it is text");
                self.tree.bare(Kind::String(text))
            }
            Value::Bytes(_) => self.bytes(id),
            Value::List(items) => self.sequence(items, Container::List),
            Value::Tuple(items) => self.sequence(items, Container::Tuple),
            Value::Dict(items) if items.is_empty() => self.tree.bare(Kind::Empty(Container::Dict)),
            Value::Dict(items) => self.entries(&[items]),
            Value::Record(record) => self.record(id, record),
            Value::Global(name) => self.tree.note(LEFT_OUT, name),
            Value::Huge => self.tree.note(LEFT_OUT, "an integer of over 64 bits"),
            Value::Persistent(_) => match self.outside_tensor(id) {
                Some(tensor) => self.tree.stored(Kind::Array, tensor),
                None => self.tree.note(LEFT_OUT, "a reference out of the pickle"),
            },
        }
    }

    fn outside_tensor(&self, id: Id) -> Option<Result<LazyArray>> {
        let Value::Persistent(key) = *self.values.get(id) else { return None };
        self.outside?.tensor(self.values.text(key)?)
    }

    fn below(&mut self, keys: impl IntoIterator<Item = Key>, id: Id) -> Result<()> {
        let depth = self.tree.enter(keys)?;
        self.visit(id)?;
        self.tree.leave(depth);
        Ok(())
    }

    fn sequence(&mut self, items: &[Id], container: Container) -> Result<()> {
        if items.is_empty() {
            return self.tree.bare(Kind::Empty(container));
        }
        if self.tree.joins_numbers
            && let Some((dtype, bytes)) = self.values.numbers(items)
        {
            return self.tree.numbers(dtype, bytes);
        }
        (items.iter().enumerate()).try_for_each(|(at, &id)| self.below([Key::Index(at)], id))
    }

    /// Visits the entries of `dicts` as one dict. An object that is its own `__dict__` lists each
    /// entry twice. Distinct keys that print alike, such as `1` and `"1"`, get a numeric suffix.
    fn entries(&mut self, dicts: &[&[Id]]) -> Result<()> {
        let pairs = dicts.iter().flat_map(|items| items.as_chunks().0);
        // Nearly all keys are distinct texts, which is found out without a copy of each.
        let mut texts = HashSet::with_capacity(dicts.iter().map(|items| items.len() / 2).sum());
        let values = self.values;
        if pairs.clone().all(|&[key, _]| values.text(key).is_some_and(|text| texts.insert(text))) {
            return pairs.enumerate().try_for_each(|(position, &[key, value])| {
                let keys = self.keys(key, position)?;
                self.below(keys, value)
            });
        }
        let mut seen: HashMap<Keys, Id> = HashMap::new();
        for (position, &[key, value]) in pairs.enumerate() {
            let mut keys = self.keys(key, position)?;
            match seen.get(&keys).map(|&earlier| (earlier, self.values.get(earlier))) {
                Some((earlier, _)) if earlier == value => continue,
                Some((
                    _,
                    same @ (Value::None | Value::Bool(_) | Value::Int(_) | Value::Float(_)),
                )) if same == self.values.get(value) => continue,
                Some(_) => {
                    let name = format!("{}#{position}", splashdown_array::join(&keys));
                    keys = Keys::from([Key::Name(name)]);
                }
                None => drop(seen.insert(keys.clone(), value)),
            }
            self.below(keys, value)?;
        }
        Ok(())
    }

    /// The keys that a dict's key stands for. A tuple is a path, as from Flax's `flatten_dict`.
    fn keys(&mut self, key: Id, position: usize) -> Result<Keys> {
        let parts = self.values.tuple(key).filter(|parts| !parts.is_empty());
        let mut keys = Keys::new();
        for &part in parts.unwrap_or(&[key]) {
            let name = self.name(part)?.unwrap_or_else(|| format!("#{position}"));
            self.tree.spend_bytes(size_of::<Key>() + name.len())?;
            match self.outside {
                Some(_) => keys.extend(name.split('.').map(Key::from)),
                None => keys.push(Key::Name(name)),
            }
        }
        Ok(keys)
    }

    /// A key as Python prints it. An enum's member goes by its value.
    fn name(&mut self, key: Id) -> Result<Option<String>> {
        let record =
            self.values.record(key).filter(|record| self.values.arguments(record).len() == 1);
        let key = record.map_or(key, |record| self.values.arguments(record)[0]);
        Ok(match self.values.get(key) {
            Value::None => Some("None".into()),
            Value::Bool(value) => Some(if *value { "True" } else { "False" }.into()),
            Value::Int(value) => Some(value.to_string()),
            Value::Unsigned(value) => Some(value.to_string()),
            Value::Float(value) => Some(format!("{value:?}")),
            Value::Global(name) => Some(last_name(name).into()),
            Value::Record(record) => match arrays::array(self.values, record) {
                Some(Ok(scalar)) if scalar.kind == Kind::Scalar => self.number(&scalar)?,
                _ => None,
            },
            _ => self.text(key)?,
        })
    }

    /// A NumPy scalar that is a key, as text.
    fn number(&mut self, scalar: &Pickled) -> Result<Option<String>> {
        let mut alone = Collector::new(self.file, 0);
        let Some(bytes) = Bytes::of(self.values, scalar.data, self.file) else { return Ok(None) };
        self.tree.spend_bytes(scalar.descr.data_bytes()? as usize)?;
        scalar
            .descr
            .collect(&mut alone, Kind::Scalar, None, |dtype, shape| bytes.array(dtype, shape))?;
        let Some(leaf) = alone.finish().pop() else { return Ok(None) };
        Ok(match (leaf.kind(), leaf.dtype()) {
            (Kind::String(text), _) => Some(text.clone()),
            (Kind::Scalar, Some(dtype)) => match dtype.number(&leaf.read_bytes()?) {
                splashdown_array::Number::Int(value) => Some(value.to_string()),
                splashdown_array::Number::Float(value) => Some(format!("{value:?}")),
                _ => None,
            },
            _ => None,
        })
    }

    fn text(&mut self, id: Id) -> Result<Option<String>> {
        Ok(match self.values.get(id) {
            Value::Text(text) => Some(text.to_string()),
            Value::Str(bytes) => Some(text_of(bytes)),
            Value::LongText(range) | Value::Bytes(range) => {
                self.tree.spend_bytes((range.end - range.start) as usize)?;
                Some(text_of(&Blob::Part(self.file.clone(), range.clone()).read()?))
            }
            _ => None,
        })
    }

    /// Bytes are an array of `uint8`, unless they are a tree from Flax's `to_bytes` or turn out to
    /// be another file.
    fn bytes(&mut self, id: Id) -> Result<()> {
        let blob = match Bytes::of(self.values, id, self.file) {
            Some(Bytes::Plain(blob)) if self.outside.is_none() => blob,
            _ => return self.tree.note(LEFT_OUT, "bytes"),
        };
        if let Blob::Part(file, range) = &blob
            && msgpack::collect_embedded(file, range.clone(), self.tree)?
        {
            return Ok(());
        }
        self.tree.bytes(blob)
    }

    fn array(&mut self, Pickled { descr, kind, data }: Pickled) -> Result<()> {
        let damaged = || Error::damaged("the array's data is not what its dtype calls for");
        if descr.element != Element::Object {
            let bytes = Bytes::of(self.values, data, self.file).ok_or_else(damaged);
            return descr.collect(self.tree, kind, self.void_dtype, |dtype, shape| {
                bytes?.array(dtype, shape)
            });
        }
        match self.values.get(data) {
            Value::List(_) if descr.shape.contains(&0) => {
                self.tree.bare(Kind::Empty(Container::List))
            }
            Value::List(items)
                if kind == Kind::Array && items.len() == descr.shape.iter().product::<usize>() =>
            {
                (items.iter().enumerate())
                    .try_for_each(|(at, &id)| self.below(keys_of(at, &descr.shape), id))
            }
            Value::List(_) if kind == Kind::Array => self.tree.stored(kind, Err(damaged())),
            // A scalar is its object, and joblib has a pickle of the whole array here.
            _ => self.visit(data),
        }
    }

    /// Visits a record of a class that we know, or else takes it apart.
    fn record(&mut self, id: Id, record: &'a Record) -> Result<()> {
        let (values, callee) = (self.values, self.values.callee(record));
        if let Some(array) = arrays::array(values, record) {
            return match array {
                Ok(array) => self.array(array),
                Err(fault) => self.tree.stored(Kind::Array, Err(fault)),
            };
        }
        if is_tensor(callee) {
            return self.tree.stored(Kind::Array, self.tensors.rebuild(record));
        }
        // Old releases of PyTorch pickle a parameter as a call with its tensor.
        if let ("torch.nn.parameter.Parameter", &[data, ..]) = (callee, values.arguments(record)) {
            return self.visit(data);
        }
        if let Some((data, generator)) = classes::prng_key(values, record)
            && let Some(Ok(key)) = values.record(data).and_then(|data| arrays::array(values, data))
            && key.descr.element == Element::Number(DType::U32)
            && !key.descr.shape.is_empty()
        {
            return self.array(Pickled { kind: Kind::PrngKey(generator), ..key });
        }
        if let ("builtins.complex" | "__builtin__.complex", &[real, imaginary]) =
            (callee, values.arguments(record))
            && let (&Value::Float(real), &Value::Float(imaginary)) =
                (values.get(real), values.get(imaginary))
        {
            return self.tree.scalar(DType::C128, bytemuck::cast_slice(&[real, imaginary]));
        }
        if Bytes::of(values, id, self.file).is_some() {
            return self.bytes(id);
        }
        let is_kept =
            self.outside.is_none() || is_state_dict_part(callee) || self.holds_array(id)?;
        if classes::is_code(callee) || callee == "numpy.dtype" || !is_kept {
            return self.tree.note(LEFT_OUT, callee);
        }
        if let Some(entries) = classes::listed_entries(values, record) {
            self.tree.spend_bytes(size_of_val(&entries[..]))?;
            return self.entries(&[&entries]);
        }
        if let Some(inner) = classes::wrapped(values, record) {
            self.note_other_arrays(record, &[inner])?;
            return self.visit(inner);
        }
        if let Some(dicts) = classes::torch_module(values, record) {
            self.note_other_arrays(record, &dicts)?;
            return self.torch_module(dicts);
        }
        // An enum's member has a number for its argument, and an object is made empty and filled.
        let is_object = match values.arguments(record) {
            &[value] => values.size(value).is_some(),
            [] => record.state.is_some() || !record.entries.is_empty(),
            _ => false,
        };
        if !(record.is_instance
            || is_object
            || classes::is_container(callee)
            || self.holds_array(id)?)
        {
            self.tree.note(NOT_CALLED, callee)?;
        }
        self.parts(record)
    }

    /// A record's arguments go by position and its attributes by name. A lone argument of a call,
    /// or a lone state, stands for the whole.
    fn parts(&mut self, record: &'a Record) -> Result<()> {
        let (values, callee) = (self.values, self.values.callee(record));
        let arguments = classes::contents(values, record);
        let attributes = values.attributes(record);
        let state = record.state.filter(|_| attributes.is_none());
        let mut dicts = vec![&record.entries[..]];
        // A state dict's only attribute holds its modules' versions, which are no weights.
        if self.outside.is_none() || callee != "collections.OrderedDict" {
            dicts.extend(attributes.into_iter().flatten());
        }
        if let Some(Value::Dict(keywords)) = record.keywords.map(|id| values.get(id)) {
            dicts.push(keywords);
        }
        dicts.retain(|items| !items.is_empty());
        match (arguments, &record.elements[..], state, &dicts[..]) {
            ([], [], None, []) => {
                let is_tuple = record.is_instance && record.state.is_none();
                self.tree.bare(Kind::Empty(if is_tuple {
                    Container::Tuple
                } else {
                    Container::Dict
                }))
            }
            (&[only], [], None, []) if !record.is_instance => self.visit(only),
            ([], [], Some(only), []) => self.visit(only),
            (arguments, elements, state, dicts) => {
                let mut numbered = elements.iter().chain(arguments).enumerate();
                numbered.try_for_each(|(at, &id)| self.below([Key::Index(at)], id))?;
                state.map_or(Ok(()), |state| self.below(["__state__".into()], state))?;
                self.entries(dicts)
            }
        }
    }

    /// Visits a module's tensors under the names that its `state_dict()` gives them.
    fn torch_module(&mut self, dicts: [Id; 3]) -> Result<()> {
        let mut entries = Vec::new();
        for dict in dicts {
            let items = match self.values.get(dict) {
                Value::Dict(items) => &items[..],
                Value::Record(ordered) => &classes::listed_entries(self.values, ordered)
                    .unwrap_or(ordered.entries.clone()),
                _ => continue,
            };
            for &[key, value] in items.as_chunks().0 {
                if self.holds_array(value)? {
                    entries.extend([key, value]);
                }
            }
        }
        self.entries(&[&entries])
    }

    /// Names any attribute of `record` that has an array and is not among the `kept`.
    fn note_other_arrays(&mut self, record: &Record, kept: &[Id]) -> Result<()> {
        let attributes = self.values.attributes(record).into_iter().flatten();
        for &[key, value] in attributes.flat_map(|items| items.as_chunks().0) {
            if !kept.contains(&value) && self.holds_array(value)? {
                let name = self.values.text(key).unwrap_or_default();
                self.tree.note(LEFT_OUT, &format!("the attribute {name}, which has arrays"))?;
            }
        }
        Ok(())
    }

    fn holds_array(&mut self, id: Id) -> Result<bool> {
        let (mut seen, mut waiting) = (HashSet::new(), vec![id]);
        while let Some(id) = waiting.pop() {
            self.tree.spend_bytes(size_of::<Id>())?;
            if self.without_arrays.contains(&id) || !seen.insert(id) {
                continue;
            }
            if let Some(record) = self.values.record(id)
                && (is_tensor(self.values.callee(record))
                    || arrays::array(self.values, record).is_some())
            {
                return Ok(true);
            }
            if self.outside_tensor(id).is_some() {
                return Ok(true);
            }
            let children = self.values.children(id);
            self.tree.spend_bytes(children.len())?;
            waiting.extend(children);
        }
        self.without_arrays.extend(seen);
        Ok(false)
    }
}

fn is_state_dict_part(callee: &str) -> bool {
    ["collections.OrderedDict", "collections.defaultdict", "torch.Size"].contains(&callee)
}

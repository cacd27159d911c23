//! What a pickle holds, written down as plain data.

use std::ops::Range;

use smallvec::SmallVec;
use splashdown_array::{DType, limits};

/// A value's place in [`Values`]. Values may be shared, and may hold themselves.
pub(crate) type Id = u32;

/// Each array comes with several short tuples, which this holds without allocating.
pub(crate) type Items = SmallVec<[Id; 5]>;

#[derive(PartialEq)]
pub(crate) enum Value {
    None,
    Bool(bool),
    Int(i64),
    /// An integer that needs all 64 bits.
    Unsigned(u64),
    /// An integer that no dtype holds.
    Huge,
    Float(f64),
    Text(Box<str>),
    /// UTF-8 that is left in the file, as protocol 2 writes an array's bytes as text.
    LongText(Range<u64>),
    /// Python 2's `str`, which is both text and bytes.
    Str(Box<[u8]>),
    /// Bytes, which are left in the file.
    Bytes(Range<u64>),
    /// A list or a set.
    List(Items),
    Tuple(Items),
    /// Keys and values in turn.
    Dict(Items),
    /// A function or class, as `module.name`.
    Global(Box<str>),
    Record(Box<Record>),
    /// Something outside the pickle, which the value describes.
    Persistent(Id),
}

/// A call that is recorded and not run, with the state and items that its result would get.
#[derive(Default, PartialEq)]
pub(crate) struct Record {
    pub callee: Id,
    /// Whether the callee is a class whose constructor would have been passed over.
    pub is_instance: bool,
    pub arguments: Id,
    pub keywords: Option<Id>,
    pub state: Option<Id>,
    /// Keys and values in turn.
    pub entries: Vec<Id>,
    pub elements: Vec<Id>,
    /// What joblib wrote after it, outside the opcodes: an array's bytes, or a pickle of it.
    pub payload: Option<Id>,
}

#[derive(Default)]
pub(crate) struct Values(pub(super) Vec<Value>);

impl Values {
    pub fn get(&self, id: Id) -> &Value {
        &self.0[id as usize]
    }

    pub fn ids(&self) -> Range<Id> {
        0..self.0.len() as Id
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        if let Value::Global(name) = self.get(id) { Some(name) } else { None }
    }

    pub fn record(&self, id: Id) -> Option<&Record> {
        if let Value::Record(record) = self.get(id) { Some(record) } else { None }
    }

    pub fn tuple(&self, id: Id) -> Option<&[Id]> {
        if let Value::Tuple(items) = self.get(id) { Some(items) } else { None }
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        match self.get(id) {
            Value::Text(text) => Some(text),
            Value::Str(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Value::Int(size) = *self.get(id) { size.try_into().ok() } else { None }
    }

    pub fn sizes(&self, id: Id) -> Option<Vec<usize>> {
        self.tuple(id)?.iter().take(limits::RANK + 1).map(|&id| self.size(id)).collect()
    }

    /// The type and the bytes of `items`, if all are floats or all are integers.
    pub fn numbers(&self, items: &[Id]) -> Option<(DType, Vec<u8>)> {
        let number = |id| match *self.get(id) {
            Value::Float(value) => Some((DType::F64, value.to_le_bytes())),
            Value::Int(value) => Some((DType::I64, value.to_le_bytes())),
            _ => None,
        };
        let (dtype, _) = number(*items.first()?)?;
        let mut numbers = Vec::with_capacity(items.len());
        for &id in items {
            numbers.push(number(id).filter(|(own, _)| *own == dtype)?.1);
        }
        Some((dtype, numbers.into_flattened()))
    }

    /// The full name of what `record` calls. A class that was pickled with its code has none.
    pub fn callee(&self, record: &Record) -> &str {
        self.global(record.callee).unwrap_or("object")
    }

    pub fn arguments(&self, record: &Record) -> &[Id] {
        self.tuple(record.arguments).unwrap_or_default()
    }

    /// The keys and values in turn of each dict of attributes, if the state is such dicts. An
    /// object with slots has a pair of them.
    pub fn attributes(&self, record: &Record) -> Option<[&[Id]; 2]> {
        let dict = |id| match self.get(id) {
            Value::Dict(items) => Some(&items[..]),
            Value::None => Some(&[][..]),
            _ => None,
        };
        match record.state.map(|state| (state, self.tuple(state))) {
            None => Some([&[], &[]]),
            Some((_, Some(&[plain, slots]))) => Some([dict(plain)?, dict(slots)?]),
            Some((state, _)) => Some([dict(state)?, &[]]),
        }
    }

    /// The attribute `name` of a class that we know. Those have few, so no more are searched.
    pub fn attribute(&self, record: &Record, name: &str) -> Option<Id> {
        const SEARCHED: usize = 64;
        let pairs = self.attributes(record)?.into_iter().flat_map(|items| items.as_chunks().0);
        pairs
            .take(SEARCHED)
            .find_map(|&[key, value]| (self.text(key) == Some(name)).then_some(value))
    }

    /// The values that `id` refers to, apart from a callee.
    pub fn children(&self, id: Id) -> Vec<Id> {
        match self.get(id) {
            Value::List(items) | Value::Tuple(items) | Value::Dict(items) => items.to_vec(),
            Value::Record(record) => {
                let single = [Some(record.arguments), record.keywords, record.state];
                let many = record.entries.iter().chain(&record.elements).copied();
                single.into_iter().flatten().chain(many).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// A global's name without its module. Libraries move their classes, and seldom rename them.
pub(super) fn last_name(global: &str) -> &str {
    global.bytes().rposition(|byte| byte == b'.').map_or(global, |dot| &global[dot + 1..])
}

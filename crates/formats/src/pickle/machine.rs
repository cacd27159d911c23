//! The stack machine that reads a pickle's opcodes.
//!
//! A pickle is a program that names Python functions and calls them. Here a call is only written
//! down, with its arguments. Nothing is imported, looked up or run.

use std::{collections::HashMap, ops::Range};

use splashdown_base::{Error, Result};

use splashdown_storage::Cursor;

use super::arrays;
use super::opcodes::*;
use super::value::{Id, Items, Record, Value, Values};
use crate::descr::Element;

/// The most memory for a pickle's values, stack and memo. An array takes about 1 KiB of it.
const MEMORY_BYTES: usize = 512 << 20;
/// The memory that is charged for a reference to a value, and for an entry of the memo.
const REFERENCE_BYTES: usize = 16;
const MEMO_BYTES: usize = 24;
/// Longer text stays in the file until it is wanted.
const SHORT_BYTES: u64 = 1024;
/// The lists start with room for a small pickle, so that they need not grow step by step.
const USUAL_VALUES: usize = 200;
/// How deep joblib's pickles of object arrays may lie in one another.
const MAX_NESTING: usize = 8;

pub(crate) struct Pickle {
    pub values: Values,
    pub root: Id,
    /// The calls whose results the pickle throws away, which are made only for their effects.
    pub discarded: Vec<Id>,
    /// How many bytes of the file it takes, without those that were stepped over.
    pub opcode_bytes: u64,
    /// Whether the root is the list of several pickles.
    pub is_repeated: bool,
}

impl Pickle {
    /// Reads the pickle at the position of `input`. With `repeated`, any that follow it are read
    /// too, as from several calls of `dump`, and the root is the list of them all.
    pub fn parse(input: &mut Cursor, repeated: bool) -> Result<Pickle> {
        let start = input.position;
        let values = Values(Vec::with_capacity(USUAL_VALUES));
        let (discarded, frame) = Default::default();
        let mut machine = Machine { input, values, discarded, frame, memory: 0, skipped: 0 };
        let mut roots = vec![machine.run(0)?];
        while repeated && super::starts(&machine.input.peek(3)?) {
            roots.push(machine.run(0)?);
        }
        let is_repeated = roots.len() > 1;
        let root = match roots[..] {
            [only] => only,
            _ => machine.add(Value::List(roots.into())),
        };
        let opcode_bytes = machine.input.position - start - machine.skipped;
        Ok(Pickle {
            values: machine.values,
            root,
            discarded: machine.discarded,
            opcode_bytes,
            is_repeated,
        })
    }
}

struct Machine<'a> {
    input: &'a mut Cursor,
    values: Values,
    discarded: Vec<Id>,
    frame: Frame,
    memory: usize,
    skipped: u64,
}

/// The state of one pickle, which another inside it does not share.
#[derive(Default)]
struct Frame {
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: Memo,
    nesting: usize,
}

impl Frame {
    fn new(nesting: usize) -> Frame {
        let counted = Vec::with_capacity(USUAL_VALUES);
        let memo = Memo { counted, others: HashMap::new() };
        Frame { stack: Vec::with_capacity(USUAL_VALUES), marks: Vec::new(), memo, nesting }
    }
}

/// The values that a pickle may refer to again, by their keys.
#[derive(Default)]
struct Memo {
    /// Python counts the keys up from zero.
    counted: Vec<Id>,
    others: HashMap<u64, Id>,
}

impl Memo {
    fn len(&self) -> u64 {
        (self.counted.len() + self.others.len()) as u64
    }

    #[inline(always)]
    fn insert(&mut self, key: u64, id: Id) {
        if key == self.counted.len() as u64 && self.others.is_empty() {
            self.counted.push(id);
        } else if let Some(known) = self.counted.get_mut(key as usize) {
            *known = id;
        } else {
            self.others.insert(key, id);
        }
    }

    fn get(&self, key: u64) -> Option<Id> {
        self.counted.get(key as usize).or_else(|| self.others.get(&key)).copied()
    }
}

impl Machine<'_> {
    /// Reads opcodes up to a `STOP`, and returns the value that they make.
    fn run(&mut self, nesting: usize) -> Result<Id> {
        if nesting > MAX_NESTING {
            return Err(Error::unsupported(format!(
                "pickles nest deeper than the limit of {MAX_NESTING}"
            )));
        }
        let outer = std::mem::replace(&mut self.frame, Frame::new(nesting));
        loop {
            // Every opcode counts, so that a stream of those that make nothing ends soon too.
            self.memory += REFERENCE_BYTES;
            if self.memory > MEMORY_BYTES {
                let limit = MEMORY_BYTES >> 20;
                let cause = format!("its pickle has more values than fit the limit of {limit} MiB");
                return Err(Error::unsupported(cause));
            }
            match self.unsigned(1)? as u8 {
                STOP => break,
                opcode => self.step(opcode)?,
            }
        }
        let root = self.pop()?;
        for unused in std::mem::replace(&mut self.frame, outer).stack {
            self.discard(unused);
        }
        Ok(root)
    }

    #[cold]
    fn damaged(&self, what: &str) -> Error {
        Error::damaged(format!("its pickle is damaged at byte {}: {what}", self.input.position))
    }

    #[inline(always)]
    fn unsigned(&mut self, width: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(self.input.take_bytes(width as u64)?);
        Ok(u64::from_le_bytes(bytes))
    }

    fn skip(&mut self, length: u64) -> Result<Range<u64>> {
        self.input.pass(length).inspect(|_| self.skipped += length)
    }

    /// Bytes whose number precedes them in `width` bytes.
    fn bytes(&mut self, width: usize) -> Result<Value> {
        let length = self.unsigned(width)?;
        self.skip(length).map(Value::Bytes)
    }

    /// As [`Machine::bytes`], for what is made by `short` if it is short, and else by `long`.
    fn counted(
        &mut self,
        width: usize,
        short: fn(&[u8]) -> Value,
        long: fn(Range<u64>) -> Value,
    ) -> Result<Value> {
        let length = self.unsigned(width)?;
        if length > SHORT_BYTES {
            return self.skip(length).map(long);
        }
        self.memory += length as usize;
        self.input.take_bytes(length).map(short)
    }

    fn text(&mut self, width: usize) -> Result<Value> {
        self.counted(
            width,
            |bytes| Value::Text(String::from_utf8_lossy(bytes).into()),
            Value::LongText,
        )
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        while line.len() as u64 <= SHORT_BYTES {
            match self.unsigned(1)? as u8 {
                b'\n' => return Ok(String::from_utf8_lossy(&line).into()),
                byte => line.push(byte),
            }
        }
        Err(self.damaged("a name has no end"))
    }

    fn global(&mut self, module: &str, name: &str) -> Value {
        self.memory += module.len() + name.len();
        Value::Global(format!("{module}.{name}").into())
    }

    #[inline(always)]
    fn add(&mut self, value: Value) -> Id {
        let boxed = if matches!(value, Value::Record(_)) { size_of::<Record>() } else { 0 };
        self.memory += size_of::<Value>() + boxed;
        self.values.0.push(value);
        (self.values.0.len() - 1) as Id
    }

    #[inline(always)]
    fn top(&self) -> Result<Id> {
        self.frame.stack.last().copied().ok_or_else(|| self.damaged("the stack is empty"))
    }

    fn pop(&mut self) -> Result<Id> {
        self.top().inspect(|_| self.frame.stack.truncate(self.frame.stack.len() - 1))
    }

    fn pop_many(&mut self, count: usize) -> Result<Items> {
        let rest = self.frame.stack.len().checked_sub(count);
        let rest = rest.ok_or_else(|| self.damaged("the stack is too short"))?;
        let items = Items::from_slice(&self.frame.stack[rest..]);
        self.frame.stack.truncate(rest);
        Ok(items)
    }

    fn pop_to_mark(&mut self) -> Result<Items> {
        let count = self.frame.marks.pop().and_then(|at| self.frame.stack.len().checked_sub(at));
        self.pop_many(count.ok_or_else(|| self.damaged("a mark is missing"))?)
    }

    fn discard(&mut self, id: Id) {
        self.discarded.extend(self.values.record(id).map(|_| id));
    }

    /// Adds `more` to the container on top of the stack, as keys and values if `paired`.
    fn extend(&mut self, more: Items, paired: bool) -> Result<()> {
        let top = self.top()?;
        match (&mut self.values.0[top as usize], paired) {
            (_, true) if !more.len().is_multiple_of(2) => {
                return Err(self.damaged("a key has no value"));
            }
            (Value::Dict(items), true) | (Value::List(items), false) => {
                items.extend_from_slice(&more)
            }
            (Value::Record(record), true) => record.entries.extend(more),
            (Value::Record(record), false) => record.elements.extend(more),
            _ => return Err(self.damaged("items are added to what holds none")),
        }
        Ok(())
    }

    #[inline(always)]
    fn remember(&mut self, key: u64) -> Result<()> {
        self.memory += MEMO_BYTES;
        self.frame.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key: u64) -> Result<()> {
        let id = self.frame.memo.get(key).ok_or_else(|| self.damaged("a reference is unknown"))?;
        self.frame.stack.push(id);
        Ok(())
    }

    /// Runs `BUILD`, which sets the state of the record on top of the stack.
    fn build(&mut self) -> Result<()> {
        let (state, top) = (self.pop()?, self.top()?);
        if let Value::Record(record) = &mut self.values.0[top as usize] {
            record.state = Some(state);
        }
        let payload = self.joblib_payload(top)?;
        if let Value::Record(record) = &mut self.values.0[top as usize] {
            record.payload = payload;
        }
        Ok(())
    }

    /// Steps over the array that joblib writes between the opcodes, if `id` announces one.
    fn joblib_payload(&mut self, id: Id) -> Result<Option<Id>> {
        let Some((descr, is_padded)) = arrays::joblib_header(&self.values, id)? else {
            return Ok(None);
        };
        if descr.element == Element::Object {
            return self.run(self.frame.nesting + 1).map(Some);
        }
        let padding = if is_padded { self.unsigned(1)? } else { 0 };
        self.skip(padding)?;
        let bytes = self.skip(descr.data_bytes()?)?;
        Ok(Some(self.add(Value::Bytes(bytes))))
    }

    #[inline(always)]
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => self.unsigned(1).map(drop),
            FRAME => self.unsigned(8).map(drop),
            MARK => {
                self.frame.marks.push(self.frame.stack.len());
                Ok(())
            }
            POP if self.frame.marks.last() == Some(&self.frame.stack.len()) => {
                self.pop_to_mark().map(drop)
            }
            POP => self.pop().map(|id| self.discard(id)),
            POP_MARK => self.pop_to_mark().map(drop),
            DUP => self.top().map(|top| self.frame.stack.push(top)),
            BINPUT => self.unsigned(1).and_then(|key| self.remember(key)),
            LONG_BINPUT => self.unsigned(4).and_then(|key| self.remember(key)),
            MEMOIZE => self.remember(self.frame.memo.len()),
            BINGET => self.unsigned(1).and_then(|key| self.recall(key)),
            LONG_BINGET => self.unsigned(4).and_then(|key| self.recall(key)),
            APPEND => self.pop_many(1).and_then(|more| self.extend(more, false)),
            APPENDS | ADDITEMS => self.pop_to_mark().and_then(|more| self.extend(more, false)),
            SETITEM => self.pop_many(2).and_then(|more| self.extend(more, true)),
            SETITEMS => self.pop_to_mark().and_then(|more| self.extend(more, true)),
            BUILD => self.build(),
            _ => {
                let value = self.value(opcode)?;
                let id = self.add(value);
                self.frame.stack.push(id);
                Ok(())
            }
        }
    }

    /// Runs an opcode that pushes a new value.
    #[inline(always)]
    fn value(&mut self, opcode: u8) -> Result<Value> {
        let str = |bytes: &[u8]| Value::Str(bytes.into());
        Ok(match opcode {
            NONE => Value::None,
            NEWTRUE => Value::Bool(true),
            NEWFALSE => Value::Bool(false),
            BININT1 => Value::Int(self.unsigned(1)? as i64),
            BININT2 => Value::Int(self.unsigned(2)? as i64),
            BININT => Value::Int((self.unsigned(4)? as i32).into()),
            INT => {
                Value::Int(self.line()?.parse().map_err(|_| self.damaged("a number is not one"))?)
            }
            LONG1 => self.counted(1, long, |_| Value::Huge)?,
            LONG4 => self.counted(4, long, |_| Value::Huge)?,
            BINFLOAT => Value::Float(f64::from_bits(self.unsigned(8)?.swap_bytes())),
            SHORT_BINUNICODE => self.text(1)?,
            BINUNICODE => self.text(4)?,
            BINUNICODE8 => self.text(8)?,
            SHORT_BINSTRING => self.counted(1, str, Value::Bytes)?,
            BINSTRING => self.counted(4, str, Value::Bytes)?,
            SHORT_BINBYTES => self.bytes(1)?,
            BINBYTES => self.bytes(4)?,
            BINBYTES8 | BYTEARRAY8 => self.bytes(8)?,
            EMPTY_TUPLE => Value::Tuple(Items::new()),
            TUPLE1 => Value::Tuple(self.pop_many(1)?),
            TUPLE2 => Value::Tuple(self.pop_many(2)?),
            TUPLE3 => Value::Tuple(self.pop_many(3)?),
            TUPLE => Value::Tuple(self.pop_to_mark()?),
            EMPTY_LIST | EMPTY_SET => Value::List(Items::new()),
            FROZENSET => Value::List(self.pop_to_mark()?),
            EMPTY_DICT => Value::Dict(Items::new()),
            GLOBAL => {
                let (module, name) = (self.line()?, self.line()?);
                self.global(&module, &name)
            }
            STACK_GLOBAL => {
                let [name, module] =
                    [self.pop()?, self.pop()?].map(|id| self.values.text(id).map(str::to_owned));
                let (module, name) =
                    module.zip(name).ok_or_else(|| self.damaged("a name is no text"))?;
                self.global(&module, &name)
            }
            REDUCE | NEWOBJ | NEWOBJ_EX => {
                let keywords = if opcode == NEWOBJ_EX { Some(self.pop()?) } else { None };
                let (arguments, callee, is_instance) = (self.pop()?, self.pop()?, opcode != REDUCE);
                let record =
                    Record { callee, is_instance, arguments, keywords, ..Record::default() };
                Value::Record(Box::new(record))
            }
            OBJ => {
                let operands = self.pop_to_mark()?;
                let (&callee, rest) =
                    operands.split_first().ok_or_else(|| self.damaged("an object has no class"))?;
                let arguments = self.add(Value::Tuple(rest.into()));
                Value::Record(Box::new(Record {
                    callee,
                    is_instance: true,
                    arguments,
                    ..Record::default()
                }))
            }
            BINPERSID => Value::Persistent(self.pop()?),
            NEXT_BUFFER => {
                let cause =
                    "its arrays were handed to a `buffer_callback`, and are not in the file";
                return Err(Error::unsupported(cause));
            }
            EXT1 | EXT2 | EXT4 => {
                return Err(Error::unsupported("its pickle names a class by an extension code"));
            }
            _ => return Err(self.damaged("an opcode is unknown")),
        })
    }
}

/// A little-endian integer in two's complement.
fn long(bytes: &[u8]) -> Value {
    if bytes.len() > 16 {
        return Value::Huge;
    }
    let sign = if bytes.last().is_some_and(|&top| top >= 0x80) { -1 } else { 0 };
    let value = bytes.iter().rev().fold(sign, |sum, &byte| sum << 8 | i128::from(byte));
    value
        .try_into()
        .map(Value::Int)
        .or(value.try_into().map(Value::Unsigned))
        .unwrap_or(Value::Huge)
}

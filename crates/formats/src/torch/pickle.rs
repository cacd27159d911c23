//! Reading a pickle as data.
//!
//! A pickle is a program that names Python functions and calls them. Here a call is only written
//! down, with its arguments. Nothing is imported, looked up or run.

use std::collections::HashMap;

use splashdown_storage::{Error, Result};

/// A value's place in [`Pickle::values`]. Values may be shared, and may hold themselves.
pub(super) type Id = usize;

/// More values than ten million tensors need would only fill the memory.
const MAX_VALUES: usize = 1 << 26;

#[derive(Debug)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Id>),
    Tuple(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A function or class, as `module.name`.
    Global(String),
    /// What calling a global would give, with any keys and values that were then set in it.
    Call {
        function: Id,
        arguments: Id,
        items: Vec<Id>,
    },
    /// Something outside the pickle, which the value describes.
    Persistent(Id),
    /// Something whose content is of no use to us, by its Python type.
    Opaque(&'static str),
}

pub(super) struct Pickle {
    pub values: Vec<Value>,
    pub root: Id,
}

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    values: Vec<Value>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Pickle {
    pub fn parse(bytes: &[u8]) -> Result<Pickle> {
        let mut machine = Machine { input: bytes, ..Machine::default() };
        loop {
            let at = bytes.len() - machine.input.len();
            let damaged = || Error::damaged(format!("its pickle cannot be read at byte {at}"));
            match machine.unsigned(1).ok_or_else(damaged)? as u8 {
                b'.' => {
                    let root = machine.stack.pop().ok_or_else(damaged)?;
                    return Ok(Pickle { values: machine.values, root });
                }
                opcode => machine.step(opcode).ok_or_else(damaged)?,
            }
            if machine.values.len().max(machine.stack.len()).max(machine.marks.len()) > MAX_VALUES {
                return Err(Error::unsupported(format!("its pickle has over {MAX_VALUES} values")));
            }
        }
    }
}

impl<'a> Machine<'a> {
    fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.input.split_off(..count as usize)
    }

    fn unsigned(&mut self, width: u64) -> Option<u64> {
        Some(self.take(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    /// Bytes whose number precedes them in `width` bytes.
    fn counted(&mut self, width: u64) -> Option<&'a [u8]> {
        self.unsigned(width).and_then(|count| self.take(count))
    }

    fn text(&mut self, width: u64) -> Option<Value> {
        Some(Value::Text(String::from_utf8_lossy(self.counted(width)?).into()))
    }

    fn line(&mut self) -> Option<&'a str> {
        let length = self.input.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&self.take(length as u64 + 1)?[..length]).ok()
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    /// Adds `more` to the container on top of the stack, as keys and values if `paired`.
    fn extend(&mut self, more: Vec<Id>, paired: bool) -> Option<()> {
        match (&mut self.values[*self.stack.last()?], paired) {
            (Value::Dict(items) | Value::Call { items, .. }, true)
                if more.len().is_multiple_of(2) =>
            {
                items.extend(more);
            }
            (Value::List(items), false) => items.extend(more),
            (Value::Call { .. } | Value::Opaque(_), false) => {}
            _ => return None,
        }
        Some(())
    }

    fn remember(&mut self, key: u64) -> Option<()> {
        self.memo.insert(key, *self.stack.last()?);
        Some(())
    }

    fn recall(&mut self, key: u64) -> Option<()> {
        self.stack.push(*self.memo.get(&key)?);
        Some(())
    }

    /// Carries out an opcode of protocols 2 to 5; `None` if it is unknown or its operands are bad.
    fn step(&mut self, opcode: u8) -> Option<()> {
        const PROTO: u8 = 0x80;
        const FRAME: u8 = 0x95;
        const MEMOIZE: u8 = 0x94;
        const ADD_ITEMS: u8 = 0x90;
        match opcode {
            PROTO => self.take(1).map(drop),
            FRAME => self.take(8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                Some(())
            }
            // Dropping a value, and setting an object's attributes, which no tensor depends on.
            b'0' | b'b' => self.stack.pop().map(drop),
            b'1' => self.pop_to_mark().map(drop),
            b'q' => self.unsigned(1).and_then(|key| self.remember(key)),
            b'r' => self.unsigned(4).and_then(|key| self.remember(key)),
            MEMOIZE => self.remember(self.memo.len() as u64),
            b'h' => self.unsigned(1).and_then(|key| self.recall(key)),
            b'j' => self.unsigned(4).and_then(|key| self.recall(key)),
            b'a' => self.pop(1).and_then(|more| self.extend(more, false)),
            b'e' | ADD_ITEMS => self.pop_to_mark().and_then(|more| self.extend(more, false)),
            b's' => self.pop(2).and_then(|more| self.extend(more, true)),
            b'u' => self.pop_to_mark().and_then(|more| self.extend(more, true)),
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(self.values.len());
                self.values.push(value);
                Some(())
            }
        }
    }

    /// Carries out an opcode that makes a new value. The numbers are those of Python's `pickle`.
    fn value(&mut self, opcode: u8) -> Option<Value> {
        Some(match opcode {
            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(opcode == 0x88),
            b'K' => Value::Int(self.unsigned(1)?.into()),
            b'M' => Value::Int(self.unsigned(2)?.into()),
            b'J' => Value::Int((self.unsigned(4)? as i32).into()),
            0x8a => long(self.counted(1)?),
            0x8b => long(self.counted(4)?),
            b'G' => Value::Float(f64::from_bits(self.unsigned(8)?.swap_bytes())),
            b'U' | 0x8c => self.text(1)?,
            b'T' | b'X' => self.text(4)?,
            0x8d => self.text(8)?,
            b'C' => self.counted(1).map(|_| Value::Opaque("bytes"))?,
            b'B' => self.counted(4).map(|_| Value::Opaque("bytes"))?,
            0x8e | 0x96 => self.counted(8).map(|_| Value::Opaque("bytes"))?,
            b')' => Value::Tuple(Vec::new()),
            0x85..=0x87 => Value::Tuple(self.pop(usize::from(opcode - 0x84))?),
            b't' => Value::Tuple(self.pop_to_mark()?),
            b']' => Value::List(Vec::new()),
            b'}' => Value::Dict(Vec::new()),
            0x8f => Value::Opaque("set"),
            0x91 => self.pop_to_mark().map(|_| Value::Opaque("frozenset"))?,
            b'c' => Value::Global(format!("{}.{}", self.line()?, self.line()?)),
            0x93 => match self.pop(2)?.iter().map(|&id| &self.values[id]).collect::<Vec<_>>()[..] {
                [Value::Text(module), Value::Text(name)] if module.len() + name.len() < 1024 => {
                    Value::Global(format!("{module}.{name}"))
                }
                _ => return None,
            },
            b'R' | 0x81 | 0x92 => {
                let operands = self.pop(if opcode == 0x92 { 3 } else { 2 })?;
                Value::Call { function: operands[0], arguments: operands[1], items: Vec::new() }
            }
            b'Q' => Value::Persistent(self.stack.pop()?),
            _ => return None,
        })
    }
}

/// A little-endian integer in two's complement.
fn long(bytes: &[u8]) -> Value {
    if bytes.len() > 16 {
        return Value::Opaque("int");
    }
    let sign = if bytes.last().is_some_and(|&top| top >= 0x80) { -1 } else { 0 };
    Value::Int(bytes.iter().rev().fold(sign, |sum, &byte| sum << 8 | i128::from(byte)))
}

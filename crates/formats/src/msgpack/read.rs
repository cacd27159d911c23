//! Reading msgpack. Arrays are stepped over, not read, so a file of any size opens at once.

use std::ops::Range;

use rmp::Marker;
use splashdown_array::{Container, DType, Key, Kind, LazyArray, Leaf};
use splashdown_base::{Error, ErrorKind, Result};
use splashdown_storage::{Blob, Cursor, Location};

use super::{ARRAY, CHUNKED, COMPLEX, NUMPY_SCALAR, TUPLE};
use crate::nested::Collector;

/// Whether the file starts as a tree of Flax's does, or as a stream.
pub(crate) fn starts(head: &[u8]) -> bool {
    match head {
        [0x80] => true,
        [0x81..=0x8f, key, ..] | [0xde, _, _, key, ..] | [0xdf, _, _, _, _, key, ..]
            if is_text(*key) =>
        {
            true
        }
        // These first bytes are too common to identify msgpack, so the first element is checked
        // too.
        [0x81..=0x8f, 0..=0x7f, inner @ ..] | [0x91..=0x9f, inner @ ..] if starts(inner) => true,
        [0xc7, _, code, 0x93, ..]
        | [0xc8, _, _, code, 0x93, ..]
        | [0xc9, _, _, _, _, code, 0x93, ..]
        | [0xd8, code, 0x93, ..] => [ARRAY, NUMPY_SCALAR].contains(code),
        _ => is_stream(head),
    }
}

fn is_text(marker: u8) -> bool {
    matches!(marker, 0xa0..=0xbf | 0xd9 | 0xda)
}

/// Whether the file starts with a pair whose first part is a path, as EasyLM's streams do.
pub(crate) fn is_stream(head: &[u8]) -> bool {
    matches!(*head, [0x92, 0x91..=0x9f, key, ..] if is_text(key))
}

pub(crate) fn open_file(file: &Location) -> Result<Vec<Leaf>> {
    open(cursor_in(file)?)
}

fn cursor_in(file: &Location) -> Result<Cursor> {
    let head = file.head(64)?;
    file.refuse_placeholder(&head)?;
    Cursor::with_head(file, head)
}

pub(crate) fn open(input: Cursor) -> Result<Vec<Leaf>> {
    let file = &input.file.clone();
    let elsewhere =
        || Error::damaged("its value is stored elsewhere; pass the checkpoint's folder");
    let fault = |leaf: Leaf| match stored_name(&leaf) {
        Some(_) => Leaf::stored(leaf.path().to_vec(), Kind::Array, Err(elsewhere().in_file(file))),
        None => leaf,
    };
    Ok(parse_from(input)?.into_iter().map(fault).collect())
}

/// The name under which Orbax stored the leaf that `leaf` stands in for, if it is a placeholder.
pub(crate) fn stored_name(leaf: &Leaf) -> Option<&str> {
    let Kind::String(text) = leaf.kind() else { return None };
    text.strip_prefix("PLACEHOLDER://").or_else(|| text.strip_prefix("AGGREGATED://"))
}

/// All leaves, placeholders included.
pub(crate) fn parse(file: &Location) -> Result<Vec<Leaf>> {
    parse_from(cursor_in(file)?)
}

fn parse_from(mut input: Cursor) -> Result<Vec<Leaf>> {
    let file = &input.file.clone();
    let head = input.peek(64)?;
    let mut tree = Collector::new(file, input.size);
    let mut parser = Parser { tree: &mut tree, input };
    let parsed = if is_stream(&head) { parser.stream() } else { parser.whole() };
    parsed.map_err(|error| error.in_file(file))?;
    Ok(tree.finish())
}

/// Adds the leaves of `range` of `file` to `tree`, if that is a Flax tree with arrays, and returns
/// whether it is.
pub(crate) fn collect_embedded(
    file: &Location,
    range: Range<u64>,
    tree: &mut Collector,
) -> Result<bool> {
    let mut input = Cursor::new(file)?;
    (input.position, input.size) = (range.start, range.end);
    if !starts(&input.peek(64)?) {
        return Ok(false);
    }
    tree.allow(range.end - range.start);
    tree.attempt(|tree| {
        let (before, parsed) = (tree.leaves().len(), Parser { tree, input }.whole());
        match parsed {
            Ok(()) => Ok(tree.leaves()[before..].iter().any(|leaf| *leaf.kind() == Kind::Array)),
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
            Err(failure) => Err(failure),
        }
    })
}

/// The type and length of a value. Its content follows in the input.
enum Token {
    Nil,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(u64),
    Bytes(u64),
    List(u64),
    Map(u64),
    Extension(u8, u64),
}

struct Parser<'a> {
    input: Cursor,
    tree: &'a mut Collector,
}

impl Parser<'_> {
    /// One value, which takes all of the input.
    fn whole(&mut self) -> Result<()> {
        self.value()?;
        if self.input.position != self.input.size {
            return Err(self.damaged("more follows the end of the tree"));
        }
        Ok(())
    }

    /// Pairs up to the end of the input, each of a path and of the bytes of a value.
    fn stream(&mut self) -> Result<()> {
        while self.input.position < self.input.size {
            let (Token::List(2), Token::List(keys)) = (self.token()?, self.token()?) else {
                return Err(self.damaged("an entry of the stream is no pair"));
            };
            for _ in 0..keys {
                let key = self.key()?;
                self.tree.enter([Key::Name(key)])?;
            }
            let Token::Bytes(length) = self.token()? else {
                return Err(self.damaged("an entry of the stream lacks its bytes"));
            };
            let end = self.input.position + length;
            self.value()?;
            if self.input.position != end {
                return Err(self.damaged("an entry's content differs from its length"));
            }
            self.tree.leave(0);
        }
        Ok(())
    }

    fn damaged(&self, what: &str) -> Error {
        Error::damaged(format!("its msgpack is damaged at byte {}: {what}", self.input.position))
    }

    #[inline(always)]
    fn unsigned(&mut self, width: u64) -> Result<u64> {
        Ok(self.input.take_bytes(width)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    fn token(&mut self) -> Result<Token> {
        let extension = |this: &mut Self, length| {
            Result::<_>::Ok(Token::Extension(this.unsigned(1)? as u8, length))
        };
        Ok(match Marker::from_u8(self.unsigned(1)? as u8) {
            Marker::Null => Token::Nil,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::FixPos(value) => Token::Int(value.into()),
            Marker::FixNeg(value) => Token::Int(value.into()),
            Marker::U8 => Token::Int(self.unsigned(1)?.into()),
            Marker::U16 => Token::Int(self.unsigned(2)?.into()),
            Marker::U32 => Token::Int(self.unsigned(4)?.into()),
            Marker::U64 => Token::Int(self.unsigned(8)?.into()),
            Marker::I8 => Token::Int((self.unsigned(1)? as i8).into()),
            Marker::I16 => Token::Int((self.unsigned(2)? as i16).into()),
            Marker::I32 => Token::Int((self.unsigned(4)? as i32).into()),
            Marker::I64 => Token::Int((self.unsigned(8)? as i64).into()),
            Marker::F32 => Token::Float(f32::from_bits(self.unsigned(4)? as u32).into()),
            Marker::F64 => Token::Float(f64::from_bits(self.unsigned(8)?)),
            Marker::FixStr(length) => Token::Text(length.into()),
            Marker::Str8 => Token::Text(self.unsigned(1)?),
            Marker::Str16 => Token::Text(self.unsigned(2)?),
            Marker::Str32 => Token::Text(self.unsigned(4)?),
            Marker::Bin8 => Token::Bytes(self.unsigned(1)?),
            Marker::Bin16 => Token::Bytes(self.unsigned(2)?),
            Marker::Bin32 => Token::Bytes(self.unsigned(4)?),
            Marker::FixArray(length) => Token::List(length.into()),
            Marker::Array16 => Token::List(self.unsigned(2)?),
            Marker::Array32 => Token::List(self.unsigned(4)?),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::Map16 => match self.unsigned(2)? {
                0 => Token::Nil,
                length => Token::Map(length),
            },
            Marker::Map32 => Token::Map(self.unsigned(4)?),
            Marker::FixExt1 => extension(self, 1)?,
            Marker::FixExt2 => extension(self, 2)?,
            Marker::FixExt4 => extension(self, 4)?,
            Marker::FixExt8 => extension(self, 8)?,
            Marker::FixExt16 => extension(self, 16)?,
            Marker::Ext8 => self.unsigned(1).and_then(|length| extension(self, length))?,
            Marker::Ext16 => self.unsigned(2).and_then(|length| extension(self, length))?,
            Marker::Ext32 => self.unsigned(4).and_then(|length| extension(self, length))?,
            Marker::Reserved => return Err(self.damaged("a marker is unknown")),
        })
    }

    fn text(&mut self, length: u64) -> Result<String> {
        let text = str::from_utf8(self.input.take_bytes(length)?).map(str::to_owned);
        text.map_err(|_| self.damaged("text is not UTF-8"))
    }

    fn key(&mut self) -> Result<String> {
        match self.token()? {
            Token::Text(length) | Token::Bytes(length) => self.text(length),
            Token::Int(number) => Ok(number.to_string()),
            Token::Float(number) => Ok(format!("{number:?}")),
            Token::Bool(value) => Ok(if value { "True" } else { "False" }.into()),
            Token::Nil => Ok("None".into()),
            _ => Err(self.damaged("a key is neither text nor a number")),
        }
    }

    /// A map's key, which is a position in a list if it has the form that we give one.
    fn key_or_position(&mut self) -> Result<Key> {
        let has_long_form = self.unsigned(1)? as u8 == Marker::Str8.to_u8();
        self.input.position -= 1;
        let name = self.key()?;
        let index = has_long_form.then(|| name.parse().ok()).flatten().map(Key::Index);
        Ok(index.filter(|index| index.text() == name).unwrap_or(Key::Name(name)))
    }

    fn dim(&mut self) -> Result<usize> {
        match self.token()? {
            Token::Int(dim) if dim >= 0 => Ok(dim as usize),
            _ => Err(self.damaged("a shape holds something other than sizes")),
        }
    }

    fn child(&mut self, key: Key) -> Result<()> {
        let depth = self.tree.enter([key])?;
        self.value()?;
        self.tree.leave(depth);
        Ok(())
    }

    fn sequence(&mut self, length: u64, container: Container) -> Result<()> {
        if length == 0 {
            return self.tree.bare(Kind::Empty(container));
        }
        (0..length as usize).try_for_each(|index| self.child(Key::Index(index)))
    }

    fn value(&mut self) -> Result<()> {
        match self.token()? {
            Token::Nil => self.tree.bare(Kind::None),
            Token::Bool(value) => self.tree.scalar(DType::Bool, &[value.into()]),
            Token::Int(value) => self.tree.integer(value),
            Token::Float(value) => self.tree.scalar(DType::F64, &value.to_le_bytes()),
            Token::Text(length) => {
                let text = self.text(length)?;
                self.tree.bare(Kind::String(text))
            }
            Token::Bytes(length) => {
                let bytes = self.input.skip(length)?;
                self.tree
                    .stored(Kind::Array, LazyArray::plain(DType::U8, &[length as usize], bytes))
            }
            Token::List(length) => self.sequence(length, Container::List),
            Token::Map(0) => self.tree.bare(Kind::Empty(Container::Dict)),
            Token::Map(length) => {
                for entry in 0..length {
                    match self.key_or_position()? {
                        key if entry == 0 && key.text() == CHUNKED => {
                            return self.chunked_array(length);
                        }
                        key => self.child(key)?,
                    }
                }
                Ok(())
            }
            Token::Extension(code, length) => {
                let end = self.input.position + length;
                self.extension(code, length)?;
                if self.input.position == end {
                    Ok(())
                } else {
                    Err(self.damaged("an extension's content differs from its length"))
                }
            }
        }
    }

    fn extension(&mut self, code: u8, length: u64) -> Result<()> {
        match code {
            ARRAY | NUMPY_SCALAR => {
                let (shape, dtype, bytes) = self.array()?;
                let is_scalar = code == NUMPY_SCALAR && shape.is_empty();
                let array = dtype.parse().and_then(|dtype| LazyArray::plain(dtype, &shape, bytes));
                self.tree.stored(if is_scalar { Kind::Scalar } else { Kind::Array }, array)
            }
            COMPLEX => match (self.token()?, self.token()?, self.token()?) {
                (Token::List(2), Token::Float(real), Token::Float(imaginary)) => {
                    self.tree.scalar(DType::C128, bytemuck::cast_slice(&[real, imaginary]))
                }
                _ => Err(self.damaged("a complex number is not a pair")),
            },
            TUPLE => match self.token()? {
                Token::List(length) => self.sequence(length, Container::Tuple),
                _ => Err(self.damaged("a tuple holds no list")),
            },
            _ => {
                self.input.skip(length)?;
                let cause = format!("the msgpack extension {code} is not supported");
                self.tree.stored(Kind::Array, Err(Error::unsupported(cause)))
            }
        }
    }

    /// The content of an array's extension: its shape, its dtype's name and its bytes.
    fn array(&mut self) -> Result<(Vec<usize>, String, Blob)> {
        let (Token::List(3), Token::List(rank)) = (self.token()?, self.token()?) else {
            return Err(self.damaged("an array lacks its shape"));
        };
        let shape = (0..rank).map(|_| self.dim()).collect::<Result<_>>()?;
        let dtype = self.key()?;
        let (Token::Bytes(length) | Token::Text(length)) = self.token()? else {
            return Err(self.damaged("an array lacks its bytes"));
        };
        Ok((shape, dtype, self.input.skip(length)?))
    }

    /// A sequence as Flax writes it: a map keyed `0`, `1` and so on.
    fn numbered<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let Token::Map(length) = self.token()? else {
            return Err(self.damaged("a chunked array holds no map"));
        };
        let entry = |_| Ok((self.key()?.parse::<usize>().ok(), item(self)?));
        let mut items = (0..length).map(entry).collect::<Result<Vec<_>>>()?;
        items.sort_by_key(|(index, _)| *index);
        if items.iter().enumerate().any(|(position, (index, _))| *index != Some(position)) {
            return Err(self.damaged("a chunked array's parts are not numbered from 0"));
        }
        Ok(items.into_iter().map(|(_, item)| item).collect())
    }

    /// The rest of a map of `entries` that holds a large array in flat parts.
    fn chunked_array(&mut self, entries: u64) -> Result<()> {
        let (mut shape, mut parts) = (None, Vec::new());
        self.token()?;
        for _ in 1..entries {
            match self.key()?.as_str() {
                "shape" => shape = Some(self.numbered(Self::dim)?),
                "chunks" => {
                    parts = self.numbered(|this| match this.token()? {
                        Token::Extension(ARRAY, _) => this.array(),
                        _ => Err(this.damaged("a chunk is not an array")),
                    })?;
                }
                _ => return Err(self.damaged("a chunked array has an unknown field")),
            }
        }
        let dtype = parts.first().map(|(_, dtype, _)| dtype);
        let dtype = dtype.filter(|first| parts.iter().all(|(_, dtype, _)| dtype == *first));
        let (Some(shape), Some(dtype)) = (shape, dtype) else {
            return Err(self.damaged("a chunked array lacks a shape or one dtype"));
        };
        let whole = dtype.parse().and_then(|dtype| {
            let flat = |(shape, _, bytes): &(Vec<usize>, _, Blob)| {
                let part = LazyArray::plain(dtype, shape, bytes.clone())?;
                part.reshape(&[part.region().len()])
            };
            let flat = LazyArray::concat(parts.iter().map(flat).collect::<Result<_>>()?, 0)?;
            flat.reshape(&shape).map_err(|error| Error::damaged(error.cause()))
        });
        self.tree.stored(Kind::Array, whole)
    }
}

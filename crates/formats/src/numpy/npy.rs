//! NumPy's `.npy`: a header that is a Python dict, then one array.

use std::io::Read;

use splashdown_array::{DType, Kind, LazyArray, Leaf, limits};
use splashdown_base::{Error, Result, text};
use splashdown_storage::{Blob, Cursor};

use super::equinox;
use crate::context::OpenContext;
use crate::descr::{Descr, Element};
use crate::nested::Collector;
use crate::pickle::{self, Pickle};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// Starts the note that `encode` puts after a latent.
const LATENT_NOTE: &[u8] = b"\nsplashdown ";
const MAX_NOTE_BYTES: u64 = 4096;
const MAX_HEADER_BYTES: usize = 1 << 16;

/// What a `.npy` file holds before the C-order bytes of an array.
///
/// Fails for a dtype that NumPy itself lacks, such as `bfloat16`.
pub fn npy_header(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    limits::array_bytes(dtype, shape)?;
    let code = dtype.numpy_code();
    let code = code.ok_or_else(|| Error::invalid(format!("a .npy file cannot hold {dtype}")))?;
    Ok(header_of(&code, shape))
}

/// As [`npy_header`], for NumPy's type string `code`.
pub(super) fn header_of(code: &str, shape: &[usize]) -> Vec<u8> {
    let dims: String = shape.iter().map(|dim| format!("{dim},")).collect();
    let dict = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({dims})}}");
    // The data starts at a multiple of 64 bytes.
    let length = (MAGIC.len() + 4 + dict.len() + 1).next_multiple_of(64) - MAGIC.len() - 4;
    let padded = format!("{dict:<width$}\n", width = length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

/// The one array, with an empty path, or the tree that is pickled in it.
pub(crate) fn open(mut input: Cursor, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let file = &input.file.clone();
    let mut tree = Collector::new(file, 0);
    collect(&mut input, &mut tree, context)?;
    match input.peek(LATENT_NOTE.len() as u64)? {
        rest if !rest.is_empty() && MAGIC.starts_with(&rest[..rest.len().min(MAGIC.len())]) => {
            return equinox::open(file, context);
        }
        rest if rest == LATENT_NOTE => {
            let line = input.peek(MAX_NOTE_BYTES)?;
            let note = text::decode(&line[LATENT_NOTE.len()..]);
            let note = note.map_err(|_| Error::damaged("the note after its array is damaged"))?;
            context.origin.latent_note = Some(note.trim_end().into());
        }
        _ => {
            // Equinox's file looks like this if it is cut after its first array.
            context.origin.may_lack_leaves |= !file.name().ends_with(".npy");
            context.note_unread(&input, "the array");
        }
    }
    tree.report(context)
}

/// Adds the leaves of the `.npy` at the position of `input` to `tree`, and steps over it.
pub(super) fn collect(
    input: &mut Cursor,
    tree: &mut Collector,
    context: &mut OpenContext,
) -> Result<()> {
    let (Header { length, descr }, file) = (Header::read(input)?, input.file.clone());
    let void_dtype = context.options.void_dtype;
    if descr.element == Element::Object {
        context.origin.info.feature("pickled objects");
        return pickle::collect(&Pickle::parse(input, false)?, &file, tree, void_dtype, None);
    }
    let data = input.position..input.position + descr.data_bytes()?;
    tree.allow(length + descr.data_bytes()?.min(input.size));
    input.position = data.end;
    let stored =
        |dtype, shape: &[usize]| LazyArray::plain(dtype, shape, Blob::Part(file.clone(), data));
    descr.collect(tree, Kind::Array, void_dtype, stored)?;
    if input.position > input.size {
        tree.fail_last(file.cut_off(input.position));
    }
    Ok(())
}

pub(crate) struct Header {
    /// The bytes before the data.
    pub length: u64,
    pub descr: Descr,
}

impl Header {
    pub fn read(input: &mut dyn Read) -> Result<Header> {
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            let cut_off = || Error::damaged("its .npy header is cut off or corrupt");
            let read = input.read_exact(&mut bytes);
            read.map(|()| bytes).map_err(|error| Error::inside(&error).unwrap_or_else(cut_off))
        };
        let width = match take(MAGIC.len() + 2)?.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            _ => return Err(Error::damaged("it is not a .npy file of a known version")),
        };
        let length = take(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        if length > MAX_HEADER_BYTES {
            return Err(Error::unsupported(format!("its .npy header takes {length} bytes")));
        }
        let dict = String::from_utf8_lossy(&take(length)?).replace('"', "'").replace(' ', "");
        if dict.contains("'descr':[") {
            return Err(Error::unsupported("it holds records, not numbers"));
        }
        let damaged = || Error::damaged("its .npy header is damaged");
        let (code, fortran_order, shape) = fields(&dict).ok_or_else(damaged)?;
        let length = (MAGIC.len() + 2 + width + length) as u64;
        Ok(Header { length, descr: Descr::new(code, fortran_order, shape)? })
    }
}

/// The three fields of a header without spaces.
fn fields(dict: &str) -> Option<(&str, bool, Vec<usize>)> {
    let after = |start: &str| dict.split_once(start).map(|(_, rest)| rest);
    let code = after("'descr':'")?.split_once('\'')?.0;
    let fortran_order = match after("'fortran_order':")? {
        rest if rest.starts_with("True") => true,
        rest if rest.starts_with("False") => false,
        _ => return None,
    };
    let dims = after("'shape':(")?.split_once(')')?.0.split_terminator(',');
    // Python 2 wrote long integers with an L.
    let shape = dims.map(|dim| dim.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    Some((code, fortran_order, shape))
}

//! NumPy's `.npy`: a header that is a Python dict, then one array.

use std::io::Read;

use splashdown_array::{DType, Kind, LazyArray, Leaf, limits};
use splashdown_storage::{Blob, Error, Location, Result};

use crate::context::OpenContext;

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
/// Starts the note that `encode` puts after a latent.
const LATENT_NOTE: &[u8] = b"\nsplashdown ";
const MAX_HEADER_BYTES: usize = 1 << 16;

/// What a `.npy` file holds before the C-order bytes of an array.
///
/// Fails for a dtype that NumPy itself lacks, such as `bfloat16`.
pub fn npy_header(dtype: DType, shape: &[usize]) -> Result<Vec<u8>> {
    limits::array_bytes(dtype, shape)?;
    let code = dtype.numpy_code();
    let code = code.ok_or_else(|| Error::invalid(format!("a .npy file cannot hold {dtype}")))?;
    let dims: String = shape.iter().map(|dim| format!("{dim},")).collect();
    let dict = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': ({dims})}}");
    // The data starts at a multiple of 64 bytes.
    let length = (MAGIC.len() + 4 + dict.len() + 1).next_multiple_of(64) - MAGIC.len() - 4;
    let padded = format!("{dict:<width$}\n", width = length - 1);
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat())
}

/// The one array, with an empty path.
pub(crate) fn open(file: &Location, context: &mut OpenContext) -> Result<Vec<Leaf>> {
    let header = Header::read(&mut &file.head(MAX_HEADER_BYTES as u64 + 12)?[..])?;
    let end = header.length + header.data_bytes;
    let array = header.array(|dtype, shape| {
        LazyArray::plain(dtype, shape, Blob::Part(file.clone(), header.length..end))
    })?;
    let leaf = Leaf::new(Vec::new(), Kind::Array, Some(array));
    let size = file.size()?;
    if size < end {
        return Ok(vec![leaf.with_fault(file.cut_off(end))]);
    }
    let rest = Blob::Part(file.clone(), end..size.min(end + 64));
    let rest = if size > end { rest.read()? } else { Vec::new() };
    if rest.starts_with(MAGIC) {
        let cause = "it holds several arrays one after the other, as Equinox saves a model, \
                     which is not supported";
        return Err(Error::unsupported(cause));
    }
    if !rest.is_empty() && !rest.starts_with(LATENT_NOTE) {
        let warning = format!("{file}: {} bytes follow the array", size - end);
        context.origin.info.warnings.push(warning);
    }
    Ok(vec![leaf])
}

pub(crate) struct Header {
    /// The bytes before the data.
    pub length: u64,
    pub data_bytes: u64,
    dtype: DType,
    big_endian: bool,
    fortran_order: bool,
    shape: Vec<usize>,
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
        let (dtype, big_endian) = DType::from_numpy_code(code).map_err(|error| match code {
            "|O" => Error::unsupported("it holds pickled Python objects, which are never loaded"),
            _ if code.contains('V') => {
                error.hint("NumPy saves ml_dtypes' types without their names")
            }
            _ => error,
        })?;
        let (length, data_bytes) =
            ((MAGIC.len() + 2 + width + length) as u64, limits::array_bytes(dtype, &shape)?);
        Ok(Header { length, data_bytes, dtype, big_endian, fortran_order, shape })
    }

    /// The array, given how to make one of the bytes as they are stored.
    pub fn array(
        &self,
        stored: impl FnOnce(DType, &[usize]) -> Result<LazyArray>,
    ) -> Result<LazyArray> {
        let mut axes: Vec<usize> = (0..self.shape.len()).collect();
        if self.fortran_order {
            axes.reverse();
        }
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        let array = stored(self.dtype, &shape)?.transpose(&axes)?;
        Ok(if self.big_endian { array.swap_bytes() } else { array })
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

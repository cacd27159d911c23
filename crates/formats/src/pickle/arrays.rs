//! Recognising the calls by which NumPy, JAX, dill and joblib rebuild an array.

use splashdown_array::{Codec, DType, Kind, LazyArray};
use splashdown_base::{Error, Result};
use splashdown_storage::{Blob, Location};

use super::value::{Id, Record, Value, Values, last_name};
use crate::descr::Descr;
use crate::streamed::streamed;

const JOBLIB_ARRAY: &str = "NumpyArrayWrapper";

/// An array as a pickle has it.
pub(super) struct Pickled {
    pub descr: Descr,
    pub kind: Kind,
    /// Its bytes, or the list of its objects.
    pub data: Id,
}

/// The array that `record` would rebuild; `None` if it would make something else.
pub(super) fn array(values: &Values, record: &Record) -> Option<Result<Pickled>> {
    let (callee, arguments) = (values.callee(record), values.arguments(record));
    let is_from = |libraries: &[&str]| libraries.iter().any(|name| callee.starts_with(name));
    let is_fortran = |order| values.text(order) == Some("F");
    let pickled = match (last_name(callee), arguments) {
        ("_reconstruct", _) if is_from(&["numpy."]) => {
            record.state.and_then(|state| from_state(values, state))
        }
        // These pass on NumPy's function, its arguments and its state. JAX has moved them often.
        (
            "_reconstruct_array" | "reconstruct_device_array" | "_create_array",
            &[_, _, state, ..],
        ) if is_from(&["jax", "dill."]) => from_state(values, state),
        ("_frombuffer", &[data, dtype, shape, order, ref axes @ ..]) if is_from(&["numpy."]) => {
            match axes.first().map(|&axes| values.get(axes)) {
                None | Some(Value::None) => {
                    described(values, dtype, is_fortran(order), values.sizes(shape), data)
                }
                Some(_) => axes_permuted(values, dtype, shape, axes[0], data),
            }
        }
        ("scalar", &[dtype, data]) if is_from(&["numpy."]) => {
            let scalar = described(values, dtype, false, Some(Vec::new()), data);
            scalar.map(|scalar| Ok(Pickled { kind: Kind::Scalar, ..scalar? }))
        }
        (JOBLIB_ARRAY, _) => record.payload.and_then(|data| {
            Some(joblib_descr(values, record)?.map(|descr| Pickled {
                descr,
                kind: Kind::Array,
                data,
            }))
        }),
        ("NDArrayWrapper" | "ZNDArrayWrapper", _) => {
            Some(Err(Error::unsupported("joblib before 0.10 saved it in a file beside this one")))
        }
        _ => return None,
    };
    Some(pickled.unwrap_or_else(|| {
        Err(Error::unsupported(format!("`{callee}` is called in an unknown way")))
    }))
}

/// NumPy's state of an array: a version, the shape, the dtype, the order and the data.
fn from_state(values: &Values, state: Id) -> Option<Result<Pickled>> {
    let &[.., shape, dtype, order, data] = values.tuple(state)? else { return None };
    let is_fortran = matches!(values.get(order), Value::Bool(true) | Value::Int(1));
    described(values, dtype, is_fortran, values.sizes(shape), data)
}

/// From NumPy 2.3 on, a transposed array is pickled as it lies in memory: `shape` is the stored
/// one, and `axes` transposes it.
fn axes_permuted(
    values: &Values,
    dtype: Id,
    shape: Id,
    axes: Id,
    data: Id,
) -> Option<Result<Pickled>> {
    let (axes, stored) = (values.sizes(axes)?, values.sizes(shape)?);
    let mut sorted = axes.clone();
    sorted.sort();
    if !sorted.into_iter().eq(0..stored.len()) {
        return None;
    }
    let shape = axes.iter().map(|&axis| stored[axis]).collect();
    Some(described(values, dtype, false, Some(shape), data)?.map(|mut pickled| {
        pickled.descr.axes = axes;
        pickled
    }))
}

fn described(
    values: &Values,
    dtype: Id,
    fortran_order: bool,
    shape: Option<Vec<usize>>,
    data: Id,
) -> Option<Result<Pickled>> {
    let descr = descr(values, dtype, fortran_order, shape?)?;
    Some(descr.map(|descr| Pickled { descr, kind: Kind::Array, data }))
}

/// `dtype` is a call of `numpy.dtype` with a type string, or with one of ml_dtypes' classes.
fn descr(
    values: &Values,
    dtype: Id,
    fortran_order: bool,
    shape: Vec<usize>,
) -> Option<Result<Descr>> {
    let dtype = values.record(dtype)?;
    let &code = values.arguments(dtype).first()?;
    let code = values.text(code).or(values.global(code).map(last_name))?;
    let &[_, order, _, fields, ..] = values.tuple(dtype.state?)? else { return None };
    if *values.get(fields) != Value::None {
        return Some(Err(Error::unsupported("it holds records, not numbers")));
    }
    Some(Descr::new(&[values.text(order)?, code].concat(), fortran_order, shape))
}

fn joblib_descr(values: &Values, record: &Record) -> Option<Result<Descr>> {
    let attribute = |name| values.attribute(record, name);
    let is_fortran = values.text(attribute("order")?)? == "F";
    descr(values, attribute("dtype")?, is_fortran, values.sizes(attribute("shape")?)?)
}

/// If `id` is joblib's header of an array, the array's description and whether padding comes first.
pub(super) fn joblib_header(values: &Values, id: Id) -> Result<Option<(Descr, bool)>> {
    let is_header = |record: &&Record| last_name(values.callee(record)) == JOBLIB_ARRAY;
    let Some(record) = values.record(id).filter(is_header) else { return Ok(None) };
    let unknown = || Error::unsupported("joblib describes an array in an unknown way");
    let alignment = values.attribute(record, "numpy_array_alignment_bytes");
    let is_padded = alignment.is_some_and(|bytes| *values.get(bytes) != Value::None);
    Ok(Some((joblib_descr(values, record).ok_or_else(unknown)??, is_padded)))
}

pub(super) enum Bytes {
    Plain(Blob),
    /// Protocol 2 has no opcode for bytes, and writes each as the character of that number.
    Latin1(Blob),
}

impl Bytes {
    /// The bytes that `id` stands for, in the pickle that lies in `file`.
    pub fn of(values: &Values, id: Id, file: &Location) -> Option<Bytes> {
        let record = match values.get(id) {
            Value::Bytes(range) => {
                return Some(Bytes::Plain(Blob::Part(file.clone(), range.clone())));
            }
            Value::Str(bytes) => return Some(Bytes::Plain(Blob::memory(bytes.clone()))),
            Value::Record(record) => record,
            _ => return None,
        };
        match (values.callee(record), values.arguments(record)) {
            ("__builtin__.bytes" | "builtins.bytes", []) => Some(Bytes::Plain(Blob::memory([]))),
            ("_codecs.encode", &[text, codec]) if values.text(codec) == Some("latin1") => {
                match values.get(text) {
                    Value::LongText(range) => {
                        Some(Bytes::Latin1(Blob::Part(file.clone(), range.clone())))
                    }
                    Value::Text(text) => {
                        let bytes = text.chars().map(|letter| u8::try_from(letter).ok());
                        Some(Bytes::Plain(Blob::memory(bytes.collect::<Option<Vec<_>>>()?)))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Up to `count` bytes from the start.
    pub fn head(&self, count: u64) -> Result<Vec<u8>> {
        let (Bytes::Plain(blob) | Bytes::Latin1(blob)) = self;
        let stored = blob.slice(0..blob.len()?.min(count)).read()?;
        let Bytes::Latin1(_) = self else { return Ok(stored) };
        let text = stored.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        Ok(text.chars().map_while(|letter| u8::try_from(letter).ok()).collect())
    }

    /// What follows `head`, which the bytes start with.
    pub fn after(self, head: &[u8]) -> Result<Bytes> {
        let rest =
            |blob: Blob, skipped: usize| Result::<_>::Ok(blob.slice(skipped as u64..blob.len()?));
        match self {
            Bytes::Plain(blob) => rest(blob, head.len()).map(Bytes::Plain),
            Bytes::Latin1(blob) => {
                let stored = head.iter().map(|&byte| char::from(byte).len_utf8()).sum();
                rest(blob, stored).map(Bytes::Latin1)
            }
        }
    }

    /// Reads the bytes as a C-order array.
    pub fn array(self, dtype: DType, shape: &[usize]) -> Result<LazyArray> {
        match self {
            Bytes::Plain(blob) => LazyArray::plain(dtype, shape, blob),
            Bytes::Latin1(blob) => {
                let needed = splashdown_array::limits::array_bytes(dtype, shape)?;
                let found = blob.len()?;
                if !(needed..=2 * needed).contains(&found) {
                    let cause =
                        format!("{dtype} {shape:?} takes {needed} bytes, but its text has {found}");
                    return Err(Error::damaged(cause));
                }
                streamed(dtype, shape, blob, Codec::Latin1)
            }
        }
    }
}

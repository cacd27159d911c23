//! Trees in msgpack: Flax's own files, EasyLM's streams, and the `checkpoint` file of older Orbax
//! and of T5X.

mod read;
mod write;

pub(crate) use read::{collect_embedded, is_stream, open, parse, starts, stored_name};
pub(crate) use write::writer;

/// Flax's codes of extensions, and Orbax's for a tuple.
const ARRAY: u8 = 1;
const COMPLEX: u8 = 2;
const NUMPY_SCALAR: u8 = 3;
const TUPLE: u8 = 4;
/// The first key of a map that holds one large array in flat parts.
const CHUNKED: &str = "__msgpack_chunked_array__";

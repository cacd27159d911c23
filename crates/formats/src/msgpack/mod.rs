//! Trees in msgpack: Flax's own files, EasyLM's streams, and the `checkpoint` file of older Orbax
//! and of T5X.
//!
//! Flax takes a list only as a map keyed by position, and an empty state only as an empty map. So
//! that we read those back as what they were, we write them in a longer form than they need, which
//! msgpack allows and other readers do not notice: a position as `str 8`, and the map as `map 16`.

mod read;
mod write;

pub(crate) use read::{collect_embedded, is_stream, open, open_file, parse, starts, stored_name};
pub(crate) use write::writer;

/// Flax's codes of extensions, and Orbax's for a tuple.
const ARRAY: u8 = 1;
const COMPLEX: u8 = 2;
const NUMPY_SCALAR: u8 = 3;
const TUPLE: u8 = 4;
/// The first key of a map that holds one large array in flat parts.
const CHUNKED: &str = "__msgpack_chunked_array__";

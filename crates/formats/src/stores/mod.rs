//! Zarr arrays that TensorStore wrote for a library other than Orbax.

mod bare;
mod pointers;
mod pytree;

pub(crate) use bare::{is_bare, is_nested, open as open_bare};
pub(crate) use pointers::{open_msgpack, resolve as resolve_pointers};
pub(crate) use pytree::{DEFINITION as PYTREE_DEFINITION, open as open_pytree};

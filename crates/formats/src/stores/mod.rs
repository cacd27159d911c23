//! Zarr arrays that TensorStore wrote for a library other than Orbax.

mod bare;
mod pax;
mod pointers;
mod pytree;

pub(crate) use bare::{is_bare, is_nested, open as open_bare};
pub(crate) use pax::{find_metadata as find_pax_metadata, list as list_pax_metadata};
pub(crate) use pointers::{open_msgpack, resolve as resolve_pointers};
pub(crate) use pytree::{DEFINITION as PYTREE_DEFINITION, open as open_pytree};

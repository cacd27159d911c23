//! NumPy's files: `.npy` for one array, and `.npz` for several.

pub(crate) mod npy;
pub(crate) mod npz;
pub(crate) mod npz_write;

//! NumPy's files: `.npy` for one array, `.npz` for several, and Equinox's run of `.npy` files.

pub(crate) mod equinox;
pub(crate) mod npy;
pub(crate) mod npz;
pub(crate) mod npz_write;

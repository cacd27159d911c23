//! `splashdown._native`. The package in python/splashdown is its face.

#![cfg(feature = "extension")]

mod allocator;
mod arrays;
mod buffer;
mod calls;
mod checks;
mod convert;
mod dataset;
mod exceptions;
mod export;
mod flatten;
mod index;
mod leaf;
mod load;
mod manager;
mod model;
mod numpy;
mod options;
mod part;
mod reshaped;
mod restore;
mod runs;
mod save;
mod sharded;
mod training;
mod tree;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::checks::{PyVerification, diff};
    #[pymodule_export]
    use crate::convert::{Conversion, convert_part};
    #[pymodule_export]
    use crate::dataset::DatasetJob;
    #[pymodule_export]
    use crate::export::Exported;
    #[pymodule_export]
    use crate::flatten::leaf_viewing;
    #[pymodule_export]
    use crate::index::Indexer;
    #[pymodule_export]
    use crate::leaf::PyLeaf;
    #[pymodule_export]
    use crate::load::{arrays, values};
    #[pymodule_export]
    use crate::manager::Manager;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::options::{check_dtype, families, family_file, parse_size};
    #[pymodule_export]
    use crate::part::{Part, open_arrays, zarr_metadata};
    #[pymodule_export]
    use crate::reshaped::Reshaped;
    #[pymodule_export]
    use crate::restore::Selected;
    #[pymodule_export]
    use crate::runs::{PyRestarts, history};
    #[pymodule_export]
    use crate::save::save;
    #[pymodule_export]
    use crate::sharded::{Save, Sharding, free_memory};
    #[pymodule_export]
    use crate::training::train;
    #[pymodule_export]
    use crate::tree::PyCheckpoint;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line, and returns its exit status.
    #[pyfunction]
    fn main(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| splashdown::main(args))
    }
}

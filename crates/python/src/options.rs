//! The named tuples of `splashdown._options`, and the library's options that they stand for.

use pyo3::{intern, prelude::*};
use splashdown_array::parse::parse_dtype;
use splashdown_checkpoint::arguments::{RuleArgs, SelectionArgs, WriteArgs};
use splashdown_checkpoint::write::{Compression, WriteOptions};
use splashdown_checkpoint::{DType, Format, OpenOptions, Result};

use crate::exceptions::exception;

/// Makes a struct of the library from the attributes that have the names of its fields.
macro_rules! from_attributes {
    ($object:ident, $name:ident { $dtype:ident; $($field:ident),* }) => {
        Ok($name {
            $dtype: dtype_called(&$object.getattr(intern!($object.py(), stringify!($dtype)))?)?,
            $($field: $object.getattr(intern!($object.py(), stringify!($field)))?.extract()?,)*
        })
    };
}

fn dtype_called(name: &Bound<PyAny>) -> PyResult<Option<DType>> {
    name.extract::<Option<String>>()?.as_deref().map(parse_dtype).transpose().map_err(exception)
}

#[derive(FromPyObject)]
pub struct Selection(#[pyo3(from_py_with = selection)] SelectionArgs);

fn selection(tuple: &Bound<PyAny>) -> PyResult<SelectionArgs> {
    from_attributes!(tuple, SelectionArgs { void_dtype; step, item, include, exclude })
}

impl Selection {
    pub fn options(&self) -> OpenOptions {
        self.0.options()
    }
}

#[derive(FromPyObject)]
pub struct Reshaping(#[pyo3(from_py_with = reshaping)] pub RuleArgs);

fn reshaping(tuple: &Bound<PyAny>) -> PyResult<RuleArgs> {
    from_attributes!(tuple, RuleArgs {
        dtype; files, rule, preset, rename, normalize, model, config, family, scan, scan_axis,
        normalized_logits, lora, lora_scale
    })
}

/// The argument `compress`.
#[derive(FromPyObject)]
pub enum Compress {
    #[pyo3(annotation = "bool")]
    Whether(bool),
    #[pyo3(annotation = "str")]
    Named(String),
}

impl Compress {
    pub fn compression(&self) -> Result<Compression> {
        match self {
            Compress::Whether(true) => Ok(Compression::default()),
            Compress::Whether(false) => Ok(Compression::None),
            Compress::Named(name) => name.parse(),
        }
    }
}

#[derive(FromPyObject)]
pub struct Writing {
    force: bool,
    zarr: Option<u8>,
    ocdbt: bool,
    chunk_size: Option<u64>,
    compress: Compress,
    chunk_axis: Vec<String>,
    to: Option<String>,
    max_shard_size: Option<u64>,
}

impl Writing {
    pub fn options(&self) -> Result<WriteOptions> {
        let args = WriteArgs {
            to: self.to.as_deref().map(Format::writable_called).transpose()?,
            force: self.force,
            max_shard_size: self.max_shard_size,
            zarr: self.zarr,
            ocdbt: self.ocdbt,
            chunk_size: self.chunk_size,
            compress: Some(self.compress.compression()?),
            chunk_axis: self.chunk_axis.iter().map(|cut| cut.parse()).collect::<Result<_>>()?,
        };
        Ok(args.options())
    }
}

#[pyfunction]
pub fn parse_size(text: &str) -> PyResult<u64> {
    splashdown_array::parse::parse_size(text).map_err(exception)
}

#[pyfunction]
pub fn check_dtype(name: &str) -> PyResult<()> {
    parse_dtype(name).map(drop).map_err(exception)
}

#[pyfunction]
pub fn families() -> Vec<(String, Vec<String>)> {
    splashdown_checkpoint::rules::families()
}

#[pyfunction]
pub fn family_file(name: &str) -> PyResult<&'static str> {
    splashdown_checkpoint::rules::family_file(name).map_err(exception)
}

//! The named tuples of `splashdown._options`, and the library's options that they stand for.

use pyo3::prelude::*;
use splashdown_array::parse::parse_dtype;
use splashdown_checkpoint::write::{Compression, WriteOptions};
use splashdown_checkpoint::{Checkpoint, DType, Format, OpenOptions, Result, rules::Rules};

use crate::exceptions::exception;

#[derive(FromPyObject)]
pub struct Selection {
    step: Option<u64>,
    item: Option<String>,
    include: Vec<String>,
    exclude: Vec<String>,
    #[pyo3(from_py_with = dtype_called)]
    void_dtype: Option<DType>,
}

fn dtype_called(name: &Bound<PyAny>) -> PyResult<Option<DType>> {
    name.extract::<Option<String>>()?.as_deref().map(parse_dtype).transpose().map_err(exception)
}

impl Selection {
    pub fn options(&self) -> OpenOptions {
        let mut options = OpenOptions::new().step(self.step).void_dtype(self.void_dtype);
        if let Some(item) = &self.item {
            options = options.item(item);
        }
        let options = self.include.iter().fold(options, OpenOptions::include);
        self.exclude.iter().fold(options, OpenOptions::exclude)
    }
}

#[derive(FromPyObject)]
pub struct Reshaping {
    /// The location of each file, and its content if it has been read.
    files: Vec<(String, Option<Vec<u8>>)>,
    rule: Vec<String>,
    preset: Option<String>,
    rename: Vec<(String, String)>,
    dtype: Option<String>,
    model: Option<String>,
    config: Option<String>,
    family: Option<String>,
    scan: bool,
    lora: Option<String>,
    lora_scale: Option<f64>,
    scan_axis: Option<usize>,
    normalized_logits: Option<bool>,
    normalize: Option<String>,
}

impl Reshaping {
    pub fn rules(&self) -> Result<Rules> {
        let rules = Rules::new().model(self.model.clone()).config(self.config.clone());
        let mut rules =
            rules.family(self.family.clone()).scan(self.scan).lora_scale(self.lora_scale)?;
        rules = rules.scan_axis(self.scan_axis)?.normalized_logits(self.normalized_logits);
        if let Some(adapter) = &self.lora {
            rules = rules.lora(&Checkpoint::open(adapter)?)?;
        }
        for (location, content) in &self.files {
            rules = match content {
                Some(toml) => rules.toml(toml, location)?,
                None => rules.file(location)?,
            };
        }
        rules = self.rule.iter().try_fold(rules, |rules, fields| rules.rule(fields))?;
        rules = rules.normalize(self.normalize.clone());
        rules = self.preset.iter().try_fold(rules, |rules, name| rules.preset(name))?;
        rules = self.rename.iter().try_fold(rules, |rules, (from, to)| rules.rename(from, to))?;
        self.dtype.iter().try_fold(rules, |rules, name| rules.cast(parse_dtype(name)?))
    }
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
        let options = WriteOptions::new()
            .format(self.to.as_deref().map(Format::writable_called).transpose()?)
            .replace(self.force)
            .max_shard_bytes(self.max_shard_size)
            .zarr(self.zarr)
            .ocdbt(self.ocdbt)
            .compression(self.compress.compression()?)
            .chunk_bytes(self.chunk_size);
        self.chunk_axis.iter().try_fold(options, |options, cut| Ok(options.cut(cut.parse()?)))
    }
}

#[pyfunction]
pub fn parse_size(text: &str) -> PyResult<u64> {
    splashdown_array::parse::parse_size(text).map_err(exception)
}

#[pyfunction]
pub fn families() -> Vec<(String, Vec<String>)> {
    splashdown_checkpoint::rules::families()
}

#[pyfunction]
pub fn family_file(name: &str) -> PyResult<&'static str> {
    splashdown_checkpoint::rules::family_file(name).map_err(exception)
}

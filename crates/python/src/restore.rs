//! Restoring shards, for `splashdown.jax`.

use std::collections::HashMap;

use pyo3::prelude::*;
use splashdown_checkpoint::sharded::{self, Expected};
use splashdown_checkpoint::{Error, Region, Result};

use crate::buffer::Bytes;
use crate::calls::{blocking, context, reading};
use crate::exceptions::exception;
use crate::leaf::PyLeaf;
use crate::tree::PyCheckpoint;

/// A leaf that a program wants. A string has no dtype.
#[derive(FromPyObject)]
struct Wanted {
    name: String,
    saved_name: Option<String>,
    dtype_name: Option<String>,
    shape: Vec<usize>,
    generator: Option<String>,
}

impl Wanted {
    fn expected(self, is_optional: bool) -> Result<Expected> {
        let Wanted { name, saved_name, dtype_name, shape, generator } = self;
        let expected = match (dtype_name, generator) {
            (None, _) => Expected::string(name),
            (_, Some(generator)) => Expected::prng_key(name, &generator, &shape),
            (Some(dtype), None) => {
                let dtype = dtype.parse().map_err(|error: Error| error.in_leaf(&name))?;
                Expected::array(name, dtype, &shape)
            }
        };
        Ok(expected.saved_as(saved_name).optional(is_optional))
    }
}

/// A leaf's position, its shards' shape and their starts, and memory in which they lie a stride apart.
type ShardsToRead = (usize, Vec<usize>, Vec<Vec<usize>>, Bytes, usize);

#[pyclass(frozen)]
pub struct Selected(sharded::Selected);

#[pymethods]
impl Selected {
    #[new]
    fn new(
        py: Python,
        tree: &PyCheckpoint,
        like: Vec<Wanted>,
        partial: bool,
        grow: Vec<String>,
    ) -> PyResult<Self> {
        let select = || {
            let expected = like.into_iter().map(|it| it.expected(partial));
            let mut expected = expected.collect::<Result<Vec<_>>>()?;
            grow.iter().try_for_each(|glob| Expected::allow_growth(&mut expected, glob))?;
            sharded::select(&tree.0, &expected, partial)
        };
        py.detach(|| context().run(select)).map(Selected).map_err(exception)
    }

    /// Each leaf's sharding as Orbax records it, by the leaf's name.
    #[staticmethod]
    fn shardings(py: Python, tree: &PyCheckpoint) -> PyResult<HashMap<String, String>> {
        let tree = tree.0.clone();
        blocking(py, move |_| tree.sharding_entries())
    }

    fn leaves(&self) -> Vec<PyLeaf> {
        self.0.leaves.iter().cloned().map(PyLeaf).collect()
    }

    fn absent(&self) -> &[usize] {
        &self.0.absent
    }

    fn unused(&self) -> &[String] {
        &self.0.unused
    }

    /// Decodes shards into memory that is new and unshared.
    fn read(&self, py: Python, mut shards: Vec<ShardsToRead>) -> PyResult<()> {
        let mut slices = Vec::new();
        for (index, shape, starts, ..) in &shards {
            for start in starts {
                let region = Region { start: start.clone(), shape: shape.clone() };
                slices.push(self.0.leaves[*index].slice(&region).map_err(exception)?);
            }
        }
        reading(py, "reading", slices, move |slices, reader| {
            let mut strides = Vec::new();
            for (_, _, starts, memory, stride) in &mut shards {
                // SAFETY: the package passes only memory that it has just made and has shown to
                // nobody. This thread holds it for as long as it writes, also after Ctrl-C.
                strides.extend(unsafe { memory.as_mut() }.chunks_mut(*stride).take(starts.len()));
            }
            let buffers = strides.into_iter().zip(slices);
            reader.fill(
                slices,
                buffers.map(|(it, slice)| &mut it[..slice.bytes() as usize]).collect(),
            )
        })
    }

    /// Of what has been read so far.
    fn overflows(&self) -> Vec<(&str, u64)> {
        self.0.overflows()
    }
}

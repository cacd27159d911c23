//! Writing and reading arrays in Orbax's stead, for `splashdown.jax.install`.

use std::{collections::HashMap, sync::Mutex};

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_base::parallel::lock;
use splashdown_checkpoint::Checkpoint;
use splashdown_checkpoint::sharded::{self, ArrayStore};
use splashdown_checkpoint::write::WriteOptions;

use crate::calls::{blocking, context};
use crate::exceptions::exception;
use crate::sharded::{LeafToSave, Save, leaves_of};
use crate::tree::PyCheckpoint;

/// It lets go of the shards' memory once it has been written.
#[pyclass(frozen)]
pub struct Part {
    part: Mutex<Option<sharded::Part>>,
    #[pyo3(get)]
    chunk_shapes: HashMap<String, Vec<usize>>,
    /// Those of the globs of frozen leaves that match a leaf.
    #[pyo3(get)]
    matched_globs: Vec<String>,
}

#[pymethods]
impl Part {
    #[new]
    fn new(
        py: Python,
        leaves: Vec<LeafToSave>,
        zarr: u8,
        compression: Option<&str>,
        frozen: Vec<String>,
    ) -> PyResult<Self> {
        let compression = compression.map(str::parse).transpose().map_err(exception)?;
        let options = WriteOptions::new().zarr(zarr).compression(compression);
        let part =
            py.detach(|| context().run(|| sharded::Part::new(&leaves_of(leaves)?, &options)));
        let part = part.map_err(exception)?.frozen(frozen.clone());
        let mut matched_globs = frozen;
        matched_globs.retain(|glob| part.has_match(glob));
        let shapes = part.chunk_shapes().into_iter();
        let chunk_shapes = shapes.map(|(name, shape)| (name.into(), shape.into())).collect();
        Ok(Part { part: Mutex::new(Some(part)), chunk_shapes, matched_globs })
    }

    fn write(&self, py: Python, job: &Save, location: &str, process: usize) -> PyResult<()> {
        let part = lock(&self.part).take();
        let part = part.ok_or_else(|| PyValueError::new_err("the part is written already"))?;
        job.run(py, |reader| part.write(location, process, reader))
    }

    /// Fails if the bucket of `location` turns this process away.
    #[staticmethod]
    fn check_access(py: Python, location: String) -> PyResult<()> {
        blocking(py, move |_| sharded::Part::check_access(&location))
    }
}

/// A tree's folder, and whether its store is OCDBT and Zarr v3.
type Store = (String, bool, bool);

/// The arrays called `names`, as a list.
#[pyfunction]
pub fn open_arrays(
    py: Python,
    store: Store,
    names: Vec<String>,
    all_stored: bool,
) -> PyResult<PyCheckpoint> {
    let (location, ocdbt, zarr3) = store;
    let open = move || ArrayStore::open(&location, ocdbt, zarr3)?.into_leaves(&names, all_stored);
    blocking(py, move |_| Checkpoint::from_leaves(open()?)).map(PyCheckpoint)
}

#[pyfunction]
pub fn zarr_metadata(py: Python, store: Store, names: Vec<String>) -> PyResult<Vec<Vec<u8>>> {
    let (location, ocdbt, zarr3) = store;
    blocking(py, move |_| ArrayStore::open(&location, ocdbt, zarr3)?.metadata(&names))
}

//! Writing leaves that Python holds.

use pyo3::prelude::*;
use splashdown_checkpoint::Checkpoint;
use splashdown_checkpoint::internal::parse_size;
use splashdown_checkpoint::write::{self, WriteOptions};

use crate::calls::blocking;
use crate::tree::{PyLeaf, unwrap};

#[pyfunction]
pub fn save(
    py: Python,
    leaves: Vec<PyLeaf>,
    destination: String,
    force: bool,
    zarr: Option<u8>,
    ocdbt: bool,
    chunk_size: Option<String>,
) -> PyResult<()> {
    blocking(py, move |reader| {
        let chunk_bytes = chunk_size.as_deref().map(parse_size).transpose()?;
        let options = WriteOptions::new().replace(force).zarr(zarr).ocdbt(ocdbt);
        let tree = Checkpoint::from_leaves(unwrap(leaves))?;
        write::save(&tree, &destination, &options.chunk_bytes(chunk_bytes), reader)
    })
}

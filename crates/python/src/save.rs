//! Writing leaves that Python holds.

use pyo3::prelude::*;
use splashdown_checkpoint::{Checkpoint, write};

use crate::calls::blocking;
use crate::options::Writing;
use crate::tree::{PyLeaf, inner};

#[pyfunction]
pub fn save(
    py: Python,
    leaves: Vec<PyLeaf>,
    destination: String,
    writing: Writing,
) -> PyResult<()> {
    blocking(py, move |reader| {
        let tree = Checkpoint::from_leaves(inner(leaves))?;
        write::save(&tree, &destination, &writing.options()?, reader)
    })
}

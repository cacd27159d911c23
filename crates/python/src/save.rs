//! Writing leaves that Python holds.

use pyo3::prelude::*;
use splashdown_checkpoint::{Checkpoint, write};

use crate::calls::reading;
use crate::options::Writing;
use crate::tree::{PyLeaf, inner};

#[pyfunction]
pub fn save(
    py: Python,
    leaves: Vec<PyLeaf>,
    destination: String,
    writing: Writing,
    leaf_order: Vec<String>,
) -> PyResult<()> {
    reading(py, "saving", inner(leaves), move |leaves, reader| {
        let tree = Checkpoint::from_leaves(leaves.to_vec())?;
        let mut options = writing.options()?;
        options.leaf_order = leaf_order;
        write::save(&tree, &destination, &options, reader)
    })
}

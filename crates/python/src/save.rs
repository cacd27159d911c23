//! Writing leaves that Python holds.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use splashdown_checkpoint::{Checkpoint, write};

use crate::calls::{are_at_hand, reading_unless};
use crate::flatten::flatten;
use crate::options::Writing;

/// `others(node, path)` gives the leaves of each node of `tree` that only Python knows.
#[pyfunction]
pub fn save<'py>(
    tree: &Bound<'py, PyAny>,
    others: &Bound<'py, PyAny>,
    destination: String,
    writing: Writing,
    leaf_order: Vec<String>,
    files: BTreeMap<String, String>,
) -> PyResult<()> {
    let leaves = flatten(tree, others)?;
    let is_brief = !destination.contains("://") && are_at_hand(&leaves);
    reading_unless(tree.py(), is_brief, "saving", leaves, move |leaves, reader| {
        let tree = Checkpoint::from_leaves(leaves.to_vec())?;
        let mut options = writing.options()?;
        options.leaf_order = leaf_order;
        options.files = files;
        write::save(&tree, &destination, &options, reader)
    })
}

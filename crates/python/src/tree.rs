//! An open checkpoint.

use std::sync::Arc;

use pyo3::{exceptions::PyValueError, intern, prelude::*, types::PyDict};
use splashdown_checkpoint::{Checkpoint, Error, Leaf, is_quick_to_open};

use crate::calls::{blocking, blocking_unless, briefly_if_possible};
use crate::exceptions::exception;
use crate::leaf::{PyLeaf, inner};
use crate::load::{arrays_of, nest, values_of};
use crate::options::Selection;

#[pyclass(frozen, name = "Checkpoint")]
pub struct PyCheckpoint(pub Checkpoint);

/// Each leaf's value by its name. Fails if the paths `["a", "b"]` and `["a.b"]` are both there, since
/// one would be hidden.
fn named<'a, 'py>(
    py: Python<'py>,
    values: impl Iterator<Item = (&'a Leaf, impl IntoPyObject<'py>)>,
) -> PyResult<Bound<'py, PyDict>> {
    let named = PyDict::new(py);
    for (before, (leaf, value)) in values.enumerate() {
        named.set_item(leaf.name(), value)?;
        if named.len() == before {
            let cause = format!("two leaves are called `{}`; `load` keeps them apart", leaf.name());
            return Err(leaf.fault().map_or_else(|| PyValueError::new_err(cause), exception));
        }
    }
    Ok(named)
}

#[pymethods]
impl PyCheckpoint {
    #[new]
    #[pyo3(signature = (location, selection, *, salvage = false, joins_numbers = false, reads_now = false))]
    fn new(
        py: Python,
        location: String,
        selection: Selection,
        salvage: bool,
        joins_numbers: bool,
        reads_now: bool,
    ) -> PyResult<Self> {
        let mut options = selection.options().salvage(salvage);
        options.joins_numbers = joins_numbers;
        let opened = briefly_if_possible(py, true, None, move |opened, is_brief| {
            let outcome = if is_brief {
                Checkpoint::open_if_quick(&location, &options, reads_now)
            } else {
                Some(Checkpoint::open_with(&location, &options))
            };
            *opened = Some(outcome.unwrap_or_else(|| Err(Error::interrupted()))?);
            Ok(())
        })?;
        Ok(PyCheckpoint(opened.expect("the opening has succeeded")))
    }

    /// The two sides of a comparison. Each part of `selection` applies to those that have it.
    #[staticmethod]
    fn pair(py: Python, a: String, b: String, selection: Selection) -> PyResult<[Self; 2]> {
        let is_brief = is_quick_to_open(&a) && is_quick_to_open(&b);
        let open = move || splashdown_checkpoint::open_pair([&a, &b], &selection.options());
        blocking_unless(py, is_brief, move |_| open()).map(|pair| pair.map(PyCheckpoint))
    }

    /// These leaves and nothing else.
    #[staticmethod]
    fn of(leaves: Vec<PyLeaf>) -> PyResult<Self> {
        Checkpoint::from_leaves(inner(leaves)).map(PyCheckpoint).map_err(exception)
    }

    /// All but the leaves, such as the damage to the whole.
    fn without_leaves(&self) -> PyResult<Self> {
        self.0.with_leaves(Vec::new()).map(PyCheckpoint).map_err(exception)
    }

    fn leaves(&self) -> Vec<PyLeaf> {
        self.0.leaves().iter().cloned().map(PyLeaf).collect()
    }

    fn by_name<'py>(&self, py: Python<'py>, only_with_data: bool) -> PyResult<Bound<'py, PyDict>> {
        let leaves = self.0.leaves().iter().filter(|it| !only_with_data || it.dtype().is_some());
        named(py, leaves.map(|leaf| (leaf, PyLeaf(leaf.clone()))))
    }

    /// Reads all leaves, as nested dicts and lists.
    fn load<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        nest(py, self.0.leaves(), values_of(py, self.0.leaves().into())?)
    }

    /// Reads the leaves that hold numbers, as arrays by their names.
    fn arrays_by_name<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let leaves: Arc<[Leaf]> =
            self.0.leaves().iter().filter(|it| it.dtype().is_some()).cloned().collect();
        named(py, leaves.iter().zip(arrays_of(py, &leaves)?))
    }

    /// The nested dicts and lists that have `values` in the places of the leaves.
    fn nest<'py>(
        &self,
        py: Python<'py>,
        values: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        nest(py, self.0.leaves(), values)
    }

    fn warnings(&self) -> &[String] {
        &self.0.info().warnings
    }

    /// Fails, naming the nearest leaves, if there is none called `name`.
    fn leaf(&self, name: &str) -> PyResult<PyLeaf> {
        self.0.leaf(name).cloned().map(PyLeaf).map_err(exception)
    }

    fn check(&self) -> PyResult<()> {
        self.0.check().map_err(exception)
    }

    /// What it holds besides its leaves, as Python's JSON.
    fn extras(&self, py: Python) -> PyResult<String> {
        let tree = self.0.clone();
        blocking(py, move |_| tree.extras().map(splashdown_base::json::to_python))
    }

    fn families(&self, py: Python) -> PyResult<Vec<String>> {
        let tree = self.0.clone();
        blocking(py, move |_| Ok(tree.families()))
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let info = self.0.info();
        let fields = PyDict::new(py);
        fields.set_item(intern!(py, "location"), &info.location)?;
        fields.set_item(intern!(py, "format"), info.format.name())?;
        fields.set_item(intern!(py, "step"), info.step)?;
        fields.set_item(intern!(py, "steps"), &info.steps)?;
        fields.set_item(intern!(py, "items"), &info.items)?;
        Ok(fields)
    }
}

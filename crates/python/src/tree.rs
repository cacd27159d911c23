//! An open checkpoint.

use pyo3::{exceptions::PyValueError, prelude::*, types::PyDict};
use splashdown_checkpoint::Checkpoint;

use crate::calls::{blocking, blocking_unless, is_small_file};
use crate::exceptions::exception;
use crate::leaf::{PyLeaf, inner};
use crate::load::{nest, values_of};
use crate::options::Selection;

#[pyclass(frozen, name = "Checkpoint")]
pub struct PyCheckpoint(pub Checkpoint);

#[pymethods]
impl PyCheckpoint {
    #[new]
    #[pyo3(signature = (location, selection, *, salvage = false, joins_numbers = false))]
    fn new(
        py: Python,
        location: String,
        selection: Selection,
        salvage: bool,
        joins_numbers: bool,
    ) -> PyResult<Self> {
        let mut options = selection.options().salvage(salvage);
        options.joins_numbers = joins_numbers;
        let is_brief = is_small_file(&location);
        blocking_unless(py, is_brief, move |_| Checkpoint::open_with(&location, &options))
            .map(PyCheckpoint)
    }

    /// The two sides of a comparison. Each part of `selection` applies to those that have it.
    #[staticmethod]
    fn pair(py: Python, a: String, b: String, selection: Selection) -> PyResult<[Self; 2]> {
        let is_brief = is_small_file(&a) && is_small_file(&b);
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

    /// Fails if the paths `["a", "b"]` and `["a.b"]` are both there, since one would be hidden.
    fn by_name<'py>(&self, py: Python<'py>, only_with_data: bool) -> PyResult<Bound<'py, PyDict>> {
        let named = PyDict::new(py);
        let leaves = self.0.leaves().iter().filter(|it| !only_with_data || it.dtype().is_some());
        for (before, leaf) in leaves.enumerate() {
            named.set_item(leaf.name(), PyLeaf(leaf.clone()))?;
            if named.len() == before {
                let name = leaf.name();
                let cause = format!("two leaves are called `{name}`; `load` keeps them apart");
                return Err(leaf.fault().map_or_else(|| PyValueError::new_err(cause), exception));
            }
        }
        Ok(named)
    }

    /// Reads all leaves, as nested dicts and lists.
    fn load<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        nest(py, self.0.leaves(), values_of(py, self.0.leaves().into())?)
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
        fields.set_item("location", &info.location)?;
        fields.set_item("format", info.format.to_string())?;
        fields.set_item("step", info.step)?;
        fields.set_item("steps", &info.steps)?;
        fields.set_item("items", &info.items)?;
        Ok(fields)
    }
}

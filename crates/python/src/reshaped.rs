//! The lazy result of rules, and its account.

use pyo3::prelude::*;
use splashdown_checkpoint::rules;

use crate::calls::blocking;
use crate::options::Reshaping;
use crate::tree::PyCheckpoint;

#[pyclass(frozen)]
pub struct Reshaped(pub rules::Reshaped);

#[pymethods]
impl Reshaped {
    #[new]
    fn new(py: Python, tree: &PyCheckpoint, reshaping: Reshaping) -> PyResult<Self> {
        let tree = tree.0.clone();
        blocking(py, move |_| reshaping.0.rules()?.apply(&tree)).map(Reshaped)
    }

    fn checkpoint(&self) -> PyCheckpoint {
        PyCheckpoint(self.0.checkpoint.clone())
    }

    /// Each leaf's name, with the names of its sources.
    fn sources(&self) -> Vec<(&str, Vec<String>)> {
        let sources = |name| self.0.history(name).map(|history| history.sources.clone());
        let names = self.0.checkpoint.leaves().iter().map(|leaf| leaf.name());
        names.map(|name| (name, sources(name).unwrap_or_default())).collect()
    }

    fn left_out(&self) -> Vec<(&str, &str)> {
        self.0.left_out.iter().map(|leaf| (&*leaf.name, &*leaf.reason)).collect()
    }

    fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// Of what has been read so far.
    fn overflows(&self) -> Vec<(&str, u64)> {
        self.0.overflows()
    }
}

//! A run's folder and what one of its steps holds, for `splashdown.jax.Manager`.

use std::{collections::BTreeMap, num::NonZero};

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_checkpoint::sharded::{self, Items, Retention};

use crate::calls::blocking;
use crate::options::Selection;
use crate::tree::PyCheckpoint;

type Texts = BTreeMap<String, String>;

/// What a step holds beside its trees, and the globs of their frozen leaves.
#[derive(FromPyObject)]
pub struct Beside {
    json: Texts,
    iterators: BTreeMap<String, Texts>,
    custom_metadata: Option<String>,
    frozen: Vec<String>,
}

impl Beside {
    pub fn into_items(self) -> Items {
        let mut items = Items::new().custom_metadata(self.custom_metadata);
        for (name, text) in self.json {
            items = items.json(name, text);
        }
        for (name, files) in self.iterators {
            items = items.iterator(name, files);
        }
        self.frozen.into_iter().fold(items, Items::frozen)
    }
}

#[pyclass(frozen)]
pub struct Manager(pub sharded::Manager);

#[pymethods]
impl Manager {
    /// `best` is how many to keep, by which metric, and `min` or `max`.
    #[new]
    fn new(
        root: &str,
        latest: Option<NonZero<usize>>,
        every: Option<NonZero<u64>>,
        best: Option<(NonZero<usize>, String, String)>,
    ) -> PyResult<Self> {
        let mut retention = Retention::new();
        if let Some(count) = latest {
            retention = retention.latest(count);
        }
        if let Some(period) = every {
            retention = retention.every(period);
        }
        if let Some((count, metric, mode)) = best {
            retention = match mode.as_str() {
                "min" => retention.lowest(count, metric),
                "max" => retention.highest(count, metric),
                _ => {
                    return Err(PyValueError::new_err(format!("`mode` is min or max, not {mode}")));
                }
            };
        }
        Ok(Manager(sharded::Manager::new(root, retention)))
    }

    fn steps(&self, py: Python) -> PyResult<Vec<u64>> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.steps())
    }

    fn find(&self, py: Python, step: Option<u64>) -> PyResult<u64> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.find(step))
    }

    fn tree_names(&self, py: Python) -> PyResult<Vec<String>> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.tree_names())
    }

    fn json_items(&self, py: Python, step: Option<u64>) -> PyResult<Texts> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.json_items(step))
    }

    fn has_iterators(&self, py: Python, step: u64) -> PyResult<bool> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.has_iterators(Some(step)))
    }

    fn iterators(
        &self,
        py: Python,
        step: u64,
        process: usize,
        count: usize,
    ) -> PyResult<BTreeMap<String, Texts>> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.iterators(Some(step), process, count))
    }

    fn custom_metadata(&self, py: Python, step: Option<u64>) -> PyResult<Option<String>> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.custom_metadata(step))
    }

    fn describe_run(&self, py: Python, json: String) -> PyResult<String> {
        let manager = self.0.clone();
        blocking(py, move |_| manager.describe_run(&json))
    }

    fn open(&self, py: Python, selection: Selection, trees: Vec<String>) -> PyResult<PyCheckpoint> {
        let manager = self.0.clone();
        let options = selection.options();
        blocking(py, move |_| manager.open_trees(options.step, &trees, &options)).map(PyCheckpoint)
    }
}

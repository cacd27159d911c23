//! Saving shards, for `splashdown.jax`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use pyo3::prelude::*;
use splashdown_base::Context;
use splashdown_checkpoint::sharded::{
    self, DeferredShard, Items, Processes, Rendezvous, SaveOptions, ShardedLeaf, Transfer,
};
use splashdown_checkpoint::{Error, ErrorKind, Kind, Reader, Region, Result};

use crate::buffer::Bytes;
use crate::calls::blocking;
use crate::exceptions::exception;
use crate::leaf::{PyKey, PyLeaf, path_of};
use crate::manager::{Beside, Manager};

/// An array's entry in `_sharding`. Many leaves share one, which is large on a large mesh.
#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Sharding(Arc<str>);

#[pymethods]
impl Sharding {
    #[new]
    fn new(json: &str) -> Self {
        Sharding(json.into())
    }
}

#[derive(FromPyObject)]
pub enum LeafToSave {
    Whole(PyLeaf),
    Sharded(Shards),
}

#[derive(FromPyObject)]
pub struct Shards {
    path: Vec<PyKey>,
    dtype: String,
    generator: Option<String>,
    shape: Vec<usize>,
    shard_shape: Vec<usize>,
    sharding: Option<Sharding>,
    owned: Vec<(Vec<usize>, Shard)>,
}

enum Shard {
    InMemory(Bytes),
    Deferred(PyDeferred),
}

impl FromPyObject<'_, '_> for Shard {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Shard> {
        object.extract().map(Shard::InMemory).or_else(|_| {
            let batch_bytes = object.getattr("batch_bytes")?.extract()?;
            Ok(Shard::Deferred(PyDeferred { shard: object.to_owned().unbind(), batch_bytes }))
        })
    }
}

/// A `splashdown.jax._transfers.Deferred`.
struct PyDeferred {
    shard: Py<PyAny>,
    batch_bytes: usize,
}

impl DeferredShard for PyDeferred {
    fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    fn fetch(&self, region: &Region) -> Result<Transfer> {
        let piece = (&region.start, &region.shape);
        let arrival = attached(|py| self.shard.call_method1(py, "fetch", piece))?;
        Ok(Box::new(move || {
            let bytes: Bytes = attached(|py| arrival.into_bound(py).call0()?.extract())?;
            Ok(Arc::new(bytes))
        }))
    }
}

fn attached<T>(call: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    let called = Python::try_attach(|py| call(py).map_err(|it| Error::new(ErrorKind::Io, it)));
    called.unwrap_or_else(|| Err(Error::new(ErrorKind::Interrupted, "Python is exiting")))
}

/// How many bytes of main memory are free for this process, if the system tells.
#[pyfunction]
pub fn free_memory() -> Option<u64> {
    splashdown_base::memory::free()
}

impl LeafToSave {
    fn into_leaf(self) -> Result<ShardedLeaf> {
        let it = match self {
            LeafToSave::Whole(leaf) => return Ok(leaf.0.into()),
            LeafToSave::Sharded(shards) => shards,
        };
        let (path, sharding) = (path_of(it.path), it.sharding.map(|sharding| sharding.0));
        let leaf = ShardedLeaf::new(path, it.dtype.parse()?, &it.shape, &it.shard_shape, sharding)?;
        let mut leaf = leaf.with_kind(it.generator.map_or(Kind::Array, Kind::PrngKey))?;
        for (start, shard) in it.owned {
            match shard {
                Shard::InMemory(bytes) => leaf.add_shard(&start, bytes)?,
                Shard::Deferred(source) => leaf.add_deferred_shard(&start, source)?,
            }
        }
        Ok(leaf)
    }
}

pub fn leaves_of(leaves: Vec<LeafToSave>) -> Result<Vec<ShardedLeaf>> {
    leaves.into_iter().map(LeafToSave::into_leaf).collect()
}

fn items_of(trees: BTreeMap<String, Vec<LeafToSave>>, beside: Beside) -> Result<Items> {
    let items = beside.into_items();
    trees
        .into_iter()
        .try_fold(items, |items, (name, leaves)| Ok(items.tree(name, leaves_of(leaves)?)))
}

/// A Python object with the methods of a [`Rendezvous`].
struct PyRendezvous(Py<PyAny>);

impl PyRendezvous {
    fn call<T>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T> {
        attached(|py| call(self.0.bind(py)))
    }
}

impl Rendezvous for PyRendezvous {
    fn set(&self, key: &str, value: &str) -> Result<()> {
        self.call(|store| store.call_method1("set", (key, value)).map(drop))
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Option<String>> {
        self.call(|store| store.call_method1("get", (key, timeout.as_secs_f64()))?.extract())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.call(|store| store.call_method1("delete", (key,)).map(drop))
    }
}

/// One save, which another thread can stop.
#[pyclass(frozen)]
pub struct Save {
    options: SaveOptions,
    context: Context,
}

impl Save {
    /// Runs `work` on the calling thread. That is not the main one, so it has no signals to handle.
    pub fn run(&self, py: Python, work: impl FnOnce(&Reader) -> Result<()> + Send) -> PyResult<()> {
        py.detach(|| self.context.run(|| work(&Reader::new()))).map_err(exception)
    }
}

#[pymethods]
impl Save {
    /// `processes` is this one's index, their count, their rendezvous and its timeout in seconds.
    /// `files` has the text of each file that goes beside the leaves.
    #[new]
    #[pyo3(signature = (force, compression, processes, files = BTreeMap::new()))]
    fn new(
        force: bool,
        compression: Option<&str>,
        processes: Option<(usize, usize, Py<PyAny>, f64)>,
        files: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let processes = processes.map(|(index, count, store, seconds)| {
            let timeout = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
            Processes::new(index, count, Arc::new(PyRendezvous(store)), timeout)
        });
        let compression = compression.map(str::parse).transpose().map_err(exception)?;
        let options = SaveOptions::new().replace(force).compression(compression).files(files);
        let options = options.processes(processes.transpose().map_err(exception)?);
        Ok(Save { options, context: crate::calls::context() })
    }

    fn tree(&self, py: Python, location: &str, leaves: Vec<LeafToSave>) -> PyResult<()> {
        self.run(py, |reader| sharded::save(&leaves_of(leaves)?, location, &self.options, reader))
    }

    fn step(
        &self,
        py: Python,
        manager: &Manager,
        step: u64,
        trees: BTreeMap<String, Vec<LeafToSave>>,
        beside: Beside,
    ) -> PyResult<()> {
        self.run(py, |reader| {
            manager.0.save(step, &items_of(trees, beside)?, &self.options, reader)
        })
    }

    /// Raises what `step` would for these items. Returns whether the step will be one file.
    fn check(
        &self,
        py: Python,
        manager: &Manager,
        step: u64,
        trees: Vec<String>,
        beside: Beside,
    ) -> PyResult<bool> {
        let manager = manager.0.clone();
        let options = self.options.clone();
        let trees = trees.into_iter().map(|name| (name, Vec::new())).collect();
        let items = items_of(trees, beside).map_err(exception)?;
        blocking(py, move |_| manager.check(step, &items, &options))
    }

    /// Makes the process end with status 1. Python ignores what a function of `atexit` raises, and
    /// `os._exit` would skip the other ones and leave open files unflushed.
    #[staticmethod]
    fn fail_at_exit() {
        extern "C" fn fail() {
            std::process::exit(1);
        }
        // SAFETY: the caller is attached to the interpreter. `fail` uses nothing of Python's, which
        // is gone by the time that it runs.
        if unsafe { pyo3::ffi::Py_AtExit(Some(fail)) } != 0 {
            fail();
        }
    }

    fn stop(&self) {
        self.context.cancel();
    }
}

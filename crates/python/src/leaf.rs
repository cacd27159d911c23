//! One leaf, and its path.

use pyo3::{IntoPyObjectExt, exceptions::PyValueError, prelude::*};
use splashdown_array::PlainBytes;
use splashdown_checkpoint::{Container, Key, Kind, Leaf, Region};

use crate::buffer::Bytes;
use crate::exceptions::exception;

#[pyclass(frozen, from_py_object, name = "Leaf")]
#[derive(Clone)]
pub struct PyLeaf(pub Leaf);

#[derive(FromPyObject)]
pub enum PyKey {
    Name(String),
    Index(usize),
}

pub fn path_of(keys: Vec<PyKey>) -> Vec<Key> {
    let key = |key| match key {
        PyKey::Name(name) => Key::Name(name),
        PyKey::Index(index) => Key::Index(index),
    };
    keys.into_iter().map(key).collect()
}

pub fn keys_in_python<'py>(py: Python<'py>, path: &[Key]) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let key = |key: &Key| match key {
        Key::Index(index) => index.into_bound_py_any(py),
        name => name.text().into_bound_py_any(py),
    };
    path.iter().map(key).collect()
}

pub fn inner(leaves: Vec<PyLeaf>) -> Vec<Leaf> {
    leaves.into_iter().map(|leaf| leaf.0).collect()
}

#[pymethods]
impl PyLeaf {
    /// A leaf in memory. `detail` is as the getter gives it, and `data` is a dtype, a shape and bytes.
    #[new]
    #[pyo3(signature = (path, kind, detail = String::new(), data = None))]
    fn new(
        path: Vec<PyKey>,
        kind: &str,
        detail: String,
        data: Option<(String, Vec<usize>, Bytes)>,
    ) -> PyResult<Self> {
        let kind = match (kind, detail.as_str()) {
            ("array", _) => Kind::Array,
            ("scalar", _) => Kind::Scalar,
            ("prng_key", _) => Kind::PrngKey(detail),
            ("string", _) => Kind::String(detail),
            ("none", _) => Kind::None,
            ("placeholder", _) => Kind::Placeholder,
            ("empty", "dict") => Kind::Empty(Container::Dict),
            ("empty", "list") => Kind::Empty(Container::List),
            ("empty", "tuple") => Kind::Empty(Container::Tuple),
            _ => return Err(PyValueError::new_err(format!("there is no kind {kind} {detail}"))),
        };
        let leaf = match data {
            None => Leaf::without_data(path_of(path), kind),
            Some((dtype, shape, bytes)) => (dtype.parse())
                .and_then(|dtype| Leaf::from_bytes(path_of(path), dtype, &shape, bytes))
                .and_then(|leaf| leaf.with_kind(kind)),
        };
        leaf.map(PyLeaf).map_err(exception)
    }

    #[getter]
    fn path<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        keys_in_python(py, &self.0.keys().to_keys())
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn kind(&self) -> &str {
        self.0.kind().name()
    }

    /// A key's generator, a string's text or an empty container's type.
    #[getter]
    fn detail(&self) -> &str {
        self.0.kind().detail()
    }

    #[getter]
    fn dtype(&self) -> Option<&str> {
        self.0.dtype().map(|dtype| dtype.name())
    }

    #[getter]
    fn shape(&self) -> Option<&[usize]> {
        self.0.shape()
    }

    #[getter]
    fn chunk_shape(&self) -> Option<&[usize]> {
        self.0.chunk_shape()
    }

    #[getter]
    fn nbytes(&self) -> u64 {
        self.0.bytes()
    }

    fn check(&self) -> PyResult<()> {
        self.0.fault().map_or(Ok(()), |fault| Err(exception(fault)))
    }

    fn slice(&self, start: Vec<usize>, shape: Vec<usize>) -> PyResult<PyLeaf> {
        self.0.slice(&Region { start, shape }).map(PyLeaf).map_err(exception)
    }

    /// This leaf under another `shape`, if any of its elements can be read alone and at once.
    fn reshaped_in_place(&self, shape: Vec<usize>) -> PyResult<Option<PyLeaf>> {
        match self.0.plain_bytes() {
            Some(PlainBytes::File(file, _)) if file.is_remote() => Ok(None),
            None => Ok(None),
            Some(_) => {
                let array = self.0.array().and_then(|it| it.reshape(&shape)).map_err(exception)?;
                Ok(Some(PyLeaf(self.0.clone().with_array(array))))
            }
        }
    }

    fn with_path(&self, path: Vec<PyKey>) -> PyLeaf {
        PyLeaf(self.0.clone().with_path(path_of(path)))
    }
}

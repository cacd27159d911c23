//! Turning a tree of Python's values into leaves.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyFloat, PyInt, PyList, PyString};
use splashdown_array::{LazyArray, Path, limits};
use splashdown_checkpoint::{DType, Key, Kind, Leaf};

use crate::arrays::lazy_array;
use crate::exceptions::exception;
use crate::leaf::{PyKey, PyLeaf, keys_in_python, path_of};

/// The leaves of `tree`, which share its arrays' memory. Plain dicts, lists, arrays and numbers are
/// known here, as trees have thousands of them. `others(node, path)` gives the leaves of the rest.
pub fn flatten<'py>(tree: &Bound<'py, PyAny>, others: &Bound<'py, PyAny>) -> PyResult<Vec<Leaf>> {
    static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let mut walk = Walk {
        others: others.clone(),
        ndarray: NDARRAY.import(tree.py(), "numpy", "ndarray")?.clone(),
        dtypes: HashMap::new(),
        path: Vec::new(),
        leaves: Vec::new(),
    };
    walk.visit(tree)?;
    Ok(walk.leaves)
}

/// A leaf that may share the memory of a NumPy array of `dtype`, unless its strides do not suit.
#[pyfunction]
pub fn leaf_viewing(
    path: Vec<PyKey>,
    dtype: &str,
    array: &Bound<PyAny>,
) -> PyResult<Option<PyLeaf>> {
    let view = lazy_array(array, dtype.parse().map_err(exception)?)?;
    Ok(view.map(|view| PyLeaf(Leaf::new(path_of(path), Kind::Array, Some(view)))))
}

struct Walk<'py> {
    others: Bound<'py, PyAny>,
    ndarray: Bound<'py, PyAny>,
    /// What each of NumPy's dtypes stands for, by its address, which holding it keeps from reuse.
    dtypes: HashMap<usize, (Bound<'py, PyAny>, Option<DType>)>,
    path: Vec<Key>,
    leaves: Vec<Leaf>,
}

impl<'py> Walk<'py> {
    fn visit(&mut self, node: &Bound<'py, PyAny>) -> PyResult<()> {
        node.py().check_signals()?;
        if let Some((kind, array)) = self.plain_leaf(node)? {
            self.leaves.push(Leaf::at(Path::of(&self.path), kind, Some(array)));
        } else if let Ok(dict) = node.cast_exact::<PyDict>()
            && !dict.is_empty()
        {
            // The copy cannot change while Python's code runs.
            for (key, child) in dict.copy()? {
                let name = key.cast_exact::<PyString>().cloned().or_else(|_| key.str())?;
                self.below(Key::Name(name.to_cow()?.into_owned()), &child)?;
            }
        } else if let Ok(list) = node.cast_exact::<PyList>()
            && !list.is_empty()
        {
            list.iter()
                .enumerate()
                .try_for_each(|(at, child)| self.below(Key::Index(at), &child))?;
        } else {
            let path = keys_in_python(node.py(), &self.path)?;
            for leaf in self.others.call1((node, path))?.try_iter()? {
                self.leaves.push(leaf?.cast::<PyLeaf>()?.get().0.clone());
            }
        }
        Ok(())
    }

    fn below(&mut self, key: Key, child: &Bound<'py, PyAny>) -> PyResult<()> {
        self.path.push(key);
        // A list may hold itself.
        limits::check_depth(self.path.len()).map_err(exception)?;
        self.visit(child)?;
        self.path.pop();
        Ok(())
    }

    fn plain_leaf(&mut self, node: &Bound<'py, PyAny>) -> PyResult<Option<(Kind, LazyArray)>> {
        let scalar = |dtype, bytes| (Kind::Scalar, LazyArray::from_bytes(dtype, &[], bytes));
        let (kind, array) = if let Ok(float) = node.cast_exact::<PyFloat>() {
            scalar(DType::F64, float.value().to_le_bytes())
        } else if let Ok(Ok(integer)) = node.cast_exact::<PyInt>().map(|it| it.extract::<i64>()) {
            scalar(DType::I64, integer.to_le_bytes())
        } else if node.get_type().is(&self.ndarray)
            && let Some(dtype) = self.dtype_of(node)?
            && let Some(array) = lazy_array(node, dtype)?
        {
            (Kind::Array, Ok(array))
        } else {
            return Ok(None);
        };
        Ok(Some((kind, array.map_err(exception)?)))
    }

    /// The type of the elements of `array`, if their bytes can be saved as they are.
    fn dtype_of(&mut self, array: &Bound<'py, PyAny>) -> PyResult<Option<DType>> {
        static PLAIN_NAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let dtype = array.getattr(pyo3::intern!(array.py(), "dtype"))?;
        if let Some((_, known)) = self.dtypes.get(&dtype.as_ptr().addr()) {
            return Ok(*known);
        }
        let name = PLAIN_NAME.import(array.py(), "splashdown._arrays", "plain_name")?;
        let name: Option<String> = name.call1((&dtype,))?.extract()?;
        let known = name.and_then(|name| name.parse().ok());
        self.dtypes.insert(dtype.as_ptr().addr(), (dtype, known));
        Ok(known)
    }
}

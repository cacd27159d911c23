//! Turning leaves into Python's values, and those into a tree.

use std::sync::Arc;

use pyo3::types::{PyComplex, PyDict, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, prelude::*};
use splashdown_array::KeyRef;
use splashdown_checkpoint::{Container, DType, Kind, Leaf, Reader};

use crate::arrays::NewArray;
use crate::calls::{BRIEF_READ_BYTES, briefly_if_possible, may_be_copied};
use crate::exceptions::exception;
use crate::leaf::{PyLeaf, inner};

/// Numbers of these types come back as Python's own. The others keep their width as NumPy's.
const PYTHON_TYPES: [DType; 4] = [DType::Bool, DType::I64, DType::F64, DType::C128];

/// Where the bytes of one leaf are read to.
enum Target {
    Array(NewArray),
    Number([u8; 16]),
    Numbers(Vec<u8>),
    /// The leaf has no data.
    Nowhere,
}

impl Target {
    fn for_array(py: Python, leaf: &Leaf) -> PyResult<Target> {
        NewArray::like(py, leaf, leaf.shape().unwrap_or_default()).map(Target::Array)
    }

    fn for_value(py: Python, leaf: &Leaf) -> PyResult<Target> {
        Ok(match (leaf.kind(), leaf.dtype()) {
            (_, None) => Target::Nowhere,
            (Kind::Scalar, Some(dtype)) if PYTHON_TYPES.contains(&dtype) => Target::Number([0; 16]),
            (Kind::Numbers, _) => Target::Numbers(vec![0; leaf.bytes() as usize]),
            _ => Target::for_array(py, leaf)?,
        })
    }

    fn bytes(&mut self, leaf: &Leaf) -> &mut [u8] {
        match self {
            Target::Array(array) => array.bytes(),
            Target::Number(bytes) => &mut bytes[..leaf.bytes() as usize],
            Target::Numbers(bytes) => bytes,
            Target::Nowhere => &mut [],
        }
    }

    /// What `leaf` was when it was saved.
    fn into_value<'py>(self, py: Python<'py>, leaf: &Leaf) -> PyResult<Bound<'py, PyAny>> {
        match (self, leaf.kind()) {
            (Target::Array(array), Kind::Scalar) => array.finish(py).get_item(()),
            (Target::Array(array), _) => Ok(array.finish(py)),
            (Target::Number(bytes), _) => number(py, leaf.dtype(), &bytes),
            (Target::Numbers(bytes), _) => {
                let words = bytes.as_chunks().0.iter().copied();
                let list = match leaf.dtype() {
                    Some(DType::I64) => PyList::new(py, words.map(i64::from_le_bytes)),
                    _ => PyList::new(py, words.map(f64::from_le_bytes)),
                };
                list.map(Bound::into_any)
            }
            (_, Kind::String(text)) => text.into_bound_py_any(py),
            (_, Kind::Empty(Container::Dict)) => Ok(PyDict::new(py).into_any()),
            (_, Kind::Empty(Container::List)) => Ok(PyList::empty(py).into_any()),
            (_, Kind::Empty(_)) => Ok(PyTuple::empty(py).into_any()),
            (_, Kind::Placeholder) => Ok(py.Ellipsis().into_bound(py)),
            _ => Ok(py.None().into_bound(py)),
        }
    }
}

/// The number that `bytes` start with, which is of one of the [`PYTHON_TYPES`].
fn number<'py>(py: Python<'py>, dtype: Option<DType>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let words = bytes.as_chunks().0;
    match dtype {
        Some(DType::Bool) => (bytes[0] != 0).into_bound_py_any(py),
        Some(DType::I64) => i64::from_le_bytes(words[0]).into_bound_py_any(py),
        Some(DType::F64) => f64::from_le_bytes(words[0]).into_bound_py_any(py),
        _ => {
            let [real, imaginary] = [words[0], words[1]].map(f64::from_le_bytes);
            Ok(PyComplex::from_doubles(py, real, imaginary).into_any())
        }
    }
}

/// Decodes all leaves at once, each straight into the target that `target` makes for it.
fn read(
    py: Python,
    leaves: &Arc<[Leaf]>,
    target: fn(Python, &Leaf) -> PyResult<Target>,
) -> PyResult<Vec<Target>> {
    let mut targets = leaves.iter().map(|leaf| target(py, leaf)).collect::<PyResult<Vec<_>>>()?;
    let copy = |(target, leaf): (&mut Target, &Leaf)| {
        (leaf.bytes() == 0 && leaf.fault().is_none()) || leaf.read_at_once(target.bytes(leaf))
    };
    if may_be_copied(py, leaves)? && targets.iter_mut().zip(&**leaves).all(copy) {
        return Ok(targets);
    }
    let bytes = leaves.iter().fold(0, |sum: u64, leaf| sum.saturating_add(leaf.bytes()));
    let leaves = leaves.clone();
    briefly_if_possible(py, bytes <= BRIEF_READ_BYTES, targets, move |targets, is_brief| {
        let buffers = targets.iter_mut().zip(&*leaves).map(|(target, leaf)| target.bytes(leaf));
        Reader::reporting("reading", &leaves, |reader| {
            reader.clone().brief(is_brief).fill(&leaves, buffers.collect())
        })
    })
}

pub fn values_of<'py>(py: Python<'py>, leaves: Arc<[Leaf]>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    leaves.iter().find_map(Leaf::fault).map_or(Ok(()), |fault| Err(exception(fault)))?;
    let targets = read(py, &leaves, Target::for_value)?;
    targets.into_iter().zip(&*leaves).map(|(target, leaf)| target.into_value(py, leaf)).collect()
}

/// What each leaf, of any kind, was when it was saved.
#[pyfunction]
pub fn values(py: Python, leaves: Vec<PyLeaf>) -> PyResult<Vec<Bound<PyAny>>> {
    values_of(py, inner(leaves).into())
}

/// Each leaf as an array, also if it is a scalar.
#[pyfunction]
pub fn arrays(py: Python, leaves: Vec<PyLeaf>) -> PyResult<Vec<Bound<PyAny>>> {
    arrays_of(py, &inner(leaves).into())
}

pub fn arrays_of<'py>(py: Python<'py>, leaves: &Arc<[Leaf]>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let array = |target| match target {
        Target::Array(array) => array.finish(py),
        _ => unreachable!("only arrays were asked for"),
    };
    Ok(read(py, leaves, Target::for_array)?.into_iter().map(array).collect())
}

/// The children of a dict or a list that have been made so far.
type Children<'a, 'py> = Vec<(KeyRef<'a>, Bound<'py, PyAny>)>;

/// The tree that has `values` in the places of `leaves`, which are sorted by their paths.
pub fn nest<'py>(
    py: Python<'py>,
    leaves: &[Leaf],
    values: Vec<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    // The branches from the root to the last leaf. Each but the root lies under its key in `keys`.
    let mut branches = vec![Children::new()];
    let mut keys = Vec::new();
    let mut path = Vec::new();
    for (leaf, value) in leaves.iter().zip(values) {
        path.clear();
        path.extend(leaf.keys().iter());
        let Some(last) = path.pop() else { return Ok(value) };
        let shared = keys.iter().zip(&path).take_while(|(a, b)| a == b).count();
        close(py, &mut branches, &mut keys, shared)?;
        keys.extend_from_slice(&path[shared..]);
        branches.resize_with(keys.len() + 1, Children::new);
        branches[keys.len()].push((last, value));
    }
    close(py, &mut branches, &mut keys, 0)?;
    container(py, branches.remove(0))
}

/// Puts each branch that lies more than `depth` keys deep into the one above it.
fn close<'a, 'py>(
    py: Python<'py>,
    branches: &mut Vec<Children<'a, 'py>>,
    keys: &mut Vec<KeyRef<'a>>,
    depth: usize,
) -> PyResult<()> {
    for (above, key) in (depth..keys.len()).zip(keys.drain(depth..)).rev() {
        let child = container(py, branches.remove(above + 1))?;
        branches[above].push((key, child));
    }
    Ok(())
}

fn container<'py>(py: Python<'py>, children: Children<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
    // A list from which entries were left out keeps its positions, as a dict.
    let mut keys = children.iter().enumerate();
    if !children.is_empty() && keys.all(|(index, (key, _))| *key == KeyRef::Index(index)) {
        return PyList::new(py, children.into_iter().map(|(_, child)| child)).map(Bound::into_any);
    }
    let dict = PyDict::new(py);
    for (key, child) in children {
        match key {
            KeyRef::Name(name) => dict.set_item(PyString::new(py, name), child)?,
            KeyRef::Index(index) => dict.set_item(index, child)?,
        }
    }
    Ok(dict.into_any())
}

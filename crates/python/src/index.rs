//! Reading a part of a leaf, or one leaf at a time.

use std::{num::NonZero, sync::Arc};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyRange, PyRangeMethods, PySlice, PyTuple};
use splashdown_array::{ChunkCache, Positions};
use splashdown_checkpoint::{Kind, Leaf, Reader};

use crate::arrays::{Memory, NewArray};
use crate::calls::{BRIEF_BYTES, briefly_if_possible};
use crate::exceptions::exception;
use crate::leaf::PyLeaf;
use crate::load::values_of;

/// Reads from the leaves of one open checkpoint, and keeps the chunks that it decoded last.
#[pyclass(frozen)]
#[derive(Default)]
pub struct Indexer(Arc<ChunkCache>);

#[pymethods]
impl Indexer {
    #[new]
    fn new() -> Self {
        Indexer::default()
    }

    /// What the leaf was when it was saved.
    fn value<'py>(&self, py: Python<'py>, leaf: &PyLeaf) -> PyResult<Bound<'py, PyAny>> {
        match (leaf.0.kind(), leaf.0.shape()) {
            (Kind::Array, Some(shape)) if leaf.0.bytes() <= BRIEF_BYTES => {
                leaf.0.array().map_err(exception)?;
                let mut array = NewArray::like(py, &leaf.0, shape)?;
                let bytes = array.bytes();
                if py.detach(|| leaf.0.read_at_once(bytes)) {
                    return Ok(array.finish(py));
                }
                let all = shape.iter().map(|&dim| Positions::range(0..dim)).collect();
                self.read(py, &leaf.0, all, shape)
            }
            _ => Ok(values_of(py, [leaf.0.clone()].into())?.remove(0)),
        }
    }

    /// `array[index]`, if the index is made of integers within bounds and of ascending slices, and
    /// leaves an axis. Otherwise `None`.
    fn basic<'py>(
        &self,
        leaf: &PyLeaf,
        index: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let parts = match index.cast_exact::<PyTuple>() {
            Ok(parts) => parts.iter().collect(),
            Err(_) => vec![index.clone()],
        };
        let Some(dims) = leaf.0.shape().filter(|dims| dims.len() >= parts.len()) else {
            return Ok(None);
        };
        let mut positions = Vec::with_capacity(dims.len());
        let mut shape = Vec::with_capacity(dims.len());
        for (axis, &dim) in dims.iter().enumerate() {
            let picked = match parts.get(axis) {
                None => Positions::range(0..dim),
                Some(part) if let Ok(slice) = part.cast_exact::<PySlice>() => {
                    let slice = slice.indices(dim as isize)?;
                    let Some(step) = ascending(slice.step) else { return Ok(None) };
                    Positions::steps(slice.start as usize, step, slice.slicelength)
                }
                Some(part) => {
                    let Some(at) = position(part, dim) else { return Ok(None) };
                    positions.push(Positions::range(at..at + 1));
                    continue;
                }
            };
            shape.push(picked.count());
            positions.push(picked);
        }
        (!shape.is_empty()).then(|| self.read(index.py(), &leaf.0, positions, &shape)).transpose()
    }

    /// The elements at every combination of positions. Each axis has an ascending `range` of them,
    /// or a contiguous array of `int64` with one axis.
    fn gather<'py>(
        &self,
        py: Python<'py>,
        leaf: &PyLeaf,
        axes: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let positions = axes.into_iter().map(positions).collect::<PyResult<Vec<_>>>()?;
        let shape: Vec<_> = positions.iter().map(Positions::count).collect();
        self.read(py, &leaf.0, positions, &shape)
    }
}

impl Indexer {
    fn read<'py>(
        &self,
        py: Python<'py>,
        leaf: &Leaf,
        positions: Vec<Positions>,
        shape: &[usize],
    ) -> PyResult<Bound<'py, PyAny>> {
        leaf.array().map_err(exception)?;
        let mut array = NewArray::like(py, leaf, shape)?;
        let bytes = array.bytes();
        let is_small = bytes.len() as u64 <= BRIEF_BYTES;
        if !py.detach(|| leaf.gather_at_once(&positions, bytes)) {
            let leaf = leaf.clone();
            let cache = self.0.clone();
            array = briefly_if_possible(py, is_small, array, move |array, is_brief| {
                Reader::new().brief(is_brief).gather(&leaf, &positions, &cache, array.bytes())
            })?;
        }
        Ok(array.finish(py))
    }
}

fn ascending(step: isize) -> Option<NonZero<usize>> {
    NonZero::new(step.try_into().ok()?)
}

/// The position that `part` names on an axis of the length `dim`, if it is an integer within bounds.
fn position(part: &Bound<PyAny>, dim: usize) -> Option<usize> {
    static INTEGER: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
    // A `bool` is an `int` too, but as an index it adds an axis.
    let is_integer = part.is_exact_instance_of::<PyInt>()
        || part.is_instance(INTEGER.import(part.py(), "numpy", "integer").ok()?).ok()?;
    let index: isize = is_integer.then(|| part.extract().ok())??;
    let at = if index < 0 { dim.checked_add_signed(index)? } else { index as usize };
    (at < dim).then_some(at)
}

fn positions(axis: Bound<PyAny>) -> PyResult<Positions> {
    if let Ok(range) = axis.cast::<PyRange>() {
        let step = ascending(range.step()?).ok_or_else(|| PyValueError::new_err("it descends"))?;
        return Ok(Positions::steps(range.start()? as usize, step, axis.len()?));
    }
    let (memory, ()) = Memory::of(axis, |_| ())?;
    Ok(Positions::listed(memory.as_ref().as_chunks().0.iter().copied().map(usize::from_le_bytes)))
}

//! NumPy's arrays: making new ones to read into, and borrowing the memory of those to save.

use std::mem::MaybeUninit;

use pyo3::{ffi, prelude::*, sync::PyOnceLock, types::PyTuple};
use splashdown_checkpoint::{DType, Kind, Leaf};

use crate::leaf::PyLeaf;

/// The memory of a contiguous array, which stays in place for as long as this lives.
///
/// Unlike [`Bytes`](crate::buffer::Bytes), it takes an array of any dtype, and is dropped without
/// the GIL. Both matter for thousands of small arrays.
pub struct Memory {
    array: Py<PyAny>,
    start: *mut u8,
    length: usize,
}

// SAFETY: the pointer is to memory that `array` owns or keeps alive, which no thread is tied to.
unsafe impl Send for Memory {}
// SAFETY: a shared reference only lets the bytes be read.
unsafe impl Sync for Memory {}

impl Memory {
    /// Lends `describe` the shape of a `numpy.ndarray`. Fails unless the array is in C order.
    pub fn of<T>(
        array: Bound<PyAny>,
        describe: impl FnOnce(&[usize]) -> T,
    ) -> PyResult<(Memory, T)> {
        let mut view = MaybeUninit::<ffi::Py_buffer>::uninit();
        // SAFETY: the GIL is held, and the view is read only once it has been filled. Its shape has
        // `ndim` numbers, none negative. NumPy does not count an array's views, so the reference
        // that is kept holds the memory in place as well as the view would.
        unsafe {
            // Without `PyBUF_FORMAT`, NumPy does not refuse the types of ml_dtypes.
            if ffi::PyObject_GetBuffer(array.as_ptr(), view.as_mut_ptr(), ffi::PyBUF_ND) != 0 {
                return Err(PyErr::fetch(array.py()));
            }
            let view = view.assume_init_mut();
            let described = describe(match view.ndim as usize {
                0 => &[],
                rank => std::slice::from_raw_parts(view.shape.cast::<usize>(), rank),
            });
            let memory =
                Memory { array: array.unbind(), start: view.buf.cast(), length: view.len as usize };
            ffi::PyBuffer_Release(view);
            Ok((memory, described))
        }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: the memory is contiguous, and valid while `array` lives. As with NumPy's own
        // functions that release the GIL, callers must not write to an array that is in use.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

/// An array that has just been made, and that no Python code has seen.
pub struct NewArray(Memory);

impl NewArray {
    /// An array of the dtype of `leaf`, with any content.
    pub fn like(py: Python, leaf: &Leaf, shape: &[usize]) -> PyResult<NewArray> {
        static EMPTY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let arguments = (PyTuple::new(py, shape)?, dtype_of(py, leaf)?);
        let array = EMPTY.import(py, "numpy", "empty")?.call1(arguments)?;
        Memory::of(array, |_| ()).map(|(memory, ())| NewArray(memory))
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        if self.0.length == 0 {
            return &mut [];
        }
        // SAFETY: `numpy.empty` gives writable memory, and nothing else refers to the array yet.
        unsafe { std::slice::from_raw_parts_mut(self.0.start, self.0.length) }
    }

    pub fn finish(self, py: Python) -> Bound<PyAny> {
        self.0.array.into_bound(py)
    }
}

/// What `splashdown._arrays.dtype_of` says, which is asked only once for each type.
fn dtype_of<'py>(py: Python<'py>, leaf: &Leaf) -> PyResult<Bound<'py, PyAny>> {
    static DTYPE_OF: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static KNOWN: [PyOnceLock<Py<PyAny>>; DType::ALL.len()] =
        [const { PyOnceLock::new() }; DType::ALL.len()];
    let ask =
        || DTYPE_OF.import(py, "splashdown._arrays", "dtype_of")?.call1((PyLeaf(leaf.clone()),));
    match (leaf.dtype(), leaf.kind()) {
        (None, _) | (_, Kind::PrngKey(_)) => ask(),
        (Some(dtype), _) => KNOWN[dtype as usize]
            .get_or_try_init(py, || ask().map(Bound::unbind))
            .map(|known| known.bind(py).clone()),
    }
}

//! NumPy's arrays: making new ones to read into, and borrowing the memory of those to save.

use std::{ffi::c_int, mem::MaybeUninit};

use pyo3::{ffi, prelude::*, sync::PyOnceLock};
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
        let empty = numpy_empty(py)?;
        let dtype = dtype_of(py, leaf)?;
        let item_size = leaf.dtype().map_or(0, DType::size);
        // SAFETY: the GIL is held, and `dtype_of` gives a dtype of `item_size`, whose reference the
        // function takes over. It checks the shape, and gives an error or a new array in C order.
        unsafe {
            let array = empty(shape.len() as c_int, shape.as_ptr().cast(), dtype.into_ptr(), 0);
            let array = Bound::from_owned_ptr_or_err(py, array)?;
            let start = (*array.as_ptr().cast::<ArrayObject>()).data;
            let length = shape.iter().product::<usize>() * item_size;
            Ok(NewArray(Memory { array: array.unbind(), start, length }))
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        if self.0.length == 0 {
            return &mut [];
        }
        // SAFETY: a new array's memory is writable, and nothing else refers to it yet.
        unsafe { std::slice::from_raw_parts_mut(self.0.start, self.0.length) }
    }

    pub fn finish(self, py: Python) -> Bound<PyAny> {
        self.0.array.into_bound(py)
    }
}

/// The start of NumPy's `PyArrayObject`.
#[repr(C)]
struct ArrayObject {
    head: ffi::PyObject,
    data: *mut u8,
}

/// NumPy's `PyArray_Empty`, which takes a rank, a shape, a dtype, and whether the order is Fortran's.
type Empty =
    unsafe extern "C" fn(c_int, *const isize, *mut ffi::PyObject, c_int) -> *mut ffi::PyObject;

/// A call of `numpy.empty` through Python takes longer than reading a small leaf does.
fn numpy_empty(py: Python) -> PyResult<Empty> {
    /// A function keeps its place in NumPy's table in every release.
    const PLACE: usize = 184;
    static EMPTY: PyOnceLock<Empty> = PyOnceLock::new();
    let find = || {
        let capsule = py.import("splashdown._arrays")?.getattr("NUMPY_FUNCTIONS")?;
        // SAFETY: the GIL is held. The capsule has no name, and holds the table of NumPy's C
        // functions, which is never unloaded.
        unsafe {
            let table = ffi::PyCapsule_GetPointer(capsule.as_ptr(), std::ptr::null());
            if table.is_null() {
                Err(PyErr::fetch(py))
            } else {
                Ok(*table.cast::<Empty>().add(PLACE))
            }
        }
    };
    EMPTY.get_or_try_init(py, find).copied()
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

//! NumPy's arrays: making new ones to read into, and borrowing the memory of those to save.

use std::{ffi::c_int, mem::MaybeUninit};

use pyo3::{ffi, prelude::*, sync::PyOnceLock};
use splashdown_array::{LazyArray, gather_signed, shared_shape};
use splashdown_checkpoint::{DType, Kind, Leaf};

use crate::allocator::allocating;
use crate::exceptions::exception;
use crate::leaf::PyLeaf;
use crate::numpy;

/// Copying a view of up to this size takes less time than planning how to read it in place.
const COPIED_BYTES: usize = 64 << 10;

/// The elements of a `numpy.ndarray` of `dtype`, which are put into C order as they are read. `None` if
/// its strides are not whole elements, as those of a record's field may not be.
pub fn lazy_array(array: &Bound<PyAny>, dtype: DType) -> PyResult<Option<LazyArray>> {
    if let Ok((memory, shape)) = Memory::of(array.clone(), shared_shape) {
        return LazyArray::from_bytes(dtype, &shape, memory).map(Some).map_err(exception);
    }
    let copied = |shape: &[usize], strides: &[isize]| (shape.to_vec(), strides.to_vec());
    let (memory, (shape, strides)) = Memory::borrowed(array.clone(), ffi::PyBUF_STRIDES, copied)?;
    let item_size = dtype.size();
    if strides.iter().any(|bytes| bytes % item_size as isize != 0) {
        return Ok(None);
    }
    let strides = strides.iter().map(|bytes| bytes / item_size as isize);
    let view = if shape.iter().product::<usize>() * item_size <= COPIED_BYTES {
        let bytes = gather_signed(memory.as_ref(), item_size, &shape, strides, <[u8]>::to_vec);
        LazyArray::from_bytes(dtype, &shape, bytes)
    } else {
        let all = LazyArray::from_bytes(dtype, &[memory.length / item_size], memory);
        all.and_then(|all| all.strided(&shape, &strides.collect::<Vec<_>>()))
    };
    view.map(Some).map_err(exception)
}

/// The memory of an array, from its lowest byte to its highest, which stays in place for as long as
/// this lives.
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
        Memory::borrowed(array, ffi::PyBUF_ND, |shape, _| describe(shape))
    }

    /// `describe` gets the shape, and the strides in bytes if `flags` asks for them.
    fn borrowed<T>(
        array: Bound<PyAny>,
        flags: c_int,
        describe: impl FnOnce(&[usize], &[isize]) -> T,
    ) -> PyResult<(Memory, T)> {
        let mut view = MaybeUninit::<ffi::Py_buffer>::uninit();
        // SAFETY: the GIL is held, and the view is read only once it has been filled. Its shape and
        // its strides are null or have `ndim` numbers, and none of the shape's is negative. NumPy
        // does not count an array's views, so the reference that is kept holds the memory in place
        // as well as the view would.
        unsafe {
            // Without `PyBUF_FORMAT`, NumPy does not refuse the types of ml_dtypes.
            if ffi::PyObject_GetBuffer(array.as_ptr(), view.as_mut_ptr(), flags) != 0 {
                return Err(PyErr::fetch(array.py()));
            }
            let view = view.assume_init_mut();
            let numbers = |first: *mut isize| match first.is_null() {
                true => &[][..],
                false => std::slice::from_raw_parts(first, view.ndim as usize),
            };
            let shape: &[usize] = bytemuck::cast_slice(numbers(view.shape));
            let strides = numbers(view.strides);
            let reaches = shape.iter().zip(strides).map(|(&dim, step)| (dim as isize - 1) * step);
            let (lowest, length) = match strides.is_empty() || view.len == 0 {
                true => (0, view.len),
                false => (
                    reaches.clone().map(|reach| reach.min(0)).sum(),
                    reaches.map(isize::abs).sum::<isize>() + view.itemsize,
                ),
            };
            let described = describe(shape, strides);
            let start = view.buf.cast::<u8>().wrapping_offset(lowest);
            ffi::PyBuffer_Release(view);
            Ok((Memory { array: array.unbind(), start, length: length as usize }, described))
        }
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: the memory lies in one allocation, valid while `array` lives. As with NumPy's own
        // functions that release the GIL, callers must not write to an array that is in use.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

/// An array that has just been made, and that no Python code has seen.
pub struct NewArray(Memory);

impl NewArray {
    /// An array of the dtype of `leaf`, with any content.
    pub fn like(py: Python, leaf: &Leaf, shape: &[usize]) -> PyResult<NewArray> {
        let empty = numpy::functions(py)?.empty;
        let dtype = dtype_of(py, leaf)?;
        let item_size = leaf.dtype().map_or(0, DType::size);
        let length = shape.iter().fold(item_size, |bytes, &dim| bytes.saturating_mul(dim));
        // SAFETY: the GIL is held, and `dtype_of` gives a dtype of `item_size`, whose reference the
        // function takes over. It checks the shape, and gives an error or a new array in C order.
        unsafe {
            let array = allocating(py, length, || {
                let array = empty(shape.len() as c_int, shape.as_ptr().cast(), dtype.into_ptr(), 0);
                Bound::from_owned_ptr_or_err(py, array)
            })?;
            let start = (*array.as_ptr().cast::<ArrayObject>()).data;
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

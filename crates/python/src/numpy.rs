//! NumPy's C functions. A call through Python takes longer than reading a small leaf does.

use std::ffi::c_int;

use pyo3::ffi::{PyCapsule_GetPointer, PyObject};
use pyo3::{prelude::*, sync::PyOnceLock};

type Empty = unsafe extern "C" fn(c_int, *const isize, *mut PyObject, c_int) -> *mut PyObject;
type SetHandler = unsafe extern "C" fn(*mut PyObject) -> *mut PyObject;

pub struct Functions {
    /// `PyArray_Empty`, which takes a rank, a shape, a dtype, and whether the order is Fortran's.
    pub empty: Empty,
    /// `PyDataMem_SetHandler`, which chooses the allocator of this thread's new arrays.
    pub set_handler: SetHandler,
}

pub fn functions(py: Python<'_>) -> PyResult<&'static Functions> {
    static FUNCTIONS: PyOnceLock<Functions> = PyOnceLock::new();
    FUNCTIONS.get_or_try_init(py, || {
        let capsule = py.import("splashdown._arrays")?.getattr("NUMPY_FUNCTIONS")?;
        // SAFETY: the GIL is held. The capsule has no name, and holds the table of NumPy's C
        // functions, which is never unloaded. Each keeps its place there in every release since 1.22.
        unsafe {
            let table = PyCapsule_GetPointer(capsule.as_ptr(), std::ptr::null());
            if table.is_null() {
                return Err(PyErr::fetch(py));
            }
            Ok(Functions {
                empty: *table.cast::<Empty>().add(184),
                set_handler: *table.cast::<SetHandler>().add(304),
            })
        }
    })
}

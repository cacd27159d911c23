//! The memory of a Python object, lent to other threads without a copy.

use pyo3::{buffer::PyBuffer, exceptions::PyValueError, prelude::*};

/// Contiguous bytes, which their owner keeps in place for as long as this lives.
pub struct Bytes(PyBuffer<u8>);

impl FromPyObject<'_, '_> for Bytes {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Bytes> {
        let buffer = PyBuffer::get(&object)?;
        match buffer.is_c_contiguous() {
            true => Ok(Bytes(buffer)),
            false => Err(PyValueError::new_err("the buffer is not contiguous")),
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        if self.0.len_bytes() == 0 {
            return &[];
        }
        // SAFETY: the buffer is contiguous, and stays valid until it is dropped. As with NumPy's
        // own functions that release the GIL, callers must not write to an array that is in use.
        unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) }
    }
}

impl Bytes {
    /// The bytes to write to, or none if they are read-only.
    ///
    /// # Safety
    /// Nothing else may use this memory meanwhile.
    pub unsafe fn as_mut(&mut self) -> &mut [u8] {
        if self.0.len_bytes() == 0 || self.0.readonly() {
            return &mut [];
        }
        // SAFETY: the buffer is contiguous, writable and valid, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.0.buf_ptr().cast(), self.0.len_bytes()) }
    }
}

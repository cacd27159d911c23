//! The memory of large new arrays, which NumPy asks for and frees through these functions.
//!
//! NumPy's own allocator starts an array anywhere, so that about 2 MiB at its ends lie in small pages.
//! Touching those can take as long as filling a dozen MiB of huge ones. Here an array starts at a
//! huge page.

use std::alloc::{self, Layout};
use std::ffi::c_void;
use std::{mem::MaybeUninit, ptr};

use pyo3::{ffi, prelude::*, sync::PyOnceLock};
use splashdown_array::{HUGE_PAGE_BYTES, advise_huge_pages};

use crate::numpy::functions;

/// The last huge page is taken whole if that wastes no more than one part in this many.
const WASTED_SHARE: usize = 16;

/// What lies just before an array's bytes.
#[derive(Clone, Copy)]
struct Header {
    allocation: *mut u8,
    layout: Layout,
    bytes: usize,
}

/// NumPy's `PyDataMem_Handler`. The first argument of each function is `context`.
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: usize,
    malloc: extern "C" fn(usize, usize) -> *mut u8,
    calloc: extern "C" fn(usize, usize, usize) -> *mut u8,
    realloc: unsafe extern "C" fn(usize, *mut u8, usize) -> *mut u8,
    free: unsafe extern "C" fn(usize, *mut u8, usize),
}

static HANDLER: Handler = {
    const NAME: &[u8] = b"splashdown";
    let mut name = [0; 127];
    name.split_at_mut(NAME.len()).0.copy_from_slice(NAME);
    Handler { name, version: 1, context: 0, malloc, calloc, realloc, free }
};

/// Runs `make`, which makes one array of so many `bytes`, with the allocator that suits it.
pub fn allocating<T>(py: Python, bytes: usize, make: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    static CAPSULE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if bytes < HUGE_PAGE_BYTES || !cfg!(target_os = "linux") {
        return make();
    }
    let capsule = CAPSULE.get_or_try_init(py, || {
        let handler = ptr::from_ref(&HANDLER).cast_mut().cast::<c_void>();
        // SAFETY: the GIL is held. The handler and the name are static, and NumPy only reads them.
        unsafe {
            let capsule = ffi::PyCapsule_New(handler, c"mem_handler".as_ptr(), None);
            Bound::from_owned_ptr_or_err(py, capsule).map(Bound::unbind)
        }
    })?;
    let set_handler = functions(py)?.set_handler;
    // SAFETY: the GIL is held, and each capsule holds a handler. The function returns the one before.
    let set = |capsule| unsafe { Bound::from_owned_ptr_or_err(py, set_handler(capsule)) };
    let before = set(capsule.as_ptr())?;
    let made = make();
    set(before.as_ptr()).and(made)
}

extern "C" fn malloc(_: usize, bytes: usize) -> *mut u8 {
    let whole = bytes.checked_next_multiple_of(HUGE_PAGE_BYTES);
    let length = whole.filter(|whole| whole - bytes <= bytes / WASTED_SHARE).unwrap_or(bytes);
    // Asking for this alignment would leave pieces in the C library's heap that keep it from reuse.
    let padded = length.saturating_add(HUGE_PAGE_BYTES + size_of::<Header>());
    let Ok(layout) = Layout::array::<u8>(padded) else { return ptr::null_mut() };
    // SAFETY: the layout is not empty. Its padding has room for the header and for the way from there
    // to the next huge page, whose start is aligned for the header too.
    unsafe {
        let allocation = alloc::alloc(layout);
        if allocation.is_null() {
            return allocation;
        }
        let earliest = allocation.add(size_of::<Header>());
        let start = earliest.add(earliest.align_offset(HUGE_PAGE_BYTES));
        start.cast::<Header>().sub(1).write(Header { allocation, layout, bytes });
        advise_huge_pages(std::slice::from_raw_parts(start.cast::<MaybeUninit<u8>>(), length));
        start
    }
}

extern "C" fn calloc(context: usize, count: usize, item_size: usize) -> *mut u8 {
    let bytes = count.saturating_mul(item_size);
    let start = malloc(context, bytes);
    if !start.is_null() {
        // SAFETY: so many bytes have just been allocated.
        unsafe { start.write_bytes(0, bytes) };
    }
    start
}

/// # Safety
/// As for [`free`].
unsafe extern "C" fn realloc(context: usize, old: *mut u8, bytes: usize) -> *mut u8 {
    let new = malloc(context, bytes);
    if !new.is_null() && !old.is_null() {
        // SAFETY: `old` follows a header, and both allocations have the bytes that are copied.
        unsafe {
            new.copy_from_nonoverlapping(old, old.cast::<Header>().sub(1).read().bytes.min(bytes));
            free(context, old, 0);
        }
    }
    new
}

/// # Safety
/// `start` must be null, or come from this allocator and not have been freed.
unsafe extern "C" fn free(_: usize, start: *mut u8, _: usize) {
    if !start.is_null() {
        // SAFETY: `start` follows the header that describes its allocation.
        unsafe {
            let Header { allocation, layout, .. } = start.cast::<Header>().sub(1).read();
            alloc::dealloc(allocation, layout);
        }
    }
}

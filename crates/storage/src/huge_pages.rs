//! Asking the system for huge pages. The faults of small ones cost more than filling them does.

/// The size of a huge page, which also starts at a multiple of this.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Asks Linux for huge pages behind a large buffer that has not been touched yet.
pub fn advise_huge_pages<T>(buffer: &[T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(buffer) >= HUGE_PAGE_BYTES {
        let offset = buffer.as_ptr().addr() % 4096;
        let page = buffer.as_ptr().wrapping_byte_sub(offset).cast_mut();
        // SAFETY: this advice changes no byte of the pages. It is only a hint, and may fail.
        unsafe { libc::madvise(page.cast(), offset + size_of_val(buffer), libc::MADV_HUGEPAGE) };
    }
    let _ = buffer;
}

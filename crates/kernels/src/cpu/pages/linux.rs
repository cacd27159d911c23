//! Buffers in huge pages. A fault on one costs a tenth as much as those on as many small pages.

use std::{io, mem, ptr, slice};

use super::{HUGE_PAGE, out_of_memory};

/// Bytes that small buffers are cut from. They cost nothing until they are touched.
const RESERVED: usize = 8 * HUGE_PAGE;

/// Anonymous memory that starts at a page, and owns every page that it reaches into.
#[derive(Default)]
pub struct Pages(&'static mut [u8]);

impl Pages {
    /// Zeroed pages that cost nothing until they are touched, by whichever thread needs them.
    pub fn fresh(bytes: usize) -> Self {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping overlaps nothing, and holds zeros until it is dropped. The
        // advice is only a hint, so its failure is ignored.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                out_of_memory(bytes);
            }
            libc::madvise(start, bytes, libc::MADV_HUGEPAGE);
            Self(slice::from_raw_parts_mut(start.cast(), bytes))
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.0
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0
    }

    /// The first `bytes`, if there are any. The rest goes back to the system.
    pub fn shortened(mut self, bytes: usize) -> Option<Self> {
        (bytes > 0).then(|| self.split_off_front(bytes))
    }

    fn split_off_front(&mut self, bytes: usize) -> Self {
        // SAFETY: it only asks for a number.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let end = bytes.next_multiple_of(page).min(self.0.len());
        let (front, rest) = mem::take(&mut self.0).split_at_mut(end);
        self.0 = rest;
        Self(&mut front[..bytes])
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let bytes = mem::take(&mut self.0);
        if !bytes.is_empty() {
            // SAFETY: no other owner has any of these pages, and no borrow outlives this one.
            unsafe { libc::munmap(bytes.as_mut_ptr().cast(), bytes.len()) };
        }
    }
}

/// Hands out fresh pages side by side, so that small buffers share huge ones.
#[derive(Default)]
pub struct Reserve(Pages);

impl Reserve {
    pub fn take(&mut self, bytes: usize) -> Pages {
        if bytes >= RESERVED {
            return Pages::fresh(bytes);
        }
        if self.0.bytes().len() < bytes {
            self.0 = Pages::fresh(RESERVED);
        }
        self.0.split_off_front(bytes)
    }
}

/// Moves whole huge pages between parts of two [`Pages`], so that `to` need not be cleared. Neither
/// keeps its contents. Returns the part of `to` after those pages.
pub fn hand_over<'a>(from: &mut [u8], to: &'a mut [u8]) -> &'a mut [u8] {
    let mut to = from_huge_page(to);
    // A call cannot cross the seams that earlier ones have left, so each moves one page.
    for page in from_huge_page(from).chunks_exact_mut(HUGE_PAGE) {
        let Some(place) = to.split_off_mut(..HUGE_PAGE) else { break };
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
        let (old, new) = (page.as_mut_ptr().cast(), place.as_mut_ptr());
        // SAFETY: both are anonymous pages that are borrowed exclusively, and both stay mapped, unless
        // memory runs out half way, which ends the process. An older Linux refuses the flags before
        // it changes anything, and the page is then fresh.
        let moved = unsafe { libc::mremap(old, HUGE_PAGE, HUGE_PAGE, flags, new) };
        if moved == libc::MAP_FAILED
            && io::Error::last_os_error().kind() == io::ErrorKind::OutOfMemory
        {
            out_of_memory(HUGE_PAGE);
        }
    }
    to
}

fn from_huge_page(bytes: &mut [u8]) -> &mut [u8] {
    let skipped = bytes.as_ptr().align_offset(HUGE_PAGE).min(bytes.len());
    &mut bytes[skipped..]
}

//! Where the unfinished tiles of a read wait: in memory while there is room, else on disk.

mod spill;

use std::{path::PathBuf, sync::Mutex};

use splashdown_base::parallel::lock;

pub(crate) use spill::Log;
use spill::Spill;

/// How many of the latest spare buffers are searched for one that fits.
const SPARES_SEARCHED: usize = 64;

pub(crate) struct TilePool {
    /// The memory that it may take in all.
    pub bytes: usize,
    memory: Mutex<Memory>,
    pub spill: Spill,
}

struct Memory {
    /// The bytes that may still be allocated.
    room: usize,
    /// The buffers of finished tiles are kept, because reusing one saves its page faults.
    spare: Vec<Vec<u8>>,
}

impl TilePool {
    pub fn new(bytes: usize, folder: PathBuf) -> TilePool {
        let memory = Memory { room: bytes - bytes / 4, spare: Vec::new() };
        TilePool { bytes, memory: Mutex::new(memory), spill: Spill::new(folder, bytes / 4) }
    }

    /// A buffer of `length` bytes with any content, if there is room for one.
    pub fn take(&self, length: usize) -> Option<Vec<u8>> {
        let Memory { room, spare } = &mut *lock(&self.memory);
        let latest = (0..spare.len()).rev().take(SPARES_SEARCHED);
        let fitting =
            latest.filter(|&index| (length..=4 * length).contains(&spare[index].capacity()));
        if let Some(index) = fitting.min_by_key(|&index| spare[index].capacity()) {
            let mut buffer = spare.remove(index);
            buffer.resize(length, 0);
            return Some(buffer);
        }
        // Free as much as is allocated, so that spare buffers never add to the peak.
        let mut freed = 0;
        while freed < length
            && let Some(buffer) = spare.pop()
        {
            freed += buffer.capacity();
        }
        *room += freed;
        *room = room.checked_sub(length)?;
        let buffer = vec![0; length];
        advise_huge_pages(&buffer);
        Some(buffer)
    }

    pub fn give_back(&self, buffer: Vec<u8>) {
        lock(&self.memory).spare.push(buffer);
    }
}

/// Asks Linux for huge pages behind a large buffer that has not been touched yet. The faults of small
/// ones cost more than filling it does.
pub(crate) fn advise_huge_pages<T>(buffer: &[T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(buffer) >= 2 << 20 {
        let offset = buffer.as_ptr().addr() % 4096;
        let page = buffer.as_ptr().wrapping_byte_sub(offset).cast_mut();
        // SAFETY: this advice changes no byte of the pages. It is only a hint, and may fail.
        unsafe { libc::madvise(page.cast(), offset + size_of_val(buffer), libc::MADV_HUGEPAGE) };
    }
    let _ = buffer;
}

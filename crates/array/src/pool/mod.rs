//! Where the unfinished tiles of a read wait: in memory while there is room, else on disk.

mod spill;

use std::{path::PathBuf, sync::Mutex};

use splashdown_base::parallel::lock;
use splashdown_storage::{HUGE_PAGE_BYTES, advise_huge_pages};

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
        // A large buffer grows in place, so that the pages which it has need not be touched anew.
        let may_grow = |last: &mut Vec<u8>| (HUGE_PAGE_BYTES..length).contains(&last.capacity());
        let to_grow = spare.pop_if(may_grow);
        // Free as much as is allocated, so that spare buffers never add to the peak.
        let mut freed = to_grow.as_ref().map_or(0, Vec::capacity);
        while freed < length
            && let Some(buffer) = spare.pop()
        {
            freed += buffer.capacity();
        }
        *room += freed;
        *room = room.checked_sub(length)?;
        let mut buffer = to_grow.unwrap_or_else(|| vec![0; length]);
        buffer.reserve_exact(length - buffer.len());
        buffer.resize(length, 0);
        advise_huge_pages(&buffer);
        Some(buffer)
    }

    pub fn give_back(&self, buffer: Vec<u8>) {
        lock(&self.memory).spare.push(buffer);
    }
}

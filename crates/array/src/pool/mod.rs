//! Where the unfinished tiles of a read wait: in memory while there is room, else on disk.

mod spill;

use std::{path::PathBuf, sync::Mutex};

use splashdown_base::parallel::lock;

pub(crate) use spill::Log;
use spill::Spill;

/// How many of the latest spare buffers are searched for one of the right length.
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
        let mut latest = (0..spare.len()).rev().take(SPARES_SEARCHED);
        if let Some(index) = latest.find(|&index| spare[index].len() == length) {
            return Some(spare.remove(index));
        }
        // Free as much as is allocated, so that spare buffers never add to the peak.
        let mut freed = 0;
        while freed < length
            && let Some(buffer) = spare.pop()
        {
            freed += buffer.len();
        }
        *room += freed;
        *room = room.checked_sub(length)?;
        Some(vec![0; length])
    }

    pub fn give_back(&self, buffer: Vec<u8>) {
        lock(&self.memory).spare.push(buffer);
    }
}

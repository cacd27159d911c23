//! Having the disk write while the job still computes, so that the final sync has little to wait for.

use std::{
    fs::File,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Enough for the disk to get large requests, and little enough to be on it within milliseconds.
const EVERY_BYTES: u64 = 4 << 20;

/// Counts what is written to one file.
#[derive(Debug, Default)]
pub(super) struct WriteBack(AtomicU64);

impl WriteBack {
    /// Notes that `bytes` more have been written to `file`, and now and then starts the disk on it.
    pub fn wrote(&self, file: &File, bytes: usize) {
        let before = self.0.fetch_add(bytes as u64, Relaxed);
        if before / EVERY_BYTES != (before + bytes as u64) / EVERY_BYTES {
            start(file);
        }
    }
}

#[cfg(target_os = "linux")]
fn start(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open. Its result is not
    // needed, because the final sync reports any failure to write.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start(_: &File) {}

//! Reading ranges of a local file with the fewest system calls.

use std::{
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use super::Location;
use crate::backend::Backend;
pub use crate::backend::local::DirectFile;

/// An open file shows that it has been written to or deleted, but not that its path now leads
/// elsewhere. So the path is opened again after this time.
const KEPT_FOR: Duration = Duration::from_micros(200);

/// The one file that a process keeps open between reads. The lock is never waited for, as a forked
/// process may have inherited it from another thread.
static KEPT: Mutex<Option<Kept>> = Mutex::new(None);

struct Kept {
    opening: Weak<dyn Backend>,
    path: Arc<str>,
    file: DirectFile,
    since: Instant,
    ahead: Ahead,
}

/// What follows the last read of a caller who goes through a file in order.
#[derive(Default)]
struct Ahead {
    start: u64,
    bytes: Vec<u8>,
}

impl Ahead {
    /// The most that is read ahead. It stays in the processor's cache until it is asked for.
    const MOST_BYTES: usize = 128 << 10;

    /// Fills `out` with the bytes of `file` from `offset` on.
    fn read(&mut self, file: &DirectFile, offset: u64, out: &mut [u8]) -> Option<()> {
        let end = self.start + self.bytes.len() as u64;
        let wanted_end = offset.checked_add(out.len() as u64)?;
        if offset < self.start || wanted_end > end {
            let follows = (self.start..=end + DirectFile::GAP_BYTES as u64).contains(&offset);
            // A larger read would lose more by another copy than it gains by a call less.
            if !follows || out.len() > DirectFile::GAP_BYTES {
                self.bytes.clear();
                self.start = wanted_end;
                return file.read_at(offset, out);
            }
            let length = (2 * self.bytes.len()).clamp(2 * out.len(), Self::MOST_BYTES);
            self.bytes.resize(file.size().checked_sub(offset)?.min(length as u64) as usize, 0);
            self.start = offset;
            file.read_at(offset, &mut self.bytes)?;
        }
        out.copy_from_slice(self.bytes[(offset - self.start) as usize..].get(..out.len())?);
        Some(())
    }
}

impl Kept {
    fn is_of(&self, location: &Location) -> bool {
        std::ptr::addr_eq(self.opening.as_ptr(), Arc::as_ptr(&location.backend))
            && self.path == location.path
    }
}

/// Closes the file that [`Location::read_one_of_many`] has kept open, if there is one.
pub fn close_kept_file() {
    take_kept();
}

fn take_kept() -> Option<Kept> {
    KEPT.try_lock().ok()?.take()
}

impl Location {
    /// Whether this local file is still the version that was opened.
    pub fn is_as_opened(&self) -> bool {
        self.backend.is_as_opened(&self.path)
    }

    /// Reads this file whole if it is small and local, for a caller that is about to use all of it.
    /// Those bytes are of the version that was opened, so a later change to the file may go unnoticed.
    /// An opening holds one file at most.
    pub fn hold(&self) {
        self.backend.hold(&self.path);
    }

    /// All of this file, if it is [held](Location::hold).
    pub fn held(&self) -> Option<&[u8]> {
        self.backend.held(&self.path)
    }

    /// Opens this file, if its bytes lie on a local disk as they are. What is read from it counts
    /// only if it [is as opened](Location::is_as_opened) afterwards.
    pub fn open_directly(&self) -> Option<DirectFile> {
        self.backend.open_directly(&self.path)
    }

    /// As [`Location::read_directly`], for a caller that makes thousands of small reads a second.
    /// Opening the file would take most of their time, so it is kept open until another is read in
    /// this way, or until [`close_kept_file`].
    pub fn read_one_of_many<T>(&self, read: impl FnOnce(&DirectFile) -> Option<T>) -> Option<T> {
        self.read_kept(|kept| read(&kept.file))
    }

    /// As [`Location::read_one_of_many`], to fill `out` with the bytes from `offset` on. Small reads
    /// that follow one another share a system call, but each still checks that the file is unchanged.
    pub fn read_next_of_many(&self, offset: u64, out: &mut [u8]) -> Option<()> {
        self.read_kept(|kept| kept.ahead.read(&kept.file, offset, out))
    }

    fn read_kept<T>(&self, read: impl FnOnce(&mut Kept) -> Option<T>) -> Option<T> {
        let (mut kept, may_stay) = match take_kept().filter(|kept| kept.is_of(self)) {
            Some(kept) if kept.since.elapsed() < KEPT_FOR => (kept, true),
            old => {
                let ahead = old.map(|old| old.ahead).unwrap_or_default();
                let file = self.open_directly()?;
                let may_stay = file.may_stay_open();
                let opening = Arc::downgrade(&self.backend);
                let path = self.path.clone();
                (Kept { opening, path, file, since: Instant::now(), ahead }, may_stay)
            }
        };
        let result = read(&mut kept).filter(|_| kept.file.is_unchanged())?;
        if may_stay && let Ok(mut slot) = KEPT.try_lock() {
            *slot = Some(kept);
        }
        Some(result)
    }

    /// Lends `read` this file, if its bytes lie on a local disk as they are. Returns `None` if they
    /// do not, if `read` does, or if the file is no longer the version that was opened. Whatever
    /// was read must not be used then.
    pub fn read_directly<T>(&self, read: impl FnOnce(&DirectFile) -> Option<T>) -> Option<T> {
        let opened = self.open_directly()?;
        let result = read(&opened)?;
        opened.is_unchanged().then_some(result)
    }

    /// Whether reading a little of this file takes little time. It does not if the file is remote,
    /// or is a large member of an archive that has yet to be unpacked or checked.
    pub fn is_quick(&self) -> bool {
        self.backend.is_quick(&self.path)
    }
}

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
}

impl Kept {
    fn serves(&self, location: &Location) -> bool {
        std::ptr::addr_eq(self.opening.as_ptr(), Arc::as_ptr(&location.backend))
            && self.path == location.path
            && self.since.elapsed() < KEPT_FOR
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

    /// Opens this file, if its bytes lie on a local disk as they are. What is read from it counts
    /// only if it [is as opened](Location::is_as_opened) afterwards.
    pub fn open_directly(&self) -> Option<DirectFile> {
        self.backend.open_directly(&self.path)
    }

    /// As [`Location::read_directly`], for a caller that makes thousands of small reads a second.
    /// Opening the file would take most of their time, so it is kept open until another is read in
    /// this way, or until [`close_kept_file`].
    pub fn read_one_of_many<T>(&self, read: impl FnOnce(&DirectFile) -> Option<T>) -> Option<T> {
        let (kept, may_stay) = match take_kept().filter(|kept| kept.serves(self)) {
            Some(kept) => (kept, true),
            None => {
                let file = self.open_directly()?;
                let may_stay = file.may_stay_open();
                let opening = Arc::downgrade(&self.backend);
                (Kept { opening, path: self.path.clone(), file, since: Instant::now() }, may_stay)
            }
        };
        let result = read(&kept.file).filter(|_| kept.file.is_unchanged())?;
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

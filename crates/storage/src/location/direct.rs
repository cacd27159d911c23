//! Reading ranges of a local file with the fewest system calls.

use super::Location;
pub use crate::backend::local::DirectFile;

impl Location {
    /// Lends `read` this file, if its bytes lie on a local disk as they are. Returns `None` if they
    /// do not, if `read` does, or if the file is no longer the version that was opened. Whatever
    /// was read must not be used then.
    pub fn read_directly<T>(&self, read: impl FnOnce(&DirectFile) -> Option<T>) -> Option<T> {
        let opened = self.backend.open_directly(&self.path)?;
        let result = read(&opened)?;
        opened.is_unchanged().then_some(result)
    }

    /// Whether reading a little of this file takes little time. It does not if the file is remote,
    /// or is a large member of an archive that has yet to be unpacked or checked.
    pub fn is_quick(&self) -> bool {
        self.backend.is_quick(&self.path)
    }
}

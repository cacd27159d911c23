//! A job's identity, by which two runs or two processes tell that they do the same work.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// A hash of serialised values. Their `Debug` text would not do, since it may leave fields out.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    /// Adds `value`, which must serialise the same way every time, as a `HashMap` does not.
    pub fn add(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        self.0.update(serde_json::to_vec(value).expect("a job is described by plain data"));
        // JSON has no raw line break, so two lists of values cannot run together alike.
        self.0.update(b"\n");
        self
    }

    /// The hash so far, in hexadecimal.
    pub fn finish(&self) -> String {
        format!("{:x}", self.0.clone().finalize())
    }
}

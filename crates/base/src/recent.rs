//! Remembering for a moment what the system has answered.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

/// How long an answer is used. Asking this seldom costs nothing, and a new limit is still noticed.
const LIFE: Duration = Duration::from_millis(200);

/// An answer that takes longer to get than a small job takes to run, and that seldom changes.
pub(crate) struct Recent<T>(Mutex<Option<(Instant, T)>>);

impl<T: Copy> Recent<T> {
    pub const fn new() -> Self {
        Recent(Mutex::new(None))
    }

    /// The last answer if it is still fresh, or else that of `ask`.
    pub fn get(&self, ask: impl FnOnce() -> T) -> T {
        // The lock is never waited for, as a forked process may have inherited it from another thread.
        let Ok(mut last) = self.0.try_lock() else { return ask() };
        last.take_if(|(time, _)| time.elapsed() > LIFE);
        last.get_or_insert_with(|| (Instant::now(), ask())).1
    }
}

//! Stopping work that is waiting for a server.
//!
//! A wait lies many calls below whoever hears Ctrl-C, so the request to stop is no argument. Each
//! thread has a [`Stop`] that it obeys, and hands it on to the threads that it starts.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::error::{Error, Result};

/// How often a thread that waits looks whether it should stop.
pub const POLL: Duration = Duration::from_millis(50);
/// How long cleaning up may take once the work has been asked to stop.
const GRACE: Duration = Duration::from_secs(3);

thread_local! {
    static CURRENT: RefCell<Stop> = RefCell::default();
}

/// The flags that tell a thread to stop. Any one of them is enough.
#[derive(Clone, Default)]
pub struct Stop {
    flags: Vec<Arc<AtomicBool>>,
    /// Until this time the flags do not count.
    grace: Option<Instant>,
    #[cfg_attr(not(feature = "remote"), expect(dead_code))]
    is_cleaning_up: bool,
}

impl Stop {
    /// The one that this thread obeys.
    pub fn current() -> Stop {
        CURRENT.with_borrow(Stop::clone)
    }

    /// This, and `flag` too.
    pub fn or(mut self, flag: &Arc<AtomicBool>) -> Stop {
        self.flags.push(flag.clone());
        self
    }

    /// Runs `work` on this thread, obeying this.
    pub fn obey<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Stop);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(std::mem::take(&mut self.0));
            }
        }
        let _restore = Restore(CURRENT.replace(self.clone()));
        work()
    }
}

/// Fails if this thread has been asked to stop.
pub fn check() -> Result<()> {
    let is_asked = CURRENT.with_borrow(|stop| {
        stop.flags.iter().any(|flag| flag.load(Relaxed))
            && stop.grace.is_none_or(|end| Instant::now() > end)
    });
    if is_asked { Err(Error::interrupted()) } else { Ok(()) }
}

/// Sleeps, unless this thread is asked to stop.
pub(crate) fn sleep(time: Duration) -> Result<()> {
    let start = Instant::now();
    while let Some(left) = time.checked_sub(start.elapsed()) {
        check()?;
        std::thread::sleep(left.min(POLL));
    }
    Ok(())
}

/// Runs `work`, which gets a moment to finish even if this thread is asked to stop.
pub(crate) fn with_grace<T>(work: impl FnOnce() -> T) -> T {
    let stop = Stop::current();
    Stop { grace: stop.grace.or(Some(Instant::now() + GRACE)), ..stop }.obey(work)
}

/// As [`with_grace`], for work that tidies up, and so does not wait out an outage.
pub(crate) fn cleaning_up<T>(work: impl FnOnce() -> T) -> T {
    Stop { is_cleaning_up: true, ..Stop::current() }.obey(|| with_grace(work))
}

#[cfg(feature = "remote")]
pub(crate) fn is_cleaning_up() -> bool {
    CURRENT.with_borrow(|stop| stop.is_cleaning_up)
}

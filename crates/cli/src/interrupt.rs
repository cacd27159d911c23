//! Ctrl-C as a request to stop, for work that has something to save or to clean up.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let requested = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        // If the system refuses a handler, the signal simply kills as before.
        let _ = flag::register_conditional_default(signal, requested.clone());
        let _ = flag::register(signal, requested.clone());
    }
    requested
});

/// From now on the first Ctrl-C or SIGTERM only makes [`requested`] true. A second one kills.
pub fn watch() {
    LazyLock::force(&REQUESTED);
}

pub fn requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// As [`watch`], with the flag for a library to look at.
pub fn flag() -> Arc<AtomicBool> {
    REQUESTED.clone()
}

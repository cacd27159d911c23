//! Ctrl-C as a request to stop, for work that has something to save or to clean up.

use std::sync::{
    Arc, LazyLock, Once,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use splashdown_storage::stop::Stop;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on the first Ctrl-C or SIGTERM only makes [`requested`] true. A second one kills.
pub fn watch() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        for signal in [SIGINT, SIGTERM] {
            // If the system refuses a handler, the signal simply kills as before.
            let _ = flag::register_conditional_default(signal, REQUESTED.clone());
            let _ = flag::register(signal, REQUESTED.clone());
        }
    });
}

/// What makes a wait for a server end on Ctrl-C, once that is watched.
pub fn stop() -> Stop {
    Stop::default().or(&REQUESTED)
}

pub fn requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// As [`watch`], with the flag for a library to look at.
pub fn flag() -> Arc<AtomicBool> {
    watch();
    REQUESTED.clone()
}

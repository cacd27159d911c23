//! Ctrl-C as a request to stop, for work that has something to save or to clean up.

use std::sync::{Arc, Once, atomic::AtomicBool};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use splashdown_base::context;

/// From now on the first Ctrl-C or SIGTERM only cancels the job. A second one kills.
pub fn watch() {
    raise_on_signal(&context::cancel_flag());
}

pub(super) fn raise_on_signal(cancelled: &Arc<AtomicBool>) {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        for signal in [SIGINT, SIGTERM] {
            // If the system refuses a handler, the signal simply kills as before.
            let _ = flag::register_conditional_default(signal, cancelled.clone());
            let _ = flag::register(signal, cancelled.clone());
        }
    });
}

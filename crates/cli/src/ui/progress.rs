//! Showing what a job reports. Its progress bars go to standard error, only on a terminal, and
//! vanish when their work ends.

use std::sync::{Arc, Once, atomic::AtomicBool};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use splashdown_base::{Context, Observer, Progress, Unit};

use super::{interrupt, terminal};

pub fn context() -> Context {
    let cancelled = Arc::<AtomicBool>::default();
    Context::new().cancelled_by(cancelled.clone()).observer(Terminal { cancelled })
}

struct Terminal {
    cancelled: Arc<AtomicBool>,
}

impl Observer for Terminal {
    fn note(&self, message: &str) {
        terminal::note(message);
    }

    fn warn(&self, message: &str) {
        terminal::warn(message);
    }

    fn failed(&self, error: &str) {
        terminal::error(error);
    }

    fn start(&self, label: &str, unit: Unit) -> Box<dyn Progress> {
        let bar = terminal::BARS.add(ProgressBar::no_length()).with_prefix(label.to_owned());
        let bar = bar.with_finish(ProgressFinish::AndClear);
        Box::new(Bar { bar, unit, started: Once::new(), cancelled: self.cancelled.clone() })
    }
}

struct Bar {
    bar: ProgressBar,
    unit: Unit,
    started: Once,
    cancelled: Arc<AtomicBool>,
}

impl Progress for Bar {
    fn set(&self, done: u64, total: u64) {
        self.started.call_once(|| {
            // Work that reports progress also checks for cancellation, so Ctrl-C need not kill.
            interrupt::raise_on_signal(&self.cancelled);
            let template = match (self.unit, total) {
                (Unit::Bytes, 0) => "{prefix} {bytes} {bytes_per_sec}",
                (Unit::Bytes, _) => {
                    "{prefix} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"
                }
                _ => "{prefix} {wide_bar} {pos}/{len} {eta} {msg}",
            };
            self.bar
                .set_style(ProgressStyle::with_template(template).expect("the template is ours"));
            self.bar.set_length(total);
            // A resumed run starts with many steps done, which must not count towards its speed.
            self.bar.set_position(done);
            self.bar.reset_eta();
        });
        self.bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
    }

    fn describe(&self, state: &str) {
        self.bar.set_message(terminal::Safe(state).to_string());
    }
}

//! Shows on the terminal what a job of the pipelines crate reports.

use std::sync::Once;

use indicatif::ProgressBar;
use splashdown_pipelines::{Error, Observer, Progress, Unit};

use super::{interrupt, progress, terminal};

pub struct Terminal;

impl Observer for Terminal {
    fn note(&self, message: &str) {
        terminal::note(message);
    }

    fn warn(&self, message: &str) {
        terminal::warn(message);
    }

    fn failed(&self, error: &Error) {
        terminal::error(error);
    }

    fn start(&self, label: &str, unit: Unit) -> Box<dyn Progress> {
        let bar = match unit {
            Unit::Bytes => progress::bytes(label, 1),
            _ => progress::steps(label, 1),
        };
        Box::new(Bar { bar, started: Once::new() })
    }

    fn should_stop(&self) -> bool {
        interrupt::requested()
    }
}

struct Bar {
    bar: ProgressBar,
    started: Once,
}

impl Progress for Bar {
    fn set(&self, done: u64, total: u64) {
        self.bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        // A resumed run starts with many steps done, which must not count towards its speed.
        self.started.call_once(|| self.bar.reset_eta());
    }

    fn describe(&self, state: &str) {
        self.bar.set_message(terminal::Safe(state).to_string());
    }
}

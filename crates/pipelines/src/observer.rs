//! How a job tells its caller what is happening, and learns that it should stop.

use splashdown_models::Metrics;

use crate::error::{Error, Result};

/// Hears what a job has to say. By default, every method does nothing.
pub trait Observer: Sync {
    /// Something was done or decided, such as padding a picture or saving a step.
    fn note(&self, _message: &str) {}

    /// The job goes on, but its result may not be what the user meant.
    fn warn(&self, _message: &str) {}

    /// One file of a folder failed, and the job goes on with the others.
    fn failed(&self, _error: &Error) {}

    /// Some long work starts. It has ended when the returned value is dropped.
    fn start(&self, _label: &str, _unit: Unit) -> Box<dyn Progress> {
        Box::new(Silent)
    }

    /// Training has taken this step. If [`should_stop`](Self::should_stop) is true after this call,
    /// the step is saved as the last.
    fn stepped(&self, _step: u64, _metrics: Metrics) {}

    /// Whether the job should stop at its next chance. A model in the middle of a pass looks at
    /// [`Options::interrupt`](splashdown_models::Options::interrupt) instead.
    fn should_stop(&self) -> bool {
        false
    }
}

/// What a [`Progress`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes of a download.
    Bytes,
    /// Steps, files or frames.
    Steps,
}

/// Hears how far one piece of work has come.
pub trait Progress: Send + Sync {
    /// So much is `done` of the `total`. The first call says where the work starts from.
    fn set(&self, _done: u64, _total: u64) {}

    /// A few words on the present state, such as a file's name or the loss.
    fn describe(&self, _state: &str) {}
}

/// An observer that ignores everything, and never stops a job.
#[derive(Clone, Copy, Debug)]
pub struct Silent;

impl Observer for Silent {}

impl Progress for Silent {}

pub(crate) fn check_stop(observer: &dyn Observer) -> Result<()> {
    if observer.should_stop() { Err(Error::Interrupted) } else { Ok(()) }
}

/// Passes on what a model's `profile` method gave, if it was asked to time its operators.
pub(crate) fn note_profile(observer: &dyn Observer, profile: Option<String>) {
    if let Some(profile) = profile {
        profile.lines().for_each(|line| observer.note(line));
    }
}

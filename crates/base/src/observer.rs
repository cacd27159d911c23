//! How a job tells its caller what is happening.

/// Hears what a job has to say, from any of its threads. By default, every method does nothing.
pub trait Observer: Send + Sync {
    /// Something was done or decided, such as padding a picture or saving a step.
    fn note(&self, _message: &str) {}

    /// Something explains how long the job takes: a server is down, or earlier work is resumed.
    fn status(&self, message: &str) {
        self.note(message);
    }

    /// The job goes on, but its result may not be what the user meant.
    fn warn(&self, _message: &str) {}

    /// One file of a folder failed with this error, and the job goes on with the others.
    fn failed(&self, _error: &str) {}

    /// Some long work starts. It has ended when the returned value is dropped.
    fn start(&self, _label: &str, _unit: Unit) -> Box<dyn Progress> {
        Box::new(Silent)
    }
}

/// What a [`Progress`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Bytes that are read or downloaded.
    Bytes,
    /// Steps, files or frames.
    Steps,
}

/// Hears how far one piece of work has come.
pub trait Progress: Send + Sync {
    /// So much is `done` of the `total`, which is zero if it is not known. The first call says
    /// where the work starts from.
    fn set(&self, _done: u64, _total: u64) {}

    /// A few words on the present state, such as a file's name or the loss.
    fn describe(&self, _state: &str) {}
}

/// The observer of a job whose caller gave none.
pub(crate) struct Silent;

impl Observer for Silent {}

impl Progress for Silent {}

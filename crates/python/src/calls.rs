//! Long calls: off the GIL, stopped by Ctrl-C, and failing with ordinary exceptions.

use std::{
    io::Write,
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use pyo3::exceptions::{
    PyFileExistsError, PyFileNotFoundError, PyFloatingPointError, PyKeyError, PyKeyboardInterrupt,
    PyOSError, PyPermissionError, PyRuntimeError, PyValueError,
};
use pyo3::prelude::*;
use splashdown_checkpoint::{Error, ErrorKind, Reader};
use splashdown_storage::{network, stop::Stop};

pyo3::import_exception!(splashdown._errors, DamagedError);

/// How often Python's signal handlers get to run.
pub const POLL: Duration = Duration::from_millis(50);
/// How long stopped work may take to clean up. After that it is left to end by itself.
/// It owns the buffers that it writes to, so they are not freed before then.
pub const GRACE: Duration = Duration::from_secs(2);

/// Runs `work` with a reader that Ctrl-C stops.
pub fn blocking<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Reader) -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    let stop = Arc::<AtomicBool>::default();
    let stopped = stop.clone();
    let work = move || work(&Reader::new().progress(&|_| !stopped.load(Relaxed)));
    until_signal(py, &stop, work)?.map_err(exception)
}

/// Runs `work` on a thread of its own, since only the calling one can run signal handlers. If one
/// raises an exception, `stop` is set.
pub fn until_signal<T: Send + 'static>(
    py: Python,
    stop: &Arc<AtomicBool>,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    // The line goes past `sys.stderr`, as the thread that has it to say must not wait for the GIL.
    network::listen(|news| drop(writeln!(std::io::stderr(), "splashdown: {news}")));
    py.detach(|| {
        let (sender, receiver) = mpsc::sync_channel(1);
        let obeyed = Stop::default().or(stop);
        let worker = thread::Builder::new().spawn(move || drop(sender.send(obeyed.obey(work))))?;
        loop {
            match receiver.recv_timeout(POLL) {
                Ok(done) => return Ok(done),
                Err(RecvTimeoutError::Disconnected) => {
                    resume_unwind(worker.join().expect_err("only a panic sends nothing"))
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            // A daemon thread may outlive the interpreter.
            if let Some(Err(signal)) = Python::try_attach(|py| py.check_signals()) {
                stop.store(true, Relaxed);
                let _too_late_to_matter = receiver.recv_timeout(GRACE);
                return Err(signal);
            }
        }
    })
}

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::NotFound => PyFileNotFoundError::new_err(message),
        ErrorKind::Exists => PyFileExistsError::new_err(message),
        ErrorKind::NoSuchKey => PyKeyError::new_err(message),
        ErrorKind::Damaged => {
            let [leaf, file] = [error.leaf(), error.file()].map(|text| text.map(str::to_owned));
            DamagedError::new_err((message, leaf, file, error.cause().to_owned()))
        }
        ErrorKind::Denied => PyPermissionError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Interrupted => PyKeyboardInterrupt::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

pub fn model_exception(error: splashdown_pipelines::Error) -> PyErr {
    use {splashdown_models::Error as Model, splashdown_pipelines::Error as Job};
    let message = error.to_string();
    match error.root() {
        Job::Checkpoint(cause) | Job::Model(Model::Checkpoint(cause)) => exception(cause.clone()),
        Job::Input(_) | Job::Model(Model::Model(_) | Model::Input(_)) => {
            PyValueError::new_err(message)
        }
        Job::Model(Model::NotFinite(_)) => PyFloatingPointError::new_err(message),
        Job::Io(_) => PyOSError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

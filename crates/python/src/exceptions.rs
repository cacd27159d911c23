//! The Python exception for each of our errors.

use std::cell::Cell;

use pyo3::exceptions::{
    PyFileExistsError, PyFileNotFoundError, PyFloatingPointError, PyKeyError, PyKeyboardInterrupt,
    PyOSError, PyPermissionError, PyRuntimeError, PyValueError,
};
use pyo3::prelude::*;
use splashdown_base::{Error, ErrorKind, redact};

pyo3::import_exception!(splashdown._errors, DamagedError);

thread_local! {
    /// The error behind this thread's latest exception, which has only its text.
    pub static LAST_ERROR: Cell<Option<Error>> = const { Cell::new(None) };
}

pub fn exception(error: Error) -> PyErr {
    LAST_ERROR.set(Some(error.clone()));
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
    let message = redact::urls_in(&error.to_string()).into_owned();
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

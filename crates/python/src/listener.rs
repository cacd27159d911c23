//! Passes what a job reports to a `splashdown._listener.Listener`.
//!
//! The job has a thread of its own, but the listener is called on the thread that called the job.
//! So a warning points at the user's line, and a callback may use whatever is bound to that thread.

use std::{
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use splashdown_models::Metrics;
use splashdown_pipelines::{Error, Observer, Progress, Result, Unit};

use crate::calls::{GRACE, POLL, model_exception};

enum Event {
    /// The name of the listener's method, and the text for it.
    Said(&'static str, String),
    Progress(String, u64, u64),
    /// The job waits until the sender is dropped, so that a callback can stop it at this very step.
    Stepped(u64, Metrics, Sender<()>),
}

#[derive(Clone)]
pub struct Relay {
    events: Sender<Event>,
    stop: Arc<AtomicBool>,
}

impl Relay {
    fn send(&self, event: Event) {
        let _unless_the_caller_has_left = self.events.send(event);
    }
}

impl Observer for Relay {
    fn note(&self, message: &str) {
        self.send(Event::Said("note", message.into()));
    }

    fn warn(&self, message: &str) {
        self.send(Event::Said("warn", message.into()));
    }

    fn failed(&self, error: &Error) {
        self.send(Event::Said("failed", error.to_string()));
    }

    fn start(&self, label: &str, _: Unit) -> Box<dyn Progress> {
        Box::new(Counter(self.clone(), label.into()))
    }

    fn stepped(&self, step: u64, metrics: Metrics) {
        let (heard, waiting) = mpsc::channel();
        self.send(Event::Stepped(step, metrics, heard));
        let _ends_when_the_sender_is_dropped = waiting.recv();
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

struct Counter(Relay, String);

impl Progress for Counter {
    fn set(&self, done: u64, total: u64) {
        self.0.send(Event::Progress(self.1.clone(), done, total));
    }
}

/// One call of a job from Python.
pub struct Call<'py> {
    pub listener: Bound<'py, PyAny>,
    /// It is raised by Ctrl-C, by an exception in the listener, and by a callback that asks for it.
    pub stop: Arc<AtomicBool>,
    /// How long a stopped job may take to end, before it is left to end by itself.
    pub patience: Duration,
}

impl<'py> Call<'py> {
    pub fn new(listener: Bound<'py, PyAny>, stop: &Arc<AtomicBool>) -> Self {
        stop.store(false, Relaxed);
        Self { listener, stop: stop.clone(), patience: GRACE }
    }

    pub fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Relay) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (py, Self { listener, stop, patience }) = (self.listener.py(), self);
        let (listener, (events, heard)) = (listener.unbind(), mpsc::channel());
        let relay = Relay { events, stop: stop.clone() };
        py.detach(move || {
            let worker = thread::Builder::new().spawn(move || work(&relay))?;
            let mut raised: Option<(PyErr, Instant)> = None;
            loop {
                let event = match heard.recv_timeout(POLL) {
                    Err(RecvTimeoutError::Disconnected) => break,
                    event => event.ok(),
                };
                let to_tell = event.as_ref().filter(|_| raised.is_none());
                // A daemon thread may outlive the interpreter.
                let told = Python::try_attach(|py| {
                    py.check_signals()?;
                    to_tell.map_or(Ok(false), |event| tell(listener.bind(py), event))
                });
                stop.fetch_or(!matches!(told, Some(Ok(false)) | None), Relaxed);
                raised = match (told, raised) {
                    (Some(Err(again)), Some(_)) => return Err(again),
                    (Some(Err(first)), None) => Some((first, Instant::now())),
                    (_, Some((error, since))) if since.elapsed() > patience => return Err(error),
                    (_, raised) => raised,
                };
            }
            let result = worker.join().unwrap_or_else(|panic| resume_unwind(panic));
            raised.map_or_else(|| result.map_err(model_exception), |(error, _)| Err(error))
        })
    }
}

/// Returns whether the listener asks the job to stop.
fn tell(listener: &Bound<PyAny>, event: &Event) -> PyResult<bool> {
    match event {
        Event::Said(method, text) => listener.call_method1(*method, (text,)),
        Event::Progress(label, done, total) => {
            listener.call_method1("advanced", (label, done, total))
        }
        Event::Stepped(step, Metrics { loss, learning_rate, gradient_norm, .. }, _held) => {
            listener.call_method1("stepped", (step, loss, learning_rate, gradient_norm))
        }
    }?
    .is_truthy()
}

//! The one way to run a long call: off the GIL, and in a [`Context`] that Ctrl-C cancels.
//!
//! The work has a thread of its own, since only the calling one can run signal handlers. What it
//! reports is passed to the current `splashdown._job.Job` on the calling thread. So a warning points
//! at the user's line, and a callback may use whatever is bound to that thread.
//!
//! A thread takes longer to start than a small local read takes to run. So work that is sure to be
//! brief runs on the calling thread, and Ctrl-C takes effect when it returns.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use pyo3::{intern, prelude::*, sync::PyOnceLock};
use splashdown_array::PlainBytes;
use splashdown_base::{Context, ErrorKind, Observer, Progress, Unit, parallel::lock};
use splashdown_base::{context::POLL, options::Face};
use splashdown_checkpoint::{Leaf, Reader};
use splashdown_models::Metrics;

use crate::exceptions::{exception, model_exception};

/// How long cancelled work may take to clean up. After that it is left to end by itself.
/// It owns the buffers that it writes to, so they are not freed before then.
const GRACE: Duration = Duration::from_secs(2);

/// The most data that brief work writes, compares or picks from.
pub const BRIEF_BYTES: u64 = 4 << 20;
/// The most that it only reads.
pub const BRIEF_READ_BYTES: u64 = 32 << 20;

/// The context that every call starts from, whose messages name keyword arguments.
pub fn context() -> Context {
    Context::new().face(Face::Python)
}

/// Runs `work` with a reader of the call's context.
pub fn blocking<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Reader) -> splashdown_base::Result<T> + Send + 'static,
) -> PyResult<T> {
    Call::new().run(py, |_| Ok(work(&Reader::new())?))
}

/// As [`blocking`], on the calling thread if the work `is_brief`.
pub fn blocking_unless<T: Send + 'static>(
    py: Python,
    is_brief: bool,
    work: impl FnOnce(&Reader) -> splashdown_base::Result<T> + Send + 'static,
) -> PyResult<T> {
    match job_if_brief(py, is_brief)? {
        Some(job) => run_here(&job, || work(&Reader::new()))?.map_err(exception),
        None => blocking(py, work),
    }
}

/// Has `read` fill `state`, for work that only shows on its way how long it takes. If it `is_small`,
/// it is first told to be [brief](Reader::brief), on the calling thread.
pub fn briefly_if_possible<S: Send + 'static>(
    py: Python,
    is_small: bool,
    mut state: S,
    read: impl Fn(&mut S, bool) -> splashdown_base::Result<()> + Send + Sync + 'static,
) -> PyResult<S> {
    if let Some(job) = job_if_brief(py, is_small)? {
        match run_here(&job, || read(&mut state, true))? {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            done => return done.map(|()| state).map_err(exception),
        }
    }
    blocking(py, move |_| read(&mut state, false).map(|()| state))
}

/// Whether `leaves` are few and small, and lie in memory or on a local disk as they are.
pub fn are_at_hand(leaves: &[Leaf]) -> bool {
    const BRIEF_LEAVES: usize = 1000;
    let is_at_hand = |leaf: &Leaf| match leaf.array().map(|array| array.source.plain_bytes()) {
        Ok(Some(PlainBytes::File(file, _))) => file.is_quick(),
        Ok(plain) => plain.is_some(),
        Err(_) => true,
    };
    leaves.len() <= BRIEF_LEAVES
        && leaves.iter().map(Leaf::bytes).sum::<u64>() <= BRIEF_BYTES
        && leaves.iter().all(is_at_hand)
}

/// Whether `leaves` are small and lie in memory, and the current job lets them simply be copied.
pub fn may_be_copied(py: Python, leaves: &[Leaf]) -> PyResult<bool> {
    let is_in_memory = |leaf: &Leaf| {
        leaf.bytes() == 0 || matches!(leaf.plain_bytes(), Some(PlainBytes::Memory(_)))
    };
    let is_brief = leaves.iter().all(is_in_memory)
        && leaves.iter().map(Leaf::bytes).sum::<u64>() <= BRIEF_BYTES;
    Ok(is_brief && job_if_brief(py, true)?.is_some())
}

fn current_job(py: Python) -> PyResult<Bound<PyAny>> {
    static CURRENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    CURRENT.import(py, "splashdown._job", "current")?.call_method0(intern!(py, "get"))
}

/// The current job, if the work `is_brief` and the job lets such work run on the calling thread.
fn job_if_brief(py: Python, is_brief: bool) -> PyResult<Option<Bound<PyAny>>> {
    let job = current_job(py)?;
    // A callback could not stop such work, and a limit is checked as the work's thread starts.
    let is_allowed = is_brief
        && job.getattr(intern!(py, "progress"))?.is_none()
        && job.getattr(intern!(py, "max_memory"))?.is_none();
    Ok(is_allowed.then_some(job))
}

/// Runs `work` on the calling thread, and then tells `job` what it has reported.
fn run_here<T: Send>(job: &Bound<PyAny>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let heard = Arc::default();
    let relay = Relay { events: Events::Kept(Arc::clone(&heard)), wants_progress: false };
    let context = context().observer(relay);
    let outcome = job.py().detach(|| context.run(work));
    let heard = std::mem::take(&mut *lock(&heard));
    heard.iter().try_for_each(|event| event.tell(job).map(drop))?;
    Ok(outcome)
}

/// As [`blocking`], for work that reads `leaves`, and reports its progress under `label`.
pub fn reading<T: Send + 'static>(
    py: Python,
    label: &'static str,
    leaves: Vec<Leaf>,
    work: impl FnOnce(&[Leaf], &Reader) -> splashdown_base::Result<T> + Send + 'static,
) -> PyResult<T> {
    reading_unless(py, false, label, leaves, work)
}

/// As [`reading`], on the calling thread if the work `is_brief`.
pub fn reading_unless<T: Send + 'static>(
    py: Python,
    is_brief: bool,
    label: &'static str,
    leaves: Vec<Leaf>,
    work: impl FnOnce(&[Leaf], &Reader) -> splashdown_base::Result<T> + Send + 'static,
) -> PyResult<T> {
    blocking_unless(py, is_brief, move |_| {
        Reader::reporting(label, &leaves, |reader| work(&leaves, reader))
    })
}

pub struct Call {
    /// It is raised by Ctrl-C, by an exception in a callback, and by a callback that asks for it.
    pub cancelled: Arc<AtomicBool>,
    /// How long a cancelled job may take to end, before it is left to end by itself.
    pub patience: Duration,
}

impl Call {
    pub fn new() -> Call {
        Call::cancelled_by(&Arc::default())
    }

    /// A call of a model, whose kernels watch the flag that it was loaded with.
    pub fn cancelled_by(flag: &Arc<AtomicBool>) -> Call {
        flag.store(false, Relaxed);
        Call { cancelled: flag.clone(), patience: GRACE }
    }

    pub fn run<T: Send + 'static>(
        self,
        py: Python,
        work: impl FnOnce(&Relay) -> splashdown_pipelines::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let job = current_job(py)?;
        let (events, heard) = mpsc::channel();
        let relay = Relay {
            events: Events::Sent(events),
            wants_progress: !job.getattr("progress")?.is_none(),
        };
        let context = context()
            .cancelled_by(self.cancelled.clone())
            .max_memory(job.getattr("max_memory")?.extract::<Option<u64>>()?)
            .observer(relay.clone());
        let job = job.unbind();
        py.detach(move || {
            let (sender, outcome) = mpsc::channel();
            thread::Builder::new().spawn(move || {
                // Nobody receives these if the caller has stopped waiting.
                let _ =
                    sender.send(catch_unwind(AssertUnwindSafe(|| context.run(|| work(&relay)))));
                relay.send(Event::Ended);
            })?;
            self.listen(&job, &heard)?;
            let outcome = outcome.recv().expect("it is sent before the end is announced");
            outcome.unwrap_or_else(|panic| resume_unwind(panic)).map_err(model_exception)
        })
    }

    /// Passes events to `job` until the work has ended. Fails with any exception raised meanwhile.
    fn listen(&self, job: &Py<PyAny>, heard: &mpsc::Receiver<Event>) -> PyResult<()> {
        let mut raised: Option<(PyErr, Instant)> = None;
        loop {
            let event = heard.recv_timeout(POLL).ok();
            if let Some(Event::Ended) = event {
                return raised.map_or(Ok(()), |(error, _)| Err(error));
            }
            let to_tell = event.as_ref().filter(|_| raised.is_none());
            // A daemon thread may outlive the interpreter.
            let told = Python::try_attach(|py| {
                py.check_signals()?;
                to_tell.map_or(Ok(false), |event| event.tell(job.bind(py)))
            });
            self.cancelled.fetch_or(!matches!(told, Some(Ok(false)) | None), Relaxed);
            raised = match (told, raised) {
                (Some(Err(again)), Some(_)) => return Err(again),
                (Some(Err(first)), None) => Some((first, Instant::now())),
                (_, Some((error, since))) if since.elapsed() > self.patience => return Err(error),
                (_, raised) => raised,
            };
        }
    }
}

enum Event {
    /// The name of the job's method, and the text for it.
    Said(&'static str, String),
    Progress(String, u64, u64),
    /// The work waits until the sender is dropped, so that a callback can stop it at this very step.
    Stepped(u64, Metrics, Sender<()>),
    Ended,
}

impl Event {
    /// Returns whether the job asks the work to stop.
    fn tell(&self, job: &Bound<PyAny>) -> PyResult<bool> {
        match self {
            Event::Said(method, text) => job.call_method1(*method, (text,)),
            Event::Progress(label, done, total) => {
                job.call_method1("advanced", (label, done, total))
            }
            Event::Stepped(step, Metrics { loss, learning_rate, gradient_norm, .. }, _held) => {
                job.call_method1("stepped", (step, loss, learning_rate, gradient_norm))
            }
            Event::Ended => return Ok(false),
        }?
        .is_truthy()
    }
}

/// Sends what the work reports to the calling thread.
#[derive(Clone)]
pub struct Relay {
    events: Events,
    wants_progress: bool,
}

#[derive(Clone)]
enum Events {
    Sent(Sender<Event>),
    /// Work on the calling thread is heard once it has ended.
    Kept(Arc<Mutex<Vec<Event>>>),
}

impl Relay {
    fn send(&self, event: Event) {
        match &self.events {
            // Nobody receives it if the caller has stopped waiting.
            Events::Sent(sender) => _ = sender.send(event),
            Events::Kept(events) => lock(events).push(event),
        }
    }

    /// Tells the callback of a step of training, and waits until it has returned.
    pub fn stepped(&self, step: u64, metrics: Metrics) {
        let (heard, waiting) = mpsc::channel();
        self.send(Event::Stepped(step, metrics, heard));
        // The wait ends when the sender is dropped.
        let _ = waiting.recv();
    }
}

impl Observer for Relay {
    fn note(&self, message: &str) {
        self.send(Event::Said("note", message.into()));
    }

    fn status(&self, message: &str) {
        self.send(Event::Said("status", message.into()));
    }

    fn warn(&self, message: &str) {
        self.send(Event::Said("warn", message.into()));
    }

    fn failed(&self, error: &str) {
        self.send(Event::Said("failed", error.into()));
    }

    fn start(&self, label: &str, unit: Unit) -> Box<dyn Progress> {
        Box::new(Counter { relay: self.clone(), label: label.into(), unit, last: Mutex::default() })
    }
}

struct Counter {
    relay: Relay,
    label: String,
    unit: Unit,
    /// When progress was last reported, and how much was done then.
    last: Mutex<Option<(Instant, u64)>>,
}

impl Progress for Counter {
    fn set(&self, done: u64, total: u64) {
        if !self.relay.wants_progress {
            return;
        }
        // Bytes advance thousands of times a second, and each report takes the GIL.
        let mut last = lock(&self.last);
        let is_due = last.is_none_or(|(time, before)| {
            before != done && (done == total || time.elapsed() > POLL)
        });
        if is_due || self.unit != Unit::Bytes {
            *last = Some((Instant::now(), done));
            self.relay.send(Event::Progress(self.label.clone(), done, total));
        }
    }
}

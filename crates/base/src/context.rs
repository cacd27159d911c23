//! How a job is stopped, heard and limited.
//!
//! A wait for a server lies many calls below whoever hears Ctrl-C, and a lazy array is read long
//! after it was opened. So the [`Context`] is not an argument. [`Context::run`] makes it current
//! for a closure, the threads of [`parallel`](crate::parallel) inherit it, and the functions here
//! use the current one. Two jobs in one process therefore share nothing.

use std::{
    cell::RefCell,
    fmt::{self, Display},
    ops::RangeInclusive,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::audience::Audience;
use crate::error::{Error, Result};
use crate::memory::Budget;
use crate::observer::{Observer, Progress, Silent, Unit};
use crate::options::{FACE, Face};
use crate::redact;

/// How often a thread that waits looks whether its job has been cancelled.
pub const POLL: Duration = Duration::from_millis(50);
/// The numbers of connections that can be asked for.
pub const CONNECTION_COUNTS: RangeInclusive<u64> = 1..=256;
/// How long cleaning up may take once the job has been cancelled.
const GRACE: Duration = Duration::from_secs(3);

thread_local! {
    static CURRENT: RefCell<Context> = RefCell::default();
}

/// How a job runs: what cancels it, who hears of it, and what it may use. Cloning it is cheap.
///
/// Outside [`Context::run`], a job has the default one. That is never cancelled, tells nobody
/// anything, and takes its limits from the machine and from the environment.
///
/// ```
/// use splashdown_base::{Context, ErrorKind, context};
///
/// let job = Context::new().max_memory(256 << 20).connections(8);
/// assert!(job.run(context::check).is_ok());
/// job.cancel();
/// assert_eq!(job.run(context::check).unwrap_err().kind(), ErrorKind::Interrupted);
/// ```
#[derive(Clone)]
pub struct Context {
    cancelled: Arc<AtomicBool>,
    /// Flags that cancel only a part of the job, such as the other threads of a read that failed.
    scoped: Vec<Arc<AtomicBool>>,
    /// Until this time the flags do not count.
    grace: Option<Instant>,
    is_cleaning_up: bool,
    observer: Arc<dyn Observer>,
    memory: Arc<Budget>,
    /// Who may read all that the job has read so far. Each outermost [`Context::run`] starts its own.
    audience: Option<Arc<Mutex<Audience>>>,
    face: Face,
    threads: Option<usize>,
    connections: Option<usize>,
}

impl Default for Context {
    fn default() -> Context {
        Context {
            cancelled: Arc::default(),
            scoped: Vec::new(),
            grace: None,
            is_cleaning_up: false,
            observer: Arc::new(Silent),
            memory: Arc::default(),
            audience: None,
            face: Face::Command,
            threads: None,
            connections: None,
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("cancelled", &self.cancelled).finish_non_exhaustive()
    }
}

impl Context {
    /// The default context.
    pub fn new() -> Context {
        Context::default()
    }

    /// The context of the job that this thread works for.
    pub fn current() -> Context {
        CURRENT.with_borrow(Context::clone)
    }

    /// Tells `observer` of the job's progress, notes and warnings.
    pub fn observer(self, observer: impl Observer + 'static) -> Context {
        Context { observer: Arc::new(observer), ..self }
    }

    /// Has the job take about `bytes` of memory at most, beyond what the process holds now. A model
    /// keeps the limit under which it was loaded.
    pub fn max_memory(self, bytes: impl Into<Option<u64>>) -> Context {
        Context { memory: Budget::beyond_present(bytes.into()).into(), ..self }
    }

    /// As [`Context::max_memory`], for a job that is all that the process does.
    pub fn max_process_memory(self, bytes: impl Into<Option<u64>>) -> Context {
        Context { memory: Budget::in_all(bytes.into()).into(), ..self }
    }

    /// Has the job compute on at most `count` threads, instead of one for each core.
    pub fn threads(self, count: impl Into<Option<usize>>) -> Context {
        Context { threads: count.into().map(|count| count.max(1)), ..self }
    }

    /// Has `count` requests run at once in each direction, whatever `SPLASHDOWN_CONNECTIONS` says.
    pub fn connections(self, count: impl Into<Option<usize>>) -> Context {
        Context { connections: count.into().map(|count| count.max(1)), ..self }
    }

    /// Has messages name options as `face` spells them.
    #[doc(hidden)]
    pub fn face(self, face: Face) -> Context {
        Context { face, ..self }
    }

    /// Makes `flag` the one that cancels the job, as a signal handler may raise it.
    pub fn cancelled_by(self, flag: Arc<AtomicBool>) -> Context {
        Context { cancelled: flag, ..self }
    }

    /// Asks the job to stop, from any thread. It cleans up, and fails with
    /// [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted).
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Runs `work` on this thread as a part of this job.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Context>);
        impl Drop for Restore {
            fn drop(&mut self) {
                if let Some(outer) = self.0.take() {
                    FACE.set(outer.face);
                    CURRENT.set(outer);
                }
            }
        }
        let mut job = self.clone();
        job.audience.get_or_insert_default();
        FACE.set(job.face);
        let _restore = Restore(Some(CURRENT.replace(job)));
        work()
    }

    /// The context for a part of the job that `flag` cancels too.
    #[doc(hidden)]
    pub fn also_cancelled_by(mut self, flag: &Arc<AtomicBool>) -> Context {
        self.scoped.push(flag.clone());
        self
    }
}

/// Fails if the job has been cancelled.
pub fn check() -> Result<()> {
    let is_cancelled = CURRENT.with_borrow(|job| {
        job.scoped.iter().chain([&job.cancelled]).any(|flag| flag.load(Relaxed))
            && job.grace.is_none_or(|end| Instant::now() > end)
    });
    if is_cancelled { Err(Error::interrupted()) } else { Ok(()) }
}

/// The flag that cancels the job, for a signal handler to raise and for kernels to watch.
pub fn cancel_flag() -> Arc<AtomicBool> {
    CURRENT.with_borrow(|job| job.cancelled.clone())
}

/// Sleeps, unless the job is cancelled.
pub fn sleep(time: Duration) -> Result<()> {
    let start = Instant::now();
    while let Some(left) = time.checked_sub(start.elapsed()) {
        check()?;
        std::thread::sleep(left.min(POLL));
    }
    Ok(())
}

/// Runs `work` to its end even if the job is cancelled, as for saving the last step of training.
pub fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    Context::current().cancelled_by(Arc::default()).run(work)
}

/// Runs `work`, which gets a moment to finish even if the job is cancelled.
pub fn with_grace<T>(work: impl FnOnce() -> T) -> T {
    let job = Context::current();
    Context { grace: job.grace.or(Some(Instant::now() + GRACE)), ..job }.run(work)
}

/// As [`with_grace`], for work that tidies up, and so does not wait out an outage.
pub fn cleaning_up<T>(work: impl FnOnce() -> T) -> T {
    Context { is_cleaning_up: true, ..Context::current() }.run(|| with_grace(work))
}

/// Whether this thread is inside [`cleaning_up`].
pub fn is_cleaning_up() -> bool {
    CURRENT.with_borrow(|job| job.is_cleaning_up)
}

fn tell(method: fn(&(dyn Observer + 'static), &str), message: impl Display) {
    // The observer may run a job of its own, so the context must not be borrowed meanwhile.
    let observer = CURRENT.with_borrow(|job| job.observer.clone());
    method(&*observer, &redact::urls_in(&message.to_string()));
}

/// See [`Observer::note`].
pub fn note(message: impl Display) {
    tell(Observer::note, message);
}

/// See [`Observer::status`].
pub fn status(message: impl Display) {
    tell(Observer::status, message);
}

/// See [`Observer::warn`].
pub fn warn(message: impl Display) {
    tell(Observer::warn, message);
}

/// See [`Observer::failed`].
pub fn failed(error: impl Display) {
    tell(Observer::failed, error);
}

/// See [`Observer::start`].
pub fn start(label: &str, unit: Unit) -> Box<dyn Progress> {
    Context::current().observer.start(label, unit)
}

/// Runs `work`, whose outputs are made from what only `readers` may read. Neither that nor anything
/// that `work` reads restricts the job's other outputs.
pub fn made_from<T>(readers: Audience, work: impl FnOnce() -> T) -> T {
    let audience = Some(Arc::new(audience().and(readers).into()));
    Context { audience, ..Context::current() }.run(work)
}

/// Notes that the job has read something that only `readers` may read.
pub fn note_input(readers: Audience) {
    CURRENT.with_borrow(|job| {
        if let Some(audience) = job.audience.as_ref().filter(|_| readers != Audience::Everyone) {
            let mut audience = audience.lock().unwrap_or_else(PoisonError::into_inner);
            *audience = audience.and(readers);
        }
    });
}

/// Who may read all that the job has read so far, and so may read its outputs.
pub fn audience() -> Audience {
    CURRENT.with_borrow(|job| {
        job.audience
            .as_ref()
            .map_or(Audience::Everyone, |it| *it.lock().unwrap_or_else(PoisonError::into_inner))
    })
}

/// The job's memory.
pub fn memory() -> Arc<Budget> {
    CURRENT.with_borrow(|job| job.memory.clone())
}

/// Fails, naming a limit that will do, if the job's limit has no room for a decoder that takes
/// `bytes` however its input is cut up.
pub fn check_memory_for(bytes: u64) -> Result<()> {
    /// What the rest of the job needs at least.
    const BESIDE_BYTES: u64 = 64 << 20;
    let needed = bytes.saturating_add(BESIDE_BYTES);
    match memory().limit() {
        Some(limit) if limit < needed => Err(Error::invalid(format!(
            "this needs at least {} MiB of memory, and {} MiB may be used",
            needed.div_ceil(1 << 20),
            limit >> 20
        ))),
        _ => Ok(()),
    }
}

/// How many threads the job may compute on, if its caller has said.
pub fn threads() -> Option<usize> {
    CURRENT.with_borrow(|job| job.threads)
}

/// How many requests are in flight at once, in each direction.
pub fn connections() -> usize {
    checked_connections().unwrap_or(1)
}

/// Fails if a variable of the environment that is about the network has a bad value.
pub fn check_network_settings() -> Result<()> {
    checked_connections().and(patience()).map(drop)
}

fn checked_connections() -> Result<usize> {
    match CURRENT.with_borrow(|job| job.connections) {
        Some(chosen) => Ok(chosen),
        None => Ok(setting("SPLASHDOWN_CONNECTIONS", CONNECTION_COUNTS, 32)? as usize),
    }
}

/// How long a server that has been answering may then fail, before the job gives up.
pub fn patience() -> Result<Duration> {
    setting("SPLASHDOWN_PATIENCE", 0..=7 * 24 * 3600, 600).map(Duration::from_secs)
}

fn setting(name: &str, allowed: RangeInclusive<u64>, default: u64) -> Result<u64> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(default);
    };
    let number = text.to_str().and_then(|text| text.trim().parse().ok());
    number.filter(|number| allowed.contains(number)).ok_or_else(|| {
        let (least, most) = allowed.into_inner();
        Error::invalid(format!(
            "{name} must be a whole number from {least} to {most}, not {text:?}"
        ))
    })
}

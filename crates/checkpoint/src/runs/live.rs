//! Starting a job again when a training loop has deleted the step that it was reading.

use std::time::{Duration, Instant};

use splashdown_base::context;
use splashdown_storage::Location;

use crate::Error;

/// A job is tried this often however long it takes, and a short one as often as fits in the time.
const LEAST_ATTEMPTS: usize = 3;
const TIME: Duration = Duration::from_secs(10);

/// Decides whether a job that has failed is worth running again, on the steps that its runs have now.
#[derive(Debug)]
pub struct Restarts {
    sources: Vec<String>,
    began: Instant,
    attempts: usize,
}

impl Restarts {
    /// For a job that is about to read these paths or URLs. Those that are not runs do not matter.
    pub fn new(sources: impl IntoIterator<Item = impl Into<String>>) -> Restarts {
        let sources = sources.into_iter().map(Into::into).collect();
        Restarts { sources, began: Instant::now(), attempts: 0 }
    }

    /// Whether to run the job again after `error`, which is so if it comes from a deleted step.
    pub fn follows(&mut self, error: &Error) -> bool {
        self.attempts += 1;
        let is_outdated = |source: &String| {
            let root = Location::parse(source);
            root.and_then(|root| splashdown_formats::is_outdated(error, &root)) == Ok(true)
        };
        let may_try = self.attempts < LEAST_ATTEMPTS || self.began.elapsed() < TIME;
        let restarts = may_try && self.sources.iter().any(is_outdated);
        if restarts {
            context::note("the run has deleted a step that was being read; starting again");
        }
        restarts
    }
}

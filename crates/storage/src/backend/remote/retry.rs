//! Trying a request again: for a moment if its server has never answered, and for minutes if it has.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use splashdown_base::context::patience;
use splashdown_base::parallel::lock;
use splashdown_base::{Error, ErrorKind, Result, context};

use super::runtime::PerProcess;
use super::{Service, network};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Pauses stop doubling here, so that the end of an outage is soon noticed.
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A server that has never answered is more likely mistyped than down.
const MAX_TRIES_UNKNOWN_HOST: u32 = 7;
const MAX_TRIES_CLEANING_UP: u32 = 3;
/// A shorter wait is not worth a message.
const LONG_WAIT: Duration = Duration::from_secs(2);
const BETWEEN_MESSAGES: Duration = Duration::from_secs(30);

pub(crate) type Attempt<T> = Result<T, Failure>;

pub(crate) enum Failure {
    Final(Error),
    /// The server says to come back, perhaps after a certain pause.
    Busy(Error, Option<Duration>),
    /// There was no answer, or it broke off.
    Cut(Error),
    /// The host's name is not known. That is an outage only if it was known before.
    NoSuchHost(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Final(error)
    }
}

impl Failure {
    pub fn into_error(self) -> Error {
        let (Failure::Final(error)
        | Failure::Busy(error, _)
        | Failure::Cut(error)
        | Failure::NoSuchHost(error)) = self;
        error
    }

    /// The failure for an answer that says to come back, if this is one.
    pub fn busy(status: StatusCode, headers: &HeaderMap) -> Option<Failure> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        // The Hub writes `RateLimit: "api";r=0;t=SECONDS`, where `t` is what is left of its window.
        let window = || {
            let fields = text("ratelimit").filter(|_| status == 429)?.split([';', ',']);
            fields.filter_map(|field| field.trim().strip_prefix("t=")?.parse().ok()).max()
        };
        let seconds = text(RETRY_AFTER.as_str()).and_then(|it| it.parse().ok()).or_else(window);
        // The statuses from 520 on are Cloudflare's for an origin that is down.
        matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 520..=524).then(|| {
            let error = network(format!("the server answered {status}"));
            Failure::Busy(error, seconds.map(Duration::from_secs))
        })
    }

    /// The failure for a request that got no answer. Waiting mends neither a malformed request nor
    /// a bad certificate. `error` is our description of `cause`.
    pub fn unanswered(cause: &reqwest::Error, error: Error) -> Failure {
        match cause {
            _ if cause.is_builder() || has_bad_certificate(cause) => Failure::Final(error),
            _ if cause.is_dns() => Failure::NoSuchHost(error),
            _ => Failure::Cut(error),
        }
    }
}

fn has_bad_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    // The `source` of an `io::Error` skips the error that it wraps, so that is asked for by name.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        || inner.is_some_and(has_bad_certificate)
}

/// The servers that have answered, each with the time at which the user last heard of its outage.
type Servers = Mutex<BTreeMap<String, Option<Instant>>>;

fn servers() -> Result<Arc<Servers>> {
    static SERVERS: PerProcess<Servers> = PerProcess::new();
    SERVERS.get(|| Ok(Servers::default()))
}

/// Counts a request's failures in a row, and pauses twice as long after each.
#[derive(Default)]
pub(super) struct Backoff {
    tries: u32,
    since: Option<Instant>,
}

impl Backoff {
    /// Pauses before the next try at `service`, or gives up.
    pub fn after(&mut self, failure: Failure, service: &dyn Service) -> Result<()> {
        let servers = servers()?;
        let server = service.display("");
        let is_known = lock(&servers).contains_key(&server);
        let (error, asked, is_known) = match failure {
            Failure::Final(error) => return Err(error),
            Failure::NoSuchHost(error) if !is_known => return Err(error),
            Failure::Cut(error) | Failure::NoSuchHost(error) => (error, None, is_known),
            Failure::Busy(error, asked) => (error, asked, true),
        };
        self.tries += 1;
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        let patience = patience()?;
        if waited >= patience
            || (!is_known && self.tries >= MAX_TRIES_UNKNOWN_HOST)
            || (context::is_cleaning_up()
                && (self.tries >= MAX_TRIES_CLEANING_UP || waited > LONG_WAIT))
        {
            let seconds = waited.as_secs();
            return Err(error.hint(format!("gave up after {} tries in {seconds} s", self.tries)));
        }
        // The pause is partly random, so that threads which failed together retry apart.
        let jitter = 0.5 + (RandomState::new().hash_one(()) % 512) as f64 / 1024.0;
        let own =
            (FIRST_PAUSE * (1 << (self.tries - 1).min(16))).min(LONGEST_PAUSE).mul_f64(jitter);
        let asked = asked.filter(|_| !context::is_cleaning_up()).unwrap_or_default();
        let pause = own.max(asked).min(patience - waited);
        if is_known && waited + pause > LONG_WAIT {
            let mut servers = lock(&servers);
            let told = servers.entry(server.clone()).or_default();
            if told.is_none_or(|told| told.elapsed() > BETWEEN_MESSAGES) {
                *told = Some(Instant::now());
                drop(servers);
                let cause = error.cause();
                let left = (patience - waited).as_secs();
                context::status(format_args!("{server}: {cause}; trying again for up to {left} s"));
            }
        }
        context::sleep(pause)
    }
}

/// Makes `attempt`, which asks `service`, until it succeeds or fails for good.
pub(crate) fn retry<T>(
    service: &dyn Service,
    mut attempt: impl FnMut() -> Attempt<T>,
) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        let outcome = match attempt() {
            Ok(value) => Ok(value),
            Err(Failure::Final(error)) if error.kind() != ErrorKind::Io => Err(error),
            Err(failure) => {
                backoff.after(failure, service)?;
                continue;
            }
        };
        lock(&*servers()?).entry(service.display("")).or_default();
        return outcome;
    }
}

//! How this process uses the network, and how it tells its user of delays.

use std::{
    fmt::Display,
    ops::RangeInclusive,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::error::{Error, Result};

const CONNECTIONS: &str = "SPLASHDOWN_CONNECTIONS";
const PATIENCE: &str = "SPLASHDOWN_PATIENCE";

/// The numbers of connections that can be asked for.
pub const CONNECTION_COUNTS: RangeInclusive<u64> = 1..=256;

static CHOSEN_CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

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

/// Overrides `SPLASHDOWN_CONNECTIONS`.
pub fn set_connections(count: usize) {
    CHOSEN_CONNECTIONS.store(count, Relaxed);
}

pub(crate) fn checked_connections() -> Result<usize> {
    match CHOSEN_CONNECTIONS.load(Relaxed) {
        0 => Ok(setting(CONNECTIONS, CONNECTION_COUNTS, 32)? as usize),
        chosen => Ok(chosen),
    }
}

/// How many requests are in flight at once, in each direction. A bad setting is refused when a
/// remote location is parsed.
pub fn connections() -> usize {
    checked_connections().unwrap_or(1)
}

/// How long a server that has been answering may then fail, before the work gives up.
#[cfg_attr(not(feature = "remote"), expect(dead_code))]
pub(crate) fn patience() -> Result<Duration> {
    setting(PATIENCE, 0..=7 * 24 * 3600, 600).map(Duration::from_secs)
}

/// Has `listener` hear of outages and of resumed work, a line at a time. The first one stays.
pub fn listen(listener: fn(&str)) {
    LISTENER.get_or_init(|| listener);
}

pub(crate) fn say(news: impl Display) {
    if let Some(listener) = LISTENER.get() {
        listener(&news.to_string());
    }
}

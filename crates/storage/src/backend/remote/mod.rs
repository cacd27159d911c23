//! Storage over the network. A [`Service`] makes single requests; [`Remote`] makes a backend of
//! it that retries them, resumes broken streams and remembers what it has learnt.

mod aws;
mod bucket;
mod clients;
mod connector;
pub(crate) mod environment;
pub(crate) mod hub;
#[cfg(test)]
pub(crate) mod memory;
mod retry;
mod runtime;
mod stream;
mod web;
mod web_path;

use std::{
    collections::HashMap,
    io::BufRead,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::stream::BoxStream;
use splashdown_base::parallel::lock;
use splashdown_base::{Error, ErrorKind, Result, parallel};

use super::snapshot::{Snapshot, changed};
use super::{Backend, Entry, Writable};
use retry::Attempt;
pub(crate) use retry::{Failure, retry};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may stay silent.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The backend and the path for `url`, whose scheme is `scheme` and which goes on with `rest`.
pub(crate) fn connect(url: &str, scheme: &str, rest: &str) -> Result<(Arc<dyn Backend>, String)> {
    splashdown_base::context::check_network_settings()?;
    let (service, path): (Arc<dyn Service>, String) = match scheme {
        "s3" | "gs" => {
            bucket::Bucket::parse(scheme, rest).map(|(s, path)| (Arc::new(s) as _, path))?
        }
        "http" | "https" => web::Web::parse(url).map(|(s, path)| (Arc::new(s) as _, path))?,
        "hf" => hub::Hub::parse(rest).map(|(s, path)| (Arc::new(s) as _, path))?,
        _ => return Err(Error::unsupported(format!("{scheme}:// is not gs, s3, https or hf"))),
    };
    Ok((Remote::new(service), path.trim_matches('/').into()))
}

/// One kind of server. Paths have no slash at either end.
pub(crate) trait Service: Send + Sync {
    /// Asks for the bytes from `start` up to `end`, or else to the end of the file.
    fn get(&self, path: &str, start: u64, end: Option<u64>) -> Attempt<Response>;

    fn size(&self, path: &str) -> Attempt<u64>;

    fn list(&self, path: &str) -> Attempt<Option<Vec<Entry>>>;

    /// Whether a file's size is best learnt by listing its folder.
    fn prefers_listing(&self) -> bool {
        false
    }

    /// Whether no file can change, as all are read from one commit.
    fn is_immutable(&self) -> bool {
        false
    }

    /// See [`Backend::hides_absence`].
    fn hides_absence(&self) -> bool {
        false
    }

    fn display(&self, path: &str) -> String;

    fn writable(&self) -> Option<&dyn Writable> {
        None
    }
}

pub(crate) struct Response {
    /// Where in the file the body starts. A server that ignores ranges starts at zero.
    start: u64,
    /// The size of the whole file, if the server says.
    size: Option<u64>,
    /// A validator, such as the ETag, which changes whenever the file does.
    version: Option<String>,
    is_past_the_end: bool,
    /// Whether the server sends the whole file, whatever was asked for.
    is_whole: bool,
    body: BoxStream<'static, Result<bytes::Bytes>>,
}

impl Response {
    /// The answer for a range that starts at or after the end of the file.
    fn past_the_end(start: u64) -> Response {
        let body = Box::pin(futures_util::stream::empty());
        Response { start, size: None, version: None, is_past_the_end: true, is_whole: false, body }
    }
}

fn not_found() -> Error {
    std::io::Error::from(std::io::ErrorKind::NotFound).into()
}

fn network(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, cause)
}

fn denied(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Denied, cause)
}

#[derive(Clone)]
pub(crate) struct Remote {
    service: Arc<dyn Service>,
    known: Arc<Mutex<Known>>,
    snapshot: Arc<Snapshot<String>>,
}

#[derive(Default)]
struct Known {
    sizes: HashMap<String, u64>,
    /// `None` for a folder that cannot be listed.
    listings: HashMap<String, Option<Vec<Entry>>>,
    /// Set once the server has sent a whole file in place of a range.
    ignores_ranges: bool,
}

impl Remote {
    pub fn new(service: Arc<dyn Service>) -> Arc<Remote> {
        Arc::new(Remote { service, known: Arc::default(), snapshot: Arc::new(Snapshot::new()) })
    }

    /// Makes one request, and checks that the file is still the one that was met before.
    fn get(&self, path: &str, range: &Range<u64>) -> Attempt<Response> {
        let end = Some(range.end).filter(|&end| end < 1 << 62);
        let response = self.service.get(path, range.start, end);
        let Known { sizes, ignores_ranges, .. } = &mut *lock(&self.known);
        let response = match response {
            Err(Failure::Final(error))
                if error.kind() == ErrorKind::NotFound && sizes.contains_key(path) =>
            {
                return Err(changed().into());
            }
            response => response?,
        };
        let same_size = match response.size {
            Some(size) => *sizes.entry(path.into()).or_insert(size) == size,
            None if response.is_past_the_end => sizes.get(path).is_none_or(|&n| n <= range.start),
            None => true,
        };
        let same_version = (response.version.as_ref())
            .is_none_or(|now| self.snapshot.version_or(path, now) == *now);
        if !same_size || !same_version {
            return Err(changed().into());
        }
        self.snapshot.note_read(path);
        // A range that covers the whole file may rightly be answered with all of it.
        *ignores_ranges |=
            response.is_whole && (range.start > 0 || response.size.is_none_or(|n| n > range.end));
        if response.start > range.start {
            return Err(network("the server sent another range than it was asked for").into());
        }
        Ok(response)
    }
}

impl Backend for Remote {
    fn open(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        Ok(Box::new(stream::Stream::open(self.clone(), path, range)?))
    }

    fn confirm(&self, path: &str) -> Result<()> {
        if self.service.is_immutable() {
            return Ok(());
        }
        self.snapshot.note_asked(path);
        let witnesses = self.snapshot.witnesses(path);
        parallel::for_each(witnesses.len(), witnesses.len(), |(), index| {
            let again = retry(&*self.service, || self.get(&witnesses[index], &(0..1)));
            again.map(drop).map_err(|error| error.in_file(self.display(&witnesses[index])))
        })
    }

    fn version(&self, path: &str) -> Option<String> {
        self.snapshot.version(path)
    }

    fn versions(&self) -> Option<String> {
        self.snapshot.describe(String::clone)
    }

    fn newly_read(&self) -> Vec<(String, Option<String>)> {
        // One commit names the version of every file, so none has to be noted by itself.
        if self.service.is_immutable() {
            return Vec::new();
        }
        let asked = self.snapshot.take_asked().into_iter();
        asked.map(|path| (path.clone(), self.version(&path))).collect()
    }

    fn gains_from_connections(&self, _: &str) -> bool {
        !lock(&self.known).ignores_ranges
    }

    fn reopened(&self) -> Arc<dyn Backend> {
        Remote::new(self.service.clone())
    }

    fn size(&self, path: &str) -> Result<u64> {
        let (folder, _) = self.split(path).ok_or_else(not_found)?;
        if self.service.prefers_listing() {
            self.list(&folder)?;
        }
        {
            let known = lock(&self.known);
            match known.sizes.get(path) {
                Some(&size) => return Ok(size),
                None if known.listings.get(&folder).is_some_and(Option::is_some) => {
                    return Err(not_found());
                }
                None => {}
            }
        }
        let size = retry(&*self.service, || self.service.size(path))?;
        Ok(*lock(&self.known).sizes.entry(path.into()).or_insert(size))
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        if let Some(entries) = lock(&self.known).listings.get(path) {
            return Ok(entries.clone());
        }
        let Some(mut entries) = retry(&*self.service, || self.service.list(path))? else {
            lock(&self.known).listings.insert(path.into(), None);
            return Ok(None);
        };
        // A download makes local paths of these names, so any that could leave its folder go.
        entries.retain(|entry| {
            !["", ".", ".."].contains(&&*entry.name) && !entry.name.contains(['/', '\\'])
        });
        let mut known = lock(&self.known);
        for entry in &entries {
            let file =
                if path.is_empty() { entry.name.clone() } else { format!("{path}/{}", entry.name) };
            if let Some(size) = entry.size {
                known.sizes.entry(file).or_insert(size);
            }
        }
        known.listings.insert(path.into(), Some(entries.clone()));
        Ok(Some(entries))
    }

    fn split(&self, path: &str) -> Option<(String, String)> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        (!path.is_empty()).then(|| (folder.to_owned(), name.to_owned()))
    }

    fn display(&self, path: &str) -> String {
        self.service.display(path).trim_end_matches('/').to_owned()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn hides_absence(&self) -> bool {
        self.service.hides_absence()
    }

    fn writable(&self) -> Option<&dyn Writable> {
        self.service.writable()
    }
}

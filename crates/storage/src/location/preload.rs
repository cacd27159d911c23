//! A file of which some bytes are at hand, and fetching the many small headers of an archive so.

use std::{
    collections::BTreeMap,
    io::{BufRead, Read, Write},
    ops::Range,
    sync::{Arc, Mutex},
};

use splashdown_base::Result;
use splashdown_base::parallel::{self, lock};

use super::spool::{Part, Spool};
use super::{Location, share_requests};
use crate::backend::{Backend, Entry};

/// The most that is kept of what lies between the headers.
const KEPT_BYTES: u64 = 2 << 30;

/// Another way to get at the bytes of a file.
pub(super) trait Overlay: Send + Sync + 'static {
    fn open(&self, file: &Location, range: Range<u64>) -> Result<Box<dyn BufRead>>;

    /// Whether the overlay leaves most of the file to be fetched by others.
    fn is_sparse(&self) -> bool {
        false
    }
}

/// The storage of `file`, in which that one file is read through `overlay`.
pub(super) struct Overlaid<O> {
    file: Location,
    overlay: O,
}

impl<O: Overlay> Overlaid<O> {
    pub fn on(file: &Location, overlay: O) -> Location {
        Location {
            backend: Arc::new(Overlaid { file: file.clone(), overlay }),
            path: file.path.clone(),
        }
    }
}

impl<O: Overlay> Backend for Overlaid<O> {
    fn open(&self, path: &str, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        match *self.file.path == *path {
            true => self.overlay.open(&self.file, range),
            false => self.file.backend.open(path, range),
        }
    }

    fn confirm(&self, path: &str) -> Result<()> {
        self.file.backend.confirm(path)
    }

    fn version(&self, path: &str) -> Option<String> {
        self.file.backend.version(path)
    }

    fn versions(&self) -> Option<String> {
        self.file.versions()
    }

    fn audience(&self) -> splashdown_base::Audience {
        self.file.audience()
    }

    fn reopened(&self) -> Arc<dyn Backend> {
        self.file.backend.reopened()
    }

    fn size(&self, path: &str) -> Result<u64> {
        self.file.backend.size(path)
    }

    fn list(&self, path: &str) -> Result<Option<Vec<Entry>>> {
        self.file.backend.list(path)
    }

    fn split(&self, path: &str) -> Option<(String, String)> {
        self.file.backend.split(path)
    }

    fn display(&self, path: &str) -> String {
        self.file.backend.display(path)
    }

    fn is_remote(&self) -> bool {
        self.file.is_remote()
    }

    fn check(&self, path: &str, wanted: u64) -> Result<bool> {
        self.file.backend.check(path, wanted)
    }

    fn gains_from_connections(&self, path: &str) -> bool {
        self.overlay.is_sparse() && self.file.backend.gains_from_connections(path)
    }

    fn hides_absence(&self) -> bool {
        self.file.backend.hides_absence()
    }
}

/// Ranges of a file that lie in a spool.
struct Preloaded {
    spool: Arc<Spool>,
    /// Where in the spool each range lies, by its start in the file.
    kept: BTreeMap<u64, Range<u64>>,
}

impl Overlay for Preloaded {
    fn open(&self, file: &Location, mut range: Range<u64>) -> Result<Box<dyn BufRead>> {
        let mut parts = Vec::new();
        while let Some((&start, place)) = self.kept.range(..=range.start).next_back()
            && let end = range.end.min(start + (place.end - place.start))
            && range.start < end
        {
            parts.push(place.start + (range.start - start)..place.start + (end - start));
            range.start = end;
        }
        if parts.is_empty() {
            return file.stream(range);
        }
        let (spool, file) = (self.spool.clone(), file.clone());
        let kept = parts.into_iter().map(move |part| Ok(spool.open(part)));
        // Whoever wants only a header never gets as far as the request for the rest.
        let rest = (!range.is_empty()).then_some(range).into_iter().map(move |it| file.stream(it));
        Ok(Box::new(Chain { current: Box::new(std::io::empty()), rest: kept.chain(rest) }))
    }

    fn is_sparse(&self) -> bool {
        true
    }
}

/// Streams end to end, each opened when it is reached.
struct Chain<I> {
    current: Box<dyn BufRead>,
    rest: I,
}

impl<I: Iterator<Item = Result<Box<dyn BufRead>>>> BufRead for Chain<I> {
    fn fill_buf(&mut self) -> std::io::Result<&[u8]> {
        while self.current.fill_buf()?.is_empty()
            && let Some(next) = self.rest.next()
        {
            self.current = next?;
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.current.consume(count);
    }
}

impl<I: Iterator<Item = Result<Box<dyn BufRead>>>> Read for Chain<I> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

impl Location {
    /// This file, with `headers` fetched side by side and kept in a temporary file. What is fetched
    /// between them is kept too, as it will be wanted next.
    pub fn preloaded(&self, headers: impl IntoIterator<Item = Range<u64>>) -> Result<Location> {
        let parts = headers.into_iter().map(|range| (self.clone(), range.clone(), range));
        let mut requests = share_requests(parts.collect());
        for index in 1..requests.len() {
            let (start, before) = (requests[index].range.start, &mut requests[index - 1].range);
            if start.saturating_sub(before.end) <= super::batch::GAP_BYTES {
                before.end = before.end.max(start);
            }
        }
        let (spool, kept) = (Arc::<Spool>::default(), Mutex::new((BTreeMap::new(), 0)));
        parallel::for_each(requests.len(), self.threads(), |bytes: &mut Vec<u8>, index| {
            let request = &requests[index];
            bytes.clear();
            self.stream(request.range.clone())?.read_to_end(bytes)?;
            let (whole, has_room) = ([request.range.clone()], lock(&kept).1 < KEPT_BYTES);
            for range in if has_room { &whole[..] } else { &request.users[..] } {
                let at = |offset: u64| bytes.len().min((offset - request.range.start) as usize);
                let bytes = &bytes[at(range.start)..at(range.end)];
                let place = spool.reserve(bytes.len() as u64);
                Part { spool: spool.clone(), range: place.clone() }.write_all(bytes)?;
                let (places, total) = &mut *lock(&kept);
                *total += bytes.len() as u64;
                places.insert(range.start, place);
            }
            Ok(())
        })?;
        let kept = std::mem::take(&mut lock(&kept).0);
        Ok(Overlaid::on(self, Preloaded { spool, kept }))
    }
}

//! Fetching bytes before the decoders need them, over many connections and within a budget of bytes.
//!
//! The caller lists the blobs that it will read, in order. Small neighbours are joined into one
//! *span*, and a large blob is a span of its own. Each span is fetched in *pieces*, one
//! request each, by threads that do nothing else; [`queue`] decides which piece is next. The caller
//! then gets blobs that read from the pieces.
//!
//! The list is only a forecast. Bytes that it did not foresee are fetched when they are read, so a
//! wrong list costs time and changes no result.

mod queue;
mod stream;
#[cfg(test)]
mod tests;

use std::{
    io::BufRead,
    ops::{Deref, Range},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::Location;
use super::batch::GAP_BYTES;
use super::blob::Blob;
use super::preload::{Overlaid, Overlay};
use queue::{Queue, Span, piece_bytes};
use splashdown_base::Result;
use stream::Stream;

/// A smaller request would spend most of its time waiting for its answer to start.
pub(super) const SMALLEST_PIECE: u64 = 1 << 20;
/// How many of the latest spans a blob may join. Writers fill several files in turn.
const JOINABLE_SPANS: usize = 64;

/// How many bytes may be fetched and not yet read, for a reader with this much `memory`.
fn budget_for(memory: u64) -> u64 {
    memory / 3 * 2
}

/// A blob that will be read.
pub struct Wanted {
    /// The blob.
    pub blob: Blob,
    /// The part of it that is worth fetching ahead. Its end may lie past the blob's.
    pub part: Range<u64>,
    /// About how large it is. It matters only for a whole file, whose size is not known.
    pub estimate: u64,
}

impl Wanted {
    /// All of `blob`.
    pub fn all_of(blob: Blob) -> Wanted {
        Wanted { blob, part: 0..u64::MAX, estimate: SMALLEST_PIECE }
    }

    /// The file and the range in it, if fetching it ahead is of any use.
    fn span(&self) -> Option<Span> {
        let file = self.blob.file().filter(|file| file.gains_from_connections())?.clone();
        Some(match &self.blob {
            Blob::Part(_, whole) => {
                let at = |offset: u64| whole.start.saturating_add(offset).min(whole.end);
                Span::new(file, at(self.part.start)..at(self.part.end))
            }
            _ => Span::of_unknown_size(file, self.part.clone(), self.estimate),
        })
    }
}

/// Blobs that are being fetched. Dropping it ends the requests.
pub struct ReadAhead {
    queue: Arc<Queue>,
    /// Each blob, with the number of its span.
    blobs: Vec<(Blob, Option<usize>)>,
}

impl ReadAhead {
    /// Starts to fetch `wanted`, for a reader with this much `memory` of its own.
    pub fn new(wanted: Vec<Wanted>, memory: u64) -> ReadAhead {
        let connections =
            if wanted.is_empty() { 1 } else { splashdown_base::context::connections() };
        ReadAhead::with_connections(wanted, budget_for(memory), connections)
    }

    fn with_connections(wanted: Vec<Wanted>, budget: u64, connections: usize) -> ReadAhead {
        let (mut spans, mut blobs) = (Vec::<Span>::new(), Vec::new());
        let mut before = 0u64;
        for wanted in wanted {
            let number = wanted.span().map(|new| {
                let most = piece_bytes(before, budget, connections);
                before = before.saturating_add(new.forecast());
                let mut latest = (0..spans.len()).rev().take(JOINABLE_SPANS);
                latest.find(|&old| spans[old].join(&new, GAP_BYTES, most)).unwrap_or_else(|| {
                    spans.push(new);
                    spans.len() - 1
                })
            });
            blobs.push((wanted.blob, number));
        }
        ReadAhead { queue: Queue::start(spans, budget, connections), blobs }
    }

    /// The blob at `index` in the list. Each is taken once, and frees its bytes when it is dropped.
    pub fn take(&self, index: usize) -> Taken {
        let (blob, span) = &self.blobs[index];
        let (Some(file), &Some(span)) = (blob.file(), span) else {
            return Taken { blob: blob.clone(), lease: None };
        };
        self.queue.enter(span);
        let lease = Lease { queue: self.queue.clone(), span };
        Taken { blob: blob.in_file(Overlaid::on(file, lease.clone())), lease: Some(lease) }
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.queue.ended.store(true, Relaxed);
        self.queue.wake_all();
    }
}

/// A blob that reads from what has been fetched for it.
pub struct Taken {
    blob: Blob,
    lease: Option<Lease>,
}

impl Deref for Taken {
    type Target = Blob;

    fn deref(&self) -> &Blob {
        &self.blob
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if let Some(Lease { queue, span }) = &self.lease {
            queue.leave(*span);
        }
    }
}

#[derive(Clone)]
struct Lease {
    queue: Arc<Queue>,
    span: usize,
}

impl Overlay for Lease {
    fn open(&self, file: &Location, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        Ok(Box::new(Stream::open(self.clone(), file, range, None)?))
    }
}

/// `range` of `file` as one stream, which is fetched over many connections.
pub(super) fn open(file: &Location, range: Range<u64>) -> Result<Box<dyn BufRead>> {
    // Callers ask for such a long range when they want the rest of a file of unknown size.
    let span = match range.end - range.start > splashdown_base::limits::METADATA_BYTES {
        true => Span::of_unknown_size(file.clone(), range.clone(), SMALLEST_PIECE),
        false => Span::new(file.clone(), range.clone()),
    };
    let queue = Queue::start(
        vec![span],
        budget_for(splashdown_base::context::memory().data_bytes()),
        splashdown_base::context::connections(),
    );
    queue.enter(0);
    let owner = ReadAhead { queue: queue.clone(), blobs: Vec::new() };
    Ok(Box::new(Stream::open(Lease { queue, span: 0 }, file, range, Some(owner))?))
}

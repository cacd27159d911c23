//! Fetching ahead of those who decode, over many connections and within a budget of bytes.
//!
//! The caller lists the blobs that it will read, in order. Small neighbours are joined into one
//! *stretch*, and a large blob is a stretch of its own. Each stretch is fetched in *pieces*, one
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
use queue::{Queue, Stretch, piece_bytes};
use splashdown_base::Result;
use stream::Stream;

/// A smaller request would spend most of its time waiting for its answer to start.
pub(super) const SMALLEST_PIECE: u64 = 1 << 20;
/// How many of the latest stretches a blob may join. Writers fill several files in turn.
const OPEN_STRETCHES: usize = 64;

/// The most that is fetched and not yet read.
fn budget_beside(memory: u64) -> u64 {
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
    fn stretch(&self) -> Option<Stretch> {
        let file = self.blob.file().filter(|file| file.gains_from_connections())?.clone();
        Some(match &self.blob {
            Blob::Part(_, whole) => {
                let at = |offset: u64| whole.start.saturating_add(offset).min(whole.end);
                Stretch::new(file, at(self.part.start)..at(self.part.end))
            }
            _ => Stretch::of_unknown_size(file, self.part.clone(), self.estimate),
        })
    }
}

/// Blobs that are being fetched. Dropping it ends the requests.
pub struct ReadAhead {
    queue: Arc<Queue>,
    /// Each blob, with the number of its stretch.
    blobs: Vec<(Blob, Option<usize>)>,
}

impl ReadAhead {
    /// Starts to fetch `wanted`, for a reader with this much `memory` of its own.
    pub fn new(wanted: Vec<Wanted>, memory: u64) -> ReadAhead {
        let connections =
            if wanted.is_empty() { 1 } else { splashdown_base::context::connections() };
        ReadAhead::with_connections(wanted, budget_beside(memory), connections)
    }

    fn with_connections(wanted: Vec<Wanted>, budget: u64, connections: usize) -> ReadAhead {
        let (mut stretches, mut blobs) = (Vec::<Stretch>::new(), Vec::new());
        let mut before = 0u64;
        for wanted in wanted {
            let number = wanted.stretch().map(|new| {
                let most = piece_bytes(before, budget, connections);
                before = before.saturating_add(new.forecast());
                let mut latest = (0..stretches.len()).rev().take(OPEN_STRETCHES);
                latest.find(|&old| stretches[old].join(&new, GAP_BYTES, most)).unwrap_or_else(
                    || {
                        stretches.push(new);
                        stretches.len() - 1
                    },
                )
            });
            blobs.push((wanted.blob, number));
        }
        ReadAhead { queue: Queue::start(stretches, budget, connections), blobs }
    }

    /// The blob at `index` in the list. Each is taken once, and gives up its bytes when it is dropped.
    pub fn take(&self, index: usize) -> Taken {
        let (blob, stretch) = &self.blobs[index];
        let (Some(file), &Some(stretch)) = (blob.file(), stretch) else {
            return Taken { blob: blob.clone(), lease: None };
        };
        self.queue.enter(stretch);
        let lease = Lease { queue: self.queue.clone(), stretch };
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
        if let Some(Lease { queue, stretch }) = &self.lease {
            queue.leave(*stretch);
        }
    }
}

#[derive(Clone)]
struct Lease {
    queue: Arc<Queue>,
    stretch: usize,
}

impl Overlay for Lease {
    fn open(&self, file: &Location, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        Ok(Box::new(Stream::open(self.clone(), file, range, None)?))
    }
}

/// `range` of `file` as one stream, which is fetched over many connections.
pub(super) fn open(file: &Location, range: Range<u64>) -> Result<Box<dyn BufRead>> {
    // A range of this length stands for all that there is.
    let stretch = match range.end - range.start > splashdown_base::limits::METADATA_BYTES {
        true => Stretch::of_unknown_size(file.clone(), range.clone(), SMALLEST_PIECE),
        false => Stretch::new(file.clone(), range.clone()),
    };
    let queue = Queue::start(
        vec![stretch],
        budget_beside(splashdown_base::context::memory().data_bytes()),
        splashdown_base::context::connections(),
    );
    queue.enter(0);
    let owner = ReadAhead { queue: queue.clone(), blobs: Vec::new() };
    Ok(Box::new(Stream::open(Lease { queue, stretch: 0 }, file, range, Some(owner))?))
}

//! Reading small leaves in bulk. Planning a leaf takes longer than copying a few KiB, so those whose
//! bytes lie in memory or in a local file as they are go without a plan.

use splashdown_base::{Result, parallel};
use splashdown_storage::{DirectFile, Location};

use super::Reader;
use crate::region::with_buffer;
use crate::source::PlainBytes;
use crate::tree::Leaf;

const SMALL_BYTES: u64 = 128 << 10;
/// The most that one call reads. It stays in the processor's cache until it is copied on.
const BATCH_BYTES: u64 = 256 << 10;
/// A thread is started for this many batches, which take a few milliseconds.
const BATCHES_FOR_A_THREAD: usize = 64;

struct Small<'a> {
    leaf: usize,
    bytes: PlainBytes<'a>,
    length: u64,
}

/// Gives `take` all the bytes of each leaf that is small, plain and sound, and returns for each
/// leaf whether it did. The others are left to a plan, which also explains any damage.
pub(super) fn read(
    reader: &Reader,
    leaves: &[Leaf],
    take: impl Fn(usize, &[u8]) -> Result<()> + Sync,
) -> Result<Vec<bool>> {
    // An observer wants the events that only a plan gives, and uploads need more threads.
    if reader.observer.is_some() || reader.uploads {
        return Ok(vec![false; leaves.len()]);
    }
    let mut small: Vec<Small> = leaves.iter().enumerate().filter_map(Small::of).collect();
    let batches = batches(&mut small);
    let done = std::sync::Mutex::new(vec![false; leaves.len()]);
    let threads = match batches.len() / BATCHES_FOR_A_THREAD {
        ..=1 => 1,
        worth => worth.min(reader.local_threads()),
    };
    parallel::for_each(batches.len(), threads, |(), index| {
        let batch = batches[index];
        let take =
            |leaf, bytes: &[u8]| take(leaf, bytes).or_else(|it| reader.fail(leaves, leaf, it));
        if read_batch(batch, take)? {
            reader.skip(batch.iter().map(|small| small.length).sum())?;
            let mut done = parallel::lock(&done);
            batch.iter().for_each(|small| done[small.leaf] = true);
        }
        Ok(())
    })?;
    Ok(std::mem::take(&mut *parallel::lock(&done)))
}

impl<'a> Small<'a> {
    fn of((index, leaf): (usize, &'a Leaf)) -> Option<Small<'a>> {
        let length = Some(leaf.bytes()).filter(|length| (1..=SMALL_BYTES).contains(length))?;
        let bytes = leaf.plain_bytes()?;
        Some(Small { leaf: index, bytes, length })
    }

    fn file(&self) -> Option<&'a Location> {
        match self.bytes {
            PlainBytes::Memory(_) => None,
            PlainBytes::File(file, _) => Some(file),
        }
    }

    fn offset(&self) -> u64 {
        match self.bytes {
            PlainBytes::Memory(_) => 0,
            PlainBytes::File(_, offset) => offset,
        }
    }
}

/// Puts neighbours of one file into its order, and cuts them into batches that one call reads.
fn batches<'s, 'a>(small: &'s mut [Small<'a>]) -> Vec<&'s [Small<'a>]> {
    let mut batches = Vec::new();
    for neighbours in small.chunk_by_mut(|a, b| a.file() == b.file()) {
        neighbours.sort_by_key(Small::offset);
        let mut filled = neighbours[0].length;
        batches.extend(neighbours.chunk_by(|last, next| {
            let gap = next.offset().saturating_sub(last.offset() + last.length);
            filled += gap + next.length;
            let fits = gap <= 2 * DirectFile::GAP_BYTES as u64 && filled <= BATCH_BYTES;
            filled = if fits { filled } else { next.length };
            fits
        }));
    }
    batches
}

/// Returns whether the batch could be read.
fn read_batch(batch: &[Small], take: impl Fn(usize, &[u8]) -> Result<()>) -> Result<bool> {
    let start = batch[0].offset();
    let end = batch.iter().map(|small| small.offset() + small.length).max().unwrap_or(start);
    with_buffer((end - start) as usize, |buffer| {
        if let Some(file) = batch[0].file()
            && file.read_directly(|file| file.read_at(start, buffer)).is_none()
        {
            return Ok(false);
        }
        for small in batch {
            let bytes = match small.bytes {
                PlainBytes::Memory(bytes) => bytes,
                PlainBytes::File(_, offset) => &buffer[(offset - start) as usize..],
            };
            take(small.leaf, &bytes[..small.length as usize])?;
        }
        Ok(true)
    })
}

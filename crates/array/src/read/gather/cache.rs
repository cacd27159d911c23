//! Keeping the chunks that were decoded last, for a program that takes a few rows at a time.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use splashdown_base::{Result, parallel::lock};
use splashdown_storage::{Blob, Location, advise_huge_pages, close_kept_file};

use crate::region::{Block, Region};
use crate::source::{BlockSink, Chunk, ChunkRequest, DecodeTask, Fill};

/// What all caches of a process hold together, because a data set may open thousands of checkpoints.
const MAX_BYTES: u64 = 64 << 20;
/// Reading the start of a larger chunk may take far less than decoding all of it, so it is kept
/// only when it is needed a second time.
const EAGER_BYTES: u64 = 8 << 20;
/// So few can be searched one by one.
const MAX_CHUNKS: usize = 64;

/// The least recently used comes first. The lock is never waited for, as a forked process may have
/// inherited it from another thread. Whoever finds it taken decodes the chunk again.
static KEPT: Mutex<VecDeque<Arc<Kept>>> = Mutex::new(VecDeque::new());

struct Kept {
    owner: u64,
    file: Location,
    range: Option<Range<u64>>,
    region: Region,
    /// Empty for a large chunk that has been needed only once.
    bytes: Vec<u8>,
}

/// The decoded chunks of one open checkpoint. Dropping it frees them, and closes the file that
/// brief gathers have kept open.
#[derive(Debug)]
pub struct ChunkCache {
    owner: u64,
}

impl Default for ChunkCache {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        ChunkCache { owner: NEXT.fetch_add(1, Relaxed) }
    }
}

impl Drop for ChunkCache {
    fn drop(&mut self) {
        close_kept_file();
        if let Ok(mut kept) = KEPT.try_lock() {
            kept.retain(|chunk| chunk.owner != self.owner);
        }
    }
}

/// Where the task's chunk is stored, unless a part of it can be read as cheaply as it is copied.
fn place<'t>(task: &'t DecodeTask) -> Option<(&'t Location, Option<&'t Range<u64>>)> {
    match task.chunk.blob.as_ref()? {
        _ if task.decoder.is_raw() => None,
        Blob::Memory(..) => None,
        Blob::Part(file, range) => Some((file, Some(range))),
        Blob::File(file) => Some((file, None)),
    }
}

/// Gives each of `requests` its part of a whole chunk.
fn deliver(chunk: Block, requests: &[ChunkRequest]) -> Result<()> {
    requests.iter().try_for_each(|it| chunk.with_part(&it.region, |part| it.sink.put(part)))
}

impl ChunkCache {
    /// Does those of `tasks` whose chunks are kept, and has `run` do the others. It keeps their
    /// chunks if only a small share of them makes up the `wanted` bytes.
    pub(super) fn run(
        &self,
        tasks: Vec<DecodeTask>,
        wanted: u64,
        run: impl FnOnce(Vec<DecodeTask>) -> Result<()>,
    ) -> Result<()> {
        let total = tasks.iter().fold(0u64, |sum, task| sum.saturating_add(task.chunk.bytes()));
        let mut room = if wanted <= total / 4 && tasks.len() <= MAX_CHUNKS { MAX_BYTES } else { 0 };
        let mut to_keep = Vec::new();
        let mut to_run = Vec::new();
        for task in tasks {
            let bytes = task.chunk.bytes();
            match self.find(&task) {
                Some(chunk) if !chunk.bytes.is_empty() => {
                    room = room.saturating_sub(bytes);
                    deliver(Block::new(&chunk.region, &chunk.bytes), &task.requests)?;
                }
                _ if place(&task).is_none() || bytes > room => to_run.push(task),
                None if bytes > EAGER_BYTES => {
                    self.keep(&task, Vec::new());
                    to_run.push(task);
                }
                _ => {
                    room -= bytes;
                    to_keep.push(task);
                }
            }
        }
        let mut buffers: Vec<_> =
            to_keep.iter().map(|it| Vec::with_capacity(it.chunk.bytes() as usize)).collect();
        buffers.iter_mut().for_each(|buffer| advise_huge_pages(buffer.spare_capacity_mut()));
        let whole_tasks =
            to_keep.iter().zip(&mut buffers).map(|(task, buffer)| whole(task, buffer));
        run(whole_tasks.chain(to_run).collect())?;
        for (task, mut bytes) in to_keep.iter().zip(buffers) {
            // What overhangs the array may not have been stored.
            bytes.resize(task.chunk.bytes() as usize, 0);
            deliver(Block::new(&task.chunk.region, &bytes), &task.requests)?;
            self.keep(task, bytes);
        }
        Ok(())
    }

    fn find(&self, task: &DecodeTask) -> Option<Arc<Kept>> {
        let (file, range) = place(task)?;
        let mut kept = KEPT.try_lock().ok()?;
        let index = kept.iter().rposition(|it| {
            it.range.as_ref() == range && it.file == *file && it.region == task.chunk.region
        })?;
        let chunk = kept.remove(index)?;
        kept.push_back(chunk.clone());
        drop(kept);
        // A local file that has changed is an error, which reading it again gives. Asking a server
        // would take as long as fetching the chunk, which is of the version that was opened anyway.
        (file.is_remote() || file.size().is_ok()).then_some(chunk)
    }

    fn keep(&self, task: &DecodeTask, bytes: Vec<u8>) {
        let (Some((file, range)), Ok(mut kept)) = (place(task), KEPT.try_lock()) else { return };
        kept.push_back(Arc::new(Kept {
            owner: self.owner,
            file: file.clone(),
            range: range.cloned(),
            region: task.chunk.region.clone(),
            bytes,
        }));
        while kept.len() > MAX_CHUNKS
            || kept.iter().map(|chunk| chunk.bytes.len() as u64).sum::<u64>() > MAX_BYTES
        {
            kept.pop_front();
        }
    }
}

/// The task that decodes all of the chunk of `task` into `buffer`.
fn whole<'a>(task: &DecodeTask<'a>, buffer: &'a mut Vec<u8>) -> DecodeTask<'a> {
    let chunk = task.chunk.clone();
    let sink = Arc::new(Growing { chunk: chunk.clone(), bytes: buffer.into() });
    let request = ChunkRequest { leaf: 0, region: chunk.region.clone(), sink };
    DecodeTask { zipped: task.zipped, decoder: task.decoder, chunk, requests: vec![request] }
}

/// The bytes of a chunk as far as they have been decoded. Each part is zeroed only just before it is
/// filled, so that it goes to main memory once.
struct Growing<'a> {
    chunk: Chunk,
    bytes: Mutex<&'a mut Vec<u8>>,
}

impl Growing<'_> {
    /// Lends `write` the bytes up to the end of `part`, with the offset of its start.
    fn reaching<T>(&self, part: &Region, write: impl FnOnce(&mut [u8], usize) -> T) -> T {
        let span = part.span_in(&self.chunk.region);
        let end = span.end * self.chunk.item_size;
        let mut bytes = lock(&self.bytes);
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        write(&mut bytes[..end], span.start * self.chunk.item_size)
    }
}

impl BlockSink for Growing<'_> {
    fn put(&self, block: Block) -> Result<()> {
        self.reaching(block.region, |bytes, _| block.copy_into(&self.chunk.region, bytes));
        Ok(())
    }

    fn write_in_place(&self, part: &Region, fill: Fill) -> Option<Result<()>> {
        let is_run = part.is_run_in(&self.chunk.region);
        is_run.then(|| self.reaching(part, |bytes, start| fill(&mut bytes[start..])))
    }
}

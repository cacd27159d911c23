//! Running a plan: in which order, on which threads, and with how many requests.

use std::sync::atomic::{AtomicBool, Ordering};

use splashdown_storage::{
    Blob, Location, REQUEST_BYTES, Request, Result, parallel, share_requests,
};

use super::Reader;
use crate::source::{BlockEmitter, Chunk, DecodeTask, Scratch};
use crate::tree::Leaf;

/// Chunks share a request only if they are within this many bytes of one another in the plan.
/// Otherwise many leaves would be under way at once, each with tiles in memory.
const WINDOW_BYTES: u64 = 32 << 20;

/// What a thread takes on at a time.
enum Batch<'a> {
    Alone(DecodeTask<'a>),
    /// Tasks whose chunks one request to remote storage fetches.
    Shared(Request<DecodeTask<'a>>),
}

pub(super) fn run(reader: &Reader, leaves: &[Leaf], mut tasks: Vec<DecodeTask>) -> Result<()> {
    let remote = tasks.iter().any(|task| task.chunk.blob.as_ref().is_some_and(is_remote));
    let threads = reader.thread_count(remote);
    // Only one thread can decode a chunk, so a huge one starts first. If it started last, the other
    // threads would sit idle while it finished.
    let total = tasks.iter().fold(0u64, |sum, task| sum.saturating_add(task.chunk.bytes()));
    let huge = (total / (4 * threads as u64)).max(WINDOW_BYTES);
    tasks.sort_by_key(|task| task.chunk.bytes() <= huge);

    let to_confirm = remote_chunks(&tasks);
    let batches = coalesce(tasks);
    let stopped = AtomicBool::new(false);
    let failure = std::sync::OnceLock::new();
    let _ = parallel::for_each(batches.len(), threads, |scratch, index| {
        batches[index].run(reader, leaves, scratch, &stopped).inspect_err(|error| {
            // The real error is recorded before the other threads are stopped, because their errors
            // will only say that they were interrupted.
            failure.get_or_init(|| error.clone());
            stopped.store(true, Ordering::Release);
        })
    });
    failure.into_inner().map_or(Ok(()), Err)?;
    to_confirm.iter().try_for_each(Location::confirm)
}

/// One chunk of each remote source whose chunks are files. Such a file is requested only once, so
/// whether its tree was replaced meanwhile has to be asked after the pass.
fn remote_chunks(tasks: &[DecodeTask]) -> Vec<Location> {
    let mut chunks: Vec<Location> = Vec::new();
    for task in tasks {
        if let Some(Blob::File(file)) = &task.chunk.blob
            && file.is_remote()
            && !chunks.iter().any(|chunk| chunk.shares_opening(file))
        {
            chunks.push(file.clone());
        }
    }
    chunks
}

fn is_remote(blob: &Blob) -> bool {
    blob.file().is_some_and(Location::is_remote)
}

fn coalesce(tasks: Vec<DecodeTask>) -> Vec<Batch> {
    let mut batches = Vec::new();
    let (mut window, mut window_bytes) = (Vec::new(), 0);
    for task in tasks {
        window_bytes += task.chunk.bytes();
        match &task.chunk.blob {
            Some(Blob::Part(file, range))
                if file.is_remote() && task.chunk.bytes() <= REQUEST_BYTES =>
            {
                window.push((file.clone(), range.clone(), task));
            }
            _ => batches.push(Batch::Alone(task)),
        }
        if window_bytes >= WINDOW_BYTES {
            batches
                .extend(share_requests(std::mem::take(&mut window)).into_iter().map(Batch::Shared));
            window_bytes = 0;
        }
    }
    batches.extend(share_requests(window).into_iter().map(Batch::Shared));
    batches
}

impl Batch<'_> {
    fn run(
        &self,
        reader: &Reader,
        leaves: &[Leaf],
        scratch: &mut Scratch,
        stopped: &AtomicBool,
    ) -> Result<()> {
        let mut decode = |task: &DecodeTask, chunk: &Chunk| {
            let decoded = task
                .decoder
                .decode(chunk, &mut BlockEmitter::new(task, reader.observer, scratch, stopped));
            let Err(error) = decoded.map_err(|error| task.blame(error)) else { return Ok(()) };
            task.requests
                .iter()
                .try_for_each(|request| reader.fail(leaves, request.leaf, error.clone()))
        };
        match self {
            Batch::Alone(task) => decode(task, &task.chunk),
            Batch::Shared(request) => {
                let fetched = request.fetch()?;
                request.users.iter().try_for_each(|task| {
                    let blob = task.chunk.blob.as_ref().map(&fetched);
                    decode(task, &Chunk { blob, ..task.chunk.clone() })
                })
            }
        }
    }
}

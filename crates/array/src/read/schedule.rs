//! Running a plan: in which order, on which threads, and with how many requests.

use std::sync::OnceLock;

use splashdown_storage::{
    Blob, Error, Location, REQUEST_BYTES, Request, Result, parallel, share_requests,
};

use super::Reader;
use super::lanes::{self, Lane, Pace};
use crate::source::{BlockEmitter, Chunk, DecodeTask, Gate, Scratch};
use crate::tree::Leaf;

/// Chunks share a request only if they are within this many bytes of one another in the plan.
/// Otherwise many leaves would be under way at once, each with tiles in memory.
const WINDOW_BYTES: u64 = 32 << 20;

/// On a local disk, opening a file costs more than decoding a chunk of this size.
const TINY_CHUNK_BYTES: u64 = 16 << 10;

/// What a thread takes on at a time.
enum Batch<'a> {
    Alone(DecodeTask<'a>),
    /// Tasks whose chunks one request fetches.
    Shared(Request<DecodeTask<'a>>),
}

/// The batches that one thread runs in turn: a single one, or a lane's.
struct Work<'a> {
    batches: Vec<Batch<'a>>,
    lane: Option<Lane>,
}

pub(super) fn run(reader: &Reader, leaves: &[Leaf], mut tasks: Vec<DecodeTask>) -> Result<()> {
    let remote = tasks.iter().any(|task| task.chunk.blob.as_ref().is_some_and(is_remote));
    // Only one thread can decode a chunk, so a huge one starts first. If it started last, the other
    // threads would sit idle while it finished. A zipped one has to stay with its partners.
    let total = tasks.iter().fold(0u64, |sum, task| sum.saturating_add(task.chunk.bytes()));
    let huge = (total / (4 * reader.thread_count(remote, 1) as u64)).max(WINDOW_BYTES);
    tasks.sort_by_key(|task| task.chunk.bytes() <= huge || task.zipped.is_some());

    let to_confirm = remote_chunks(&tasks);
    let mut work = Vec::new();
    for (tasks, lane) in lanes::arrange(tasks) {
        let batches = coalesce(tasks);
        match lane {
            Some(_) => work.push(Work { batches, lane }),
            None => work
                .extend(batches.into_iter().map(|batch| Work { batches: vec![batch], lane: None })),
        }
    }
    let widest = work.iter().filter_map(|work| work.lane.as_ref()).map(Lane::heat_size).max();
    let threads = reader.thread_count(remote, widest.unwrap_or(1));
    let pace = Pace::new(work.iter().map(|work| work.lane.as_ref()), threads);
    let (failure, refused) = (OnceLock::new(), || pace.lose_thread());
    let _ = parallel::for_each_or_fewer(work.len(), threads, refused, |scratch, index| {
        let Work { batches, lane } = &work[index];
        let runner = lane.as_ref().map(|lane| pace.start(index, lane));
        let gate = |bytes| {
            runner.iter().for_each(|runner| runner.advance(bytes));
            failure.get().map_or(Ok(()), |_| Err(Error::interrupted()))
        };
        let done = batches.iter().try_for_each(|batch| batch.run(reader, leaves, scratch, &gate));
        done.inspect_err(|error| {
            // The real error is recorded before the other threads are stopped, because their errors
            // will only say that they were interrupted.
            failure.get_or_init(|| error.clone());
            pace.abandon();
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

/// The size of the largest chunk in `file` that is fetched together with its neighbours.
fn most_to_share(file: &Location) -> u64 {
    if file.is_remote() { REQUEST_BYTES } else { TINY_CHUNK_BYTES }
}

fn coalesce(tasks: Vec<DecodeTask>) -> Vec<Batch> {
    let mut batches = Vec::new();
    let (mut window, mut window_bytes) = (Vec::new(), 0);
    for task in tasks {
        window_bytes += task.chunk.bytes();
        match &task.chunk.blob {
            Some(Blob::Part(file, range)) if task.chunk.bytes() <= most_to_share(file) => {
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
        gate: Gate,
    ) -> Result<()> {
        let mut decode = |task: &DecodeTask, chunk: &Chunk| {
            let decoded = task
                .decoder
                .decode(chunk, &mut BlockEmitter::new(task, reader.observer, scratch, gate));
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

//! Running a plan: in which order, on which threads, and with how many requests.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

use splashdown_base::{Context, Error, Result, context, parallel};

use splashdown_storage::{Blob, Location, ReadAhead, Request, close_kept_file, share_requests};

use super::Reader;
use super::lockstep::{self, InputStream, Throttle};
use crate::source::{BlockEmitter, Chunk, DecodeTask, Gate, Scratch};
use crate::tree::Leaf;

/// Chunks share a request only if they are within this many bytes of one another in the plan.
/// Otherwise many leaves would be under way at once, each with tiles in memory.
const WINDOW_BYTES: u64 = 32 << 20;

/// On a local disk, opening a file costs more than decoding a chunk of this size.
const TINY_CHUNK_BYTES: u64 = 16 << 10;
/// Over a network, a larger chunk gains nothing from sharing a request with its neighbours.
const SMALL_CHUNK_BYTES: u64 = 4 << 20;

/// What a [brief](Reader::brief) read may decode: some tens of milliseconds of work.
const BRIEF_BYTES: u64 = 32 << 20;
/// With less work than this, another thread costs about as much as it saves.
const BYTES_FOR_A_THREAD: u64 = 2 << 20;
/// What planning and opening a chunk cost, as the bytes that are decoded in that time.
const LEAST_COST: u64 = 4 << 10;

/// One core copies from the system's cache nearly as fast as the memory allows, so a second one mostly
/// waits. Up to this many bytes are therefore copied by one thread, unless that takes over
/// [`ALONE_FOR`], as it does from a disk.
const ALONE_BYTES: u64 = 256 << 20;
const ALONE_FOR: Duration = Duration::from_millis(20);

/// The unit of work that a thread takes from the queue.
enum Batch<'a> {
    /// One task, with its index in the read-ahead queue if its chunk is prefetched.
    Alone(DecodeTask<'a>, Option<usize>),
    /// Tasks whose chunks one request fetches.
    Shared(Request<DecodeTask<'a>>),
}

/// The batches that one thread runs in turn: a single one, or a stream's.
struct Work<'a> {
    batches: Vec<Batch<'a>>,
    stream: Option<InputStream>,
}

pub(super) fn run(reader: &Reader, leaves: &[Leaf], mut tasks: Vec<DecodeTask>) -> Result<()> {
    let remote = tasks.iter().any(|task| task.chunk.blob.as_ref().is_some_and(is_remote));
    let cost = |task: &DecodeTask| task.chunk.bytes().max(LEAST_COST);
    let cost = tasks.iter().map(cost).fold(0, u64::saturating_add);
    let mut files = tasks.iter().filter_map(|task| task.chunk.blob.as_ref()?.file());
    if reader.is_brief && (cost > BRIEF_BYTES || !files.all(Location::is_quick)) {
        return Err(Error::interrupted());
    }
    if tasks.is_empty() {
        return Ok(());
    }
    let is_tiny = cost < BYTES_FOR_A_THREAD && !remote && !reader.uploads;
    let reader = &if is_tiny { reader.clone().threads(1) } else { reader.clone() };
    // Only one thread can decode a chunk, so a huge one starts first. If it started last, the other
    // threads would sit idle while it finished. The inputs of a zip keep their order.
    let total = tasks.iter().fold(0u64, |sum, task| sum.saturating_add(task.chunk.bytes()));
    let huge = (total / (4 * reader.thread_count(remote, 1) as u64)).max(WINDOW_BYTES);
    tasks.sort_by_key(|task| task.chunk.bytes() <= huge || task.zipped.is_some());

    let to_confirm = remote_chunks(&tasks);
    let mut work = Vec::new();
    for (tasks, stream) in lockstep::arrange(tasks) {
        let batches = coalesce(tasks, remote && !reader.uploads);
        match stream {
            Some(_) => work.push(Work { batches, stream }),
            None => work.extend(
                batches.into_iter().map(|batch| Work { batches: vec![batch], stream: None }),
            ),
        }
    }
    let starts_alone = reader.only_copies && !remote && total <= ALONE_BYTES;
    let alone_for = if starts_alone { ALONE_FOR } else { Duration::ZERO };
    let halt = Arc::<AtomicBool>::default();
    let run = || {
        Context::current()
            .also_cancelled_by(&halt)
            .run(|| run_work(reader, leaves, work, remote, alone_for, &halt))
    };
    let may_wait = remote || reader.uploads;
    if may_wait && reader.progress.is_some() {
        with_cancel_polling(reader, &halt, run)
    } else {
        run()
    }?;
    to_confirm.iter().try_for_each(Location::confirm)
}

/// Runs `work`, and sets `halt` if the progress callback asks to stop. The callback is polled,
/// because no block arrives to trigger it while a server is stalled.
fn with_cancel_polling<T>(reader: &Reader, halt: &AtomicBool, work: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let ended = Mutex::new(ended);
    let watch = || {
        while parallel::lock(&ended).recv_timeout(context::POLL)
            == Err(mpsc::RecvTimeoutError::Timeout)
        {
            halt.fetch_or(reader.skip(0).is_err(), Relaxed);
        }
    };
    let work = move || {
        // Dropping the sender ends the watch.
        let _running = running;
        work()
    };
    parallel::join(work, watch).0
}

/// Starts to fetch the remote chunks of `work`, in the order in which they will be decoded.
fn read_ahead(reader: &Reader, work: &mut [Work]) -> ReadAhead {
    let mut wanted = Vec::new();
    for batch in work.iter_mut().flat_map(|work| &mut work.batches) {
        if let Batch::Alone(task, place) = batch
            && task.chunk.blob.as_ref().is_some_and(is_remote)
            && let Some(expected_read) = task.expected_read()
        {
            *place = Some(wanted.len());
            wanted.push(expected_read);
        }
    }
    ReadAhead::new(wanted, reader.memory as u64)
}

fn run_work(
    reader: &Reader,
    leaves: &[Leaf],
    mut work: Vec<Work>,
    remote: bool,
    alone_for: Duration,
    halt: &AtomicBool,
) -> Result<()> {
    let ahead = read_ahead(reader, &mut work);
    let widest =
        work.iter().filter_map(|work| work.stream.as_ref()).map(InputStream::group_size).max();
    let threads = reader.thread_count(remote, widest.unwrap_or(1));
    let throttle = Throttle::new(work.iter().map(|work| work.stream.as_ref()), threads);
    let failure = OnceLock::new();
    let refused = || throttle.lose_thread();
    let run = |scratch: &mut Scratch, index: usize| {
        let Work { batches, stream } = &work[index];
        let guard = stream.as_ref().map(|stream| throttle.start(index, stream));
        let gate = |bytes| {
            guard.iter().for_each(|guard| guard.advance(bytes));
            context::check()
        };
        let done =
            batches.iter().try_for_each(|batch| batch.run(reader, leaves, &ahead, scratch, &gate));
        done.inspect_err(|error| {
            // The real error is recorded before the other threads are stopped, because their errors
            // will only say that they were interrupted.
            failure.get_or_init(|| error.clone());
            halt.store(true, Relaxed);
            throttle.release_all();
        })
    };
    let start = Instant::now();
    let mut left = 0..work.len();
    let mut scratch = Scratch::default();
    while start.elapsed() < alone_for
        && let Some(index) = left.next()
    {
        run(&mut scratch, index).inspect_err(|_| close_kept_file())?;
    }
    let _ = parallel::for_each_or_fewer(left.len(), threads, refused, |scratch, index| {
        run(scratch, left.start + index)
    });
    close_kept_file();
    failure.into_inner().map_or(Ok(()), Err)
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
fn max_coalesced_bytes(file: &Location) -> u64 {
    if file.is_remote() { SMALL_CHUNK_BYTES } else { TINY_CHUNK_BYTES }
}

/// Puts small chunks into the order in which they are stored. With `reorders_leaves`, a chunk that
/// holds a whole leaf may move any distance, as no tile waits for it.
fn coalesce(tasks: Vec<DecodeTask>, reorders_leaves: bool) -> Vec<Batch> {
    let mut counts = HashMap::<usize, usize>::new();
    for request in tasks.iter().filter(|_| reorders_leaves).flat_map(|task| &task.requests) {
        *counts.entry(request.leaf).or_default() += 1;
    }
    let mut batches = Vec::new();
    let (mut window, mut window_bytes) = (Vec::new(), 0);
    for task in tasks {
        let can_move = task.requests.iter().all(|request| counts.get(&request.leaf) == Some(&1));
        window_bytes += if can_move { 0 } else { task.chunk.bytes() };
        match &task.chunk.blob {
            Some(Blob::Part(file, range)) if task.chunk.bytes() <= max_coalesced_bytes(file) => {
                window.push((file.clone(), range.clone(), task));
            }
            _ => batches.push(Batch::Alone(task, None)),
        }
        if window_bytes >= WINDOW_BYTES {
            add_requests(share_requests(std::mem::take(&mut window)), &mut batches);
            window_bytes = 0;
        }
    }
    add_requests(share_requests(window), &mut batches);
    batches
}

fn add_requests<'a>(requests: Vec<Request<DecodeTask<'a>>>, batches: &mut Vec<Batch<'a>>) {
    for request in requests {
        if request.file.gains_from_connections() {
            // The read-ahead merges these ranges itself, into requests sized for the network.
            batches.extend(request.users.into_iter().map(|task| Batch::Alone(task, None)));
        } else {
            batches.push(Batch::Shared(request));
        }
    }
}

impl Batch<'_> {
    fn run(
        &self,
        reader: &Reader,
        leaves: &[Leaf],
        ahead: &ReadAhead,
        scratch: &mut Scratch,
        gate: Gate,
    ) -> Result<()> {
        let mut decode = |task: &DecodeTask, chunk: &Chunk| {
            let mut emitter = BlockEmitter::new(task, reader.observer, scratch, gate);
            emitter.only_copies = reader.only_copies;
            let decoded = task.decoder.decode(chunk, &mut emitter);
            let Err(error) = decoded.map_err(|error| task.blame(error)) else { return Ok(()) };
            task.requests
                .iter()
                .try_for_each(|request| reader.fail(leaves, request.leaf, error.clone()))
        };
        match self {
            Batch::Alone(task, None) => decode(task, &task.chunk),
            Batch::Alone(task, Some(place)) => {
                let fetched = ahead.take(*place);
                decode(task, &Chunk { blob: Some(fetched.clone()), ..task.chunk.clone() })
            }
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

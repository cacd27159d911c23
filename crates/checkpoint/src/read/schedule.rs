//! Running a plan: in which order, on which threads, and with how many requests.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Reader;
use super::outlet::{Outlet, Scratch};
use super::plan::{Job, Piece};
use crate::storage::{Blob, Place, REQUEST_BYTES, Request, share_requests};
use crate::{Leaf, Result, parallel};

/// Only pieces this near in the plan share a request, so that few leaves are under way at once.
const WINDOW_BYTES: u64 = 32 << 20;

/// What a thread takes on at a time.
enum Task<'a> {
    Alone(Job<'a>),
    /// Jobs whose pieces one request to remote storage fetches.
    Shared(Request<Job<'a>>),
}

pub(super) fn run(reader: &Reader, leaves: &[Leaf], mut jobs: Vec<Job>) -> Result<()> {
    let remote = jobs.iter().any(|job| job.piece.blob.as_ref().is_some_and(is_remote));
    let threads = reader.thread_count(remote);
    // A huge chunk cannot be shared out, so it must not be the last to start.
    let total = jobs.iter().fold(0u64, |sum, job| sum.saturating_add(job.piece.bytes()));
    let huge = (total / (4 * threads as u64)).max(WINDOW_BYTES);
    jobs.sort_by_key(|job| job.piece.bytes() <= huge);

    let to_confirm = remote_chunks(&jobs);
    let tasks = coalesce(jobs);
    let stopped = AtomicBool::new(false);
    let failure = std::sync::OnceLock::new();
    let _ = parallel::for_each(tasks.len(), threads, |scratch, index| {
        tasks[index].run(reader, leaves, scratch, &stopped).inspect_err(|error| {
            // Set before the others are stopped, whose errors say only that they were.
            failure.get_or_init(|| error.clone());
            stopped.store(true, Ordering::Release);
        })
    });
    failure.into_inner().map_or(Ok(()), Err)?;
    to_confirm.iter().try_for_each(Place::confirm)
}

/// One chunk of each remote source whose chunks are files. Such a file is requested only once, so
/// whether its tree was replaced meanwhile has to be asked after the pass.
fn remote_chunks(jobs: &[Job]) -> Vec<Place> {
    let mut chunks: Vec<Place> = Vec::new();
    for job in jobs {
        if let Some(Blob::File(file)) = &job.piece.blob
            && file.is_remote()
            && !chunks.iter().any(|chunk| chunk.shares_opening(file))
        {
            chunks.push(file.clone());
        }
    }
    chunks
}

fn is_remote(blob: &Blob) -> bool {
    blob.file().is_some_and(Place::is_remote)
}

fn coalesce(jobs: Vec<Job>) -> Vec<Task> {
    let mut tasks = Vec::new();
    let (mut window, mut window_bytes) = (Vec::new(), 0);
    for job in jobs {
        window_bytes += job.piece.bytes();
        match &job.piece.blob {
            Some(Blob::Part(file, range))
                if file.is_remote() && job.piece.bytes() <= REQUEST_BYTES =>
            {
                window.push((file.clone(), range.clone(), job));
            }
            _ => tasks.push(Task::Alone(job)),
        }
        if window_bytes >= WINDOW_BYTES {
            tasks.extend(share_requests(std::mem::take(&mut window)).into_iter().map(Task::Shared));
            window_bytes = 0;
        }
    }
    tasks.extend(share_requests(window).into_iter().map(Task::Shared));
    tasks
}

impl Task<'_> {
    fn run(
        &self,
        reader: &Reader,
        leaves: &[Leaf],
        scratch: &mut Scratch,
        stopped: &AtomicBool,
    ) -> Result<()> {
        let mut decode = |job: &Job, piece: &Piece| {
            let decoded =
                job.decoder.decode(piece, &mut Outlet::new(job, reader, scratch, stopped));
            let Err(error) = decoded.map_err(|error| job.blame(error)) else { return Ok(()) };
            job.wants.iter().try_for_each(|want| reader.fail(leaves, want.leaf, error.clone()))
        };
        match self {
            Task::Alone(job) => decode(job, &job.piece),
            Task::Shared(request) => {
                let fetched = request.fetch()?;
                request.users.iter().try_for_each(|job| {
                    let blob = job.piece.blob.as_ref().map(&fetched);
                    decode(job, &Piece { blob, ..job.piece.clone() })
                })
            }
        }
    }
}

//! Running a plan: in which order, on which threads, and with how many requests.

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering},
};

use super::Reader;
use super::outlet::{Outlet, Scratch};
use super::plan::{Job, Piece, Plan};
use crate::storage::{Blob, Place};
use crate::{Leaf, Result, parallel};

/// Only pieces this near in the plan share a request, so that few leaves are under way at once.
const WINDOW_BYTES: u64 = 32 << 20;
/// The most that one shared request fetches.
const REQUEST_BYTES: u64 = 4 << 20;
/// Fetching this much that nobody wants is cheaper than another request.
const GAP_BYTES: u64 = 256 << 10;

/// What a thread takes on at a time.
struct Task<'a> {
    jobs: Vec<Job<'a>>,
    /// The stretch of a remote file that holds the pieces of all the jobs.
    shared: Option<(Place, Range<u64>)>,
}

pub(super) fn run(reader: &Reader, leaves: &[Leaf], plan: Plan) -> Result<()> {
    let mut jobs = plan.jobs;
    let remote = jobs.iter().any(|job| job.piece.blob.as_ref().is_some_and(is_remote));
    let threads = reader.thread_count(remote);
    // A huge chunk cannot be shared out, so it must not be the last to start.
    let total = jobs.iter().fold(0u64, |sum, job| sum.saturating_add(job.piece.bytes()));
    let huge = (total / (4 * threads as u64)).max(WINDOW_BYTES);
    jobs.sort_by_key(|job| job.piece.bytes() <= huge);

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
    failure.into_inner().map_or(Ok(()), Err)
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
            _ => tasks.push(Task { jobs: vec![job], shared: None }),
        }
        if window_bytes >= WINDOW_BYTES {
            tasks.extend(share_requests(std::mem::take(&mut window)));
            window_bytes = 0;
        }
    }
    tasks.extend(share_requests(window));
    tasks
}

fn share_requests(mut window: Vec<(Place, Range<u64>, Job)>) -> Vec<Task> {
    window.sort_by_cached_key(|(file, range, _)| (file.to_string(), range.start));
    let mut tasks: Vec<Task> = Vec::new();
    for (file, range, job) in window {
        match tasks.last_mut() {
            Some(Task { jobs, shared: Some((shared_file, shared)) })
                if *shared_file == file
                    && range.start.saturating_sub(shared.end) <= GAP_BYTES
                    && range.end.max(shared.end) - shared.start <= REQUEST_BYTES =>
            {
                shared.end = shared.end.max(range.end);
                jobs.push(job);
            }
            _ => tasks.push(Task { jobs: vec![job], shared: Some((file, range)) }),
        }
    }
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
        let fetched = self.fetch()?;
        for job in &self.jobs {
            let mut piece = std::borrow::Cow::Borrowed(&job.piece);
            let stored = job.piece.blob.as_ref();
            if let (Some((start, bytes)), Some(Blob::Part(_, range))) = (&fetched, stored) {
                let blob = Some(bytes.slice(range.start - start..range.end - start));
                piece = std::borrow::Cow::Owned(Piece { blob, ..job.piece.clone() });
            }
            let mut outlet = Outlet::new(job, reader, scratch, stopped);
            if let Err(error) = job.decoder.decode(&piece, &mut outlet) {
                let error = job.blame(error);
                for want in &job.wants {
                    reader.fail(leaves, want.leaf, error.clone())?;
                }
            }
        }
        Ok(())
    }

    /// The shared stretch and its offset. If it is damaged, each job finds out for itself.
    fn fetch(&self) -> Result<Option<(u64, Blob)>> {
        let Some((file, range)) = &self.shared else {
            return Ok(None);
        };
        match Blob::Part(file.clone(), range.clone()).read() {
            Ok(bytes) => Ok(Some((range.start, Blob::memory(bytes)))),
            Err(error) if error.is_in_data() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

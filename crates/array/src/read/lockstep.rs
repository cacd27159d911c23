//! Decoding the inputs of a [zip](crate::LazyArray::zip) in lockstep, so that little of one input
//! waits in memory for the others.
//!
//! The chunks are divided into groups: one chunk of the input that has the fewest, and the chunks of
//! the other inputs that hold about the same elements. One thread decodes each input's share of a
//! group, as a stream. A stream that gets ahead of the slowest in its group pauses.
//!
//! This decides only when a chunk is decoded. If the inputs are stored in different orders, more
//! tiles wait in memory and the result is the same.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Condvar, Mutex, PoisonError},
};

use splashdown_base::parallel::lock;

use crate::source::DecodeTask;

/// A stream pauses when it is this far ahead of the slowest one in its group.
const LEAD_BYTES: f64 = (2 << 20) as f64;
/// A group of up to this size can wait in memory as a whole, and needs no streams.
const SMALL_GROUP_BYTES: u64 = 8 << 20;

/// One input's share of a group. Positions count the bytes of the zip's largest input.
pub(super) struct InputStream {
    /// How many streams of its group come before it. They are neighbours in what [`arrange`] gives.
    before: usize,
    /// How many streams of its group come after it.
    after: usize,
    start: f64,
    /// How far the position advances for each byte of this input.
    stride: f64,
}

impl InputStream {
    pub fn group_size(&self) -> usize {
        self.before + 1 + self.after
    }
}

type Tasks<'a> = Vec<DecodeTask<'a>>;

/// Puts `tasks` in the order in which to start them. Those that need no throttle have no stream.
pub(super) fn arrange(tasks: Tasks) -> Vec<(Tasks, Option<InputStream>)> {
    let mut arranged: Vec<(Tasks, Option<InputStream>)> = Vec::new();
    for group in by_zip(tasks).into_iter().flat_map(groups) {
        let count = group.len();
        let size: u64 = group.iter().map(|(tasks, ..)| bytes(tasks)).sum();
        for (index, (tasks, start, stride)) in group.into_iter().enumerate() {
            let stream = InputStream { before: index, after: count - index - 1, start, stride };
            match arranged.last_mut() {
                _ if count > 1 && size > SMALL_GROUP_BYTES => arranged.push((tasks, Some(stream))),
                Some((others, None)) => others.extend(tasks),
                _ => arranged.push((tasks, None)),
            }
        }
    }
    arranged
}

fn bytes(tasks: &[DecodeTask]) -> u64 {
    tasks.iter().fold(0, |sum, task| sum.saturating_add(task.chunk.bytes()))
}

/// The tasks of each zip, by input. A run of other tasks counts as a zip of one input.
fn by_zip(tasks: Tasks) -> Vec<Vec<Tasks>> {
    let mut zips: Vec<Vec<Tasks>> = Vec::new();
    let mut places = HashMap::new();
    for task in tasks {
        let zipped = task.zipped;
        let zip = match zipped {
            Some(zipped) => *places.entry(zipped.zip).or_insert(zips.len()),
            None if zips.last().is_some_and(|last| last[0][0].zipped.is_none()) => zips.len() - 1,
            None => zips.len(),
        };
        zips.resize_with(zips.len().max(zip + 1), Vec::new);
        match zips[zip].iter_mut().rfind(|input| input[0].zipped == zipped) {
            Some(input) => input.push(task),
            None => zips[zip].push(vec![task]),
        }
    }
    zips
}

/// The groups of one zip. Each stream has its tasks, its start and its stride.
fn groups(mut inputs: Vec<Tasks>) -> Vec<Vec<(Tasks, f64, f64)>> {
    if inputs.len() == 1 {
        return vec![vec![(inputs.remove(0), 0.0, 1.0)]];
    }
    let largest = inputs.iter().map(|tasks| bytes(tasks)).max().unwrap_or(0) as f64;
    let stride = |tasks: &[DecodeTask]| largest / bytes(tasks) as f64;
    for tasks in &mut inputs {
        // Slices of the zip ask for chunks in any order, but a large chunk is decoded in C order.
        for array in tasks.chunk_by_mut(|a, b| std::ptr::addr_eq(a.decoder, b.decoder)) {
            array.sort_by(|a, b| a.chunk.region.start.cmp(&b.chunk.region.start));
        }
    }
    let coarsest = inputs.iter().min_by_key(|tasks| tasks.len()).expect("a zip has inputs");
    let bounds = spans(coarsest, stride(coarsest));
    let mut groups: Vec<Vec<_>> = bounds.iter().map(|_| Vec::new()).collect();
    for tasks in inputs {
        let stride = stride(&tasks);
        let mut current = None;
        for (span, task) in spans(&tasks, stride).into_iter().zip(tasks) {
            let group = bounds.partition_point(|it| it.start <= span.start.midpoint(span.end)) - 1;
            if current.replace(group) != Some(group) {
                groups[group].push((Vec::new(), span.start, stride));
            }
            groups[group].last_mut().expect("the stream was begun").0.push(task);
        }
    }
    groups
}

/// The positions at which each of an input's `tasks` starts and ends.
fn spans(tasks: &[DecodeTask], stride: f64) -> Vec<Range<f64>> {
    let next = |end: &mut f64, task: &DecodeTask| {
        let start = *end;
        *end += task.chunk.bytes() as f64 * stride;
        Some(start..*end)
    };
    tasks.iter().scan(0.0, next).collect()
}

/// Keeps the streams of each group together. The slowest stream never pauses, so all of them finish.
pub(super) struct Throttle {
    state: Mutex<State>,
    moved: Condvar,
}

struct State {
    /// How far each stream is; infinite once it is done.
    positions: Vec<f64>,
    started: Vec<bool>,
    threads: usize,
    paused: usize,
}

impl Throttle {
    /// `work` lists every job in starting order, with `None` for a job that is not a stream.
    pub fn new<'a>(
        work: impl Iterator<Item = Option<&'a InputStream>>,
        threads: usize,
    ) -> Throttle {
        let start = |stream: Option<&InputStream>| {
            (stream.map_or(f64::INFINITY, |stream| stream.start), false)
        };
        let (positions, started) = work.map(start).unzip();
        let state = State { positions, started, threads, paused: 0 };
        Throttle { state: Mutex::new(state), moved: Condvar::new() }
    }

    /// Records that a thread could not be spawned, so that no stream waits for it.
    pub fn lose_thread(&self) {
        lock(&self.state).threads -= 1;
        self.moved.notify_all();
    }

    /// Starts `stream`, which is at `index` in the work.
    pub fn start<'a>(&'a self, index: usize, stream: &'a InputStream) -> ThrottleGuard<'a> {
        lock(&self.state).started[index] = true;
        ThrottleGuard { throttle: self, index, stream }
    }

    /// Stops throttling after a failure, when the streams that have not started never will.
    pub fn release_all(&self) {
        lock(&self.state).positions.fill(f64::INFINITY);
        self.moved.notify_all();
    }
}

/// A stream that a thread is running. The stream is done when this is dropped.
pub(super) struct ThrottleGuard<'a> {
    throttle: &'a Throttle,
    index: usize,
    stream: &'a InputStream,
}

impl ThrottleGuard<'_> {
    /// Pauses while the stream is too far ahead, and then moves it on by `bytes`.
    pub fn advance(&self, bytes: usize) {
        let mut state = lock(&self.throttle.state);
        while self.must_pause(&state) {
            state.paused += 1;
            if state.paused == state.threads {
                // The slowest stream is waiting for one that no thread is left to start.
                self.throttle.moved.notify_all();
            }
            state = self.throttle.moved.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.paused -= 1;
        }
        state.positions[self.index] += bytes as f64 * self.stream.stride;
        let anyone_paused = state.paused > 0;
        drop(state);
        if anyone_paused {
            self.throttle.moved.notify_all();
        }
    }

    fn must_pause(&self, state: &State) -> bool {
        // With more streams than threads, one thread has to run on and come back for the next stream.
        let others_can_start = state.paused + 1 < state.threads;
        let mut group = self.index - self.stream.before..=self.index + self.stream.after;
        group.any(|other| {
            state.positions[other] + LEAD_BYTES < state.positions[self.index]
                && (state.started[other] || others_can_start)
        })
    }
}

impl Drop for ThrottleGuard<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.throttle.release_all();
        }
        lock(&self.throttle.state).positions[self.index] = f64::INFINITY;
        self.throttle.moved.notify_all();
    }
}

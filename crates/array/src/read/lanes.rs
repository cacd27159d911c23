//! Decoding the inputs of a zip side by side, so that little of one waits for the others.
//!
//! The chunks of a zip are divided into heats: one chunk of the input that has the fewest, and those
//! chunks of the other inputs that lie about as far through theirs. In a heat each input has a lane,
//! which one thread runs. A lane that gets ahead of the slowest of its heat pauses.
//!
//! This decides only when a chunk is decoded. Where the guess is wrong, because the inputs are stored
//! in different orders, more tiles wait and the result is the same.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Condvar, Mutex, PoisonError},
};

use splashdown_base::parallel::lock;

use crate::source::DecodeTask;

/// How far a lane may get ahead.
const LEAD_BYTES: f64 = (2 << 20) as f64;
/// A heat of up to this size can wait in memory as a whole, and needs no lanes.
const SMALL_HEAT_BYTES: u64 = 8 << 20;

/// One input's share of a heat. Positions count the bytes of the zip's largest input.
pub(super) struct Lane {
    /// How many lanes of its heat come before it. They are neighbours in what [`arrange`] gives.
    before: usize,
    /// How many come after it.
    after: usize,
    start: f64,
    /// How far one of this input's bytes moves it.
    stride: f64,
}

impl Lane {
    /// How many lanes its heat has.
    pub fn heat_size(&self) -> usize {
        self.before + 1 + self.after
    }
}

type Tasks<'a> = Vec<DecodeTask<'a>>;

/// `tasks` in the order in which to start them: lanes, and between them tasks that need none.
pub(super) fn arrange(tasks: Tasks) -> Vec<(Tasks, Option<Lane>)> {
    let mut arranged: Vec<(Tasks, Option<Lane>)> = Vec::new();
    for heat in by_zip(tasks).into_iter().flat_map(heats) {
        let (count, size) = (heat.len(), heat.iter().map(|(tasks, ..)| bytes(tasks)).sum::<u64>());
        for (index, (tasks, start, stride)) in heat.into_iter().enumerate() {
            let lane = Lane { before: index, after: count - index - 1, start, stride };
            match arranged.last_mut() {
                _ if count > 1 && size > SMALL_HEAT_BYTES => arranged.push((tasks, Some(lane))),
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

/// The tasks of each zip, by input. A stretch of other tasks counts as a zip of one input.
fn by_zip(tasks: Tasks) -> Vec<Vec<Tasks>> {
    let (mut zips, mut places): (Vec<Vec<Tasks>>, _) = (Vec::new(), HashMap::new());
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

/// The heats of one zip. Each lane has its tasks, its start and its stride.
fn heats(mut inputs: Vec<Tasks>) -> Vec<Vec<(Tasks, f64, f64)>> {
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
    let mut heats: Vec<Vec<_>> = bounds.iter().map(|_| Vec::new()).collect();
    for tasks in inputs {
        let (stride, mut current) = (stride(&tasks), None);
        for (span, task) in spans(&tasks, stride).into_iter().zip(tasks) {
            let heat = bounds.partition_point(|it| it.start <= span.start.midpoint(span.end)) - 1;
            if current.replace(heat) != Some(heat) {
                heats[heat].push((Vec::new(), span.start, stride));
            }
            heats[heat].last_mut().expect("the lane was begun").0.push(task);
        }
    }
    heats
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

/// Keeps the lanes of each heat together. The slowest lane never pauses, so all of them finish.
pub(super) struct Pace {
    state: Mutex<State>,
    moved: Condvar,
}

struct State {
    /// How far each lane is; infinite once it is done.
    positions: Vec<f64>,
    started: Vec<bool>,
    threads: usize,
    paused: usize,
}

impl Pace {
    /// `work` has all that the threads will start, in order, whether it is a lane or not.
    pub fn new<'a>(work: impl Iterator<Item = Option<&'a Lane>>, threads: usize) -> Pace {
        let start = |lane: Option<&Lane>| (lane.map_or(f64::INFINITY, |lane| lane.start), false);
        let (positions, started) = work.map(start).unzip();
        let state = State { positions, started, threads, paused: 0 };
        Pace { state: Mutex::new(state), moved: Condvar::new() }
    }

    /// Says that there is one thread less than was planned.
    pub fn lose_thread(&self) {
        lock(&self.state).threads -= 1;
        self.moved.notify_all();
    }

    /// Starts `lane`, which is at `index` in the work.
    pub fn start<'a>(&'a self, index: usize, lane: &'a Lane) -> Runner<'a> {
        lock(&self.state).started[index] = true;
        Runner { pace: self, index, lane }
    }

    /// Lets all lanes go, since those that have not started never will.
    pub fn abandon(&self) {
        lock(&self.state).positions.fill(f64::INFINITY);
        self.moved.notify_all();
    }
}

/// A lane that a thread is running. The lane is done when this is dropped.
pub(super) struct Runner<'a> {
    pace: &'a Pace,
    index: usize,
    lane: &'a Lane,
}

impl Runner<'_> {
    /// Pauses while the lane is too far ahead, and then moves it on by `bytes`.
    pub fn advance(&self, bytes: usize) {
        let mut state = lock(&self.pace.state);
        while self.must_pause(&state) {
            state.paused += 1;
            if state.paused == state.threads {
                // The slowest lane is waiting for one that no thread is left to start.
                self.pace.moved.notify_all();
            }
            state = self.pace.moved.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.paused -= 1;
        }
        state.positions[self.index] += bytes as f64 * self.lane.stride;
        let anyone_paused = state.paused > 0;
        drop(state);
        if anyone_paused {
            self.pace.moved.notify_all();
        }
    }

    fn must_pause(&self, state: &State) -> bool {
        // With more lanes than threads, one thread has to run on and come back for the next lane.
        let others_can_start = state.paused + 1 < state.threads;
        let mut heat = self.index - self.lane.before..=self.index + self.lane.after;
        heat.any(|other| {
            state.positions[other] + LEAD_BYTES < state.positions[self.index]
                && (state.started[other] || others_can_start)
        })
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.pace.abandon();
        }
        lock(&self.pace.state).positions[self.index] = f64::INFINITY;
        self.pace.moved.notify_all();
    }
}

//! Which piece is fetched next, and the threads that fetch them.

use std::{
    collections::{BTreeSet, VecDeque},
    io::Read,
    ops::Range,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use splashdown_base::parallel::lock;
use splashdown_base::{Context, Error, Result, context};

use super::SMALLEST_PIECE;
use crate::location::Location;

/// How much is in flight at the start. A kill wastes those bytes, so the amount grows only as the
/// job proceeds.
const INITIAL_IN_FLIGHT_BYTES: u64 = 32 << 20;
const LARGEST_PIECE: u64 = 16 << 20;

/// The size of a piece once `done` bytes have been requested.
pub(super) fn piece_bytes(done: u64, budget: u64, connections: usize) -> u64 {
    let in_flight = (done / 8).max(INITIAL_IN_FLIGHT_BYTES).min(budget * 2 / 3);
    (in_flight / connections as u64).clamp(SMALLEST_PIECE, LARGEST_PIECE)
}

/// A range of a file that holds one large blob, or several small ones.
pub(super) struct Span {
    file: Location,
    /// What has not been requested yet.
    left: Range<u64>,
    /// A guess at the length, until the first response tells where the file ends.
    estimate: Option<u64>,
    /// What has been requested and not yet read, in order.
    pieces: VecDeque<Piece>,
    /// How many of its blobs are still to be read.
    users: usize,
    /// Several blobs are read in any order, so their span is one piece and stays until the last.
    is_shared: bool,
    /// Where it starts, until it is first opened.
    unopened: Option<u64>,
    /// Where the file ends, if an answer has told.
    size: Option<u64>,
}

struct Piece {
    range: Range<u64>,
    /// What it counts against the budget.
    cost: u64,
    /// `None` until the piece arrives. It is shorter than `range` if the file ends sooner.
    bytes: Option<Result<Arc<Vec<u8>>>>,
}

impl Span {
    pub fn new(file: Location, left: Range<u64>) -> Span {
        Span {
            file,
            unopened: Some(left.start),
            left,
            estimate: None,
            pieces: VecDeque::new(),
            users: 1,
            is_shared: false,
            size: None,
        }
    }

    pub fn of_unknown_size(file: Location, left: Range<u64>, estimate: u64) -> Span {
        Span { estimate: Some(estimate), ..Span::new(file, left) }
    }

    pub fn forecast(&self) -> u64 {
        self.estimate.unwrap_or(self.left.end - self.left.start)
    }

    /// Merges `other` into this span, if it lies within `gap` and the result has at most `most` bytes.
    pub fn join(&mut self, other: &Span, gap: u64, most: u64) -> bool {
        let (a, b) = (&self.left, &other.left);
        let both = a.start.min(b.start)..a.end.max(b.end);
        let joins = self.estimate.or(other.estimate).is_none()
            && both.end - both.start <= most
            && a.start.max(b.start).saturating_sub(a.end.min(b.end)) <= gap
            && self.file == other.file;
        if joins {
            self.left = both;
            self.users += 1;
            self.is_shared = true;
        }
        joins
    }

    fn can_request(&self) -> bool {
        !self.left.is_empty() && (self.estimate.is_none() || self.pieces.is_empty())
    }
}

/// What a reader finds at a position.
pub(super) enum Found {
    /// The piece that starts at this offset. If it does not reach the position, the file has ended.
    Piece(u64, Arc<Vec<u8>>),
    /// It is not fetched ahead, and has to be requested by the reader.
    Nothing,
}

pub(super) struct Queue {
    state: Mutex<State>,
    /// Wakes the readers.
    piece_arrived: Condvar,
    /// Wakes the threads that fetch.
    work_available: Condvar,
    pub ended: Arc<AtomicBool>,
    job: Context,
    budget: u64,
    connections: usize,
}

#[derive(Default)]
struct State {
    spans: Vec<Span>,
    /// The spans that are being read.
    being_read: BTreeSet<usize>,
    /// The spans before this one have nothing left to request.
    first: usize,
    /// The cost of all pieces.
    buffered: u64,
    requested: u64,
    threads: usize,
    idle: usize,
}

impl Queue {
    pub fn start(spans: Vec<Span>, budget: u64, connections: usize) -> Arc<Queue> {
        let ended = Arc::default();
        let queue = Arc::new(Queue {
            state: Mutex::new(State { spans, ..State::default() }),
            piece_arrived: Condvar::new(),
            work_available: Condvar::new(),
            job: Context::current().also_cancelled_by(&ended),
            ended,
            budget,
            connections,
        });
        queue.wake_or_spawn_worker(&mut lock(&queue.state));
        queue
    }

    pub fn wake_all(&self) {
        // Taking the lock makes sure that no thread is between its last look and its wait.
        let _state = lock(&self.state);
        self.work_available.notify_all();
    }

    pub fn enter(self: &Arc<Self>, span: usize) {
        let mut state = lock(&self.state);
        state.being_read.insert(span);
        self.wake_or_spawn_worker(&mut state);
    }

    /// Says that one blob of `span` has been read.
    pub fn leave(self: &Arc<Self>, number: usize) {
        let mut state = lock(&self.state);
        state.spans[number].users -= 1;
        if state.spans[number].users == 0 {
            state.being_read.remove(&number);
            self.skip_to(&mut state, number, u64::MAX);
        }
    }

    /// Whether this is the first opening of a span, and not at its start.
    pub fn is_first_read_past_start(&self, number: usize, position: u64) -> bool {
        let span = &mut lock(&self.state).spans[number];
        span.unopened.take().is_some_and(|start| start < position) && !span.is_shared
    }

    /// Waits for the piece that holds `wanted.start`. A sequential read frees the earlier pieces.
    pub fn find(
        self: &Arc<Self>,
        number: usize,
        wanted: &Range<u64>,
        is_sequential: bool,
    ) -> Result<Found> {
        let mut state = lock(&self.state);
        if is_sequential && !state.spans[number].is_shared {
            self.skip_to(&mut state, number, wanted.start);
        }
        loop {
            let Span { pieces, left, size, .. } = &state.spans[number];
            match pieces.iter().find(|piece| piece.range.contains(&wanted.start)) {
                Some(Piece { range, bytes: Some(bytes), .. }) => {
                    return Ok(Found::Piece(range.start, bytes.clone()?));
                }
                Some(_) => {}
                None if size.is_some_and(|size| wanted.start >= size) => {
                    return Ok(Found::Piece(wanted.start, Arc::default()));
                }
                None if is_sequential && left.contains(&wanted.start) && state.threads > 0 => {}
                None => return Ok(Found::Nothing),
            }
            context::check()?;
            let woken = self.piece_arrived.wait_timeout(state, context::POLL);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Drops the pieces of a span that end by `position`, and asks for nothing before it.
    fn skip_to(self: &Arc<Self>, state: &mut State, number: usize, position: u64) {
        let span = &mut state.spans[number];
        while let Some(piece) = span.pieces.pop_front_if(|piece| piece.range.end <= position) {
            state.buffered -= piece.cost;
        }
        span.left.start = position.clamp(span.left.start, span.left.end);
        self.wake_or_spawn_worker(state);
    }

    /// The span whose piece comes next. Of those that are being read, it is the one with the fewest
    /// pieces. Each of them may have one piece beyond the budget, so no reader waits for another.
    fn next(&self, state: &mut State) -> Option<usize> {
        let spans = &state.spans;
        while spans.get(state.first).is_some_and(|span| span.left.is_empty()) {
            state.first += 1;
        }
        let in_flight =
            self.connections as u64 * piece_bytes(state.requested, self.budget, self.connections);
        let has_room = state.buffered < (in_flight * 3 / 2).min(self.budget);
        let being_read =
            state.being_read.iter().copied().filter(|&number| spans[number].can_request());
        match being_read.min_by_key(|&number| spans[number].pieces.len()) {
            Some(number) if has_room || spans[number].pieces.is_empty() => Some(number),
            _ if has_room => (state.first..spans.len()).find(|&it| spans[it].can_request()),
            _ => None,
        }
    }

    /// Has one more thread fetch, if a piece is waiting. That thread calls this in turn.
    fn wake_or_spawn_worker(self: &Arc<Self>, state: &mut State) {
        if self.next(state).is_none() {
            return;
        }
        if state.idle > 0 {
            self.work_available.notify_one();
        } else if state.threads < self.connections {
            let queue = self.clone();
            let thread = std::thread::Builder::new().name("splashdown-fetch".into());
            // If the system refuses every thread, the readers fetch for themselves.
            let started = thread.stack_size(1 << 20).spawn(move || queue.job.run(|| queue.work()));
            state.threads += usize::from(started.is_ok());
        }
    }

    fn work(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        while !self.ended.load(Relaxed) {
            state = match self.next(&mut state) {
                Some(number) => self.fetch(state, number),
                None => {
                    state.idle += 1;
                    state = self.work_available.wait(state).unwrap_or_else(PoisonError::into_inner);
                    state.idle -= 1;
                    state
                }
            };
        }
    }

    fn fetch<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
        number: usize,
    ) -> MutexGuard<'a, State> {
        let most = piece_bytes(state.requested, self.budget, self.connections);
        let span = &mut state.spans[number];
        let left = span.left.end - span.left.start;
        // A short remainder is not worth a request of its own.
        let length = if span.is_shared || left <= most + most / 8 { left } else { most };
        let range = span.left.start..span.left.start + length;
        let file = span.file.clone();
        let cost = span.forecast().min(length);
        let is_unsized = span.estimate.is_some();
        span.left.start = range.end;
        span.pieces.push_back(Piece { range: range.clone(), cost, bytes: None });
        state.buffered += cost;
        state.requested += cost;
        self.wake_or_spawn_worker(&mut state);
        drop(state);

        let bytes = read(&file, range.clone(), cost);
        let got = bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        // The answer has told the size, so this makes no request.
        let size = (is_unsized && got == length).then(|| file.size().ok()).flatten();

        let mut state = lock(&self.state);
        let State { spans, buffered, .. } = &mut *state;
        let span = &mut spans[number];
        span.estimate = None;
        span.size = span.size.or(size);
        if let Some(end) = size.or((got < length || is_unsized).then_some(range.end)) {
            span.left.end = end.clamp(span.left.start, span.left.end);
        }
        if let Some(piece) = span.pieces.iter_mut().find(|piece| piece.range == range) {
            *buffered = *buffered - piece.cost + got.max(piece.cost);
            piece.cost = got.max(piece.cost);
            piece.bytes = Some(bytes.map(Arc::new));
        }
        self.piece_arrived.notify_all();
        state
    }
}

fn read(file: &Location, range: Range<u64>, expected: u64) -> Result<Vec<u8>> {
    let mut stream = file.stream(range)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(expected as usize).map_err(|_| Error::out_of_memory())?;
    stream.read_to_end(&mut bytes).map_err(|error| Error::from(error).in_file(file))?;
    Ok(bytes)
}

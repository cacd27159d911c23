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

/// What is in flight at the start. It is what a kill can waste, so it grows only with the job.
const FIRST_FLIGHT_BYTES: u64 = 32 << 20;
const LARGEST_PIECE: u64 = 16 << 20;

/// The size of a piece once `done` bytes have been asked for.
pub(super) fn piece_bytes(done: u64, budget: u64, connections: usize) -> u64 {
    let in_flight = (done / 8).max(FIRST_FLIGHT_BYTES).min(budget * 2 / 3);
    (in_flight / connections as u64).clamp(SMALLEST_PIECE, LARGEST_PIECE)
}

/// A range of a file that holds one large blob, or several small ones.
pub(super) struct Stretch {
    file: Location,
    /// What has not been asked for yet.
    left: Range<u64>,
    /// Set until the first answer has told where the file ends. It is a guess at the length.
    estimate: Option<u64>,
    /// What has been asked for and not yet read, in order.
    pieces: VecDeque<Piece>,
    /// How many of its blobs are still to be read.
    users: usize,
    /// Several blobs are read in any order, so their stretch is one piece and stays until the last.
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
    /// They are fewer than the range if the file ends in it.
    bytes: Option<Result<Arc<Vec<u8>>>>,
}

impl Stretch {
    pub fn new(file: Location, left: Range<u64>) -> Stretch {
        let (pieces, unopened) = (VecDeque::new(), Some(left.start));
        Stretch {
            file,
            left,
            estimate: None,
            pieces,
            users: 1,
            is_shared: false,
            unopened,
            size: None,
        }
    }

    pub fn of_unknown_size(file: Location, left: Range<u64>, estimate: u64) -> Stretch {
        Stretch { estimate: Some(estimate), ..Stretch::new(file, left) }
    }

    pub fn forecast(&self) -> u64 {
        self.estimate.unwrap_or(self.left.end - self.left.start)
    }

    /// Takes `other` in, if it lies within `gap` and both then span at most `most` bytes.
    pub fn join(&mut self, other: &Stretch, gap: u64, most: u64) -> bool {
        let (a, b) = (&self.left, &other.left);
        let both = a.start.min(b.start)..a.end.max(b.end);
        let joins = self.estimate.or(other.estimate).is_none()
            && both.end - both.start <= most
            && a.start.max(b.start).saturating_sub(a.end.min(b.end)) <= gap
            && self.file == other.file;
        if joins {
            (self.left, self.users, self.is_shared) = (both, self.users + 1, true);
        }
        joins
    }

    fn can_ask(&self) -> bool {
        !self.left.is_empty() && (self.estimate.is_none() || self.pieces.is_empty())
    }
}

/// What a reader finds at a position.
pub(super) enum Found {
    /// The piece that starts at this offset. If it does not reach the position, the file has ended.
    Piece(u64, Arc<Vec<u8>>),
    /// It is not fetched ahead, and has to be asked for.
    Nothing,
}

pub(super) struct Queue {
    state: Mutex<State>,
    /// Wakes the readers.
    arrived: Condvar,
    /// Wakes the threads that fetch.
    room: Condvar,
    pub ended: Arc<AtomicBool>,
    job: Context,
    budget: u64,
    connections: usize,
}

struct State {
    stretches: Vec<Stretch>,
    /// The stretches that are being read.
    entered: BTreeSet<usize>,
    /// The stretches before this one have nothing left to ask for.
    first: usize,
    /// The cost of all pieces.
    held: u64,
    asked: u64,
    threads: usize,
    idle: usize,
}

impl Queue {
    pub fn start(stretches: Vec<Stretch>, budget: u64, connections: usize) -> Arc<Queue> {
        let entered = BTreeSet::new();
        let state = State { stretches, entered, first: 0, held: 0, asked: 0, threads: 0, idle: 0 };
        let (ended, arrived, room) = Default::default();
        let (job, state) = (Context::current().also_cancelled_by(&ended), Mutex::new(state));
        let queue = Arc::new(Queue { state, arrived, room, ended, job, budget, connections });
        queue.hire(&mut lock(&queue.state));
        queue
    }

    pub fn wake_all(&self) {
        // Taking the lock makes sure that no thread is between its last look and its wait.
        let _state = lock(&self.state);
        self.room.notify_all();
    }

    pub fn enter(self: &Arc<Self>, stretch: usize) {
        let mut state = lock(&self.state);
        state.entered.insert(stretch);
        self.hire(&mut state);
    }

    /// Says that one blob of `stretch` has been read.
    pub fn leave(self: &Arc<Self>, number: usize) {
        let mut state = lock(&self.state);
        state.stretches[number].users -= 1;
        if state.stretches[number].users == 0 {
            state.entered.remove(&number);
            self.skip_to(&mut state, number, u64::MAX);
        }
    }

    /// Whether this is the first opening of a stretch, and not at its start.
    pub fn is_first_jump(&self, number: usize, position: u64) -> bool {
        let stretch = &mut lock(&self.state).stretches[number];
        stretch.unopened.take().is_some_and(|start| start < position) && !stretch.is_shared
    }

    /// Waits for the piece that holds `wanted.start`. With `moves_on`, all before it is given up.
    pub fn find(
        self: &Arc<Self>,
        number: usize,
        wanted: &Range<u64>,
        moves_on: bool,
    ) -> Result<Found> {
        let mut state = lock(&self.state);
        if moves_on && !state.stretches[number].is_shared {
            self.skip_to(&mut state, number, wanted.start);
        }
        loop {
            let Stretch { pieces, left, size, .. } = &state.stretches[number];
            match pieces.iter().find(|piece| piece.range.contains(&wanted.start)) {
                Some(Piece { range, bytes: Some(bytes), .. }) => {
                    return Ok(Found::Piece(range.start, bytes.clone()?));
                }
                Some(_) => {}
                None if size.is_some_and(|size| wanted.start >= size) => {
                    return Ok(Found::Piece(wanted.start, Arc::default()));
                }
                None if moves_on && left.contains(&wanted.start) && state.threads > 0 => {}
                None => return Ok(Found::Nothing),
            }
            context::check()?;
            let woken = self.arrived.wait_timeout(state, context::POLL);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Drops the pieces of a stretch that end by `position`, and asks for nothing before it.
    fn skip_to(self: &Arc<Self>, state: &mut State, number: usize, position: u64) {
        let stretch = &mut state.stretches[number];
        while let Some(piece) = stretch.pieces.pop_front_if(|piece| piece.range.end <= position) {
            state.held -= piece.cost;
        }
        stretch.left.start = position.clamp(stretch.left.start, stretch.left.end);
        self.hire(state);
    }

    /// The stretch whose piece comes next. Of those that are being read, it is the one that has the
    /// fewest, and each may have one whatever the budget: so no reader ever waits for another.
    fn next(&self, state: &mut State) -> Option<usize> {
        let stretches = &state.stretches;
        while stretches.get(state.first).is_some_and(|stretch| stretch.left.is_empty()) {
            state.first += 1;
        }
        let flight =
            self.connections as u64 * piece_bytes(state.asked, self.budget, self.connections);
        let has_room = state.held < (flight * 3 / 2).min(self.budget);
        let entered = state.entered.iter().copied().filter(|&number| stretches[number].can_ask());
        match entered.min_by_key(|&number| stretches[number].pieces.len()) {
            Some(number) if has_room || stretches[number].pieces.is_empty() => Some(number),
            _ if has_room => (state.first..stretches.len()).find(|&it| stretches[it].can_ask()),
            _ => None,
        }
    }

    /// Sets a thread to work, if there is a piece to fetch. That thread then does the same.
    fn hire(self: &Arc<Self>, state: &mut State) {
        if self.next(state).is_none() {
        } else if state.idle > 0 {
            self.room.notify_one();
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
                    state = self.room.wait(state).unwrap_or_else(PoisonError::into_inner);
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
        let most = piece_bytes(state.asked, self.budget, self.connections);
        let stretch = &mut state.stretches[number];
        let left = stretch.left.end - stretch.left.start;
        // A short remainder is not worth a request of its own.
        let length = if stretch.is_shared || left <= most + most / 8 { left } else { most };
        let range = stretch.left.start..stretch.left.start + length;
        let (file, cost) = (stretch.file.clone(), stretch.forecast().min(length));
        let is_unsized = stretch.estimate.is_some();
        stretch.left.start = range.end;
        stretch.pieces.push_back(Piece { range: range.clone(), cost, bytes: None });
        (state.held, state.asked) = (state.held + cost, state.asked + cost);
        self.hire(&mut state);
        drop(state);

        let bytes = read(&file, range.clone(), cost);
        let got = bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        // The answer has told the size, so this makes no request.
        let size = (is_unsized && got == length).then(|| file.size().ok()).flatten();

        let mut state = lock(&self.state);
        let State { stretches, held, .. } = &mut *state;
        let stretch = &mut stretches[number];
        (stretch.estimate, stretch.size) = (None, stretch.size.or(size));
        if let Some(end) = size.or((got < length || is_unsized).then_some(range.end)) {
            stretch.left.end = end.clamp(stretch.left.start, stretch.left.end);
        }
        if let Some(piece) = stretch.pieces.iter_mut().find(|piece| piece.range == range) {
            *held = *held - piece.cost + got.max(piece.cost);
            (piece.cost, piece.bytes) = (got.max(piece.cost), Some(bytes.map(Arc::new)));
        }
        self.arrived.notify_all();
        state
    }
}

fn read(file: &Location, range: Range<u64>, expected: u64) -> Result<Vec<u8>> {
    let (mut stream, mut bytes) = (file.stream(range)?, Vec::new());
    bytes.try_reserve_exact(expected as usize).map_err(|_| Error::out_of_memory())?;
    stream.read_to_end(&mut bytes).map_err(|error| Error::from(error).in_file(file))?;
    Ok(bytes)
}

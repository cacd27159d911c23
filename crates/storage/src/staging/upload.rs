//! An object in a bucket that is being written. Each part is sent, by a thread of its own, as soon
//! as it is full.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Condvar, Mutex, OnceLock, PoisonError},
    thread::JoinHandle,
};

use splashdown_base::parallel::lock;
use splashdown_base::{Context, Error, Result, context};

use super::claim::Gate;
use super::file::Notes;
use super::journal::{Event, PastFile};
use crate::location::Location;

/// S3 and Google take 10,000 parts of 5 MiB or more.
const MIN_PART_BYTES: u64 = 5 << 20;
const MAX_PARTS: u64 = 9_000;
/// A part that no object uses, even one that turns out larger than was said.
pub(super) const PROBED_PART: usize = 9_999;
/// So many parts may be in flight however large they are.
const FEW_PARTS: usize = 2;

/// The parts of one output that are on their way.
#[derive(Default)]
pub(super) struct Flight {
    /// Their number and their bytes.
    load: Mutex<(usize, usize)>,
    landed: Condvar,
}

/// One part's share of the [`Flight`], until it is dropped.
struct Seat(Arc<Flight>, usize);

impl Flight {
    fn board(self: &Arc<Self>, bytes: usize) -> Seat {
        let (connections, most) = (
            splashdown_base::context::connections(),
            splashdown_base::context::memory().data_bytes() / 3 * 2,
        );
        let is_full = |(parts, all): &mut (usize, usize)| {
            *parts >= connections || (*parts >= FEW_PARTS && *all + bytes > most as usize)
        };
        let load = self.landed.wait_while(lock(&self.load), is_full);
        let mut load = load.unwrap_or_else(PoisonError::into_inner);
        *load = (load.0 + 1, load.1 + bytes);
        Seat(self.clone(), bytes)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut load = lock(&self.0.load);
        *load = (load.0 - 1, load.1 - self.1);
        self.0.landed.notify_all();
    }
}

pub(super) struct Object {
    upload: Arc<Upload>,
    /// Set if the object could take the place of another writer's.
    gate: Option<Gate>,
    flight: Arc<Flight>,
    open: Mutex<HashMap<usize, Arc<Mutex<Part>>>>,
    senders: Mutex<Vec<JoinHandle<()>>>,
    /// Whether the object has appeared, perhaps in an earlier run.
    is_whole: bool,
}

struct Upload {
    location: Location,
    part_bytes: usize,
    /// The upload begins only when a part is full, since a small object needs just one request.
    id: OnceLock<Result<String>>,
    /// The size and the receipt of each part that has arrived.
    parts: Mutex<BTreeMap<usize, (u64, String)>>,
    failure: OnceLock<Error>,
    notes: Notes,
}

#[derive(Default)]
struct Part {
    bytes: Vec<u8>,
    filled: usize,
}

impl Object {
    /// Starts an object of about `bytes`, or goes on with what is `kept` of it.
    pub fn new(
        location: Location,
        bytes: u64,
        gate: Option<Gate>,
        flight: Arc<Flight>,
        notes: Notes,
        kept: Option<&PastFile>,
    ) -> Object {
        let (id, parts, part_bytes) = match kept.and_then(|kept| kept.upload.clone()) {
            Some(past) => (OnceLock::from(Ok(past.id)), past.parts, past.part_bytes),
            None => {
                (OnceLock::new(), BTreeMap::new(), bytes.div_ceil(MAX_PARTS).max(MIN_PART_BYTES))
            }
        };
        let (parts, part_bytes) = (Mutex::new(parts), part_bytes as usize);
        let upload =
            Arc::new(Upload { location, part_bytes, id, parts, failure: OnceLock::new(), notes });
        let is_whole = kept.is_some_and(|kept| kept.whole.is_some());
        Object { upload, gate, flight, open: Mutex::default(), senders: Mutex::default(), is_whole }
    }

    /// Bytes for a part that an earlier run has sent are passed over.
    pub fn write_at(&self, mut offset: usize, mut bytes: &[u8]) -> Result<()> {
        let part_bytes = self.upload.part_bytes;
        while !bytes.is_empty() && !self.is_whole {
            let (index, start) = (offset / part_bytes, offset % part_bytes);
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(part_bytes - start));
            offset += piece.len();
            if lock(&self.upload.parts).contains_key(&index) {
                continue;
            }
            let part = lock(&self.open).entry(index).or_default().clone();
            let mut part = lock(&part);
            let (length, end) = (part.bytes.len(), start + piece.len());
            part.bytes
                .try_reserve_exact(part_bytes - length)
                .map_err(|_| Error::out_of_memory())?;
            part.bytes.resize(length.max(end), 0);
            part.bytes[start..end].copy_from_slice(piece);
            part.filled += piece.len();
            if part.filled == part_bytes {
                lock(&self.open).remove(&index);
                self.send(index, std::mem::take(&mut part.bytes))?;
            }
        }
        Ok(())
    }

    /// Starts to send a part, once there is room for it. Fails if an earlier one has failed.
    fn send(&self, index: usize, bytes: Vec<u8>) -> Result<()> {
        let (seat, upload, job) =
            (self.flight.board(bytes.len()), self.upload.clone(), Context::current());
        self.upload.check()?;
        let sender =
            std::thread::Builder::new().name("splashdown-send".into()).spawn(move || {
                if let Err(error) = job.run(|| upload.put_part(index, bytes)) {
                    upload.failure.get_or_init(|| error);
                }
                drop(seat);
            })?;
        let mut senders = lock(&self.senders);
        senders.retain(|sender| !sender.is_finished());
        senders.push(sender);
        Ok(())
    }

    fn await_senders(&self) {
        let senders = std::mem::take(&mut *lock(&self.senders));
        // One that has panicked leaves its part without a receipt, which is noticed at the end.
        senders.into_iter().for_each(|sender| drop(sender.join()));
    }

    pub fn finish(mut self) -> Result<()> {
        if self.is_whole {
            return Ok(());
        }
        let mut open = std::mem::take(&mut *lock(&self.open)).into_iter();
        let last = open.next().map(|(index, part)| (index, std::mem::take(&mut *lock(&part))));
        let has_gap = last.as_ref().is_some_and(|(_, part)| part.filled != part.bytes.len());
        assert!(!has_gap && open.next().is_none(), "every byte of a file is written");
        let Upload { location, notes, .. } = &*self.upload;
        let about_to_appear = |size| {
            self.gate.iter().try_for_each(Gate::pass)?;
            notes.note(|file| Event::Whole(file, size));
            Ok::<_, Error>(())
        };
        match last {
            Some((index, part)) if index > 0 => self.send(index, part.bytes)?,
            last if last.is_some()
                || (self.upload.id.get().is_none() && lock(&self.senders).is_empty()) =>
            {
                let bytes = last.map(|(_, part)| part.bytes).unwrap_or_default();
                about_to_appear(bytes.len() as u64)?;
                return location.put(bytes);
            }
            _ => {}
        }
        self.await_senders();
        self.upload.check()?;
        let parts = std::mem::take(&mut *lock(&self.upload.parts));
        if parts.is_empty() || !parts.keys().copied().eq(0..parts.len()) {
            return Err(Error::invalid("a part of the upload was never sent").in_file(location));
        }
        let (sizes, receipts): (Vec<u64>, _) = parts.into_values().unzip();
        about_to_appear(sizes.iter().sum())?;
        let id = self.upload.id()?;
        location.write(|bucket| bucket.complete_upload(&location.path, id, receipts))?;
        self.is_whole = true;
        Ok(())
    }
}

impl Upload {
    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn id(&self) -> Result<&str> {
        let begin = || {
            // An upload whose answer was not waited for could never be ended.
            let begin = || self.location.write(|bucket| bucket.begin_upload(&self.location.path));
            let id = context::check().and_then(|()| context::with_grace(begin))?;
            let part_bytes = self.part_bytes as u64;
            self.notes.note(|file| Event::Upload { file, id: id.clone(), part_bytes });
            Ok(id)
        };
        self.id.get_or_init(begin).as_deref().map_err(Error::clone)
    }

    fn put_part(&self, index: usize, bytes: Vec<u8>) -> Result<()> {
        let (id, size) = (self.id()?, bytes.len() as u64);
        let receipt =
            self.location.write(|it| it.put_part(&self.location.path, id, index, bytes))?;
        self.notes.note(|file| Event::Part { file, index, bytes: size, receipt: receipt.clone() });
        lock(&self.parts).insert(index, (size, receipt));
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.await_senders();
        let Upload { location, id, notes, .. } = &*self.upload;
        // With a journal, the stage decides whether the parts stay.
        if let Some(Ok(id)) = id.get().filter(|_| !self.is_whole && !notes.are_taken()) {
            let abort = || location.write(|bucket| bucket.abort_upload(&location.path, id));
            let _best_effort = context::cleaning_up(abort);
        }
    }
}

//! An object in a bucket that is being written. Each part is sent, by a thread of its own, as soon
//! as it is full.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Condvar, Mutex, OnceLock, PoisonError},
    thread::JoinHandle,
};

use splashdown_base::parallel::lock;
use splashdown_base::{Context, Error, ErrorKind, Result, context, optional};

use super::claim::{ClaimCheck, current_version};
use super::file::FileJournal;
use super::journal::{Event, FileState};
use crate::location::Location;

/// S3 and Google take 10,000 parts, and an object may turn out larger than was said.
const MAX_PARTS: u64 = 9_000;
/// No object uses this part, so sending it only tests whether an upload is still open.
pub(super) const PROBED_PART: usize = 9_999;
/// So many parts may be in flight however large they are.
const FEW_PARTS: usize = 2;

/// Limits the parts of one output that are being sent at once, in number and in bytes.
#[derive(Default)]
pub(super) struct UploadLimiter {
    load: Mutex<Load>,
    released: Condvar,
}

#[derive(Default)]
struct Load {
    parts: usize,
    bytes: usize,
}

/// The right to send one part, until it is dropped.
struct Permit {
    limiter: Arc<UploadLimiter>,
    bytes: usize,
}

impl UploadLimiter {
    fn acquire(self: &Arc<Self>, bytes: usize) -> Permit {
        let connections = context::connections();
        let most_bytes = (context::memory().data_bytes() / 3 * 2) as usize;
        let is_full = |load: &mut Load| {
            load.parts >= connections
                || (load.parts >= FEW_PARTS && load.bytes + bytes > most_bytes)
        };
        let load = self.released.wait_while(lock(&self.load), is_full);
        let mut load = load.unwrap_or_else(PoisonError::into_inner);
        load.parts += 1;
        load.bytes += bytes;
        Permit { limiter: self.clone(), bytes }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut load = lock(&self.limiter.load);
        load.parts -= 1;
        load.bytes -= self.bytes;
        self.limiter.released.notify_all();
    }
}

pub(super) struct Object {
    upload: Arc<Upload>,
    /// Set if the object could take the place of another writer's.
    claim_check: Option<ClaimCheck>,
    limiter: Arc<UploadLimiter>,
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
    /// The size and the ETag of each part that has arrived.
    parts: Mutex<BTreeMap<usize, (u64, String)>>,
    failure: OnceLock<Error>,
    journal: FileJournal,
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
        claim_check: Option<ClaimCheck>,
        limiter: Arc<UploadLimiter>,
        journal: FileJournal,
        kept: Option<&FileState>,
    ) -> Object {
        let min_part_bytes = location.backend.writable().map_or(1, |it| it.min_part_bytes());
        let past = kept.and_then(|kept| kept.upload.as_ref());
        let part_bytes = bytes.div_ceil(MAX_PARTS).max(min_part_bytes);
        let upload = Upload {
            location,
            part_bytes: past.map_or(part_bytes, |past| past.part_bytes) as usize,
            id: past.map_or_else(OnceLock::new, |past| Ok(past.id.clone()).into()),
            parts: past.map(|past| past.parts.clone()).unwrap_or_default().into(),
            failure: OnceLock::new(),
            journal,
        };
        Object {
            upload: upload.into(),
            claim_check,
            limiter,
            open: Mutex::default(),
            senders: Mutex::default(),
            is_whole: kept.is_some_and(|kept| kept.whole.is_some()),
        }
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
            let length = part.bytes.len();
            let end = start + piece.len();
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
        let permit = self.limiter.acquire(bytes.len());
        let upload = self.upload.clone();
        let job = Context::current();
        self.upload.check()?;
        let sender =
            std::thread::Builder::new().name("splashdown-send".into()).spawn(move || {
                if let Err(error) = job.run(|| upload.put_part(index, bytes)) {
                    upload.failure.get_or_init(|| error);
                }
                drop(permit);
            })?;
        let mut senders = lock(&self.senders);
        senders.retain(|sender| !sender.is_finished());
        senders.push(sender);
        Ok(())
    }

    fn await_senders(&self) {
        let senders = std::mem::take(&mut *lock(&self.senders));
        // One that has panicked leaves its part without an ETag, which is noticed at the end.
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
        let Upload { location, journal, .. } = &*self.upload;
        let about_to_appear = |size| {
            self.claim_check.iter().try_for_each(ClaimCheck::run)?;
            journal.note(|file| Event::Whole(file, size));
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
        about_to_appear(parts.values().map(|(size, _)| size).sum())?;
        let replaces = self.claim_check.as_ref().and_then(|check| check.claim.replaces());
        complete(location, self.upload.id()?, parts, replaces)?;
        self.is_whole = true;
        Ok(())
    }
}

/// Makes `object` of the `parts` of the upload `id`. `replaces` is its old version, if it has one.
pub(super) fn complete(
    object: &Location,
    id: &str,
    parts: BTreeMap<usize, (u64, String)>,
    replaces: Option<&str>,
) -> Result<()> {
    let (sizes, etags): (Vec<u64>, _) = parts.into_values().unzip();
    if optional(object.write(|bucket| bucket.complete_upload(&object.path, id, etags)))?.is_some() {
        return Ok(());
    }
    // If the first response was lost, the retry no longer finds the upload that it has completed.
    let has_size = optional(object.reopened().size())? == Some(sizes.iter().sum());
    if has_size && current_version(object)?.as_deref() != replaces {
        return Ok(());
    }
    Err(upload_ended(object))
}

/// A lifecycle rule can end an upload. The job's other files are still good for a second run.
fn upload_ended(object: &Location) -> Error {
    Error::new(ErrorKind::Io, "the bucket has ended the upload before it was whole").in_file(object)
}

impl Upload {
    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn id(&self) -> Result<&str> {
        let begin = || {
            // Only the response has the ID, without which a cancelled upload could not be aborted.
            let begin = || self.location.write(|bucket| bucket.begin_upload(&self.location.path));
            let id = context::check().and_then(|()| context::with_grace(begin))?;
            let part_bytes = self.part_bytes as u64;
            self.journal.note(|file| Event::Upload { file, id: id.clone(), part_bytes });
            Ok(id)
        };
        self.id.get_or_init(begin).as_deref().map_err(Error::clone)
    }

    fn put_part(&self, index: usize, bytes: Vec<u8>) -> Result<()> {
        let id = self.id()?;
        let size = bytes.len() as u64;
        let sent = self.location.write(|it| it.put_part(&self.location.path, id, index, bytes));
        let etag = optional(sent)?.ok_or_else(|| upload_ended(&self.location))?;
        self.journal.note(|file| Event::Part { file, index, bytes: size, etag: etag.clone() });
        lock(&self.parts).insert(index, (size, etag));
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.await_senders();
        let Upload { location, id, journal, .. } = &*self.upload;
        // With a journal, the stage decides whether the parts stay.
        if let Some(Ok(id)) = id.get().filter(|_| !self.is_whole && !journal.exists()) {
            let abort = || location.write(|bucket| bucket.abort_upload(&location.path, id));
            // The job's own error matters more than a failure to abort.
            let _ = context::cleaning_up(abort);
        }
    }
}

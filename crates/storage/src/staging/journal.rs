//! A job's record of what it has written, from which the same job carries on after a kill.
//!
//! The journal is a local file with a line for each event: a checksum, and JSON. Each checksum
//! covers the lines before it too, so a journal that is damaged reads as one that ends there, as
//! after a kill. It is never synced. What it names is checked against the output and the sources
//! before it is kept. It serves only the release that wrote it, which is a part of the plan in its
//! first line.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io::{BufRead, BufReader, Seek, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use splashdown_base::parallel::{self, lock};
use splashdown_base::{Audience, Error, ErrorKind, Result, optional};

use super::claim::Claim;
use super::{Files, Roles};
use crate::backend::snapshot::changed;
use crate::location::Location;

const CHECKSUM_DIGITS: usize = 8;
/// With a local source, a failed job that has uploaded less than this cleans up and starts anew.
const WORTH_KEEPING_BYTES: u64 = 32 << 20;

/// What makes a job resumable.
#[derive(Clone)]
pub struct Resume {
    /// Names the source's version, the settings and the release. Only an equal plan carries on.
    pub plan: String,
    /// One location from the opening of each source. The journal notes the version of every file
    /// that is read through them, since a store with a file for each chunk has no single version.
    pub sources: Vec<Location>,
    /// False once the job has a warning to give at its end, as when a cast has overflowed. Later
    /// pieces are not noted, so that a second run gives the warning too.
    pub has_no_warnings: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Resume {
    pub(super) fn has_remote_source(&self) -> bool {
        self.sources.iter().any(Location::is_remote)
    }
}

/// Bytes of a file that were written in one go.
#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    /// Where they lie.
    pub range: Range<u64>,
    /// Their CRC-32.
    pub crc: u32,
    /// What they are, in a file whose layout is not known beforehand.
    pub key: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    Planned(String),
    /// The pieces that follow may come from this file, which has no version if it is absent.
    Read {
        source: usize,
        path: String,
        version: Option<String>,
    },
    /// The job is about to put its marker and its claim into a bucket.
    Claiming {
        token: String,
        marker: Files,
    },
    Claimed {
        claim: Claim,
        tag: Option<String>,
        old: Roles,
    },
    /// The job is about to change the metadata in a bucket.
    Committing,
    /// The file starts anew.
    Begun(String),
    Piece(String, Piece),
    /// A value that is too small for a file, and waits in memory.
    Inline(String, Vec<u8>),
    Upload {
        file: String,
        id: String,
        part_bytes: u64,
    },
    Part {
        file: String,
        index: usize,
        bytes: u64,
        etag: String,
    },
    /// The request that makes the object appear, with this size, is about to be sent.
    Whole(String, u64),
}

/// What a journal says, and after it has been checked, what is kept.
#[derive(Default)]
pub(super) struct JournalState {
    pub plan: String,
    /// The checksum of the last sound line, which the next one has to cover.
    checksum: u32,
    read: HashSet<(usize, String, Option<String>)>,
    pub claiming: Option<(String, Files)>,
    pub claimed: Option<(Claim, Option<String>, Roles)>,
    pub is_committing: bool,
    pub files: HashMap<String, FileState>,
    pub inline: HashMap<String, Vec<u8>>,
}

#[derive(Default)]
pub(super) struct FileState {
    pub pieces: Vec<Piece>,
    pub upload: Option<UploadState>,
    /// The object's size, once the request that makes it appear may have been sent.
    pub whole: Option<u64>,
}

#[derive(Clone)]
pub(super) struct UploadState {
    pub id: String,
    pub part_bytes: u64,
    /// The size and the ETag of each part that has arrived.
    pub parts: BTreeMap<usize, (u64, String)>,
}

impl JournalState {
    /// Lines that fail their checksum are passed over, such as one that a kill has cut off.
    pub fn read(mut file: &File) -> JournalState {
        let mut past = JournalState::default();
        // A journal that cannot be read counts as empty.
        let _ = file.rewind();
        for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
            let Some((stated, json)) = line.split_at_checked(CHECKSUM_DIGITS) else { continue };
            let checksum = chain(past.checksum, json);
            if stated == format!("{checksum:08x}").as_bytes()
                && let Ok(event) = serde_json::from_slice(json)
            {
                past.checksum = checksum;
                past.add(event);
            }
        }
        past
    }

    /// Whether a job with the plan of `resume` wrote this, and all that it read is unchanged.
    pub fn is_of(&self, resume: &Resume) -> Result<bool> {
        if self.plan != resume.plan {
            return Ok(false);
        }
        let read: Vec<_> = self.read.iter().collect();
        let threads = resume.sources.iter().map(Location::threads).max().unwrap_or(1);
        let is_same = AtomicBool::new(true);
        parallel::for_each(read.len(), threads, |(), index| {
            let (source, path, version) = read[index];
            let file = resume.sources[*source].at(path.clone());
            // Reading a byte also ties this run to the version that it finds.
            if is_same.load(Relaxed) && file.version().is_none() {
                optional(file.head(1))?;
            }
            is_same.fetch_and(file.version() == *version, Relaxed);
            Ok(())
        })?;
        Ok(is_same.into_inner())
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Planned(plan) => self.plan = plan,
            Event::Read { source, path, version } => {
                self.read.insert((source, path, version));
            }
            Event::Claiming { token, marker } => self.claiming = Some((token, marker)),
            Event::Claimed { claim, tag, old } => self.claimed = Some((claim, tag, old)),
            Event::Committing => self.is_committing = true,
            Event::Begun(file) => drop(self.files.insert(file, FileState::default())),
            Event::Piece(file, piece) => self.files.entry(file).or_default().pieces.push(piece),
            Event::Inline(key, bytes) => drop(self.inline.insert(key, bytes)),
            Event::Upload { file, id, part_bytes } => {
                let upload = UploadState { id, part_bytes, parts: BTreeMap::new() };
                self.files.entry(file).or_default().upload = Some(upload);
            }
            Event::Part { file, index, bytes, etag } => {
                if let Some(upload) = &mut self.files.entry(file).or_default().upload {
                    upload.parts.insert(index, (bytes, etag));
                }
            }
            Event::Whole(file, size) => self.files.entry(file).or_default().whole = Some(size),
        }
    }

    pub fn bytes(&self) -> u64 {
        let pieces = self.files.values().flat_map(|file| &file.pieces);
        pieces.map(|piece| piece.range.end - piece.range.start).sum()
    }
}

impl FileState {
    /// Keeps the pieces that `is_there`, in order. Two runs may have cut the same bytes differently,
    /// so a piece that overlaps an earlier one is dropped too.
    pub fn keep(&mut self, mut is_there: impl FnMut(&Piece) -> bool) {
        self.pieces.sort_by_key(|piece| piece.range.start);
        let mut end = 0;
        self.pieces.retain(|piece| {
            let stays = end <= piece.range.start && !piece.range.is_empty() && is_there(piece);
            end = if stays { piece.range.end } else { end };
            stays
        });
    }
}

pub(super) struct Journal {
    file: File,
    path: PathBuf,
    resume: Resume,
    pending: Mutex<Pending>,
    /// The checksum of the last line.
    checksum: Mutex<u32>,
}

/// Lines about data that have not been written to the journal yet.
struct Pending {
    lines: Vec<Vec<u8>>,
    until: Instant,
    /// The least time that asking for warnings has taken.
    check_time: Duration,
    /// The bytes of all pieces so far.
    bytes: u64,
}

impl Journal {
    /// Opens the journal at `path`, unless it cannot be had or a running job holds it. A job goes on
    /// without one, and merely cannot be resumed.
    pub fn open(path: &Path, resume: &Resume) -> Option<Journal> {
        let file = File::options().read(true).append(true).create(true).open(path).ok()?;
        // The journal holds small values of the output.
        Audience::Owner.restrict(path).ok()?;
        file.try_lock().ok()?;
        let start = Instant::now();
        (resume.has_no_warnings)();
        let pending = Mutex::new(Pending {
            lines: Vec::new(),
            until: Instant::now(),
            // With this second measurement, one slow check at the start holds up nothing.
            check_time: start.elapsed(),
            bytes: 0,
        });
        let journal = Journal {
            file,
            path: path.into(),
            resume: resume.clone(),
            pending,
            checksum: Mutex::new(0),
        };
        // This starts the record. The plan has the versions of what was read before.
        journal.newly_read();
        Some(journal)
    }

    /// Reads the journal. The next line will follow the last sound one.
    pub fn state(&self) -> JournalState {
        let mut checksum = lock(&self.checksum);
        let past = JournalState::read(&self.file);
        *checksum = past.checksum;
        past
    }

    pub fn start_anew(&self) -> Option<()> {
        self.file.set_len(0).ok()?;
        *lock(&self.checksum) = 0;
        self.note(&Event::Planned(self.resume.plan.clone()));
        Some(())
    }

    /// Continues the journal after `kept`, and tells the user that the job resumes.
    pub fn resume_after(&self, kept: &JournalState, shown: &str) {
        lock(&self.pending).bytes = kept.bytes();
        let mib = kept.bytes() as f64 / f64::from(1 << 20);
        splashdown_base::context::status(format_args!(
            "{shown}: resuming, with {mib:.1} MiB of an earlier run"
        ));
    }

    pub fn note(&self, event: &Event) {
        self.write(&[to_json(event)]);
    }

    /// Notes a piece or an inline value.
    pub fn note_data(&self, event: &Event, bytes: u64) {
        let mut pending = lock(&self.pending);
        pending.lines.push(to_json(event));
        pending.bytes += bytes;
        if Instant::now() >= pending.until {
            self.flush(&mut pending);
        }
    }

    fn flush(&self, pending: &mut Pending) {
        let start = Instant::now();
        let has_no_warnings = (self.resume.has_no_warnings)();
        // That check takes longer the more leaves there are, so it gets a fiftieth of the time.
        // The least time counts, as a thread that was once descheduled must not hold up the journal.
        pending.check_time = pending.check_time.min(start.elapsed());
        pending.until = start + 50 * pending.check_time;
        if has_no_warnings {
            self.write(&self.newly_read());
            self.write(&pending.lines);
        }
        pending.lines.clear();
    }

    /// A line for each file of the sources that has been read since the last call.
    fn newly_read(&self) -> Vec<Vec<u8>> {
        let of_source = |(source, opening): (usize, &Location)| {
            let files = opening.backend.newly_read().into_iter();
            files.map(move |(path, version)| to_json(&Event::Read { source, path, version }))
        };
        self.resume.sources.iter().enumerate().flat_map(of_source).collect()
    }

    fn write(&self, lines: &[Vec<u8>]) {
        let mut checksum = lock(&self.checksum);
        let mut bytes = Vec::new();
        for json in lines {
            *checksum = chain(*checksum, json);
            // The line break comes first, so that a line which was cut off does not spoil the next.
            bytes.extend(format!("\n{:08x}", *checksum).bytes());
            bytes.extend(json);
        }
        // A line that is lost only means that a later run has more to do.
        let _ = (&self.file).write_all(&bytes);
    }

    /// If the output is worth keeping after `error`, returns that with the advice to run again.
    pub fn keep_after(&self, error: &Error) -> Option<Error> {
        let mut pending = lock(&self.pending);
        self.flush(&mut pending);
        let is_transient =
            matches!(error.kind(), ErrorKind::Io | ErrorKind::Interrupted | ErrorKind::Denied)
                && error.cause() != changed().cause();
        let least = if self.resume.has_remote_source() { 1 } else { WORTH_KEEPING_BYTES };
        (is_transient && pending.bytes >= least)
            .then(|| error.clone().hint("what is finished is kept, and the same command resumes"))
    }

    pub fn remove(&self) {
        // A journal that stays is checked against the output before it is believed.
        let _ = fs::remove_file(&self.path);
    }
}

fn to_json(event: &Event) -> Vec<u8> {
    serde_json::to_vec(event).expect("an event is plain data")
}

/// The checksum of a line, given that of the line before it.
fn chain(before: u32, json: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(before);
    hasher.update(json);
    hasher.finalize()
}

/// Those of the sorted `pieces` that lie in `range`.
pub fn pieces_in<'a>(pieces: &'a [Piece], range: &Range<u64>) -> &'a [Piece] {
    let rest = &pieces[pieces.partition_point(|piece| piece.range.start < range.start)..];
    &rest[..rest.partition_point(|piece| piece.range.end <= range.end)]
}

/// What the sorted `pieces` leave of `range`, counted from its start.
pub fn gaps_in(pieces: &[Piece], range: Range<u64>) -> Vec<Range<u64>> {
    let taken = pieces_in(pieces, &range).iter().map(|piece| &piece.range);
    let starts = [range.start].into_iter().chain(taken.clone().map(|taken| taken.end));
    let gaps = starts.zip(taken.map(|taken| taken.start).chain([range.end]));
    gaps.filter(|(start, end)| start < end)
        .map(|(start, end)| start - range.start..end - range.start)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resume(source: &Path) -> Resume {
        let sources = vec![Location::parse(source.to_str().unwrap()).unwrap()];
        Resume { plan: "plan".into(), sources, has_no_warnings: Arc::new(|| true) }
    }

    fn note_inline(journal: &Journal, key: &str) {
        journal.note_data(&Event::Inline(key.into(), key.into()), 0);
        journal.flush(&mut lock(&journal.pending));
    }

    #[test]
    fn a_changed_bit_ends_the_journal_and_the_next_run_carries_on_from_there() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let open = || Journal::open(&path, &resume(folder.path())).unwrap();
        let journal = open();
        journal.start_anew().unwrap();
        ["a", "b", "c"].iter().for_each(|key| note_inline(&journal, key));
        drop(journal);
        let sound = fs::read(&path).unwrap();
        for at in 0..sound.len() {
            let mut damaged = sound.clone();
            damaged[at] ^= 1;
            fs::write(&path, damaged).unwrap();
            let journal = open();
            let past = journal.state();
            let kept = &["a", "b", "c"][..past.inline.len()];
            assert!(kept.len() < 3 && kept.iter().all(|key| past.inline[*key] == key.as_bytes()));
            note_inline(&journal, "d");
            assert_eq!(journal.state().inline.len(), kept.len() + 1);
        }
    }

    #[test]
    fn a_chunk_that_has_changed_or_appeared_makes_it_another_job() {
        for changed in ["stored", "absent"] {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("stored"), "1").unwrap();
            let first = resume(folder.path());
            let journal = Journal::open(&folder.path().join("journal"), &first).unwrap();
            journal.start_anew().unwrap();
            first.sources[0].join("stored").open_data(0..1).unwrap();
            assert!(first.sources[0].join("absent").open_data(0..1).is_err());
            note_inline(&journal, "a");
            assert!(journal.state().is_of(&resume(folder.path())).unwrap());
            fs::write(folder.path().join(changed), "22").unwrap();
            assert!(!journal.state().is_of(&resume(folder.path())).unwrap());
        }
    }
}

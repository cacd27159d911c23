//! A job's notes on what it has written, from which the same job carries on after a kill.
//!
//! The journal is a local file with a line of JSON for each event. It is never synced and never
//! trusted: what it names is checked against the output before it is kept. It serves only the
//! release that wrote it, which is a part of the plan in its first line.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{BufRead, BufReader, Seek, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Instant,
};

use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::{Files, Roles};
use crate::backend::snapshot::changed;
use crate::error::{Error, ErrorKind};
use crate::parallel::lock;

/// With a local source, less than this is sooner uploaded again than explained.
const WORTH_KEEPING_BYTES: u64 = 32 << 20;

/// What makes a job resumable.
#[derive(Clone)]
pub struct Resume {
    /// Names the source's version, the settings and the release. Only an equal plan carries on.
    pub plan: String,
    /// Whether the source is fetched over a network.
    pub has_remote_source: bool,
    /// Whether nothing has come up so far that the job reports at its end, such as an overflow. From
    /// then on nothing is noted, so that a second run meets it again.
    pub is_uneventful: Arc<dyn Fn() -> bool + Send + Sync>,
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
        receipt: String,
    },
    /// The request that makes the object appear, with this size, is about to be sent.
    Whole(String, u64),
}

/// What a journal says, and after it has been checked, what is kept.
#[derive(Default)]
pub(super) struct Past {
    pub plan: String,
    pub claiming: Option<(String, Files)>,
    pub claimed: Option<(Claim, Option<String>, Roles)>,
    pub files: HashMap<String, PastFile>,
    pub inline: HashMap<String, Vec<u8>>,
}

#[derive(Default)]
pub(super) struct PastFile {
    pub pieces: Vec<Piece>,
    pub upload: Option<PastUpload>,
    pub whole: Option<u64>,
}

#[derive(Clone)]
pub(super) struct PastUpload {
    pub id: String,
    pub part_bytes: u64,
    /// The size and the receipt of each part that has arrived.
    pub parts: BTreeMap<usize, (u64, String)>,
}

impl Past {
    /// Lines that a kill has cut off are passed over.
    pub fn read(mut file: &File) -> Past {
        let mut past = Past::default();
        let _an_empty_past_will_do = file.rewind();
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_slice(&line).ok()).for_each(|it| past.add(it));
        past
    }

    fn add(&mut self, event: Event) {
        match event {
            Event::Planned(plan) => self.plan = plan,
            Event::Claiming { token, marker } => self.claiming = Some((token, marker)),
            Event::Claimed { claim, tag, old } => self.claimed = Some((claim, tag, old)),
            Event::Begun(file) => drop(self.files.insert(file, PastFile::default())),
            Event::Piece(file, piece) => self.files.entry(file).or_default().pieces.push(piece),
            Event::Inline(key, bytes) => drop(self.inline.insert(key, bytes)),
            Event::Upload { file, id, part_bytes } => {
                let upload = PastUpload { id, part_bytes, parts: BTreeMap::new() };
                self.files.entry(file).or_default().upload = Some(upload);
            }
            Event::Part { file, index, bytes, receipt } => {
                if let Some(upload) = &mut self.files.entry(file).or_default().upload {
                    upload.parts.insert(index, (bytes, receipt));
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

impl PastFile {
    /// Keeps the pieces that `is_there`, in order. Two runs may have cut the same bytes differently,
    /// so one that overlaps an earlier one goes too.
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
    waiting: Mutex<Waiting>,
}

struct Waiting {
    lines: Vec<u8>,
    until: Instant,
    /// The bytes of all pieces so far.
    bytes: u64,
}

impl Journal {
    /// Opens the journal at `path`, unless it cannot be had or a running job holds it. A job goes on
    /// without one, and merely cannot be resumed.
    pub fn open(path: &Path, resume: &Resume) -> Option<Journal> {
        let file = File::options().read(true).append(true).create(true).open(path).ok()?;
        file.try_lock().ok()?;
        let waiting = Mutex::new(Waiting { lines: Vec::new(), until: Instant::now(), bytes: 0 });
        Some(Journal { file, path: path.into(), resume: resume.clone(), waiting })
    }

    pub fn past(&self) -> Past {
        Past::read(&self.file)
    }

    pub fn start_anew(&self) -> Option<()> {
        self.file.set_len(0).ok()?;
        self.note(&Event::Planned(self.resume.plan.clone()));
        Some(())
    }

    /// Goes on after `kept`, and tells the user so.
    pub fn carry_on(&self, kept: &Past, shown: &str) {
        lock(&self.waiting).bytes = kept.bytes();
        let mib = kept.bytes() as f64 / f64::from(1 << 20);
        crate::network::say(format_args!("{shown}: resuming, with {mib:.1} MiB of an earlier run"));
    }

    pub fn note(&self, event: &Event) {
        let mut line = Vec::new();
        append(&mut line, event);
        self.write(&line);
    }

    /// Notes a piece or an inline value.
    pub fn note_data(&self, event: &Event, bytes: u64) {
        let mut waiting = lock(&self.waiting);
        append(&mut waiting.lines, event);
        waiting.bytes += bytes;
        if Instant::now() >= waiting.until {
            self.flush(&mut waiting);
        }
    }

    fn flush(&self, waiting: &mut Waiting) {
        let start = Instant::now();
        let is_uneventful = (self.resume.is_uneventful)();
        // That question takes longer the more leaves there are, so it gets a fixed share of the time.
        waiting.until = start + 50 * start.elapsed();
        if is_uneventful {
            self.write(&waiting.lines);
        }
        waiting.lines.clear();
    }

    fn write(&self, lines: &[u8]) {
        let _a_lost_line_only_means_more_to_do_again = (&self.file).write_all(lines);
    }

    /// If the output is worth keeping after `error`, returns that with the advice to run again.
    pub fn keep_after(&self, error: &Error) -> Option<Error> {
        let mut waiting = lock(&self.waiting);
        self.flush(&mut waiting);
        let may_pass =
            matches!(error.kind(), ErrorKind::Io | ErrorKind::Interrupted | ErrorKind::Denied)
                && error.cause() != changed().cause();
        let least = if self.resume.has_remote_source { 1 } else { WORTH_KEEPING_BYTES };
        (may_pass && waiting.bytes >= least)
            .then(|| error.clone().hint("what is finished is kept, and the same command resumes"))
    }

    pub fn remove(&self) {
        let _best_effort = fs::remove_file(&self.path);
    }
}

/// The line break comes first, so that a line which was cut off does not spoil the next.
fn append(lines: &mut Vec<u8>, event: &Event) {
    lines.push(b'\n');
    serde_json::to_writer(lines, event).expect("an event is plain data");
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

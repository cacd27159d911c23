//! The temporary file in which parts of tiles wait when memory is full.
//!
//! Each tile has a log of its parts, each with its region. A log is written in segments, and each
//! segment ends with the place of the one before, so a tile costs the same memory however many
//! parts it has.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use splashdown_base::parallel::lock;
use splashdown_base::{Error, ErrorKind, Result};

use crate::region::{Block, Region};

/// A log is written to the disk in segments of this size, which makes system calls cheap.
const SEGMENT_BYTES: usize = 64 << 10;
const WORD: usize = size_of::<usize>();

pub(crate) struct Spill {
    folder: PathBuf,
    disk: Mutex<Disk>,
    /// The bytes that all logs hold in memory. Past `buffer_limit`, they are written to the disk.
    buffered: AtomicUsize,
    buffer_limit: usize,
}

#[derive(Default)]
struct Disk {
    file: Option<File>,
    end: usize,
    logs: usize,
}

#[derive(Default)]
pub(crate) struct Log {
    unwritten: Vec<u8>,
    /// The newest segment; empty if there is none.
    written: Range<usize>,
}

impl Spill {
    pub fn new(folder: PathBuf, buffer_limit: usize) -> Spill {
        Spill { folder, disk: Mutex::default(), buffered: AtomicUsize::new(0), buffer_limit }
    }

    pub fn log(&self) -> Log {
        lock(&self.disk).logs += 1;
        Log { unwritten: Vec::new(), written: 0..0 }
    }

    /// Adds `part` to `log`. Where several arrays share a tile, `input` says whose part it is.
    pub fn append(&self, log: &mut Log, input: usize, part: Block) -> Result<()> {
        let before = log.unwritten.capacity();
        let more = 2 * WORD * (part.region.shape.len() + 2) + part.bytes.len();
        if log.unwritten.len() + more < SEGMENT_BYTES {
            log.unwritten.reserve(more)
        } else {
            log.unwritten.reserve_exact(more)
        }
        log.unwritten.extend_from_slice(bytemuck::cast_slice(&[input, part.bytes.len()]));
        log.unwritten.extend_from_slice(bytemuck::cast_slice(&part.region.start));
        log.unwritten.extend_from_slice(bytemuck::cast_slice(&part.region.shape));
        log.unwritten.extend_from_slice(part.bytes);
        let grown = log.unwritten.capacity() - before;
        let buffered = self.buffered.fetch_add(grown, Relaxed) + grown;
        if log.unwritten.len() < SEGMENT_BYTES && buffered <= self.buffer_limit {
            return Ok(());
        }
        log.unwritten
            .extend_from_slice(bytemuck::cast_slice(&[log.written.start, log.written.end]));
        log.written = self.write(&log.unwritten).map_err(|error| self.failed(error))?;
        // The buffer is kept while there is room, because a fresh one would cost its page faults
        // again.
        if buffered <= self.buffer_limit {
            log.unwritten.clear()
        } else {
            drop(self.take_unwritten(log))
        }
        Ok(())
    }

    /// Gives `take` each part in `log`, with its input. The parts have `rank` axes.
    pub fn replay(
        &self,
        mut log: Log,
        rank: usize,
        mut take: impl FnMut(usize, Block),
    ) -> Result<()> {
        let mut segment = self.take_unwritten(&mut log);
        let mut before = log.written;
        loop {
            let mut parts = &segment[..];
            while !parts.is_empty() {
                let (input, length) = (word(&mut parts), word(&mut parts));
                let region =
                    Region { start: words(&mut parts, rank), shape: words(&mut parts, rank) };
                let bytes = parts.split_off(..length).expect("parts are written whole");
                take(input, Block { region: &region, bytes });
            }
            if before.is_empty() {
                break;
            }
            self.read(&before, &mut segment).map_err(|error| self.failed(error))?;
            let link = words(&mut &segment.split_off(segment.len() - 2 * WORD)[..], 2);
            before = link[0]..link[1];
        }
        let mut disk = lock(&self.disk);
        disk.logs -= 1;
        if disk.logs == 0 {
            disk.end = 0;
        }
        Ok(())
    }

    fn take_unwritten(&self, log: &mut Log) -> Vec<u8> {
        self.buffered.fetch_sub(log.unwritten.capacity(), Relaxed);
        std::mem::take(&mut log.unwritten)
    }

    fn write(&self, segment: &[u8]) -> io::Result<Range<usize>> {
        let Disk { file, end, .. } = &mut *lock(&self.disk);
        let file = match file {
            Some(file) => file,
            None => file.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.seek(SeekFrom::Start(*end as u64))?;
        file.write_all(segment)?;
        *end += segment.len();
        Ok(*end - segment.len()..*end)
    }

    fn read(&self, place: &Range<usize>, segment: &mut Vec<u8>) -> io::Result<()> {
        segment.resize(place.len(), 0);
        let mut disk = lock(&self.disk);
        let file = disk.file.as_mut().expect("a segment was written");
        file.seek(SeekFrom::Start(place.start as u64))?;
        file.read_exact(segment)
    }

    fn failed(&self, error: io::Error) -> Error {
        let cause = format!("cannot use a temporary file to reorder data: {error}");
        Error::new(ErrorKind::Io, cause).in_file(self.folder.display())
    }
}

fn word(bytes: &mut &[u8]) -> usize {
    let (word, rest) = bytes.split_first_chunk().expect("headers are written whole");
    *bytes = rest;
    usize::from_ne_bytes(*word)
}

fn words(bytes: &mut &[u8], count: usize) -> Vec<usize> {
    (0..count).map(|_| word(bytes)).collect()
}

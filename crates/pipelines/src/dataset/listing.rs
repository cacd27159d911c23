//! The sources of a data set in a fixed, shuffled order. They are kept on the disk, so that memory
//! does not grow with their number.
//!
//! The order is that of a hash of each name. It is the same on every machine, and it mixes the
//! classes, which readers that stream a shard at a time need. Sources are first dealt into buckets
//! by the hash's top bits, and each bucket is then sorted by itself.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use crc32c::{crc32c, crc32c_append};
use splashdown_checkpoint::Key;

use super::source::Source;
use super::walk::{Found, walk};
use crate::error::{At, Result, ensure};
use crate::observer::{Observer, Unit, check_stop};

/// There are 128 buckets, which is within the 256 open files that macOS allows.
const BUCKET_BITS: u32 = 7;
/// The listing remembers where one line in so many starts.
const LINES_A_MARK: usize = 256;

pub struct Listing {
    /// The folder that the sources' names start from.
    pub root: PathBuf,
    pub len: usize,
    pub names_crc32c: u32,
    pub classes: Vec<String>,
    pub has_captions: bool,
    /// A line of JSON for each source.
    file: File,
    marks: Vec<u64>,
}

/// Files that were passed over for one reason.
#[derive(Default)]
struct Passed {
    first: Option<String>,
    count: usize,
}

impl Passed {
    fn add(&mut self, name: String) {
        self.first.get_or_insert(name);
        self.count += 1;
    }

    fn words(&self) -> Option<String> {
        let more =
            if self.count > 1 { format!(" and {} more", self.count - 1) } else { String::new() };
        self.first.as_ref().map(|first| format!("{first}{more}"))
    }
}

/// What the walk found, besides the sources themselves.
#[derive(Default)]
struct Survey {
    folders: BTreeSet<Key>,
    has_captions: bool,
    /// A captioned file at the top shows that the subfolders are no classes.
    has_loose_captions: bool,
    has_labels: bool,
    strays: Passed,
}

fn hash(source: &Source) -> u32 {
    // A checksum is linear, so names that count up would leave a pattern without this mixing.
    let mixed = crc32c(source.name.as_bytes()).wrapping_mul(0x9E37_79B1);
    (mixed ^ (mixed >> 15)).wrapping_mul(0x85EB_CA6B)
}

/// Whether it is a file of its own, and not a member of a tar file or the fault of one.
fn is_plain(source: &Source) -> bool {
    source.media.range.is_none() && source.fault.is_none()
}

fn folder_of(source: &Source) -> Option<Key> {
    source.name.split_once('/').filter(|_| is_plain(source)).map(|(top, _)| Key::Name(top.into()))
}

impl Listing {
    /// Lists `data`. Scratch files go into `output`, as the system's temporary folder may be in memory.
    pub fn of(data: &Path, output: &Path, observer: &dyn Observer) -> Result<Self> {
        let whole = std::path::absolute(data)?;
        let root = if whole.is_dir() { &whole } else { whole.parent().unwrap_or(&whole) };
        let scratch = || tempfile::tempfile_in(output).at(output.display());
        let buckets = (0..1 << BUCKET_BITS).map(|_| scratch().map(BufWriter::new));
        let (mut buckets, mut survey) = (buckets.collect::<Result<Vec<_>>>()?, Survey::default());
        let (progress, mut seen) = (observer.start("listing", Unit::Steps), 0);
        walk(root, &whole, output, |found| {
            check_stop(observer)?;
            seen += 1;
            if seen % 1000 == 0 {
                progress.set(seen, seen);
            }
            match found {
                Found::Stray(name) => survey.strays.add(name),
                Found::Source(source) => {
                    let (folder, has_caption) = (folder_of(&source), source.caption.is_some());
                    survey.has_loose_captions |= has_caption && folder.is_none();
                    survey.has_captions |= has_caption;
                    survey.has_labels |= source.label.is_some();
                    survey.folders.extend(folder);
                    let bucket = &mut buckets[(hash(&source) >> (32 - BUCKET_BITS)) as usize];
                    write_line(bucket, &source).at(output.display())?;
                }
            }
            Ok(())
        })?;
        drop(progress);
        if let Some(strays) = survey.strays.words() {
            observer.note(&format!("skipped {strays}: not a kind of file that the command takes"));
        }
        let classes =
            Vec::from_iter(survey.folders.into_iter().filter(|_| !survey.has_loose_captions));
        ensure!(
            classes.is_empty() || !survey.has_labels,
            "{}: it has both class folders and tar files with labels of their own",
            data.display()
        );
        let mut listing = Self {
            root: root.to_owned(),
            len: 0,
            names_crc32c: 0,
            classes: classes.iter().map(Key::to_string).collect(),
            has_captions: survey.has_captions,
            file: scratch()?,
            marks: Vec::new(),
        };
        listing.fill(buckets, &classes, observer).at(output.display())?;
        ensure!(
            listing.len > 0,
            "{}: it holds no pictures, videos or tar files of them",
            data.display()
        );
        Ok(listing)
    }

    /// Sorts the buckets into the one file, and gives each source the label of its folder.
    fn fill(
        &mut self,
        buckets: Vec<BufWriter<File>>,
        classes: &[Key],
        observer: &dyn Observer,
    ) -> Result<()> {
        let (mut out, mut loose, mut uncaptioned) =
            (BufWriter::new(&self.file), Passed::default(), Passed::default());
        for bucket in buckets {
            let mut bucket = bucket.into_inner().map_err(|error| error.into_error())?;
            bucket.rewind()?;
            let mut sources = read_lines(&bucket).collect::<Result<Vec<_>>>()?;
            sources.sort_by_cached_key(|source| (hash(source), source.name.clone()));
            for mut source in sources {
                if !classes.is_empty() && is_plain(&source) {
                    source.label =
                        folder_of(&source).and_then(|it| classes.binary_search(&it).ok());
                    if source.label.is_none() {
                        loose.add(source.name);
                        continue;
                    }
                }
                if self.has_captions && source.caption.is_none() && source.fault.is_none() {
                    uncaptioned.add(source.name.clone());
                }
                if self.len.is_multiple_of(LINES_A_MARK) {
                    self.marks.push(out.stream_position()?);
                }
                self.names_crc32c = crc32c_append(self.names_crc32c, source.name.as_bytes());
                self.len += 1;
                write_line(&mut out, &source)?;
            }
        }
        if let Some(loose) = loose.words() {
            observer.warn(&format!("skipped {loose}: in no class's folder"));
        }
        if let Some(uncaptioned) = uncaptioned.words() {
            observer
                .warn(&format!("{uncaptioned}: there is no caption, so an empty one is stored"));
        }
        Ok(out.flush()?)
    }

    pub fn sources(&self, range: Range<usize>) -> Result<Vec<Source>> {
        (&self.file).seek(SeekFrom::Start(self.marks[range.start / LINES_A_MARK]))?;
        read_lines(&self.file).skip(range.start % LINES_A_MARK).take(range.len()).collect()
    }
}

fn write_line(out: &mut impl Write, source: &Source) -> Result<()> {
    serde_json::to_writer(&mut *out, source).map_err(std::io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}

fn read_lines(file: &File) -> impl Iterator<Item = Result<Source>> {
    BufReader::new(file)
        .lines()
        .map(|line| Ok(serde_json::from_str(&line?).map_err(std::io::Error::from)?))
}

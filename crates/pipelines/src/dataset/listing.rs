//! The sources of a data set in a fixed, shuffled order. They are kept on the disk, so that memory
//! does not grow with their number.
//!
//! The order is that of a hash of each name. It is the same on every machine, and it mixes the
//! classes, which readers that stream a shard at a time need. Sources are first dealt into buckets
//! by the hash's top bits, and each bucket is then sorted by itself.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, BufWriter, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use crc32c::{crc32c, crc32c_append};
use serde::{Serialize, de::DeserializeOwned};
use splashdown_base::options::CLASS_DEPTH;
use splashdown_base::text::and_more;
use splashdown_base::{Unit, context};

use super::classes::{Folders, class_of};
use super::metadata::Table;
use super::sidecars::{Sidecar, Sidecars};
use super::source::Source;
use super::walk::{Found, Wanted, file_of, joined, walk};
use crate::error::{At, Result, bail, ensure};
use crate::shards::manifest::Skipped;

/// There are 128 buckets, which is within the 256 open files that macOS allows.
const BUCKET_BITS: u32 = 7;
/// The listing indexes the byte offset of one line in this many.
const LINES_PER_OFFSET: usize = 256;

/// What to list, and what is known of its classes.
pub struct Scan<'a> {
    pub data: &'a Path,
    pub wanted: Wanted,
    /// How deep the class folders lie. Without it that is worked out, or the data is refused.
    pub class_depth: Option<usize>,
    /// The classes of the job that is resumed.
    pub earlier_classes: &'a [String],
}

pub struct Listing {
    /// The folder that the sources' names start from.
    pub root: PathBuf,
    pub len: usize,
    pub names_crc32c: u32,
    pub class_depth: usize,
    pub classes: Vec<String>,
    pub has_captions: bool,
    /// The pictures and videos that cannot be sources.
    pub left_out: Vec<Skipped>,
    /// A line of JSON for each source.
    file: File,
    line_offsets: Vec<u64>,
}

/// The number of files that share one problem, and the first one's name, for a message.
#[derive(Default)]
struct FileCount {
    first: Option<String>,
    count: usize,
}

impl FileCount {
    fn add(&mut self, name: String) {
        self.first.get_or_insert(name);
        self.count += 1;
    }

    fn describe(&self) -> Option<String> {
        self.first.as_ref().map(|first| format!("{first}{}", and_more(self.count - 1)))
    }
}

#[derive(Default)]
struct WalkSummary {
    folders: Folders,
    sidecars: Sidecars,
    /// Whether a member of a tar file has a class of its own.
    has_labels: bool,
    strays: FileCount,
    left_out: Vec<Skipped>,
}

impl WalkSummary {
    fn add(&mut self, found: Found, root: &Path) -> Result<()> {
        match found {
            // This is a damaged tar file, or members of one that have no picture.
            Found::Source(source, folder) if source.media.file.is_empty() => {
                self.folders.add_other(&joined(&folder, file_of(&source.name)));
            }
            Found::Source(source, folder) => {
                self.folders.add_picture(&folder, &source.name);
                self.has_labels |= source.label.is_some();
            }
            Found::LeftOut(skipped) => self.left_out.push(skipped),
            Found::Folder(name) => {
                self.folders.add_folder(&name);
                self.sidecars.see_folder(&name);
            }
            Found::PackedFolder(name) => self.folders.add_packed_folder(&name),
            Found::Output(name) => self.folders.add_output(&name),
            Found::Other(name) => {
                self.folders.add_other(&name);
                if !self.sidecars.see_file(root, &name)? {
                    self.strays.add(name);
                }
            }
        }
        Ok(())
    }

    /// Fails if the pictures lack captions or classes that a file which is not read seems to list.
    fn check_tables(&self, wanted: Wanted, listing: &Listing) -> Result<()> {
        let lacks_captions = wanted == Wanted::Everything && !listing.has_captions;
        let lacks_labels = !self.has_labels && listing.classes.len() < 2;
        // StyleGAN's tool and those after it put each thousand pictures in a folder such as `00012`,
        // and list their classes in a file.
        let is_batch = |name: &String| name.len() >= 5 && name.parse::<u32>().is_ok();
        let has_batches = !self.has_labels && listing.classes.iter().all(is_batch);
        for name in self.sidecars.unused().filter(|name| Table::may_be(name)) {
            let is_lost = Table::of(&listing.root, name).is_some_and(|table| match table {
                Table::Captions => lacks_captions,
                Table::Labels => lacks_labels || has_batches,
                Table::Either => lacks_labels && !listing.has_captions,
            });
            ensure!(
                !is_lost,
                "{name} seems to list captions or classes, which are read only from a \
                 metadata.csv or metadata.jsonl with `file_name`, and `text` or `label`. \
                 Write one, or give {} to go on without them",
                CLASS_DEPTH.with(listing.class_depth)
            );
        }
        Ok(())
    }
}

fn hash(source: &Source) -> u32 {
    // A checksum is linear, so names that count up would leave a pattern without this mixing.
    let mixed = crc32c(source.name.as_bytes()).wrapping_mul(0x9E37_79B1);
    (mixed ^ (mixed >> 15)).wrapping_mul(0x85EB_CA6B)
}

impl Listing {
    /// Scratch files go into `output`, as the system's temporary folder may be in memory.
    pub fn of(scan: &Scan, output: &Path) -> Result<Self> {
        let scratch = || tempfile::tempfile_in(output).at(output.display());
        let buckets = (0..1 << BUCKET_BITS).map(|_| scratch().map(BufWriter::new));
        let buckets = buckets.collect::<Result<_>>()?;
        Self::build(scan, buckets, scratch()?).at(scan.data.display())
    }

    fn build(scan: &Scan, mut buckets: Vec<BufWriter<File>>, file: File) -> Result<Self> {
        let whole = std::path::absolute(scan.data)?;
        let root = if whole.is_dir() { &whole } else { whole.parent().unwrap_or(&whole) };
        let progress = context::start("listing", Unit::Steps);
        let mut seen = WalkSummary::default();
        let mut count = 0;
        walk(root, &whole, scan.wanted, &mut |found| {
            context::check()?;
            count += 1;
            if count % 1000 == 0 {
                progress.set(count, count);
            }
            if let Found::Source(source, folder) = &found {
                let bucket = &mut buckets[(hash(source) >> (32 - BUCKET_BITS)) as usize];
                write_line(bucket, &(source, folder))?;
            }
            seen.add(found, root)
        })?;

        let named_by_metadata = seen.sidecars.metadata.number_labels();
        seen.has_labels |= seen.sidecars.metadata.has_labels || seen.sidecars.has(Sidecar::Label);
        let class_depth = match scan.class_depth {
            Some(depth) => depth,
            None if seen.has_labels => 0,
            None => seen.folders.class_depth(seen.sidecars.has(Sidecar::Caption))?,
        };
        let classes = seen.folders.classes(class_depth, scan.earlier_classes);
        ensure!(
            class_depth < 2 || !classes.is_empty(),
            "no pictures lie {class_depth} folders deep"
        );
        let mut listing = Self {
            root: root.to_owned(),
            len: 0,
            names_crc32c: 0,
            class_depth,
            classes,
            has_captions: false,
            left_out: std::mem::take(&mut seen.left_out),
            file,
            line_offsets: Vec::new(),
        };
        let uncaptioned = listing.fill(buckets, &mut seen, scan)?;
        drop(progress);
        if listing.classes.is_empty() {
            listing.classes = named_by_metadata;
        }
        if listing.len == 0 {
            let first =
                listing.left_out.first().map(|it| format!(" that can be read: {}", it.error()));
            bail!("it holds no pictures{}", first.unwrap_or_default());
        }
        if scan.wanted == Wanted::Everything {
            seen.sidecars.check_captions()?;
        }
        seen.sidecars.unused().for_each(|name| seen.strays.add(name.to_owned()));
        if scan.class_depth.is_none() {
            seen.check_tables(scan.wanted, &listing)?;
        }
        listing.left_out.extend(seen.sidecars.metadata.missing());
        listing.left_out.sort_by(|a, b| a.source.cmp(&b.source));
        listing.left_out.dedup_by(|a, b| a.source == b.source);
        if let Some(strays) = seen.strays.describe() {
            context::note(format!("skipped {strays}: neither a picture nor a part of a sample"));
        }
        let should_warn = listing.has_captions && scan.wanted == Wanted::Everything;
        if let Some(names) = uncaptioned.describe().filter(|_| should_warn) {
            context::warn(format!("{names}: there is no caption, so an empty one is stored"));
        }
        Ok(listing)
    }

    /// Sorts the buckets into the one file, and gives each source its label and its sidecars.
    /// Returns those without a caption.
    fn fill(
        &mut self,
        buckets: Vec<BufWriter<File>>,
        seen: &mut WalkSummary,
        scan: &Scan,
    ) -> Result<FileCount> {
        let labels: HashMap<_, _> = self.classes.iter().map(String::as_str).zip(0..).collect();
        let mut out = BufWriter::new(&self.file);
        let mut uncaptioned = FileCount::default();
        for bucket in buckets {
            let mut bucket = bucket.into_inner().map_err(|error| error.into_error())?;
            bucket.rewind()?;
            let mut sources: Vec<(Source, String)> = read_lines(&bucket).collect::<Result<_>>()?;
            sources.sort_by_cached_key(|(source, _)| (hash(source), source.name.clone()));
            for (mut source, folder) in sources {
                context::check()?;
                if source.media.range.is_none() && source.fault.is_none() {
                    seen.sidecars.attach(&self.root, &mut source);
                }
                if source.fault.is_none() {
                    if !labels.is_empty() {
                        let class = class_of(&folder, self.class_depth);
                        source.label = class.and_then(|class| labels.get(class)).copied();
                        if source.label.is_none() {
                            let cause = "it lies in no class's folder".to_owned();
                            self.left_out.push(Skipped { source: source.name, cause });
                            continue;
                        }
                    }
                    let lacks_label = seen.has_labels && source.label.is_none();
                    ensure!(
                        !lacks_label || scan.class_depth.is_some(),
                        "{} has no class of its own, as others have; give it one. Or \
                         {} stores it without one, and {} takes the \
                         folders for the classes",
                        source.name,
                        CLASS_DEPTH.with(0),
                        CLASS_DEPTH.with(1)
                    );
                    self.has_captions |= source.has_caption();
                    if !source.has_caption() {
                        uncaptioned.add(source.name.clone());
                    }
                }
                if self.len.is_multiple_of(LINES_PER_OFFSET) {
                    self.line_offsets.push(out.stream_position()?);
                }
                self.names_crc32c = crc32c_append(self.names_crc32c, source.name.as_bytes());
                self.len += 1;
                write_line(&mut out, &source)?;
            }
        }
        out.flush()?;
        Ok(uncaptioned)
    }

    pub fn sources(&self, range: Range<usize>) -> Result<impl Iterator<Item = Result<Source>>> {
        (&self.file).seek(SeekFrom::Start(self.line_offsets[range.start / LINES_PER_OFFSET]))?;
        Ok(read_lines(&self.file).skip(range.start % LINES_PER_OFFSET).take(range.len()))
    }
}

fn write_line(out: &mut impl Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}

fn read_lines<T: DeserializeOwned>(file: &File) -> impl Iterator<Item = Result<T>> {
    BufReader::new(file)
        .lines()
        .map(|line| Ok(serde_json::from_str(&line?).map_err(std::io::Error::from)?))
}

//! Writing a large file straight to the disk. It has to be synced anyway, and passing through the
//! system's cache takes several times the processor time, and pushes the source out of that cache.
//!
//! The disk takes only whole pages, from memory that is aligned like them. So the ends of a write
//! wait here until its neighbours have filled their pages.

use std::time::{Duration, Instant};
use std::{cell::RefCell, collections::HashMap, fs::File, io, path::Path, sync::Mutex};

use splashdown_base::parallel::lock;

use super::file::write_all_at;
use crate::file_system::FileSystem;
use crate::huge_pages::{HUGE_PAGE_BYTES, advise_huge_pages};

const PAGE: usize = 4096;
/// A smaller file gains little, and may well be read again soon.
const LEAST_FILE_BYTES: u64 = 16 << 20;
/// Each write waits for the disk, so shorter ones are left to the cache, which joins them.
const LEAST_WRITE_BYTES: usize = 128 << 10;
/// The pages of a longer write are copied and written this many bytes at a time.
const MOST_WRITE_BYTES: usize = (1 << 20) + 2 * PAGE;
/// On a slower disk the waits matter more than the processor time, and only the cache hides them.
const LEAST_BYTES_A_SECOND: f64 = 400e6;
/// The waits may take this much longer before a disk counts as slow.
const GRACE_SECONDS: f64 = 0.05;

/// A second descriptor of a file, which bypasses the cache.
pub(super) struct Uncached {
    file: File,
    /// The pages of which a part has been written, by their offsets.
    unfinished: Mutex<HashMap<u64, Page>>,
    delay: Mutex<Delay>,
}

/// By how many seconds the writes so far have been slower than they should be.
#[derive(Default)]
struct Delay(f64);

impl Delay {
    fn add(&mut self, bytes: usize, taken: Duration) {
        self.0 += taken.as_secs_f64() - bytes as f64 / LEAST_BYTES_A_SECOND;
    }

    fn shows_slow_disk(&self) -> bool {
        self.0 > GRACE_SECONDS
    }
}

/// The writes to one page, each with its offset.
type Page = Vec<(u64, Vec<u8>)>;

impl Uncached {
    /// Sets aside the first `size` bytes of the new `file` at `path`, and opens it again if that gains.
    pub fn open(file: &File, path: &Path, size: u64) -> Option<Uncached> {
        let suits = size >= LEAST_FILE_BYTES && FileSystem::of(file) == FileSystem::InPlace;
        let file = suits.then(|| open_reserved(path, size))??;
        Some(Uncached { file, unfinished: Mutex::default(), delay: Mutex::default() })
    }

    /// Puts `bytes` at `offset`, now or once their pages are whole. `cached` writes in the usual way.
    pub fn write_at(
        &self,
        offset: u64,
        bytes: &[u8],
        cached: impl Fn(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let to_page = (offset.next_multiple_of(PAGE as u64) - offset) as usize;
        let (head, rest) = bytes.split_at(to_page.min(bytes.len()));
        let (middle, tail) = rest.split_at(rest.len() - rest.len() % PAGE);
        let middle_offset = offset + head.len() as u64;
        let first = self.add_to_page(offset, head);
        let last = self.add_to_page(middle_offset + middle.len() as u64, tail);
        let mut position =
            if first.is_empty() { middle_offset } else { offset - offset % PAGE as u64 };
        let mut parts = [&first[..], middle, &last[..]];
        while let left @ 1.. = parts.iter().map(|part| part.len()).sum() {
            // The pieces are of about one size, so that the last is not a short one.
            let length =
                left.div_ceil(left.div_ceil(MOST_WRITE_BYTES)).next_multiple_of(PAGE).min(left);
            with_aligned(length, |pages| {
                let mut unfilled = &mut *pages;
                for part in &mut parts {
                    let count = io::Read::read(part, unfilled)?;
                    unfilled = &mut unfilled[count..];
                }
                self.write_pages(position, pages, &cached)
            })?;
            position += length as u64;
        }
        Ok(())
    }

    /// Adds `bytes` to the page that they lie in. Returns the page if that has made it whole.
    fn add_to_page(&self, offset: u64, bytes: &[u8]) -> Vec<u8> {
        if bytes.is_empty() {
            return Vec::new();
        }
        let start = offset - offset % PAGE as u64;
        let mut unfinished = lock(&self.unfinished);
        let writes = unfinished.entry(start).or_default();
        writes.push((offset, bytes.to_vec()));
        if writes.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() < PAGE {
            return Vec::new();
        }
        let mut writes = unfinished.remove(&start).unwrap_or_default();
        writes.sort_unstable_by_key(|(offset, _)| *offset);
        writes.into_iter().map(|(_, bytes)| bytes).collect::<Vec<_>>().concat()
    }

    fn write_pages(
        &self,
        offset: u64,
        pages: &[u8],
        cached: impl Fn(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let suits = pages.len() >= LEAST_WRITE_BYTES;
        if !suits || lock(&self.delay).shows_slow_disk() {
            return cached(offset, pages);
        }
        let start = Instant::now();
        match write_all_at(&self.file, offset, pages) {
            // Some disks have larger pages.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => cached(offset, pages)?,
            written => written?,
        }
        lock(&self.delay).add(pages.len(), start.elapsed());
        Ok(())
    }

    /// Has `cached` write what is still waiting, which is the end of the file.
    pub fn finish(&self, cached: impl Fn(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let unfinished = lock(&self.unfinished);
        unfinished.values().flatten().try_for_each(|(offset, bytes)| cached(*offset, bytes))
    }
}

/// Lends `work` a buffer that starts at a page. Each thread keeps its own, which stays in its cache.
/// In a huge page it is one piece of memory to the disk too, which then needs fewer requests.
fn with_aligned<T>(length: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    fn huge_page(buffer: &mut [u8]) -> &mut [u8] {
        let start = buffer.as_ptr().align_offset(HUGE_PAGE_BYTES);
        &mut buffer[start..][..HUGE_PAGE_BYTES]
    }
    thread_local!(static BUFFER: RefCell<Vec<u8>> = {
        let mut buffer = vec![0; 2 * HUGE_PAGE_BYTES];
        advise_huge_pages(huge_page(&mut buffer));
        RefCell::new(buffer)
    });
    BUFFER.with_borrow_mut(|buffer| work(&mut huge_page(buffer)[..length]))
}

/// With its blocks set aside, several threads can write to a file at once.
#[cfg(target_os = "linux")]
fn open_reserved(path: &Path, size: u64) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    // SAFETY: the call takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    let file = File::options().write(true).custom_flags(libc::O_DIRECT).open(path).ok()?;
    let disk = rustix::fs::fstatvfs(&file).ok()?;
    // A request that fails may still take all the room that there is.
    let has_room = size / disk.f_frsize.max(1) < disk.f_bavail / 2;
    (page as usize == PAGE && has_room).then_some(())?;
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, size).ok()?;
    Some(file)
}

#[cfg(not(target_os = "linux"))]
fn open_reserved(_: &Path, _: u64) -> Option<File> {
    None
}

#[test]
fn a_disk_is_slow_by_its_average_and_not_for_one_stall() {
    let is_slow_after = |milliseconds: &[u64]| {
        let mut delay = Delay::default();
        milliseconds.iter().for_each(|&taken| delay.add(1 << 20, Duration::from_millis(taken)));
        delay.shows_slow_disk()
    };
    assert!(!is_slow_after(&[2; 1000]));
    assert!(!is_slow_after(&[40]));
    assert!(!is_slow_after(&[&[1; 200][..], &[300]].concat()));
    assert!(is_slow_after(&[10; 8]));
}

#[test]
fn once_the_disk_has_proved_slow_the_rest_goes_through_the_cache() {
    const PIECE: usize = LEAST_WRITE_BYTES + PAGE + 100;
    let mut wanted = vec![0; 3 * PIECE];
    fastrand::Rng::with_seed(0).fill(&mut wanted);
    let cached = tempfile::NamedTempFile::new().unwrap();
    let file = cached.reopen().unwrap();
    let uncached = Uncached { file, unfinished: Mutex::default(), delay: Mutex::default() };
    let through_cache = std::cell::Cell::new(0);
    let write = |offset, bytes: &[u8]| {
        through_cache.set(through_cache.get() + bytes.len());
        write_all_at(cached.as_file(), offset, bytes)
    };
    uncached.write_at(0, &wanted[..PIECE], write).unwrap();
    assert_eq!(through_cache.get(), 0);
    lock(&uncached.delay).add(PIECE, Duration::from_secs(1));
    for start in [2 * PIECE, PIECE] {
        uncached.write_at(start as u64, &wanted[start..][..PIECE], write).unwrap();
    }
    uncached.finish(write).unwrap();
    assert_eq!(through_cache.get(), wanted.len() - PIECE / PAGE * PAGE);
    assert!(std::fs::read(cached.path()).unwrap() == wanted);
}

#[test]
fn writes_of_any_size_and_order_make_the_same_file() {
    let mut random = fastrand::Rng::with_seed(0);
    let folder = tempfile::tempdir().unwrap();
    for (size, longest) in [(7 << 20, 5 << 20), ((5 << 20) + 77, 1 << 20), (100_001, 3000)] {
        let mut wanted = vec![0; size];
        random.fill(&mut wanted);
        let mut pieces = Vec::new();
        let mut start = 0;
        while start < size {
            let end = size.min(start + random.usize(..longest));
            pieces.push(start..end);
            start = end;
        }
        random.shuffle(&mut pieces);
        let path = folder.path().join(size.to_string());
        let cached = File::create(&path).unwrap();
        // Not every file system can bypass its cache.
        let file = open_reserved(&path, size as u64).unwrap_or(cached.try_clone().unwrap());
        let uncached = Uncached { file, unfinished: Mutex::default(), delay: Mutex::default() };
        let write = |offset, bytes: &[u8]| write_all_at(&cached, offset, bytes);
        for piece in pieces {
            uncached.write_at(piece.start as u64, &wanted[piece], write).unwrap();
        }
        uncached.finish(write).unwrap();
        assert!(std::fs::read(&path).unwrap() == wanted);
    }
}

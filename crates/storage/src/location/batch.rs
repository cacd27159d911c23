//! Fetching many small stretches of files with few requests.

use std::ops::Range;

use splashdown_base::{Result, parallel};

use super::ahead::SMALLEST_PIECE;
use super::blob::Blob;
use super::{DirectFile, Location};

/// The most that one shared request fetches from a disk.
const LOCAL_REQUEST_BYTES: u64 = 4 << 20;
/// Ranges this near one another share a request, as fetching the gap costs less than a round trip.
pub(super) const GAP_BYTES: u64 = 256 << 10;

/// The same on a disk, where a request costs only a few system calls.
const LOCAL_GAP_BYTES: u64 = 8 << 10;
/// Up to this size, opening a local file would be much of a request's time.
const SMALL_BYTES: u64 = 64 << 10;

/// One request, for a stretch of a file that covers the range which each of its `users` wants.
pub struct Request<T> {
    /// The file.
    pub file: Location,
    pub(super) range: Range<u64>,
    /// Those who want a part of the stretch.
    pub users: Vec<T>,
}

/// Merges ranges that lie near one another in a file into single requests. Each range comes with a
/// value of the caller's, its user, which is handed back with the request that covers it.
pub fn share_requests<T>(mut parts: Vec<(Location, Range<u64>, T)>) -> Vec<Request<T>> {
    parts.sort_by(|a, b| (&a.0.path, a.1.start).cmp(&(&b.0.path, b.1.start)));
    let mut requests: Vec<Request<T>> = Vec::new();
    for (file, range, user) in parts {
        let most = if file.gains_from_connections() { SMALLEST_PIECE } else { LOCAL_REQUEST_BYTES };
        let gap = if file.is_remote() { GAP_BYTES } else { LOCAL_GAP_BYTES };
        match requests.last_mut() {
            Some(last)
                if last.file == file
                    && range.start.saturating_sub(last.range.end) <= gap
                    && range.end.max(last.range.end) - last.range.start <= most =>
            {
                last.range.end = last.range.end.max(range.end);
                last.users.push(user);
            }
            _ => requests.push(Request { file, range, users: vec![user] }),
        }
    }
    requests
}

impl<T> Request<T> {
    /// Makes the request, and returns a function that turns a user's blob into one in memory. If
    /// the file is damaged, the function leaves blobs unread, so that only the users whose own
    /// ranges are hit fail. A local file stays open until [`close_kept_file`](super::close_kept_file).
    pub fn fetch(&self) -> Result<impl Fn(&Blob) -> Blob + use<T>> {
        let length = self.range.end - self.range.start;
        let directly = |file: &DirectFile| {
            let mut bytes = vec![0; length as usize];
            file.read_at(self.range.start, &mut bytes).map(|()| bytes)
        };
        let read = (length <= SMALL_BYTES).then(|| self.file.read_one_of_many(directly)).flatten();
        let slowly = || Blob::Part(self.file.clone(), self.range.clone()).read();
        let fetched = match read.map_or_else(slowly, Ok) {
            Err(error) if error.is_damaged_or_unsupported() => None,
            read => Some(Blob::memory(read?)),
        };
        let start = self.range.start;
        Ok(move |blob: &Blob| match (&fetched, blob) {
            (Some(bytes), Blob::Part(_, part)) => bytes.slice(part.start - start..part.end - start),
            _ => blob.clone(),
        })
    }
}

/// Reads each of `parts` into memory. The caller must have checked that their sizes allow that.
pub fn read_parts(parts: &[(Location, Range<u64>)]) -> Vec<Result<Vec<u8>>> {
    let blob = |index: usize| Blob::Part(parts[index].0.clone(), parts[index].1.clone());
    let Some((file, _)) = parts.first().filter(|(file, _)| file.is_remote()) else {
        return (0..parts.len()).map(|index| blob(index).read()).collect();
    };
    let numbered = parts.iter().cloned().zip(0..).map(|((file, range), at)| (file, range, at));
    let read = parallel::map(&share_requests(numbered.collect()), file.threads(), |request| {
        let fetched = request.fetch();
        let read = |at| fetched.as_ref().map_err(Clone::clone)?(&blob(at)).read();
        request.users.iter().map(|&at| (at, read(at))).collect::<Vec<_>>()
    });
    let mut read: Vec<_> = read.into_iter().flatten().collect();
    read.sort_by_key(|(at, _)| *at);
    read.into_iter().map(|(_, bytes)| bytes).collect()
}

//! Fetching many small stretches of files with few requests.

use std::ops::Range;

use super::Location;
use super::blob::Blob;
use crate::error::Result;
use crate::parallel;

/// The most that one shared request fetches.
pub const REQUEST_BYTES: u64 = 4 << 20;
/// Fetching this much that nobody wants is cheaper than another request.
const GAP_BYTES: u64 = 256 << 10;

/// One stretch of a file that holds the parts of all its `users`.
pub struct Request<T> {
    file: Location,
    range: Range<u64>,
    /// Those who want a part of the stretch.
    pub users: Vec<T>,
}

/// Gathers parts of files, each with its user, that lie near one another.
pub fn share_requests<T>(mut parts: Vec<(Location, Range<u64>, T)>) -> Vec<Request<T>> {
    parts.sort_by(|a, b| (&a.0.path, a.1.start).cmp(&(&b.0.path, b.1.start)));
    let mut requests: Vec<Request<T>> = Vec::new();
    for (file, range, user) in parts {
        match requests.last_mut() {
            Some(last)
                if last.file == file
                    && range.start.saturating_sub(last.range.end) <= GAP_BYTES
                    && range.end.max(last.range.end) - last.range.start <= REQUEST_BYTES =>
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
    /// Makes the request, and returns what gives each user's blob from memory. If the stretch is
    /// damaged, blobs stay as they are, so that each user finds out for itself.
    pub fn fetch(&self) -> Result<impl Fn(&Blob) -> Blob + use<T>> {
        let fetched = match Blob::Part(self.file.clone(), self.range.clone()).read() {
            Err(error) if error.is_in_data() => None,
            read => Some(Blob::memory(read?)),
        };
        let start = self.range.start;
        Ok(move |blob: &Blob| match (&fetched, blob) {
            (Some(bytes), Blob::Part(_, part)) => bytes.slice(part.start - start..part.end - start),
            _ => blob.clone(),
        })
    }
}

/// The bytes of each part of a file. The caller has checked that they are few enough.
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

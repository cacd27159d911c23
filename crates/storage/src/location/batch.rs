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
/// So few can be searched one by one.
const MOST_GAPS: usize = 32;

/// One request, for a stretch of a file that covers the range which each of its `users` wants.
pub struct Request<T> {
    /// The file.
    pub file: Location,
    pub(super) range: Range<u64>,
    /// The parts of `range` that are not read, in order. Only a local file has any.
    gaps: Vec<Range<u64>>,
    /// Those who want a part of the stretch.
    pub users: Vec<T>,
}

/// Merges ranges that lie near one another in a file, and small ones anywhere in a local file, into
/// single requests. Each range comes with a value of the caller's, its user, which is handed back with
/// the request that covers it.
pub fn share_requests<T>(mut parts: Vec<(Location, Range<u64>, T)>) -> Vec<Request<T>> {
    parts.sort_by(|a, b| (&a.0.path, a.1.start).cmp(&(&b.0.path, b.1.start)));
    let mut requests: Vec<Request<T>> = Vec::new();
    for (file, range, user) in parts {
        let most = if file.gains_from_connections() { SMALLEST_PIECE } else { LOCAL_REQUEST_BYTES };
        let gap = if file.is_remote() { GAP_BYTES } else { LOCAL_GAP_BYTES };
        let Some(last) = requests.last_mut().filter(|last| last.file == file) else {
            requests.push(Request { file, range, gaps: Vec::new(), users: vec![user] });
            continue;
        };
        let end = last.range.end;
        let is_near = range.start.saturating_sub(end) <= gap;
        let added = if is_near { range.end.saturating_sub(end) } else { range.end - range.start };
        let bytes = last.bytes().saturating_add(added);
        let fits = if is_near && last.gaps.is_empty() {
            bytes <= most
        } else {
            // Scattered ranges still share the checks that each request on a disk takes.
            !file.is_remote() && bytes <= SMALL_BYTES && last.gaps.len() < MOST_GAPS
        };
        if fits {
            last.gaps.extend((!is_near).then_some(end..range.start));
            last.range.end = end.max(range.end);
            last.users.push(user);
        } else {
            requests.push(Request { file, range, gaps: Vec::new(), users: vec![user] });
        }
    }
    requests
}

impl<T> Request<T> {
    /// The stretches that are read, in order.
    fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        let starts = [self.range.start].into_iter().chain(self.gaps.iter().map(|gap| gap.end));
        let ends = self.gaps.iter().map(|gap| gap.start).chain([self.range.end]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    fn bytes(&self) -> u64 {
        self.stretches().map(|stretch| stretch.end - stretch.start).sum()
    }

    /// Makes the request, and returns a function that turns a user's blob into one in memory. If
    /// the file is damaged, the function leaves blobs unread, so that only the users whose own
    /// ranges are hit fail. A local file stays open until [`close_kept_file`](super::close_kept_file).
    pub fn fetch(&self) -> Result<impl Fn(&Blob) -> Blob + use<T>> {
        let length = self.bytes();
        let directly = |file: &DirectFile| {
            let mut bytes = vec![0; length as usize];
            let mut rest = &mut bytes[..];
            for Range { start, end } in self.stretches() {
                file.read_at(start, rest.split_off_mut(..(end - start) as usize)?)?;
            }
            Some(bytes)
        };
        let read = (length <= SMALL_BYTES).then(|| self.file.read_one_of_many(directly)).flatten();
        let slowly = || Blob::Part(self.file.clone(), self.range.clone()).read();
        let fetched = match read.map(Ok).or_else(|| self.gaps.is_empty().then(slowly)) {
            Some(Err(error)) if error.is_damaged_or_unsupported() => None,
            read => read.transpose()?.map(Blob::memory),
        };
        let start = self.range.start;
        let gaps = self.gaps.clone();
        Ok(move |blob: &Blob| match (&fetched, blob) {
            (Some(bytes), Blob::Part(_, part)) => {
                let before = gaps.iter().take_while(|gap| gap.end <= part.start);
                let unread = start + before.map(|gap| gap.end - gap.start).sum::<u64>();
                bytes.slice(part.start - unread..part.end - unread)
            }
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

#[test]
fn each_user_gets_its_own_bytes_however_the_ranges_lie() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut content = vec![0; 2 << 20];
    random.fill(&mut content);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    std::fs::write(&path, &content).unwrap();
    let file = Location::parse(path.to_str().unwrap()).unwrap();
    for count in [1, 30, 200, 2000] {
        let part = |_| {
            let start = random.u64(..(2 << 20) - 5000);
            let range = start..start + random.u64(..5000);
            (file.clone(), range.clone(), range)
        };
        let requests = share_requests((0..count).map(part).collect());
        assert!(requests.len() <= 1 + count / 4);
        assert_eq!(requests.iter().map(|it| it.users.len()).sum::<usize>(), count);
        for request in requests {
            let fetched = request.fetch().unwrap();
            for range in request.users {
                let blob = fetched(&Blob::Part(file.clone(), range.clone()));
                assert!(blob.file().is_none());
                assert!(blob.read().unwrap() == content[range.start as usize..range.end as usize]);
            }
        }
    }
}

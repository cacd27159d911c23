//! Reading ahead against plain slices, on random lists of blobs and random ways to read them.

use std::{
    io::Read,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use fastrand::Rng;
use splashdown_base::parallel;

use super::*;

const SIZE: u64 = 12 << 20;

/// A file in memory that counts what it gives out.
struct Counted(Arc<Vec<u8>>, Arc<AtomicU64>);

impl Overlay for Counted {
    fn open(&self, _: &Location, range: Range<u64>) -> Result<Box<dyn BufRead>> {
        let bytes = self.0[range.start.min(SIZE) as usize..range.end.min(SIZE) as usize].to_vec();
        self.1.fetch_add(bytes.len() as u64, Relaxed);
        Ok(Box::new(std::io::Cursor::new(bytes)))
    }
}

/// The spans of `ranges`, as [`ReadAhead`] would have them of a remote file.
fn ahead(file: &Location, ranges: &[Range<u64>], budget: u64, connections: usize) -> ReadAhead {
    let spans = ranges.iter().map(|range| Span::new(file.clone(), range.clone()));
    let blob = |(index, range): (usize, &Range<u64>)| {
        (Blob::Part(file.clone(), range.clone()), Some(index))
    };
    let blobs = ranges.iter().enumerate().map(blob).collect();
    ReadAhead { queue: Queue::start(spans.collect(), budget, connections), blobs }
}

fn file() -> (Location, Arc<Vec<u8>>, Arc<AtomicU64>) {
    let (mut bytes, fetched) = (vec![0; SIZE as usize], Arc::<AtomicU64>::default());
    Rng::with_seed(0).fill(&mut bytes);
    let bytes = Arc::new(bytes);
    let file =
        Overlaid::on(&Location::parse("file").unwrap(), Counted(bytes.clone(), fetched.clone()));
    (file, bytes, fetched)
}

fn read(blob: &Blob) -> Vec<u8> {
    let mut bytes = Vec::new();
    blob.open().unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn any_order_of_reads_gives_the_files_bytes_under_any_budget() {
    let (file, bytes, _) = file();
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let within = |rng: &mut Rng, length: u64| {
            let start = rng.u64(..=length);
            start..rng.u64(start..=length)
        };
        let ranges: Vec<_> = (0..rng.usize(1..6)).map(|_| within(rng, SIZE)).collect();
        let ahead = ahead(&file, &ranges, rng.u64(..8 << 20), rng.usize(1..9));
        let mut order: Vec<usize> = (0..ranges.len()).collect();
        rng.shuffle(&mut order);
        parallel::map(&order, rng.usize(1..4), |&index| {
            let (blob, range) = (ahead.take(index), &ranges[index]);
            let rng = &mut Rng::with_seed(seed + index as u64);
            for _ in 0..rng.usize(..4) {
                let part = within(rng, range.end - range.start);
                let wanted =
                    &bytes[(range.start + part.start) as usize..(range.start + part.end) as usize];
                assert!(read(&blob.slice(part)) == wanted, "seed {seed}");
            }
        });
    }
}

#[test]
fn each_byte_is_fetched_once_and_no_further_ahead_than_the_budget() {
    let (file, _, fetched) = file();
    let ahead = ahead(&file, &[0..SIZE / 2, SIZE / 2..SIZE], 2 << 20, 8);
    for index in 0..2 {
        let blob = ahead.take(index);
        let mut stream = blob.open().unwrap();
        for step in 1..=6 {
            stream.read_exact(&mut vec![0; 1 << 20]).unwrap();
            assert!(fetched.load(Relaxed) <= (6 * index as u64 + step + 2) << 20);
        }
    }
    assert_eq!(fetched.load(Relaxed), SIZE);
}

//! Joining small writes that follow one another in a file, as each costs a system call and a
//! transaction of the file system.

use std::{collections::VecDeque, sync::Mutex};

use splashdown_base::{Result, parallel::lock};

/// A longer write gains too little to be worth a copy.
const SMALL_BYTES: usize = 32 << 10;
const JOINED_BYTES: usize = 256 << 10;
/// Each thread may be at another place in the file.
const MAX_RUNS: usize = 4;

/// The bytes that have yet to be written to one file, the oldest first.
#[derive(Default)]
pub(super) struct SmallWrites(Mutex<VecDeque<Run>>);

struct Run {
    offset: u64,
    bytes: Vec<u8>,
}

impl SmallWrites {
    /// Has `write` put `bytes` at `offset`, now or as a part of a later call.
    pub fn add(
        &self,
        offset: u64,
        bytes: &[u8],
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if bytes.is_empty() || bytes.len() > SMALL_BYTES {
            return write(offset, bytes);
        }
        let mut runs = lock(&self.0);
        let due = match runs.iter().position(|run| run.offset + run.bytes.len() as u64 == offset) {
            Some(index) if runs[index].bytes.len() + bytes.len() <= JOINED_BYTES => {
                runs[index].bytes.extend_from_slice(bytes);
                None
            }
            Some(index) => {
                let mut next = Vec::with_capacity(JOINED_BYTES);
                next.extend_from_slice(bytes);
                runs.push_back(Run { offset, bytes: next });
                runs.remove(index)
            }
            None => {
                runs.push_back(Run { offset, bytes: bytes.to_vec() });
                (runs.len() > MAX_RUNS).then(|| runs.pop_front()).flatten()
            }
        };
        drop(runs);
        due.map_or(Ok(()), |run| write(run.offset, &run.bytes))
    }

    /// Has `write` put all that is left in its place.
    pub fn finish(self, write: impl Fn(u64, &[u8]) -> Result<()>) -> Result<()> {
        lock(&self.0).iter().try_for_each(|run| write(run.offset, &run.bytes))
    }
}

#[test]
fn writes_in_any_order_make_the_same_file_and_those_in_order_are_joined() {
    let mut random = fastrand::Rng::with_seed(0);
    let wanted: Vec<u8> = (0..2 << 20).map(|_| random.u8(..)).collect();
    for (size, is_shuffled) in [(1000, false), (1000, true), (SMALL_BYTES + 1, true)] {
        let mut pieces: Vec<_> = (0..).step_by(size).zip(wanted.chunks(size)).collect();
        if is_shuffled {
            random.shuffle(&mut pieces);
        }
        let file = Mutex::new(vec![0; wanted.len()]);
        let calls = std::cell::Cell::new(0);
        let write = |offset: u64, bytes: &[u8]| {
            calls.set(calls.get() + 1);
            lock(&file)[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        };
        let writes = SmallWrites::default();
        pieces.iter().for_each(|(offset, bytes)| writes.add(*offset, bytes, write).unwrap());
        writes.finish(write).unwrap();
        assert!(*lock(&file) == wanted);
        assert!(is_shuffled || calls.get() <= 9);
    }
}

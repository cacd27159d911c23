//! A pool of buffers. They are reused because the page fault for fresh memory costs more than most
//! operators spend on that page.

use std::{
    cell::RefCell,
    io::{self, Write},
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
};

use memmap2::{MmapMut, MmapOptions};

use super::{
    lock,
    pages::{self, HUGE_PAGE, Pages, Reserve},
    simd::Line,
};

#[derive(Default)]
pub struct Pool(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    /// Buffers that are not lent out, the one that has been idle longest first.
    idle: Vec<Pages>,
    reserve: Reserve,
    /// Bytes idle or lent out.
    mapped: usize,
    allowance: usize,
}

/// Lines that hold whatever their last user left. They go back to the pool when dropped.
pub struct Buffer {
    /// `None` only while it is dropped.
    memory: Option<Memory>,
    lines: usize,
}

enum Memory {
    Lent(Pages, Arc<Pool>),
    File(MmapMut),
}

impl Pool {
    /// Lets the pool keep idle buffers for as long as all its buffers fit in this many bytes.
    pub fn allow(&self, bytes: usize) {
        let mut stock = lock(&self.0);
        stock.allowance = bytes;
        stock.trim(&mut []);
    }

    pub fn take(self: &Arc<Self>, lines: usize) -> Buffer {
        self.take_up_to(lines, lines + lines / 2)
    }

    /// For a buffer that will be kept, and would waste any lines to spare for as long.
    pub fn take_exactly(self: &Arc<Self>, lines: usize) -> Buffer {
        self.take_up_to(lines, lines)
    }

    fn take_up_to(self: &Arc<Self>, lines: usize, most: usize) -> Buffer {
        let [bytes, most] = [lines, most].map(|lines| lines * size_of::<Line>());
        let mut stock = lock(&self.0);
        // Among buffers of one size, take the one returned last: it is likeliest to be in a cache.
        let fitting = stock.idle.iter().enumerate().rev();
        let fitting = fitting.filter(|(_, map)| (bytes..=most).contains(&map.bytes().len()));
        let map = match fitting.min_by_key(|(_, map)| map.bytes().len()) {
            Some((index, _)) => stock.idle.remove(index),
            None => {
                let mut map = stock.reserve.take(bytes);
                stock.mapped += bytes;
                stock.trim(map.bytes_mut());
                map
            }
        };
        Buffer { memory: Some(Memory::Lent(map, self.clone())), lines }
    }
}

impl Stock {
    /// Gives up idle memory until the rest is within the allowance. As much of it as fits goes to a
    /// buffer that is still `untouched`, which then needs that much less fresh memory.
    fn trim(&mut self, mut untouched: &mut [u8]) {
        while self.mapped > self.allowance && !self.idle.is_empty() {
            let mut map = self.idle.remove(0);
            self.mapped -= map.bytes().len();
            let kept = self.allowance.saturating_sub(self.mapped) / HUGE_PAGE * HUGE_PAGE;
            untouched = pages::hand_over(&mut map.bytes_mut()[kept..], untouched);
            if let Some(rest) = map.shortened(kept) {
                self.mapped += kept;
                self.idle.insert(0, rest);
            }
        }
    }
}

impl Buffer {
    /// A copy in a temporary file without a name, which takes no memory until it is read.
    pub fn spilled(&self) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytemuck::cast_slice(self))?;
        // SAFETY: the file has no name and is closed below, so nothing can change it.
        let map = unsafe { MmapOptions::new().map_copy(&file)? };
        Ok(Self { memory: Some(Memory::File(map)), lines: self.lines })
    }

    pub fn is_spilled(&self) -> bool {
        matches!(self.memory, Some(Memory::File(_)))
    }
}

impl Deref for Buffer {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        let bytes = match &self.memory {
            Some(Memory::Lent(pages, _)) => pages.bytes(),
            Some(Memory::File(map)) => map,
            None => unreachable!("the buffer is being dropped"),
        };
        &bytemuck::cast_slice(bytes)[..self.lines]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [Line] {
        let bytes = match &mut self.memory {
            Some(Memory::Lent(pages, _)) => pages.bytes_mut(),
            Some(Memory::File(map)) => map,
            None => unreachable!("the buffer is being dropped"),
        };
        &mut bytemuck::cast_slice_mut(bytes)[..self.lines]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(Memory::Lent(pages, pool)) = self.memory.take() {
            lock(&pool.0).idle.push(pages);
        }
    }
}

/// Lends `work` this thread's own working memory, cut to these lengths. It stays in the core's
/// cache from one task to the next. `work` must not start parallel work, which might ask again.
pub fn with_scratch<const N: usize, R>(
    lengths: [usize; N],
    work: impl FnOnce([&mut [Line]; N]) -> R,
) -> R {
    thread_local!(static SCRATCH: RefCell<Option<Pages>> = const { RefCell::new(None) });
    SCRATCH.with_borrow_mut(|scratch| {
        let bytes = lengths.iter().sum::<usize>() * size_of::<Line>();
        scratch.take_if(|map| map.bytes().len() < bytes);
        let map =
            scratch.get_or_insert_with(|| Pages::fresh(bytes.max(1).next_multiple_of(HUGE_PAGE)));
        let mut rest: &mut [Line] = bytemuck::cast_slice_mut(map.bytes_mut());
        work(lengths.map(|length| rest.split_off_mut(..length).expect("room was made above")))
    })
}

#[test]
fn a_pool_stays_within_its_allowance_as_it_moves_pages() {
    let (pool, mut rng) = (Arc::new(Pool::default()), fastrand::Rng::with_seed(0));
    let (most, mut held) = (3 * HUGE_PAGE / size_of::<Line>(), Vec::new());
    // Three buffers are out at a time, each up to half as large again as was asked for.
    let allowance = 3 * most * size_of::<Line>() * 3 / 2;
    pool.allow(allowance);
    for mark in 0..500 {
        let mut buffer = pool.take(rng.usize(1..=most));
        buffer.iter_mut().for_each(|line| line.0.fill(mark as f32));
        held.push((mark as f32, buffer));
        let size = |buffer: &Buffer| match &buffer.memory {
            Some(Memory::Lent(pages, _)) => pages.bytes().len(),
            _ => 0,
        };
        let lent: usize = held.iter().map(|(_, buffer)| size(buffer)).sum();
        let idle: usize = lock(&pool.0).idle.iter().map(|map| map.bytes().len()).sum();
        assert!(lent + idle == lock(&pool.0).mapped && lent + idle <= allowance);
        if held.len() == 3 {
            let (mark, buffer) = held.swap_remove(rng.usize(..3));
            assert!(buffer.iter().all(|line| line.0.iter().all(|&value| value == mark)));
        }
    }
}

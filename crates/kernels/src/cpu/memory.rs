//! A pool of buffers. They are reused because the page fault for fresh memory costs more than most
//! operators spend on that page.

use std::{
    alloc::{Layout, handle_alloc_error},
    cell::RefCell,
    io::{self, Write},
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex},
};

use memmap2::{MmapMut, MmapOptions};

use super::{lock, simd::Line};

#[derive(Default)]
pub struct Pool(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    /// Buffers that are not lent out, the one that has been idle longest first.
    idle: Vec<MmapMut>,
    /// Bytes idle or lent out.
    mapped: usize,
    allowance: usize,
}

/// Lines that hold whatever their last user left. They go back to the pool when dropped.
pub struct Buffer {
    map: Option<MmapMut>,
    lines: usize,
    /// The pool to return to; `None` if the buffer maps a file.
    pool: Option<Arc<Pool>>,
}

impl Pool {
    /// Lets the pool keep idle buffers for as long as all its buffers fit in this many bytes.
    pub fn allow(&self, bytes: usize) {
        let mut stock = lock(&self.0);
        stock.allowance = bytes;
        stock.trim();
    }

    pub fn take(self: &Arc<Self>, lines: usize) -> Buffer {
        let bytes = lines * size_of::<Line>();
        let mut stock = lock(&self.0);
        // Among buffers of one size, take the one returned last: it is likeliest to be in a cache.
        let fitting = stock.idle.iter().enumerate().rev();
        let fitting = fitting.filter(|(_, map)| (bytes..=bytes + bytes / 2).contains(&map.len()));
        let map = match fitting.min_by_key(|(_, map)| map.len()) {
            Some((index, _)) => stock.idle.remove(index),
            None => {
                stock.mapped += bytes;
                stock.trim().and_then(|map| resized(map, bytes)).unwrap_or_else(|| fresh(bytes))
            }
        };
        Buffer { map: Some(map), lines, pool: Some(self.clone()) }
    }
}

impl Stock {
    /// Gives up idle buffers until the rest is within the allowance, and returns the largest of them.
    fn trim(&mut self) -> Option<MmapMut> {
        let give_up = || {
            let is_over = self.mapped > self.allowance && !self.idle.is_empty();
            is_over.then(|| self.idle.remove(0)).inspect(|map| self.mapped -= map.len())
        };
        std::iter::from_fn(give_up).max_by_key(|map| map.len())
    }
}

impl Buffer {
    /// A copy in a temporary file without a name, which takes no memory until it is read.
    pub fn spilled(&self) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytemuck::cast_slice(self))?;
        // SAFETY: the file has no name and is closed below, so nothing can change it.
        let map = unsafe { MmapOptions::new().map_copy(&file)? };
        Ok(Self { map: Some(map), lines: self.lines, pool: None })
    }

    pub fn is_spilled(&self) -> bool {
        self.pool.is_none()
    }
}

/// Zeroed pages that cost nothing until they are touched, by whichever thread needs them.
fn fresh(bytes: usize) -> MmapMut {
    let Ok(map) = MmapMut::map_anon(bytes) else {
        handle_alloc_error(Layout::array::<u8>(bytes).expect("the size of a tensor"))
    };
    // This is only a hint to the kernel, so a failure is ignored.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    map
}

/// The same pages as a buffer of another size, so that only what is added to them is fresh.
#[cfg(target_os = "linux")]
fn resized(mut map: MmapMut, bytes: usize) -> Option<MmapMut> {
    // SAFETY: the map is anonymous, so there is no file whose end it could pass.
    unsafe { map.remap(bytes, memmap2::RemapOptions::new().may_move(true)) }.ok().map(|()| map)
}

/// Only Linux can resize a mapping.
#[cfg(not(target_os = "linux"))]
fn resized(_: MmapMut, _: usize) -> Option<MmapMut> {
    None
}

impl Deref for Buffer {
    type Target = [Line];

    fn deref(&self) -> &[Line] {
        &bytemuck::cast_slice(self.map.as_deref().unwrap_or_default())[..self.lines]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [Line] {
        &mut bytemuck::cast_slice_mut(self.map.as_deref_mut().unwrap_or_default())[..self.lines]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            lock(&pool.0).idle.extend(self.map.take());
        }
    }
}

/// Lends `work` this thread's own working memory, cut to these lengths. It stays in the core's
/// cache from one task to the next. `work` must not start parallel work, which might ask again.
pub fn with_scratch<const N: usize, R>(
    lengths: [usize; N],
    work: impl FnOnce([&mut [Line]; N]) -> R,
) -> R {
    const HUGE_PAGE: usize = 2 << 20;
    thread_local!(static SCRATCH: RefCell<Option<MmapMut>> = const { RefCell::new(None) });
    SCRATCH.with_borrow_mut(|scratch| {
        let bytes = lengths.iter().sum::<usize>() * size_of::<Line>();
        scratch.take_if(|map| map.len() < bytes);
        let map = scratch.get_or_insert_with(|| fresh(bytes.max(1).next_multiple_of(HUGE_PAGE)));
        let mut rest: &mut [Line] = bytemuck::cast_slice_mut(map);
        work(lengths.map(|length| rest.split_off_mut(..length).expect("room was made above")))
    })
}

#[test]
fn a_pool_stays_within_its_allowance_as_it_resizes_buffers() {
    let (pool, mut rng) = (Arc::new(Pool::default()), fastrand::Rng::with_seed(0));
    let (most, mut held) = (1000, Vec::new());
    // Three buffers are out at a time, each up to half as large again as was asked for.
    let allowance = 3 * most * size_of::<Line>() * 3 / 2;
    pool.allow(allowance);
    for mark in 0..500 {
        let mut buffer = pool.take(rng.usize(1..=most));
        buffer.iter_mut().for_each(|line| line.0.fill(mark as f32));
        held.push((mark as f32, buffer));
        let lent: usize = held.iter().flat_map(|(_, it)| &it.map).map(|map| map.len()).sum();
        let idle: usize = lock(&pool.0).idle.iter().map(|map| map.len()).sum();
        assert!(lent + idle == lock(&pool.0).mapped && lent + idle <= allowance);
        if held.len() == 3 {
            let (mark, buffer) = held.swap_remove(rng.usize(..3));
            assert!(buffer.iter().all(|line| line.0.iter().all(|&value| value == mark)));
        }
    }
}

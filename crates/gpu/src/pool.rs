//! Buffers that are used again, since a new one costs a call to the driver and a fill with zeros.

use std::{
    collections::VecDeque,
    ops::Deref,
    sync::{Arc, Mutex},
};

use crate::{device::Device, lock};

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Shelf>>);

#[derive(Default)]
struct Shelf {
    /// The idle buffers, the least recently used first.
    idle: VecDeque<wgpu::Buffer>,
    /// Bytes in buffers that are idle or lent.
    held: u64,
    allowed: u64,
}

/// A buffer that goes back to its pool when dropped. Work that was recorded before then still
/// sees its contents, because the device runs commands in order.
pub struct Lease {
    buffer: wgpu::Buffer,
    pool: Pool,
}

impl Pool {
    /// Sets the pool's limit. Idle buffers are freed to stay within it.
    pub fn allow(&self, bytes: usize) {
        lock(&self.0).allowed = bytes as u64;
    }

    pub fn release_idle(&self) {
        lock(&self.0).shrink_to(0);
    }

    /// A buffer of at least `bytes`, with any contents, or none if memory has run out.
    pub fn take(&self, device: &Device, bytes: usize) -> Option<Lease> {
        // Sizes go up in steps of an eighth, so that bands of nearly one size share buffers.
        let step = (bytes.next_power_of_two() / 16).max(256);
        let size = bytes.next_multiple_of(step).min(device.limits.binding);
        let shelf = &mut *lock(&self.0);
        let buffer = match shelf.idle.iter().rposition(|idle| idle.size() == size as u64) {
            Some(index) => shelf.idle.remove(index)?,
            None => {
                shelf.shrink_to(shelf.allowed.saturating_sub(size as u64));
                use wgpu::BufferUsages as Usage;
                let buffer =
                    device.try_buffer(size, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)?;
                shelf.held += buffer.size();
                buffer
            }
        };
        Some(Lease { buffer, pool: self.clone() })
    }
}

impl Shelf {
    fn shrink_to(&mut self, bytes: u64) {
        while self.held > bytes
            && let Some(buffer) = self.idle.pop_front()
        {
            self.held -= buffer.size();
        }
    }
}

impl Lease {
    pub fn is_on(&self, pool: &Pool) -> bool {
        Arc::ptr_eq(&self.pool.0, &pool.0)
    }
}

impl Deref for Lease {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.buffer
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.pool.0).idle.push_back(self.buffer.clone());
    }
}

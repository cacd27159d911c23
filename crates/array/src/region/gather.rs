//! Copying strided elements into C order, in a buffer that is lent.

use std::cell::RefCell;

use super::contiguous_strides;
use super::strided::{self, Axis};

/// Lends `work` a buffer of `length` bytes with any content, aligned for any number. Touching fresh
/// memory costs more than filling it, so each thread keeps those that it has used.
pub(crate) fn with_buffer<T>(length: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static SPARE: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) });
    let mut words = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    if words.len() < length.div_ceil(8) {
        words = vec![0; length.div_ceil(8)];
    }
    let result = work(&mut bytemuck::cast_slice_mut(&mut words)[..length]);
    SPARE.with_borrow_mut(|spare| spare.push(words));
    result
}

/// Lends `take` the C-order bytes of the array of `shape` whose axes step through `source` by
/// `strides` elements of `item_size` bytes.
pub fn gather<T>(
    source: &[u8],
    item_size: usize,
    shape: &[usize],
    strides: &[usize],
    take: impl FnOnce(&[u8]) -> T,
) -> T {
    gather_signed(source, item_size, shape, strides.iter().map(|&stride| stride as isize), take)
}

/// As [`gather`], where an axis with a negative stride is reversed.
pub fn gather_signed<T>(
    source: &[u8],
    item_size: usize,
    shape: &[usize],
    strides: impl Iterator<Item = isize>,
    take: impl FnOnce(&[u8]) -> T,
) -> T {
    let axes = shape.iter().zip(strides).zip(contiguous_strides(shape, item_size));
    // A file may give any stride for an axis of length one, where it is never used.
    let axes = axes.map(|((&len, from), to)| Axis {
        len,
        from: from.saturating_mul(item_size as isize),
        to,
    });
    with_buffer(shape.iter().product::<usize>() * item_size, |out| {
        strided::copy(source, out, item_size, axes);
        take(out)
    })
}

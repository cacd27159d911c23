//! Copying elements between two strided layouts: the inner loop of every transposition, flip, stack
//! and split.

mod transpose;

use std::ptr::copy_nonoverlapping;

use crate::simd::vectorized;
use transpose::{Side, transpose};

/// An inner loop of this many steps is worth its start.
const LONG_ENOUGH: usize = 16;
/// A short axis is copied for this many steps of a long one at a time, while their lines are cached.
const STRETCH: usize = 256;

/// One axis of a copy, with the bytes between its neighbours in the source and in the result.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub len: usize,
    pub from: isize,
    pub to: usize,
}

impl Axis {
    const SINGLE: Axis = Axis { len: 1, from: 0, to: 0 };
}

/// Where an element lies in the source and in the result.
#[derive(Clone, Copy)]
struct Cursor {
    from: *const u8,
    to: *mut u8,
}

impl Cursor {
    #[inline(always)]
    fn along(self, axis: Axis, steps: usize) -> Cursor {
        Cursor {
            from: self.from.wrapping_offset(steps as isize * axis.from),
            to: self.to.wrapping_add(steps * axis.to),
        }
    }
}

/// Copies an element of `item_size` bytes for each index of `axes`, which are in the result's order.
/// Both slices start with the lowest byte that is touched, so an axis that runs backwards through
/// the source starts further on.
pub(crate) fn copy(
    source: &[u8],
    out: &mut [u8],
    item_size: usize,
    axes: impl IntoIterator<Item = Axis>,
) {
    let mut axes = simplified(axes);
    if axes.iter().any(|axis| axis.len == 0) {
        return;
    }
    let reach = |stride: fn(&Axis) -> usize| {
        let add =
            |sum: usize, axis: &Axis| sum.saturating_add(stride(axis).saturating_mul(axis.len - 1));
        axes.iter().fold(0, add)
    };
    let source = &source[..reach(|axis| axis.from.unsigned_abs()).saturating_add(item_size)];
    let out = &mut out[..reach(|axis| axis.to).saturating_add(item_size)];
    let first = reach(|axis| axis.from.min(0).unsigned_abs());
    let start = Cursor { from: source.as_ptr().wrapping_add(first), to: out.as_mut_ptr() };
    // Elements that are neighbours on both sides move as one.
    let run = axes.pop_if(|axis| axis.from == item_size as isize && axis.to == item_size);
    // SAFETY: the slicing above shows that every index of the axes lies within both slices.
    unsafe {
        match item_size * run.map_or(1, |axis| axis.len) {
            1 => copy_elements::<1>(start, axes),
            2 => copy_elements::<2>(start, axes),
            4 => copy_elements::<4>(start, axes),
            8 => copy_elements::<8>(start, axes),
            16 => copy_elements::<16>(start, axes),
            size => walk(start, &axes, &|at| copy_nonoverlapping(at.from, at.to, size)),
        }
    }
}

/// The same copy with fewer axes: those of length one are dropped, and neighbours that are contiguous
/// on both sides are merged.
fn simplified(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.len != 1) {
        match merged.last_mut() {
            Some(outer)
                if Some(outer.from) == axis.from.checked_mul(axis.len as isize)
                    && outer.to == axis.to * axis.len =>
            {
                *outer = Axis { len: outer.len * axis.len, ..axis };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

/// Visits every index of `axes` in C order.
fn walk(start: Cursor, axes: &[Axis], visit: &impl Fn(Cursor)) {
    match axes {
        [] => visit(start),
        [last] => (0..last.len).for_each(|step| visit(start.along(*last, step))),
        [first, rest @ ..] => {
            (0..first.len).for_each(|step| walk(start.along(*first, step), rest, visit));
        }
    }
}

/// Chooses the two axes whose neighbours share cache lines, and copies plane by plane.
///
/// # Safety
/// Every index of `axes` must lead from `start` to `N` bytes that may be read, and `N` others that
/// may be written.
unsafe fn copy_elements<const N: usize>(start: Cursor, mut axes: Vec<Axis>) {
    let written = axes.pop().unwrap_or(Axis::SINGLE);
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.from.unsigned_abs()));
    let read = axes.pop().unwrap_or(Axis::SINGLE);
    if read.from == N as isize && written.to == N {
        let mut others = axes.clone();
        let mut side = |inner: Axis, continues: &dyn Fn(&Axis) -> bool| {
            let outer = others.iter().position(continues).map(|at| others.remove(at));
            Side { outer: outer.unwrap_or(Axis::SINGLE), inner }
        };
        // If one axis continues both, the shorter has it.
        let is_shorter = written.len <= read.len;
        let written = side(written, &|axis| {
            axis.to == written.len * N && (is_shorter || axis.from != (read.len * N) as isize)
        });
        let read = side(read, &|axis| axis.from == (read.len * N) as isize);
        if read.is_long_enough(N) && written.is_long_enough(N) {
            // SAFETY: the sides' axes are among the caller's, as are those that lead to each plane.
            return walk(start, &others, &|corner| unsafe {
                transpose::<N>(corner, read, written)
            });
        }
    }
    // SAFETY: the two axes are among the caller's, as are those that lead to each plane.
    walk(start, &axes, &|corner| unsafe {
        if written.len >= read.len.min(LONG_ENOUGH) {
            copy_plane::<N>(corner, written, read);
        } else {
            copy_plane::<N>(corner, read, written);
        }
    });
}

/// Copies a plane element by element, with `inner` as the inner loop.
///
/// # Safety
/// As for [`copy_elements`].
unsafe fn copy_plane<const N: usize>(corner: Cursor, inner: Axis, outer: Axis) {
    let stretch = if outer.len > 1 { STRETCH } else { inner.len };
    let steps =
        if inner.to == N && inner.from % N as isize == 0 { inner.from / N as isize } else { 0 };
    vectorized(
        #[inline(always)]
        || {
            for first in (0..inner.len).step_by(stretch) {
                let len = stretch.min(inner.len - first);
                let backwards = Axis { len, from: -(N as isize), to: N };
                for step in 0..outer.len {
                    let start = corner.along(inner, first).along(outer, step);
                    // SAFETY: each of these is a part of `inner`. The strides of flips and of splits
                    // into a few parts are given as constants, which lets their loops vectorise. The
                    // source is one slice, so what lies between two of its elements can be read.
                    unsafe {
                        match steps {
                            -1 => copy_line::<N>(start, backwards),
                            2 => copy_firsts::<N, 2>(start, len),
                            3 => copy_firsts::<N, 3>(start, len),
                            4 => copy_firsts::<N, 4>(start, len),
                            _ => copy_line::<N>(start, Axis { len, ..inner }),
                        }
                    }
                }
            }
        },
    );
}

/// # Safety
/// As for [`copy_elements`].
#[inline(always)]
unsafe fn copy_line<const N: usize>(start: Cursor, axis: Axis) {
    for step in 0..axis.len {
        let at = start.along(axis, step);
        // SAFETY: by the caller's promise.
        unsafe { copy_nonoverlapping(at.from, at.to, N) };
    }
}

/// Copies the first of every `STEP` elements, `len` times. With slices of whole groups, the compiler
/// loads vectors and shuffles them. With pointers it gathers each element, which is far slower.
///
/// # Safety
/// As for [`copy_elements`], and the bytes between those elements must be readable too.
#[inline(always)]
unsafe fn copy_firsts<const N: usize, const STEP: usize>(start: Cursor, len: usize) {
    let Some(whole) = len.checked_sub(1) else { return };
    // SAFETY: by the caller's promise. The last element's group may reach beyond the source, so it is
    // not among the `groups`.
    unsafe {
        let groups = std::slice::from_raw_parts(start.from.cast::<[[u8; N]; STEP]>(), whole);
        let out = std::slice::from_raw_parts_mut(start.to.cast::<[u8; N]>(), len);
        out.iter_mut().zip(groups).for_each(|(out, group)| *out = group[0]);
        out[whole] = groups.as_ptr_range().end.cast::<[u8; N]>().read();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::region::{Grid, Region, contiguous_strides, permute};

    #[test]
    fn any_order_step_and_direction_of_axes_agrees_with_indexing() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..1500 {
            let item_size = 1 << rng.usize(..5);
            let rank = rng.usize(..5);
            let longest = [1, 600, 70, 20, 7][rank];
            let shape: Vec<usize> = (0..rank).map(|_| rng.usize(1..=longest)).collect();
            let mut order: Vec<usize> = (0..rank).collect();
            rng.shuffle(&mut order);
            let [read_step, written_step] =
                [(); 2].map(|()| rng.usize(..12).saturating_sub(6).max(1));
            let from = permute(&contiguous_strides(&shape, item_size * read_step), &order);
            let shape = permute(&shape, &order);
            let to = contiguous_strides(&shape, item_size * written_step);
            let signs: Vec<isize> =
                (0..rank).map(|_| if rng.u8(..5) == 0 { -1 } else { 1 }).collect();

            let indices = Grid { bounds: Region::whole(&shape), cell: vec![1; rank] };
            let mut source = vec![0; indices.len() * item_size * read_step];
            rng.fill(&mut source);
            let mut expected = vec![0; indices.len() * item_size * written_step];
            let mut out = expected.clone();
            for flat in 0..indices.len() {
                let offset = |(axis, at): (usize, usize)| {
                    from[axis] * if signs[axis] < 0 { shape[axis] - 1 - at } else { at }
                };
                let start: usize = indices.position(flat).into_iter().enumerate().map(offset).sum();
                expected[flat * item_size * written_step..][..item_size]
                    .copy_from_slice(&source[start..][..item_size]);
            }
            let axis = |at: usize| Axis {
                len: shape[at],
                from: signs[at] * from[at] as isize,
                to: to[at],
            };
            copy(&source, &mut out, item_size, (0..rank).map(axis));
            assert!(out == expected, "{shape:?} {from:?} {signs:?} {to:?}");
        }
    }
}

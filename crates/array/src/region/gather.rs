//! Copying strided elements into C order: the inner loop of every transposition.

use std::{array::from_fn, cell::RefCell};

use super::{contiguous_strides, for_each_offset};

/// The side of the squares that are transposed in registers.
const SIDE: usize = 8;
/// How many neighbours in the source move together, so that its cache lines are read only once.
const BATCH: usize = 4 * SIDE;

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
    let (shape, strides) = &simplified(shape, strides);
    with_buffer(shape.iter().product::<usize>() * item_size, |out| {
        match item_size {
            1 => gather_elements::<1>(source, shape, strides, out),
            2 => gather_elements::<2>(source, shape, strides, out),
            4 => gather_elements::<4>(source, shape, strides, out),
            8 => gather_elements::<8>(source, shape, strides, out),
            16 => gather_elements::<16>(source, shape, strides, out),
            _ => unreachable!("no dtype takes {item_size} bytes"),
        }
        take(out)
    })
}

/// The same shape and strides with fewer axes: axes of length one are dropped, and neighbours that
/// are contiguous in the source are merged.
fn simplified(shape: &[usize], strides: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let mut axes: Vec<(usize, usize)> = Vec::new();
    for (&dim, &stride) in shape.iter().zip(strides).filter(|(dim, _)| **dim != 1) {
        match axes.last_mut() {
            Some(outer) if outer.1 == dim * stride => *outer = (outer.0 * dim, stride),
            _ => axes.push((dim, stride)),
        }
    }
    axes.into_iter().unzip()
}

fn gather_elements<const N: usize>(
    source: &[u8],
    shape: &[usize],
    strides: &[usize],
    out: &mut [u8],
) {
    let (source, out) = (source.as_chunks::<N>().0, out.as_chunks_mut::<N>().0);
    let Some(last) = shape.len().checked_sub(1) else {
        out[0] = source[0];
        return;
    };
    let (width, stride, out_strides) = (shape[last], strides[last], contiguous_strides(shape, 1));
    if stride == 1 {
        return for_each_offset(&shape[..last], strides, &out_strides, &mut |from, to| {
            out[to..to + width].copy_from_slice(&source[from..from + width]);
        });
    }
    // The result's rows are made in the order in which they start in the source. Rows that start
    // side by side are then filled together, from the same cache lines.
    let mut axes: Vec<usize> = (0..last).collect();
    axes.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
    let [shape, strides, out_strides] =
        [shape, strides, &out_strides].map(|values| super::permute(values, &axes));
    let (mut rows, mut first) = (Vec::with_capacity(BATCH), 0);
    for_each_offset(&shape, &strides, &out_strides, &mut |from, to| {
        if rows.len() == BATCH || from != first + rows.len() {
            fill_rows(&source[first..], stride, &rows, width, out);
            rows.clear();
            first = from;
        }
        rows.push(to);
    });
    fill_rows(&source[first..], stride, &rows, width, out);
}

/// Fills the `width` elements at each offset `rows[i]` with `source[i]` and every `stride`th after it.
fn fill_rows<T: Copy>(source: &[T], stride: usize, rows: &[usize], width: usize, out: &mut [T]) {
    let (squares, tiled) = (rows.as_chunks::<SIDE>().0, width - width % SIDE);
    for column in (0..tiled).step_by(SIDE) {
        for (index, rows) in squares.iter().enumerate() {
            let corner = &source[column * stride + index * SIDE..];
            let line = |line: usize| *corner[line * stride..].first_chunk().expect("it is inside");
            for (&row, line) in rows.iter().zip(transposed(from_fn(line))) {
                out[row + column..][..SIDE].copy_from_slice(&line);
            }
        }
    }
    for (index, &row) in rows.iter().enumerate() {
        let done = if index < squares.len() * SIDE { tiled } else { 0 };
        for (column, element) in (done..).zip(&mut out[row + done..row + width]) {
            *element = source[column * stride + index];
        }
    }
}

#[inline(always)]
fn transposed<T: Copy>(square: [[T; SIDE]; SIDE]) -> [[T; SIDE]; SIDE] {
    from_fn(|row| from_fn(|column| square[column][row]))
}

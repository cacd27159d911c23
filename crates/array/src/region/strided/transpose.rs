//! Copying a plane whose rows become its columns, a few rows at a time in registers.

use std::ops::Range;

use super::{Axis, Cursor};

/// The bytes in a row of the squares that are transposed. A wider register holds several squares.
const LANE: usize = 16;
const CACHE_LINE: usize = 64;
/// The offsets of this many rows and columns are worked out at a time.
const STRETCH: usize = 256;

/// One side of the plane: two axes whose elements are neighbours, in the source or in the result.
/// So a short axis, such as a convolution's taps, still fills whole registers and cache lines.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub outer: Axis,
    pub inner: Axis,
}

impl Side {
    fn len(&self) -> usize {
        self.outer.len * self.inner.len
    }

    /// Whether it is as long as a square.
    pub fn is_long_enough(&self, item_size: usize) -> bool {
        self.len() >= LANE / item_size
    }

    /// The offsets of the elements in `range`, by each axis's `stride`.
    #[inline(always)]
    fn offsets<'a>(
        &self,
        range: &Range<usize>,
        stride: fn(Axis) -> isize,
        table: &'a mut [isize; STRETCH],
    ) -> &'a [isize] {
        let mut rest = &mut table[..range.len()];
        let mut first = range.start % self.inner.len;
        let mut outer = range.start / self.inner.len;
        while !rest.is_empty() {
            let (run, after) = rest.split_at_mut(rest.len().min(self.inner.len - first));
            let mut offset =
                outer as isize * stride(self.outer) + first as isize * stride(self.inner);
            for entry in run {
                *entry = offset;
                offset += stride(self.inner);
            }
            rest = after;
            first = 0;
            outer += 1;
        }
        &table[..range.len()]
    }
}

/// Covers `0..len` with stretches. A last one that would be shorter than `least` starts earlier, so
/// that some elements are copied a second time.
fn stretches(len: usize, least: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(STRETCH).map(move |start| start.min(len - least)..len.min(start + STRETCH))
}

/// # Safety
/// Every index of the two sides must lead from `corner` to `N` bytes that may be read, and `N` others
/// that may be written. `read` must be contiguous in the source and `written` in the result, and both
/// must be [long enough](Side::is_long_enough).
pub(super) unsafe fn transpose<const N: usize>(corner: Cursor, read: Side, written: Side) {
    // SAFETY: by the caller's promise. A wider register is used only if the processor has it, and
    // if `written` fills it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if written.len() >= 2 * LANE / N && is_x86_feature_detected!("avx2") {
            return x86::with_avx2::<N>(corner, read, written);
        }
        in_registers::<N, Narrow>(corner, read, written);
    }
}

/// Transposes the plane in tiles whose rows are a cache line long.
///
/// # Safety
/// As for [`transpose`]. The processor must have `R`, and `written` must fill it.
#[inline(always)]
unsafe fn in_registers<const N: usize, R: Register>(corner: Cursor, read: Side, written: Side) {
    let height = LANE / N;
    let width = size_of::<R>() / N;
    let [mut source_table, mut result_table] = [[0; STRETCH]; 2];
    for rows in stretches(read.len(), height) {
        let results = read.offsets(&rows, |axis| axis.to as isize, &mut result_table);
        for columns in stretches(written.len(), width) {
            let sources = written.offsets(&columns, |axis| axis.from, &mut source_table);
            for band in 0..rows.len().div_ceil(CACHE_LINE / N) {
                for column in 0..columns.len().div_ceil(width) {
                    // Squares that would overhang are moved back.
                    let left = (column * width).min(columns.len() - width);
                    for step in 0..CACHE_LINE / LANE {
                        let top = band * (CACHE_LINE / N) + step * height;
                        if top >= rows.len() {
                            break;
                        }
                        let top = top.min(rows.len() - height);
                        let at = Cursor {
                            from: corner.from.wrapping_add((rows.start + top) * N),
                            to: corner.to.wrapping_add((columns.start + left) * N),
                        };
                        let sources = &sources[left..][..width];
                        // SAFETY: the squares lie within both sides.
                        unsafe { squares::<N, R>(at, sources, &results[top..][..height]) };
                    }
                }
            }
        }
    }
}

/// Interleaving the two halves of a square's rows, once for each bit of its side, transposes it.
///
/// # Safety
/// A lane must be readable at each of `sources`, and a register writable at each of `results`.
#[inline(always)]
unsafe fn squares<const N: usize, R: Register>(at: Cursor, sources: &[isize], results: &[isize]) {
    let side = LANE / N;
    // SAFETY: by the caller's promise.
    unsafe {
        let mut rows = [R::ZERO; LANE];
        for (index, row) in rows[..side].iter_mut().enumerate() {
            *row = R::load(|lane| at.from.wrapping_offset(sources[lane * side + index]));
        }
        for _ in 0..side.ilog2() {
            let before = rows;
            for index in 0..side / 2 {
                [rows[2 * index], rows[2 * index + 1]] =
                    before[index].interleave::<N>(before[index + side / 2]);
            }
        }
        for (row, &offset) in rows[..side].iter().zip(results) {
            at.to.wrapping_offset(offset).cast::<R>().write_unaligned(*row);
        }
    }
}

/// One or more lanes. The methods may be called only on a processor that has the register.
trait Register: Copy {
    // SAFETY: a register may hold any bits.
    const ZERO: Self = unsafe { std::mem::zeroed() };

    /// Reads each lane from the address that `lane` gives for its number.
    unsafe fn load(lane: impl Fn(usize) -> *const u8) -> Self;

    /// The elements of `N` bytes of both in turn, within each lane: the first halves, and the second.
    unsafe fn interleave<const N: usize>(self, other: Self) -> [Self; 2];
}

#[cfg(target_arch = "x86_64")]
type Narrow = std::arch::x86_64::__m128i;
#[cfg(not(target_arch = "x86_64"))]
type Narrow = [u8; LANE];

#[cfg(not(target_arch = "x86_64"))]
impl Register for [u8; LANE] {
    #[inline(always)]
    unsafe fn load(lane: impl Fn(usize) -> *const u8) -> Self {
        // SAFETY: the caller promises a lane there.
        unsafe { lane(0).cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn interleave<const N: usize>(self, other: Self) -> [Self; 2] {
        let mut halves = [[0; LANE]; 2];
        let elements = halves.as_flattened_mut().as_chunks_mut::<N>().0;
        for index in 0..LANE / N {
            elements[2 * index] = self.as_chunks().0[index];
            elements[2 * index + 1] = other.as_chunks().0[index];
        }
        halves
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Cursor, Register, Side, in_registers};

    /// # Safety
    /// As for [`in_registers`].
    #[target_feature(enable = "avx2")]
    pub unsafe fn with_avx2<const N: usize>(corner: Cursor, read: Side, written: Side) {
        // SAFETY: by the caller's promise.
        unsafe { in_registers::<N, __m256i>(corner, read, written) }
    }

    impl Register for __m128i {
        #[inline(always)]
        unsafe fn load(lane: impl Fn(usize) -> *const u8) -> Self {
            // SAFETY: the caller promises a lane there.
            unsafe { _mm_loadu_si128(lane(0).cast()) }
        }

        #[inline(always)]
        unsafe fn interleave<const N: usize>(self, other: Self) -> [Self; 2] {
            // SAFETY: every x86-64 has SSE2.
            unsafe {
                match N {
                    1 => [_mm_unpacklo_epi8(self, other), _mm_unpackhi_epi8(self, other)],
                    2 => [_mm_unpacklo_epi16(self, other), _mm_unpackhi_epi16(self, other)],
                    4 => [_mm_unpacklo_epi32(self, other), _mm_unpackhi_epi32(self, other)],
                    _ => [_mm_unpacklo_epi64(self, other), _mm_unpackhi_epi64(self, other)],
                }
            }
        }
    }

    impl Register for __m256i {
        #[inline(always)]
        unsafe fn load(lane: impl Fn(usize) -> *const u8) -> Self {
            // SAFETY: the caller promises AVX2, and a lane at each address.
            unsafe { _mm256_loadu2_m128i(lane(1).cast(), lane(0).cast()) }
        }

        #[inline(always)]
        unsafe fn interleave<const N: usize>(self, other: Self) -> [Self; 2] {
            // SAFETY: the caller promises AVX2.
            unsafe {
                match N {
                    1 => [_mm256_unpacklo_epi8(self, other), _mm256_unpackhi_epi8(self, other)],
                    2 => [_mm256_unpacklo_epi16(self, other), _mm256_unpackhi_epi16(self, other)],
                    4 => [_mm256_unpacklo_epi32(self, other), _mm256_unpackhi_epi32(self, other)],
                    _ => [_mm256_unpacklo_epi64(self, other), _mm256_unpackhi_epi64(self, other)],
                }
            }
        }
    }
}

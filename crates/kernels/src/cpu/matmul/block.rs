//! The innermost loops of a product, whose sums stay in registers.

use std::hint::black_box;

use super::balanced::{GROUP, HEAD, PAIRS};
use crate::cpu::simd::{LANES, Line, Vector, prefetch};

/// Steps along the depth in one turn of the innermost loop. A step is twenty instructions for AVX2,
/// in six cycles, which leaves no room for counting and addresses at every step.
pub const UNROLL: usize = 4;

/// One chunk of one panel of `WIDTH` lines, and the rows that have yet to pass over it.
pub struct Block<const WIDTH: usize> {
    pub left: *const f32,
    pub row_stride: usize,
    pub left_stride: usize,
    pub terms: *const Line,
    pub right: *const Line,
    pub right_stride: usize,
    pub depth: usize,
    pub out: *mut Line,
    pub out_stride: usize,
    pub accumulate: bool,
    pub ahead: *const u8,
    pub ahead_stride: usize,
}

impl<const WIDTH: usize> Block<WIDTH> {
    /// Computes the next `ROWS` rows, and returns their number.
    ///
    /// # Safety
    /// The pointers must be good for that many rows, `depth` steps and `WIDTH` lines.
    #[inline(always)]
    pub unsafe fn run<V: Vector, const ROWS: usize>(&mut self) -> usize {
        let mut sums = [[V::splat(0.0); WIDTH]; ROWS];
        for turn in 0..self.depth / UNROLL {
            self.fetch_ahead();
            // SAFETY: within the bounds that the caller promises.
            unsafe {
                self.step(turn * UNROLL, &mut sums);
                self.step(turn * UNROLL + 1, &mut sums);
                self.step(turn * UNROLL + 2, &mut sums);
                self.step(turn * UNROLL + 3, &mut sums);
            }
        }
        for at in self.depth / UNROLL * UNROLL..self.depth {
            // SAFETY: likewise.
            unsafe { self.step(at, &mut sums) };
        }
        for sums in sums {
            // SAFETY: likewise.
            unsafe { self.store(sums) };
        }
        self.left = self.left.wrapping_add(ROWS * self.row_stride);
        ROWS
    }

    /// Computes `ROWS` of the next group of rows of a [balanced](super::balanced) product, stores `rows`
    /// of them at most, and returns how many.
    ///
    /// # Safety
    /// `left` and `terms` must be good for a whole group, `out` for those rows, and `right` for its
    /// head and `depth` steps.
    #[inline(always)]
    pub unsafe fn run_balanced<V: Vector, const ROWS: usize>(&mut self, rows: usize) -> usize {
        // SAFETY: the caller promises the head and the terms.
        let ([corrections, scales], terms) =
            unsafe { (&*self.right.cast::<[[Line; WIDTH]; HEAD]>(), &(*self.terms).0) };
        let mut sums = [[V::splat(0.0); WIDTH]; ROWS];
        for row in 0..ROWS {
            for i in 0..WIDTH {
                sums[row][i] = V::load(&corrections[i]) + V::splat(terms[row]);
            }
        }
        for row in 0..ROWS {
            for i in 0..WIDTH {
                prefetch(self.out.wrapping_add(row * self.out_stride + i));
            }
        }
        let right = self.right.wrapping_add(HEAD * WIDTH);
        let mut line = Self { right, row_stride: LANES, left_stride: 1, ..*self };
        for _ in 0..self.depth / LANES {
            // Pairs keep the adders busy and plain steps the multipliers, so they take turns. The
            // count is hidden, since the compiler runs out of registers if it unrolls this loop, and
            // it keeps the sums in place only if it knows that the loop runs.
            for at in 0..black_box(PAIRS).max(1) {
                line.fetch_ahead();
                // The next group may have to come from further than the second-level cache.
                let below = line.left.wrapping_add(GROUP * self.row_stride + 2 * at * LANES);
                prefetch(below);
                prefetch(below.wrapping_add(LANES));
                // SAFETY: a group holds a line of each row for each `LANES` steps.
                unsafe {
                    line.pair_step(at, &mut sums);
                    line.step(at + 2 * PAIRS, &mut sums);
                }
            }
            // SAFETY: likewise.
            unsafe { line.step(3 * PAIRS, &mut sums) };
            line.left = line.left.wrapping_add(GROUP * LANES);
            line.right = line.right.wrapping_add(LANES * WIDTH);
        }
        for row in 0..ROWS {
            for i in 0..WIDTH {
                sums[row][i] = sums[row][i] * (V::load(&scales[i]) * V::splat(terms[GROUP + row]));
            }
            if row < rows {
                // SAFETY: the caller promises these rows.
                unsafe { self.store(sums[row]) };
            }
        }
        self.ahead = line.ahead;
        self.left = self.left.wrapping_add(GROUP * self.row_stride);
        self.terms = self.terms.wrapping_add(1);
        rows.min(ROWS)
    }

    /// # Safety
    /// `out` must be good for one more row.
    #[inline(always)]
    unsafe fn store<V: Vector>(&mut self, sums: [V; WIDTH]) {
        // SAFETY: the caller's promise.
        let out = unsafe { &mut *self.out.cast::<[Line; WIDTH]>() };
        for i in 0..WIDTH {
            out[i] = if self.accumulate { sums[i] + V::load(&out[i]) } else { sums[i] }.line();
        }
        self.out = self.out.wrapping_add(self.out_stride);
    }

    /// Fetches the share of the next chunk that falls to `UNROLL` steps.
    #[inline(always)]
    fn fetch_ahead(&mut self) {
        for _ in 0..WIDTH {
            prefetch(self.ahead);
            self.ahead = self.ahead.wrapping_add(self.ahead_stride);
        }
    }

    /// Adds the products at one depth.
    ///
    /// # Safety
    /// As for `run`, and `at` must be less than the depth.
    #[inline(always)]
    unsafe fn step<V: Vector, const ROWS: usize>(&self, at: usize, sums: &mut [[V; WIDTH]; ROWS]) {
        // SAFETY: within the bounds that the caller promises.
        let lines = unsafe { self.right_at::<V>(at) };
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: likewise.
            let factor = unsafe { self.left_at::<V>(row, at) };
            for i in 0..WIDTH {
                sums[i] = factor.mul_add(lines[i], sums[i]);
            }
        }
    }

    /// Adds the products at the depths `at` and `at + PAIRS` with one multiplication.
    ///
    /// # Safety
    /// As for `run`, and both must be less than the depth.
    #[inline(always)]
    unsafe fn pair_step<V: Vector, const ROWS: usize>(
        &self,
        at: usize,
        sums: &mut [[V; WIDTH]; ROWS],
    ) {
        // SAFETY: within the bounds that the caller promises.
        let (b1, b2) = unsafe { (self.right_at::<V>(at), self.right_at::<V>(at + PAIRS)) };
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: likewise.
            let (a1, a2) =
                unsafe { (self.left_at::<V>(row, at), self.left_at::<V>(row, at + PAIRS)) };
            for i in 0..WIDTH {
                sums[i] = (a1 + b2[i]).mul_add(a2 + b1[i], sums[i]);
            }
        }
    }

    /// # Safety
    /// As for `step`, and `row` must be one of those that are run.
    #[inline(always)]
    unsafe fn left_at<V: Vector>(&self, row: usize, at: usize) -> V {
        // SAFETY: within the bounds that the caller promises.
        V::splat(unsafe { *self.left.add(row * self.row_stride).add(at * self.left_stride) })
    }

    /// # Safety
    /// As for `step`.
    #[inline(always)]
    unsafe fn right_at<V: Vector>(&self, at: usize) -> [V; WIDTH] {
        let mut lines = [V::splat(0.0); WIDTH];
        for (i, line) in lines.iter_mut().enumerate() {
            // SAFETY: within the bounds that the caller promises.
            *line = V::load(unsafe { &*self.right.add(at * self.right_stride + i) });
        }
        lines
    }
}

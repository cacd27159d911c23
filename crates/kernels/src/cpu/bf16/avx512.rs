//! AVX-512's conversions to bfloat16, and its dot products of pairs.

use std::{arch::x86_64::*, mem::transmute};

use super::{Product, STRIP, round_with};
use crate::cpu::simd::{LANES, Line};

/// Rows whose sums are in registers together. Their 16 sums hide the instruction's latency, and
/// each line of the panel that is loaded serves eight of them.
const ROWS: usize = 8;

/// This permutation interleaves two runs of 16 numbers into pairs.
const INTERLEAVE: [u16; 32] = [
    0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28,
    13, 29, 14, 30, 15, 31,
];

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
pub fn round<'a>(rows: impl Iterator<Item = &'a [Line]>, out: &mut [Line], run_stride: usize) {
    // SAFETY: every type here is 64 bytes, of which any bits are valid.
    let pair = |low: &Line, high: &Line| unsafe {
        let both =
            _mm512_cvtne2ps_pbh(transmute::<Line, __m512>(*high), transmute::<Line, __m512>(*low));
        let order = transmute::<[u16; 32], __m512i>(INTERLEAVE);
        transmute::<__m512i, Line>(_mm512_permutexvar_epi16(
            order,
            transmute::<__m512bh, __m512i>(both),
        ))
    };
    round_with(pair, rows, out, run_stride);
}

#[target_feature(enable = "avx512f,avx512bf16")]
pub fn multiply(mut product: Product, out: &mut [Line], stride: usize) {
    // SAFETY: both types are 64 bytes, of which any bits are valid.
    let as_pairs = |line: Line| unsafe { transmute::<Line, __m512bh>(line) };
    for top in (0..2 * STRIP).step_by(ROWS) {
        let mut sums = [[_mm512_setzero_ps(); 2]; ROWS];
        product.for_each_step(
            #[inline(always)]
            |strips, halves| {
                let rows = &strips[top / STRIP][top % STRIP..][..ROWS];
                for pair in 0..LANES {
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let left = as_pairs(Line([row.0[pair]; LANES]));
                        for (sum, half) in sums.iter_mut().zip(halves) {
                            let right = as_pairs(half[pair]);
                            *sum = _mm512_dpbf16_ps(*sum, left, right);
                        }
                    }
                }
            },
        );
        product.ahead = &[];
        for (row, sums) in (top..).zip(sums) {
            // SAFETY: both types are two lines of floats.
            let sums = unsafe { transmute::<[__m512; 2], [Line; 2]>(sums) };
            out[row * stride..][..2].copy_from_slice(&sums);
        }
    }
}

//! The loops that apply a matrix, each compiled with its entries as constants.

use std::ops::Range;

use super::{Role, Square, Terms};
use crate::cpu::{
    conv::tiling::{MOST, Matrix, SCHEMES, Scheme, Term},
    simd::{Floats, Line, Vector, prefetch},
};

/// A tile's points lie in too many places for the hardware prefetcher, so they are asked for this many
/// lines before they are used.
const AHEAD: usize = 2;

const fn matrix<R: Role>(scheme: usize) -> Matrix {
    let Scheme { input, kernel, output, .. } = SCHEMES[scheme];
    [input, kernel, output, kernel.transposed(), output.transposed()][R::INDEX]
}

/// Repeats a block with `$index` as each constant below [`MOST`].
macro_rules! unrolled {
    ($index:ident => $body:block) => { unrolled!($index => $body 0 1 2 3 4 5 6 7) };
    ($index:ident => $body:block $($value:literal)+) => {{ $({ const $index: usize = $value; $body })+ }};
}

pub fn mix<V: Vector, R: Role, const SCHEME: usize>(
    from: &[Line],
    from_terms: &Terms,
    to: &mut [Line],
    to_terms: &Terms,
    size @ [runs, length]: [usize; 2],
) {
    let Matrix { rows, columns, .. } = const { matrix::<R>(SCHEME) };
    assert!(runs > 0);
    assert!(from_terms.end(columns, size) <= from.len() && to_terms.end(rows, size) <= to.len());
    V::enter(
        #[inline(always)]
        move || {
            let from: [_; MOST] = starts::<V>(from.as_ptr(), from_terms);
            let to: [_; MOST] = starts::<V>(to.as_mut_ptr(), to_terms);
            let each = size_of::<Line>() / size_of::<V::Register>();
            let (from_run, to_run) = (from_terms.run * each, to_terms.run * each);
            for run in 0..runs {
                for at in 0..length * each {
                    apply::<_, R, SCHEME>(
                        // SAFETY: the assertion above covers every line of every term.
                        #[inline(always)]
                        |j| unsafe { from[j].add(run * from_run + at).read() },
                        // SAFETY: likewise, and these pointers come from a mutable slice.
                        #[inline(always)]
                        |i, sum| unsafe { to[i].cast_mut().add(run * to_run + at).write(sum) },
                    );
                }
            }
        },
    );
}

/// Takes one register of each term down the columns and then along the rows. What lies between the
/// two is so small that it stays in registers or in the first-level cache.
#[expect(clippy::needless_range_loop, reason = "a column is no slice, and has no iterator")]
pub fn mix_square<V: Vector, R: Role, const SCHEME: usize>(
    from: &[Line],
    from_square: &Square,
    to: &mut [Line],
    to_square: &Square,
    size @ [runs, length]: [usize; 2],
) {
    let Matrix { rows, columns, .. } = const { matrix::<R>(SCHEME) };
    assert!(runs > 0);
    assert!(from_square.end(columns, size) <= from.len() && to_square.end(rows, size) <= to.len());
    let (from_square, to_square) = (*from_square, *to_square);
    V::enter(
        #[inline(always)]
        move || {
            let Matrix { rows, columns, .. } = const { matrix::<R>(SCHEME) };
            let from: [_; MOST] = starts::<V>(from.as_ptr(), &from_square.rows);
            let to: [_; MOST] = starts::<V>(to.as_mut_ptr(), &to_square.rows);
            let each = size_of::<Line>() / size_of::<V::Register>();
            let (from_run, to_run) = (from_square.rows.run * each, to_square.rows.run * each);
            let (from_column, to_column) = (from_square.column * each, to_square.column * each);
            let mut between = [[V::Register::splat(0.0); MOST]; MOST];
            let ahead = AHEAD * each;
            for run in 0..runs {
                for at in 0..length * each {
                    for column in 0..columns {
                        let at = run * from_run + at + column * from_column;
                        apply::<_, R, SCHEME>(
                            #[inline(always)]
                            |j| {
                                if R::IS_FROM_POINTS {
                                    prefetch(from[j].wrapping_add(at + ahead));
                                }
                                // SAFETY: the assertion above covers every line of every term.
                                unsafe { from[j].add(at).read() }
                            },
                            #[inline(always)]
                            |i, sum| between[i][column] = sum,
                        );
                    }
                    for row in 0..rows {
                        let start = to[row].wrapping_add(run * to_run + at).cast_mut();
                        apply::<_, R, SCHEME>(
                            #[inline(always)]
                            |j| between[row][j],
                            #[inline(always)]
                            |i, sum| {
                                if !R::IS_FROM_POINTS {
                                    prefetch(start.wrapping_add(i * to_column + ahead));
                                }
                                // SAFETY: likewise, and these pointers come from a mutable slice.
                                unsafe { start.add(i * to_column).write(sum) }
                            },
                        );
                    }
                }
            }
        },
    );
}

/// Reads each of nine taps once for all the `rows` of points that are made from it.
pub fn mix_rows<V: Vector, R: Role, const SCHEME: usize>(
    plane: &[Line],
    rows: Range<usize>,
    out: &mut [Line],
    stride: usize,
) {
    let matrix = const { &matrix::<R>(SCHEME) };
    if matrix.columns == 1 {
        return out[..plane.len()].copy_from_slice(plane);
    }
    let length = plane.len() / 9;
    assert!((rows.len() * matrix.rows - 1) * stride + length <= out.len());
    let factors = &matrix.entries[rows];
    V::enter(
        #[inline(always)]
        move || {
            let each = size_of::<Line>() / size_of::<V::Register>();
            let (length, stride) = (length * each, stride * each);
            let (from, to) =
                (plane.as_ptr().cast::<V::Register>(), out.as_mut_ptr().cast::<V::Register>());
            let splat = V::Register::splat;
            for at in 0..length {
                let mut taps = [splat(0.0); 9];
                for (index, tap) in taps.iter_mut().enumerate() {
                    // SAFETY: the plane holds nine taps of this length.
                    *tap = unsafe { from.add(index * length + at).read() };
                }
                for (row, &[upper, central, lower, ..]) in factors.iter().enumerate() {
                    apply::<_, R, SCHEME>(
                        #[inline(always)]
                        |j| {
                            let sum = taps[3 + j].mul_add(splat(central), taps[j] * splat(upper));
                            taps[6 + j].mul_add(splat(lower), sum)
                        },
                        // SAFETY: the assertion above covers every point of these rows.
                        #[inline(always)]
                        |i, sum| unsafe {
                            to.add((row * matrix.rows + i) * stride + at).write(sum)
                        },
                    );
                }
            }
        },
    );
}

/// Multiplies the matrix by the terms that `read` gives, and hands each row's sum to `write`.
#[inline(always)]
fn apply<F: Floats, R: Role, const SCHEME: usize>(
    read: impl Fn(usize) -> F,
    mut write: impl FnMut(usize, F),
) {
    let mut terms = [F::splat(0.0); MOST];
    unrolled!(J => {
        if const { J < matrix::<R>(SCHEME).columns } {
            terms[J] = read(J);
        }
    });
    unrolled!(I => {
        if const { I < matrix::<R>(SCHEME).rows } {
            write(I, row_sum(const { &recipe::<R>(SCHEME, I) }, &terms));
        }
    });
}

#[inline(always)]
fn starts<V: Vector>(lines: *const Line, terms: &Terms) -> [*const V::Register; MOST] {
    let mut starts = [lines.cast(); MOST];
    unrolled!(J => { starts[J] = lines.wrapping_add(terms.starts[J]).cast() });
    starts
}

/// The points come in pairs ±p. Two such rows differ only in the sign of their odd columns, and two
/// such columns only in sign. Bracketed that way, rows have brackets in common, which the compiler
/// then computes once.
const fn recipe<R: Role>(scheme: usize, row: usize) -> [Option<Term>; MOST] {
    let brackets =
        if R::IS_FROM_POINTS { [0, 1, 1, 2, 2, 3, 3, 4] } else { [0, 1, 0, 1, 0, 1, 0, 1] };
    matrix::<R>(scheme).bracketed(row, brackets)
}

#[inline(always)]
#[expect(unused_assignments, reason = "the last turn of the unrolled loop")]
fn row_sum<F: Floats>(recipe: &[Option<Term>; MOST], terms: &[F; MOST]) -> F {
    // Adding to -0 changes nothing, not even a zero's sign, so the compiler drops that addition.
    let nothing = F::splat(-0.0);
    let (mut sum, mut bracket) = (nothing, nothing);
    unrolled!(J => {
        if let Some(Term { column, ratio, closes }) = recipe[J] {
            bracket = terms[column].mul_add(F::splat(ratio), bracket);
            if let Some(factor) = closes {
                (sum, bracket) = (bracket.mul_add(F::splat(factor), sum), nothing);
            }
        }
    });
    sum
}

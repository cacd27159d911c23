//! Applies one of a scheme's matrices to many lines. All the transforms are made of this.

use super::tiling::{MOST, Matrix, SCHEMES, Scheme, Term, Tiling};
use crate::cpu::simd::{Floats, Line, Vector};

/// Which of a scheme's matrices.
#[derive(Clone, Copy)]
pub enum Role {
    Input,
    Kernel,
    Output,
    /// The transposes, for gradients.
    KernelBack,
    OutputBack,
}

/// Where the lines of each term lie: line `i` of run `r` of term `t` is at `starts[t] + r * run + i`.
#[derive(Clone, Copy)]
pub struct Terms {
    pub starts: [usize; MOST],
    pub run: usize,
}

impl Terms {
    /// Terms `stride` lines apart, in runs that are `run` lines apart.
    pub fn new(stride: usize, run: usize) -> Self {
        Self { starts: std::array::from_fn(|term| term * stride), run }
    }

    /// One past the last line that `count` terms of this size touch.
    #[inline(always)]
    fn end(&self, count: usize, [runs, length]: [usize; 2]) -> usize {
        let mut last = 0;
        for &start in &self.starts[..count] {
            last = last.max(start);
        }
        last + (runs - 1) * self.run + length
    }
}

/// `mix(from, its terms, to, its terms, [runs, lines in a run])` sets term `i` of `to` to the sum
/// over `j` of `matrix[i][j]` times term `j` of `from`.
pub type Mix = fn(&[Line], &Terms, &mut [Line], &Terms, [usize; 2]);

/// The code for one matrix. Its entries are constants there, so zeros and ones cost nothing.
pub fn mixer<V: Vector>(tiling: Tiling, role: Role) -> Mix {
    macro_rules! table {
        ($($scheme:literal)*) => {
            [$([mix::<V, $scheme, 0> as Mix, mix::<V, $scheme, 1>, mix::<V, $scheme, 2>,
                mix::<V, $scheme, 3>, mix::<V, $scheme, 4>]),*]
        };
    }
    let table: [_; SCHEMES.len()] = table!(0 1 2 3 4 5 6 7 8 9);
    table[tiling as usize][role as usize]
}

const fn matrix(scheme: usize, role: usize) -> Matrix {
    let Scheme { input, kernel, output, .. } = SCHEMES[scheme];
    [input, kernel, output, kernel.transposed(), output.transposed()][role]
}

/// Repeats a block with `$index` as each constant below [`MOST`].
macro_rules! unrolled {
    ($index:ident => $body:block) => { unrolled!($index => $body 0 1 2 3 4 5 6 7) };
    ($index:ident => $body:block $($value:literal)+) => {{ $({ const $index: usize = $value; $body })+ }};
}

fn mix<V: Vector, const SCHEME: usize, const ROLE: usize>(
    from: &[Line],
    from_terms: &Terms,
    to: &mut [Line],
    to_terms: &Terms,
    size @ [runs, length]: [usize; 2],
) {
    let Matrix { rows, columns, .. } = const { matrix(SCHEME, ROLE) };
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
                    let mut terms = [V::Register::splat(0.0); MOST];
                    unrolled!(J => {
                        if const { J < matrix(SCHEME, ROLE).columns } {
                            // SAFETY: the assertion above covers every line of every term.
                            terms[J] = unsafe { from[J].add(run * from_run + at).read() };
                        }
                    });
                    unrolled!(I => {
                        if const { I < matrix(SCHEME, ROLE).rows } {
                            let sum = row_sum(const { &recipe(SCHEME, ROLE, I) }, &terms);
                            // SAFETY: likewise, and these pointers come from a mutable slice.
                            unsafe { to[I].cast_mut().add(run * to_run + at).write(sum) };
                        }
                    });
                }
            }
        },
    );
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
const fn recipe(scheme: usize, role: usize, row: usize) -> [Option<Term>; MOST] {
    let from_points = role == Role::Output as usize || role == Role::KernelBack as usize;
    let brackets = if from_points { [0, 1, 1, 2, 2, 3, 3, 4] } else { [0, 1, 0, 1, 0, 1, 0, 1] };
    matrix(scheme, role).bracketed(row, brackets)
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

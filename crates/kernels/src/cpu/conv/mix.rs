//! Applies one of a scheme's matrices to many lines. All the transforms are made of this.

use super::tiling::{MOST, Matrix, SCHEMES, Scheme, Tiling};
use crate::cpu::simd::{Line, Vector};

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
    /// Terms `step` lines apart, in runs that are `run` lines apart.
    pub fn new(step: usize, run: usize) -> Self {
        Self { starts: std::array::from_fn(|term| term * step), run }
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
    let table: [_; SCHEMES.len()] = table!(0 1 2 3 4 5 6 7 8);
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
            let (from_terms, to_terms) = (*from_terms, *to_terms);
            for run in 0..runs {
                let from = from.as_ptr().wrapping_add(run * from_terms.run);
                let to = to.as_mut_ptr().wrapping_add(run * to_terms.run);
                for line in 0..length {
                    let mut terms = [V::splat(0.0); MOST];
                    unrolled!(J => {
                        if const { J < matrix(SCHEME, ROLE).columns } {
                            // SAFETY: the assertion above covers every line of every term.
                            terms[J] = V::load(unsafe { &*from.add(from_terms.starts[J] + line) });
                        }
                    });
                    unrolled!(I => {
                        if const { I < matrix(SCHEME, ROLE).rows } {
                            let sum = row_sum::<V, SCHEME, ROLE, I>(&terms);
                            // SAFETY: likewise.
                            unsafe { to.add(to_terms.starts[I] + line).write(sum.line()) };
                        }
                    });
                }
            }
        },
    );
}

#[inline(always)]
fn row_sum<V: Vector, const SCHEME: usize, const ROLE: usize, const I: usize>(
    terms: &[V; MOST],
) -> V {
    let (row, lead) = const { (matrix(SCHEME, ROLE).entries[I], matrix(SCHEME, ROLE).lead(I)) };
    let mut sum = terms[lead] * V::splat(row[lead]);
    unrolled!(J => {
        if const { matrix(SCHEME, ROLE).entries[I][J] != 0.0 && J != matrix(SCHEME, ROLE).lead(I) } {
            sum = terms[J].mul_add(V::splat(row[J]), sum);
        }
    });
    sum
}

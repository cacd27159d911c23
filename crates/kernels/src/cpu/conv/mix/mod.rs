//! Applies one of a scheme's matrices to many lines. All the transforms are made of this.

mod loops;

use std::ops::Range;

use self::loops::{mix, mix_rows, mix_square};
use super::tiling::{MOST, SCHEMES, Tiling};
use crate::cpu::simd::{Line, Vector};

/// Which of a scheme's matrices. Each is a type, so that only those in use are compiled.
pub trait Role {
    /// Its place among a scheme's matrices, which their transposes follow.
    const INDEX: usize;
    /// Whether its columns are points.
    const IS_FROM_POINTS: bool;
}

macro_rules! roles {
    ($($(#[$doc:meta])* $name:ident: $index:literal, $is_from_points:literal;)*) => {$(
        $(#[$doc])*
        pub struct $name;
        impl Role for $name {
            const INDEX: usize = $index;
            const IS_FROM_POINTS: bool = $is_from_points;
        }
    )*};
}

roles! {
    Input: 0, false;
    Kernel: 1, false;
    Output: 2, true;
    /// The transpose of [`Kernel`], for gradients.
    KernelBack: 3, true;
    /// The transpose of [`Output`], for gradients.
    OutputBack: 4, false;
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

/// Where the lines of a square of terms lie. Those of its first column are `rows`, and each further
/// column is `column` lines on.
#[derive(Clone, Copy)]
pub struct Square {
    pub rows: Terms,
    pub column: usize,
}

impl Square {
    /// A square of `side` terms a side, which lie row after row and `stride` lines apart.
    pub fn new(side: usize, stride: usize, run: usize) -> Self {
        Self { rows: Terms::new(side * stride, run), column: stride }
    }

    #[inline(always)]
    fn end(&self, side: usize, size: [usize; 2]) -> usize {
        self.rows.end(side, size) + (side - 1) * self.column
    }
}

/// `mix(from, its terms, to, its terms, [runs, lines in a run])` sets term `i` of `to` to the sum
/// over `j` of `matrix[i][j]` times term `j` of `from`. For a [`Square`] it does so along both axes.
pub type Mix<T = Terms> = fn(&[Line], &T, &mut [Line], &T, [usize; 2]);

/// A function's instance for a tiling. The matrix is a constant there, so zeros and ones cost nothing.
macro_rules! instance {
    ($function:ident as $pointer:ty, $role:ty, $tiling:expr) => {
        instance!($function as $pointer, $role, $tiling, 0 1 2 3 4 5 6 7 8 9)
    };
    ($function:ident as $pointer:ty, $role:ty, $tiling:expr, $($scheme:literal)*) => {{
        let table: [$pointer; SCHEMES.len()] = [$($function::<V, $role, $scheme>),*];
        table[$tiling as usize]
    }};
}

pub fn mixer<V: Vector, R: Role>(tiling: Tiling) -> Mix {
    instance!(mix as Mix, R, tiling)
}

pub fn square_mixer<V: Vector, R: Role>(tiling: Tiling) -> Mix<Square> {
    instance!(mix_square as Mix<Square>, R, tiling)
}

/// Takes a `plane` of 3x3 taps to these `rows` of the points, which lie `stride` lines apart in `out`.
pub fn to_rows_of_points<V: Vector>(
    tiling: Tiling,
    plane: &[Line],
    rows: Range<usize>,
    out: &mut [Line],
    stride: usize,
) {
    type MixRows = fn(&[Line], Range<usize>, &mut [Line], usize);
    instance!(mix_rows as MixRows, Kernel, tiling)(plane, rows, out, stride);
}

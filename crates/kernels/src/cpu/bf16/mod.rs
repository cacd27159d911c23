//! Products of bfloat16 factors, summed in float32.
//!
//! The hardware is behind one interface of two operations: [`Unit::round`] makes bfloat16 pairs out
//! of floats, and [`Multiplier::multiply`] computes 32 rows by 32 columns of a product. There are
//! three implementations: Intel's tile instructions (AMX), AVX-512's dot products, and plain Rust,
//! which lets every machine test the code that is built on them. As with the SIMD, holding a
//! [`Unit`] is the proof that the processor has its instructions.
//!
//! All three take their factors in AMX's layout. A [`Line`] then holds 16 pairs of bfloat16 in place
//! of 16 floats, and pair `i` is made of numbers `i` and `i + 16` of a run of 32 along the depth.
//!
//! - The left factor has a line for each row and run of the depth. A *strip* is 16 rows, whose
//!   lines are adjacent.
//! - The right factor is cut into panels of 32 columns. For each run of the depth, a panel has 16
//!   lines for its first 16 columns, and 16 for the others. Line `i` holds each column's pair `i`.

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod matrix;
mod software;

use std::marker::PhantomData;

pub use self::matrix::{Matrix, Square, pack_square};
use super::simd::{Isa, LANES, Line, prefetch};

/// Rows in a strip, which is the height of an AMX tile.
pub const STRIP: usize = 16;
/// The depth that a line of pairs covers, and also the columns in a panel.
pub const RUN: usize = 2 * LANES;
/// Lines of floats in a row of a panel.
pub const PANEL_LINES: usize = RUN / LANES;

/// Instructions that multiply in bfloat16, and that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unit(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Software,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    Amx,
}

impl Unit {
    /// Plain Rust that stands in for AMX. It is slow, and is for tests.
    pub const SOFTWARE: Self = Self(Kind::Software);

    /// The unit of an instruction set, if it has one and the processor has that set.
    pub fn of(isa: Isa) -> Option<Self> {
        let kind = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 | Isa::Zen4 => Some(Kind::Avx512),
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            Isa::Amx => Some(Kind::Amx),
            _ => None,
        };
        kind.filter(|_| isa.is_available()).map(Self)
    }

    /// Whether it multiplies whole tiles, at many times the rate of float32, or stands in for a
    /// unit that does. AVX-512's dot products at best double that rate.
    pub fn has_tiles(self) -> bool {
        Some(self) != Self::of(Isa::Avx512Bf16)
    }

    /// Rounds each row of floats to the nearest bfloat16, ties to even. Run `r` of row `i` goes to
    /// `out[r * run_stride + i]`, and a last run of only one line is filled up with zeros.
    pub fn round<'a>(
        self,
        rows: impl Iterator<Item = &'a [Line]>,
        out: &mut [Line],
        run_stride: usize,
    ) {
        match self.0 {
            Kind::Software => round_with(software::pair, rows, out, run_stride),
            // SAFETY: both other kinds are made only if the processor has AVX-512's bfloat16.
            #[cfg(target_arch = "x86_64")]
            _ => unsafe { avx512::round(rows, out, run_stride) },
        }
    }

    /// Readies the calling thread to multiply. It costs about as much as two steps of a product.
    pub fn multiplier(self) -> Multiplier {
        #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
        if self.0 == Kind::Amx {
            // SAFETY: this kind is made only if AMX is available.
            unsafe { amx::configure() };
        }
        Multiplier { kind: self.0, on_this_thread: PhantomData }
    }
}

#[inline(always)]
fn round_with<'a>(
    pair: impl Fn(&Line, &Line) -> Line,
    rows: impl Iterator<Item = &'a [Line]>,
    out: &mut [Line],
    run_stride: usize,
) {
    for (index, row) in rows.enumerate() {
        let (runs, rest) = row.as_chunks();
        for (run, [low, high]) in runs.iter().enumerate() {
            out[run * run_stride + index] = pair(low, high);
        }
        if let [low] = rest {
            out[runs.len() * run_stride + index] = pair(low, &Line::default());
        }
    }
}

/// A unit that is ready on one thread, which it cannot leave.
pub struct Multiplier {
    kind: Kind,
    on_this_thread: PhantomData<*const ()>,
}

/// Two strips of a left factor, times one panel of a right factor. It is summed in *steps*, each of
/// which takes one run of the depth.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    /// The left factor, from each strip's first line on.
    pub strips: [&'a [Line]; 2],
    /// For each step, how far on from there the strip's lines for that run lie. In a convolution,
    /// this is all that a tap amounts to.
    pub offsets: &'a [usize],
    /// The panel's lines for each step in turn.
    pub panel: &'a [Line],
    /// Lines that will be needed later. They are prefetched a few at each step.
    pub ahead: &'a [Line],
}

impl Multiplier {
    /// Writes the product's 32 rows of two lines to `out`, with the rows `stride` lines apart.
    ///
    /// A row of the result depends only on the same row of the strips, so rows that are not wanted
    /// may hold anything.
    pub fn multiply(&self, product: Product, out: &mut [Line], stride: usize) {
        let out = &mut out[..(2 * STRIP - 1) * stride + PANEL_LINES];
        match self.kind {
            Kind::Software => software::multiply(product, out, stride),
            // SAFETY: this kind is made only if the processor has the instructions.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => unsafe { avx512::multiply(product, out, stride) },
            // SAFETY: `Unit::multiplier` has configured the tiles of this very thread, and the
            // slicing above has checked the length of `out`.
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            Kind::Amx => unsafe { amx::multiply(product, out, stride) },
        }
    }
}

/// Sixteen lines of pairs: what one of AMX's tile registers holds.
type Tile = [Line; STRIP];

impl Product<'_> {
    /// Calls `step` with the tiles of the two strips and of the panel's two halves, for each step.
    #[inline(always)]
    fn for_each_step(self, mut step: impl FnMut([&Tile; 2], [&Tile; 2])) {
        let halves = self.panel[..self.offsets.len() * RUN].as_chunks().0.as_chunks().0;
        let share = self.ahead.len().div_ceil(self.offsets.len().max(1));
        let mut ahead = self.ahead.chunks(share.max(1));
        for (&offset, [first, second]) in self.offsets.iter().zip(halves) {
            let tile = |strip: usize| -> &Tile {
                self.strips[strip][offset..].first_chunk().expect("a strip has all its lines")
            };
            step([tile(0), tile(1)], [first, second]);
            for line in ahead.next().unwrap_or_default() {
                prefetch(line);
            }
        }
    }
}

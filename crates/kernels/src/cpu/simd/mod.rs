//! Sixteen floats at a time, on whatever instructions the processor has.
//!
//! Kernels are generic over [`Vector`]. Its implementations are private to this module, and only
//! [`Isa::run`] hands one out, after checking the processor. So generic code that holds such a type
//! may use its instructions. Comments in the submodules call this "the dispatch rule".

mod define;
mod isa;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::{Add, Div, Mul, Sub};

pub use self::isa::{Isa, IsaTask};

pub const LANES: usize = 16;

/// One cache line of floats, and the unit of all tensor memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

// SAFETY: a line is 64 bytes of floats with no padding, and every bit pattern is a float.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

/// Lines that it takes to hold this many floats.
pub const fn lines_for(floats: usize) -> usize {
    floats.div_ceil(LANES)
}

pub fn floats(lines: &[Line]) -> &[f32] {
    bytemuck::cast_slice(lines)
}

pub fn floats_mut(lines: &mut [Line]) -> &mut [f32] {
    bytemuck::cast_slice_mut(lines)
}

/// A copy of `values`, filled up with zeros.
pub fn to_lines(values: &[f32]) -> Vec<Line> {
    let mut lines = vec![Line::default(); lines_for(values.len())];
    floats_mut(&mut lines)[..values.len()].copy_from_slice(values);
    lines
}

/// Some floats in registers.
///
/// Code that uses it must be inlined into an [`enter`](Vector::enter) block to be fast, so it is
/// marked `#[inline(always)]` and uses plain loops, not iterator adapters that take closures.
pub trait Floats:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn splat(value: f32) -> Self;
    /// `self * factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// The result is NaN wherever `other` is.
    fn max(self, other: Self) -> Self;
    /// The result is NaN wherever `other` is.
    fn min(self, other: Self) -> Self;
    /// Each float's bits shifted left by 23, so that its lowest bits become the exponent.
    fn low_bits_as_exponent(self) -> Self;
}

/// A [`Line`] in registers.
pub trait Vector: Floats {
    /// How many fit in the register file.
    const REGISTERS: usize;
    /// One register, for code that holds too many values for whole lines. A line is a whole number
    /// of them, and any bits are a valid one.
    type Register: Floats;

    /// Runs `work` in a function that is compiled for this instruction set.
    fn enter<R>(work: impl FnOnce() -> R) -> R;
    fn load(line: &Line) -> Self;
    fn line(self) -> Line;

    /// These lanes of the two vectors, where those of `other` count from [`LANES`].
    #[inline(always)]
    fn pick(self, other: Self, lanes: &[u32; LANES]) -> Self {
        let both = [self.line(), other.line()];
        let mut picked = Line::default();
        for (picked, &lane) in picked.0.iter_mut().zip(lanes) {
            *picked = floats(&both)[lane as usize];
        }
        Self::load(&picked)
    }
}

/// Calls `work` with `lines`, as a constant if it is small. A loop over a position's two or four
/// lines would otherwise spend more on counting than on arithmetic.
#[inline(always)]
pub fn with_known_lines(lines: usize, mut work: impl FnMut(usize)) {
    match lines {
        2 => work(2),
        4 => work(4),
        _ => work(lines),
    }
}

/// Asks for the line at `address` to be brought to the second-level cache. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch reads nothing and cannot fault, and every x86-64 has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

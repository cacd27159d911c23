//! Sixteen floats at a time, on whatever instructions the processor has.
//!
//! Kernels are generic over [`Vector`]. Its implementations are private to this module, and only
//! [`Isa::run`] hands one out, after checking the processor. So generic code that holds such a type
//! may use its instructions. Comments in the submodules call this "the dispatch rule".

pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::{
    fmt,
    ops::{Add, Div, Mul, Sub},
    str::FromStr,
};

use crate::{Error, Result};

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
    /// A NaN in `other` comes through.
    fn max(self, other: Self) -> Self;
    /// A NaN in `other` comes through.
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

/// Work that is written once for all instruction sets.
pub trait Generic {
    type Output;
    fn run<V: Vector>(self) -> Self::Output;
}

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any processor.
    Scalar,
    /// x86-64 with AVX2 and FMA.
    Avx2,
    /// x86-64 with AVX-512F.
    Avx512,
    /// 64-bit Arm.
    Neon,
}

impl Isa {
    const NAMES: [(Self, &str); 4] = [
        (Self::Scalar, "scalar"),
        (Self::Avx2, "avx2"),
        (Self::Avx512, "avx512"),
        (Self::Neon, "neon"),
    ];

    /// Those that this processor has, the fastest last.
    pub fn available() -> Vec<Self> {
        Self::NAMES.into_iter().map(|(isa, _)| isa).filter(|isa| isa.is_available()).collect()
    }

    /// `asked`, or else the one that `SPLASHDOWN_ISA` names, or else the fastest.
    pub(crate) fn choose(asked: Option<Self>) -> Result<Self> {
        let pinned = std::env::var("SPLASHDOWN_ISA").ok().filter(|name| !name.is_empty());
        let isa = match (asked, pinned) {
            (Some(isa), _) => isa,
            (None, Some(name)) => name.parse()?,
            (None, None) => Self::available().pop().unwrap_or(Self::Scalar),
        };
        let lacking = || Error::Device(format!("this processor does not have {isa}"));
        isa.is_available().then_some(isa).ok_or_else(lacking)
    }

    fn is_available(self) -> bool {
        match self {
            Self::Scalar => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512f") && Self::Avx2.is_available(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            _ => false,
        }
    }

    pub(crate) fn run<G: Generic>(self, work: G) -> G::Output {
        assert!(self.is_available());
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => work.run::<x86::Avx2>(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => work.run::<x86::Avx512>(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => work.run::<neon::Neon>(),
            _ => work.run::<scalar::Scalar>(),
        }
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find(|known| known.1.eq_ignore_ascii_case(name));
        found.map(|(isa, _)| isa).ok_or_else(|| {
            let known = "SPLASHDOWN_ISA takes scalar, avx2, avx512 or neon";
            Error::Device(format!("{name:?} is not an instruction set: {known}"))
        })
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

/// Defines a [`Vector`] as an array of a processor's own registers, given its instructions.
macro_rules! vector {
    (
        $name:ident([$register:ty; $count:literal]), registers: $registers:literal of $part:literal,
        $(features: $features:literal,)?
        splat: $splat:expr, add: $add:expr, sub: $sub:expr, mul: $mul:expr, div: $div:expr,
        mul_add: |$a:ident, $b:ident, $c:ident| $mul_add:expr,
        max: $max:expr, min: $min:expr, shift: |$bits:ident| $shift:expr $(,)?
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(super) struct $name<const N: usize = $count>([$register; N]);

        vector!(@operator $name, Add, add, $add);
        vector!(@operator $name, Sub, sub, $sub);
        vector!(@operator $name, Mul, mul, $mul);
        vector!(@operator $name, Div, div, $div);

        impl super::Vector for $name {
            const REGISTERS: usize = $registers * $part / $count;
            type Register = $name<$part>;

            #[inline(always)]
            #[allow(unused_unsafe)]
            fn enter<R>(work: impl FnOnce() -> R) -> R {
                #[inline(never)]
                $(#[target_feature(enable = $features)])?
                fn compiled<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                // SAFETY: the processor has the features, by the dispatch rule.
                unsafe { compiled(work) }
            }

            #[inline(always)]
            fn load(line: &super::Line) -> Self {
                // SAFETY: both are sixteen floats.
                unsafe { std::mem::transmute::<super::Line, Self>(*line) }
            }

            #[inline(always)]
            fn line(self) -> super::Line {
                // SAFETY: both are sixteen floats.
                unsafe { std::mem::transmute::<Self, super::Line>(self) }
            }
        }

        #[allow(unused_unsafe)]
        impl<const N: usize> super::Floats for $name<N> {
            #[inline(always)]
            fn splat(value: f32) -> Self {
                // SAFETY: the processor has the instruction, by the dispatch rule.
                Self([unsafe { $splat(value) }; N])
            }

            #[inline(always)]
            fn mul_add(mut self, factor: Self, term: Self) -> Self {
                for i in 0..N {
                    let ($a, $b, $c) = (self.0[i], factor.0[i], term.0[i]);
                    // SAFETY: the processor has the instruction, by the dispatch rule.
                    self.0[i] = unsafe { $mul_add };
                }
                self
            }

            vector!(@binary max, $max);
            vector!(@binary min, $min);

            #[inline(always)]
            fn low_bits_as_exponent(mut self) -> Self {
                for i in 0..N {
                    let $bits = self.0[i];
                    // SAFETY: the processor has the instruction, by the dispatch rule.
                    self.0[i] = unsafe { $shift };
                }
                self
            }
        }
    };
    (@operator $name:ident, $trait:ident, $method:ident, $instruction:expr) => {
        #[allow(unused_unsafe)]
        impl<const N: usize> std::ops::$trait for $name<N> {
            type Output = Self;
            vector!(@binary $method, $instruction);
        }
    };
    (@binary $method:ident, $instruction:expr) => {
        #[inline(always)]
        fn $method(mut self, other: Self) -> Self {
            for i in 0..N {
                // SAFETY: the processor has the instruction, by the dispatch rule.
                self.0[i] = unsafe { $instruction(self.0[i], other.0[i]) };
            }
            self
        }
    };
}
use vector;

//! What the instruction sets have in common.

/// Defines a [`Vector`](super::Vector) as an array of a processor's own registers, given its
/// instructions. `registers: 16 of 4` says that there are 16, each with room for 4 of the array's items.
macro_rules! vector {
    (
        $name:ident([$register:ty; $count:literal]), registers: $registers:literal of $part:literal,
        $(features: $features:literal,)?
        splat: $splat:expr, add: $add:expr, sub: $sub:expr, mul: $mul:expr, div: $div:expr,
        mul_add: |$a:ident, $b:ident, $c:ident| $mul_add:expr,
        max: $max:expr, min: $min:expr, shift: |$bits:ident| $shift:expr
        $(, pick: |$low:ident, $high:ident, $lanes:ident| $pick:expr)? $(,)?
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

            $(#[inline(always)]
            fn pick(self, other: Self, $lanes: &[u32; super::LANES]) -> Self {
                let ([$low], [$high]) = (self.0, other.0);
                // SAFETY: the processor has the instruction, by the dispatch rule.
                Self([unsafe { $pick }])
            })?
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
pub(super) use vector;

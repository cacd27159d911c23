//! The arithmetic of comparing elements of any two dtypes.

use splashdown_array::vectorized;

use super::{Errors, Tolerance};
use crate::{DType, Leaf, Number, Result};

/// How many elements are converted at a time.
const STRIDE: usize = 1024;

pub(super) struct Pair {
    pub a: DType,
    pub b: DType,
    tolerance: Tolerance,
    pub errors: Errors,
}

impl Pair {
    pub fn new(a: &Leaf, b: &Leaf, tolerance: Tolerance) -> Result<Pair> {
        Ok(Pair { a: a.array()?.dtype, b: b.array()?.dtype, tolerance, errors: Errors::default() })
    }

    /// Takes in the same elements of both arrays.
    pub fn compare(&mut self, a: &[u8], b: &[u8]) {
        let (a_size, b_size) = (self.a.size(), self.b.size());
        let mut xs = [0.0; 2 * STRIDE];
        let mut ys = [0.0; 2 * STRIDE];
        for (a, b) in a.chunks(STRIDE * a_size).zip(b.chunks(STRIDE * b_size)) {
            if self.a == self.b && a == b {
                continue;
            }
            let xs = &mut xs[..a.len() / self.a.part().size()];
            let ys = &mut ys[..b.len() / self.b.part().size()];
            self.a.decode_f64(a, xs);
            self.b.decode_f64(b, ys);
            let are_reals = is_real_and_exact(self.a, xs) && is_real_and_exact(self.b, ys);
            let errors = if are_reals {
                let gaps = xs.iter().zip(&*ys).map(|(x, y)| [(x - y).abs(), x.abs(), y.abs()]);
                finite_errors(gaps, self.tolerance)
            } else if [self.a, self.b] == [DType::C64; 2] {
                finite_errors(complex_gaps(xs, ys), self.tolerance)
            } else {
                None
            };
            if let Some(errors) = errors {
                self.errors.merge(errors);
                if self.a == self.b {
                    self.add_equal(differing_elements(a, b, a_size) - errors.different);
                }
                continue;
            }
            for (at, (a, b)) in a.chunks(a_size).zip(b.chunks(b_size)).enumerate() {
                let gap = match are_reals {
                    true => Gap::of_reals(xs[at], ys[at]),
                    false => Gap::of_numbers(self.a.number(a), self.b.number(b)),
                };
                self.add(gap, || a == b);
            }
        }
    }

    /// Counts equal values that differ in their bits, as 0.0 and -0.0 do, and NaNs' payloads.
    fn add_equal(&mut self, count: u64) {
        self.errors.different += count;
        if self.tolerance == Tolerance::default() {
            self.errors.beyond_tolerance += count;
        }
    }

    #[inline(always)]
    fn add(&mut self, Gap { error, a, b, unit }: Gap, same_bits: impl FnOnce() -> bool) {
        if error == 0.0 {
            return self.add_equal(u64::from(self.a == self.b && !same_bits()));
        }
        let (errors, Tolerance { absolute, relative }) = (&mut self.errors, self.tolerance);
        errors.different += 1;
        errors.beyond_tolerance +=
            u64::from(error.is_infinite() || error > absolute / unit + relative * b);
        errors.max_absolute = errors.max_absolute.max(error * unit);
        let relative = if error.is_infinite() { error } else { error / a.max(b) };
        errors.max_relative = errors.max_relative.max(relative);
    }
}

/// Whether `values` are the elements of `dtype` that they were decoded from.
fn is_real_and_exact(dtype: DType, values: &[f64]) -> bool {
    /// From here on, `f64` rounds integers.
    const ROUNDED: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match dtype {
        DType::I64 | DType::U64 => vectorized(
            #[inline(always)]
            || values.iter().fold(true, |all, value| all & (value.abs() < ROUNDED)),
        ),
        other => !other.is_complex(),
    }
}

/// The gaps between the parts of `complex64` numbers, whose squares `f64` always holds.
fn complex_gaps(xs: &[f64], ys: &[f64]) -> impl Iterator<Item = [f64; 3]> {
    let length = |real: f64, imaginary: f64| (real * real + imaginary * imaginary).sqrt();
    let pairs = xs.as_chunks().0.iter().zip(ys.as_chunks().0);
    pairs.map(move |(&[a, b], &[c, d])| [length(a - c, b - d), length(a, b), length(c, d)])
}

/// The errors of a batch, or `None` if a difference is not finite. Each of `gaps` holds the distance
/// between two elements, and their magnitudes.
fn finite_errors(gaps: impl Iterator<Item = [f64; 3]>, tolerance: Tolerance) -> Option<Errors> {
    vectorized(
        #[inline(always)]
        || {
            // The bits of numbers without a sign are in the numbers' order, with NaN last. Unlike a
            // maximum of floats, one of integers may be taken in any order, and so vectorises.
            let (mut errors, mut max_absolute, mut max_relative) = (Errors::default(), 0, 0);
            for [error, x, y] in gaps {
                let allowed = tolerance.absolute + tolerance.relative * y;
                errors.different += u64::from(error != 0.0);
                errors.beyond_tolerance += u64::from((error != 0.0) & (error > allowed));
                let larger = if x > y { x } else { y };
                let relative = error / if error == 0.0 { 1.0 } else { larger };
                max_absolute = error.to_bits().max(max_absolute);
                max_relative = relative.to_bits().max(max_relative);
            }
            errors.max_absolute = f64::from_bits(max_absolute);
            errors.max_relative = f64::from_bits(max_relative);
            errors.max_absolute.is_finite().then_some(errors)
        },
    )
}

/// How many elements of `size` bytes differ in their bits.
fn differing_elements(a: &[u8], b: &[u8], size: usize) -> u64 {
    fn count<const N: usize>(a: &[u8], b: &[u8]) -> u64 {
        let pairs = a.as_chunks::<N>().0.iter().zip(b.as_chunks::<N>().0);
        let count = vectorized(
            #[inline(always)]
            || pairs.fold(0, |count, (a, b)| count + u32::from(a != b)),
        );
        count.into()
    }
    match size {
        1 => count::<1>(a, b),
        2 => count::<2>(a, b),
        4 => count::<4>(a, b),
        _ => count::<8>(a, b),
    }
}

/// How far two numbers lie apart, and their magnitudes, all in multiples of `unit`.
struct Gap {
    error: f64,
    a: f64,
    b: f64,
    /// The scale is 1, unless the numbers are so large that one of the fields would overflow.
    unit: f64,
}

impl Gap {
    #[inline(always)]
    fn of_reals(x: f64, y: f64) -> Gap {
        let error = gap(x, y);
        if error.is_infinite() {
            return Gap::of_numbers(Number::Float(x), Number::Float(y));
        }
        Gap { error, a: x.abs(), b: y.abs(), unit: 1.0 }
    }

    fn of_numbers(x: Number, y: Number) -> Gap {
        let measure =
            |x, y, unit| Gap { error: distance(x, y), a: magnitude(x), b: magnitude(y), unit };
        let plain = measure(x, y, 1.0);
        if plain.error == 0.0 || plain.error.max(plain.a).max(plain.b).is_finite() {
            return plain;
        }
        let quarter = |number| Number::Complex(parts(number).0 / 4.0, parts(number).1 / 4.0);
        measure(quarter(x), quarter(y), 4.0)
    }
}

/// `|x - y|`, where NaN equals NaN and lies infinitely far from every number.
fn gap(x: f64, y: f64) -> f64 {
    match (x - y).abs() {
        gap if !gap.is_nan() => gap,
        _ if x == y || (x.is_nan() && y.is_nan()) => 0.0,
        _ => f64::INFINITY,
    }
}

fn parts(number: Number) -> (f64, f64) {
    match number {
        Number::Bool(value) => (value.into(), 0.0),
        Number::Int(value) => (value as f64, 0.0),
        Number::Float(value) => (value, 0.0),
        Number::Complex(real, imaginary) => (real, imaginary),
    }
}

fn magnitude(number: Number) -> f64 {
    parts(number).0.hypot(parts(number).1)
}

/// Integers are subtracted exactly, because `f64` cannot tell them apart beyond 2^53.
fn distance(x: Number, y: Number) -> f64 {
    let whole = |number| match number {
        Number::Int(value) => Some(value),
        Number::Float(value) if value.fract() == 0.0 && value.abs() < 1e30 => Some(value as i128),
        _ => None,
    };
    match (whole(x), whole(y), parts(x), parts(y)) {
        (Some(x), Some(y), ..) => x.abs_diff(y) as f64,
        (.., x, y) => gap(x.0, y.0).hypot(gap(x.1, y.1)),
    }
}

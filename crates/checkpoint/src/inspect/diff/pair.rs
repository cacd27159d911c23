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
        let is_exact_as_f64 = |dtype: DType| dtype.is_float() || dtype.size() < 8;
        let mut xs = [0.0; STRIDE];
        let mut ys = [0.0; STRIDE];
        for (a, b) in a.chunks(STRIDE * a_size).zip(b.chunks(STRIDE * b_size)) {
            if self.a == self.b && a == b {
                continue;
            }
            let elements = a.chunks(a_size).zip(b.chunks(b_size));
            if !is_exact_as_f64(self.a) || !is_exact_as_f64(self.b) {
                for (a, b) in elements {
                    let (x, y) = (self.a.number(a), self.b.number(b));
                    self.add(Gap::of_numbers(x, y), || a == b);
                }
                continue;
            }
            let count = a.len() / a_size;
            self.a.decode_f64(a, &mut xs[..count]);
            self.b.decode_f64(b, &mut ys[..count]);
            if let Some(errors) = finite_errors(&xs[..count], &ys[..count], self.tolerance) {
                self.errors.merge(errors);
                if self.a == self.b {
                    self.add_equal(differing_elements(a, b, a_size) - errors.different);
                }
                continue;
            }
            for ((a, b), (&x, &y)) in elements.zip(xs.iter().zip(&ys)) {
                self.add(Gap::of_reals(x, y), || a == b);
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

/// The errors between the values of two batches, or `None` if a difference is not finite.
fn finite_errors(xs: &[f64], ys: &[f64], tolerance: Tolerance) -> Option<Errors> {
    vectorized(
        #[inline(always)]
        || {
            // The bits of numbers without a sign are in the numbers' order, with NaN last. Unlike a
            // maximum of floats, one of integers may be taken in any order, and so vectorises.
            let (mut errors, mut max_absolute, mut max_relative) = (Errors::default(), 0, 0);
            for (x, y) in xs.iter().zip(ys) {
                let error = (x - y).abs();
                let allowed = tolerance.absolute + tolerance.relative * y.abs();
                errors.different += u64::from(error != 0.0);
                errors.beyond_tolerance += u64::from((error != 0.0) & (error > allowed));
                let larger = if x.abs() > y.abs() { x.abs() } else { y.abs() };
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

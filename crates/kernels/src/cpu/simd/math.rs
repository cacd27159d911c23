//! Elementary functions on vectors.

use std::f32::consts::LOG2_E;

use super::{LANES, Vector};
use crate::Activation;

/// `sqrt(2 / pi)` and the cubic's coefficient in GELU's tanh form.
const GELU: (f32, f32) = (0.797_884_6, 0.044_715);

/// `2^x` to within 2e-7 of itself. `x` is held to ±60: nothing here can tell the difference, and
/// it keeps results far from the subnormals, which are slow.
#[inline(always)]
pub fn exp2<V: Vector>(x: V) -> V {
    let [of_rest, of_whole] = exp2_factors(x);
    of_rest * of_whole
}

/// The powers of two of the nearest whole number's distance from `x`, and of that number.
#[inline(always)]
fn exp2_factors<V: Vector>(x: V) -> [V; 2] {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the lowest bits, here with the
    // exponent's bias of 127 on top.
    let rounder = V::splat(12_582_912.0 + 127.0);
    let x = V::splat(60.0).min(V::splat(-60.0).max(x));
    let whole = x + rounder;
    let rest = x - (whole - rounder);
    // The minimax polynomial for 2^rest on [-1/2, 1/2].
    let mut power = V::splat(0.001_326_472_7);
    for coefficient in [0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_146_94, 1.0] {
        power = power.mul_add(rest, V::splat(coefficient));
    }
    [power, whole.low_bits_as_exponent()]
}

/// `1 + e^-x`, whose reciprocal is the sigmoid.
#[inline(always)]
fn inverse_sigmoid<V: Vector>(x: V) -> V {
    let [of_rest, of_whole] = exp2_factors(x * V::splat(-LOG2_E));
    of_rest.mul_add(of_whole, V::splat(1.0))
}

/// GELU is `x * sigmoid` of this.
#[inline(always)]
fn gelu_gate<V: Vector>(x: V) -> V {
    x * (x * x).mul_add(V::splat(2.0 * GELU.0 * GELU.1), V::splat(2.0 * GELU.0))
}

#[inline(always)]
pub fn activate<V: Vector>(activation: Option<Activation>, x: V) -> V {
    match activation {
        None => x,
        Some(Activation::Silu) => x / inverse_sigmoid(x),
        Some(Activation::Gelu) => x / inverse_sigmoid(gelu_gate(x)),
        Some(Activation::Relu) => V::splat(0.0).max(x),
        Some(Activation::Clamp) => V::splat(1.0).min(V::splat(-1.0).max(x)),
    }
}

/// The derivative of [`activate`].
#[inline(always)]
pub fn slope<V: Vector>(activation: Option<Activation>, x: V) -> V {
    let one = V::splat(1.0);
    match activation {
        None => one,
        Some(Activation::Silu) => gated_slope(x, x),
        Some(Activation::Gelu) => {
            let steep = (x * x).mul_add(V::splat(6.0 * GELU.0 * GELU.1), V::splat(2.0 * GELU.0));
            gated_slope(gelu_gate(x), x * steep)
        }
        Some(Activation::Relu) => is_positive(x),
        Some(Activation::Clamp) => is_positive(one - x * x),
    }
}

/// The derivative of `x * sigmoid(gate)`, where `pull` is `x` times the gate's derivative.
#[inline(always)]
fn gated_slope<V: Vector>(gate: V, pull: V) -> V {
    let sigmoid = V::splat(1.0) / inverse_sigmoid(gate);
    (pull * sigmoid).mul_add(V::splat(1.0) - sigmoid, sigmoid)
}

/// Gives 1 for each positive element, and 0 for the others.
#[inline(always)]
fn is_positive<V: Vector>(x: V) -> V {
    V::splat(1.0).min(V::splat(0.0).max(x * V::splat(f32::MAX)))
}

/// The sum of the lanes, added in halves so that the additions are vector instructions too.
#[inline(always)]
pub fn total<V: Vector>(x: V) -> f32 {
    let mut lanes = x.line().0;
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] += lanes[i + half];
        }
    }
    lanes[0]
}

/// Lanes of two vectors, to [pick](Vector::pick).
const EVEN: [u32; LANES] = [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30];
const ODD: [u32; LANES] = [1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31];

/// The columns of a square of these rows.
#[inline(always)]
pub fn transposed<V: Vector>(mut rows: [V; LANES]) -> [V; LANES] {
    // Each round moves the lowest bit of a number's place to the top, and four swap row and lane.
    for _ in 0..4 {
        let before = rows;
        for i in 0..LANES / 2 {
            rows[i] = before[2 * i].pick(before[2 * i + 1], &EVEN);
            rows[LANES / 2 + i] = before[2 * i].pick(before[2 * i + 1], &ODD);
        }
    }
    rows
}

/// The [`total`] of each vector, at a fraction of the cost.
#[inline(always)]
pub fn totals<V: Vector>(mut vectors: [V; LANES]) -> V {
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            let (a, b) = (vectors[2 * i], vectors[2 * i + 1]);
            vectors[i] = a.pick(b, &EVEN) + a.pick(b, &ODD);
        }
    }
    vectors[0]
}

/// The largest of the lanes.
#[inline(always)]
pub fn largest<V: Vector>(x: V) -> f32 {
    let mut lanes = x.line().0;
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            lanes[i] = if lanes[i] > lanes[i + half] { lanes[i] } else { lanes[i + half] };
        }
    }
    lanes[0]
}

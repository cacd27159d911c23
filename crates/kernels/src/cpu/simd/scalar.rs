use std::convert::identity;

use super::define::vector;

// The compiler can usually keep four floats in each of sixteen registers. The multiplication and
// the addition are left apart, because a fused one is a slow library call without the hardware.
vector! {
    Scalar([f32; 16]), registers: 16 of 4,
    splat: identity,
    add: f32::add, sub: f32::sub, mul: f32::mul, div: f32::div,
    mul_add: |a, b, c| a * b + c,
    max: larger, min: smaller,
    shift: |x| f32::from_bits(x.to_bits() << 23),
}

#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn smaller(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

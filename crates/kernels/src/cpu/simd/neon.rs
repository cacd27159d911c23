use std::arch::aarch64::*;

use super::define::vector;

vector! {
    Neon([float32x4_t; 4]), registers: 32 of 1, features: "neon",
    splat: vdupq_n_f32,
    add: vaddq_f32, sub: vsubq_f32, mul: vmulq_f32, div: vdivq_f32,
    mul_add: |a, b, c| vfmaq_f32(c, a, b),
    max: vmaxq_f32, min: vminq_f32,
    shift: |x| vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(x))),
}

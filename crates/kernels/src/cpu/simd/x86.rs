use std::{arch::x86_64::*, mem::transmute};

use super::define::vector;

vector! {
    Avx512([__m512; 1]), registers: 32 of 1, features: "avx512f,avx2,fma",
    splat: _mm512_set1_ps,
    add: _mm512_add_ps, sub: _mm512_sub_ps, mul: _mm512_mul_ps, div: _mm512_div_ps,
    mul_add: |a, b, c| _mm512_fmadd_ps(a, b, c),
    max: _mm512_max_ps, min: _mm512_min_ps,
    shift: |x| _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(x))),
    pick: |a, b, lanes| _mm512_permutex2var_ps(a, transmute::<[u32; 16], __m512i>(*lanes), b),
}

// The same registers, with each factor of `mul_add` read as two bfloat16, whose products are added.
vector! {
    Avx512Pairs([__m512; 1]), registers: 32 of 1, features: "avx512f,avx512bf16",
    splat: _mm512_set1_ps,
    add: _mm512_add_ps, sub: _mm512_sub_ps, mul: _mm512_mul_ps, div: _mm512_div_ps,
    mul_add: |a, b, c| {
        _mm512_dpbf16_ps(c, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b))
    },
    max: _mm512_max_ps, min: _mm512_min_ps,
    shift: |x| _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(x))),
}

vector! {
    Avx2([__m256; 2]), registers: 16 of 1, features: "avx2,fma",
    splat: _mm256_set1_ps,
    add: _mm256_add_ps, sub: _mm256_sub_ps, mul: _mm256_mul_ps, div: _mm256_div_ps,
    mul_add: |a, b, c| _mm256_fmadd_ps(a, b, c),
    max: _mm256_max_ps, min: _mm256_min_ps,
    shift: |x| _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(x))),
}

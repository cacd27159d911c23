//! Measures the processor's peak floating-point rate.

use std::{hint::black_box, time::Instant};

use super::simd::{IsaTask, LANES, Vector};

/// Measures the operations a second of all the pool's threads doing nothing but multiply-adds.
pub struct Peak;

impl IsaTask for Peak {
    type Output = f64;

    fn run<V: Vector>(self) -> f64 {
        let rate = || {
            let start = Instant::now();
            let flops = rayon::broadcast(|_| match V::REGISTERS {
                32 => multiply_adds::<V, 12>(),
                8 => multiply_adds::<V, 6>(),
                _ => multiply_adds::<V, 3>(),
            });
            flops.iter().sum::<f64>() / start.elapsed().as_secs_f64()
        };
        (0..10).map(|_| rate()).fold(0.0, f64::max)
    }
}

/// Keeps `CHAINS` independent sums going, and returns how many operations that was.
fn multiply_adds<V: Vector, const CHAINS: usize>() -> f64 {
    const ROUNDS: usize = 1_000_000;
    V::enter(
        #[inline(always)]
        || {
            let (half, mut sums) = (V::splat(black_box(0.5)), black_box([V::splat(1.0); CHAINS]));
            for _ in 0..ROUNDS {
                for sum in &mut sums {
                    *sum = sum.mul_add(half, half);
                }
            }
            black_box(sums);
        },
    );
    (ROUNDS * CHAINS * 2 * LANES) as f64
}

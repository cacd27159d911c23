//! Intel's Advanced Matrix Extensions. Stable Rust has no intrinsics for them, hence the assembly.
//!
//! The compiler never uses the tile registers, so they keep their contents from one `asm!` block to
//! the next.

use std::arch::asm;

use super::{Product, STRIP};
use crate::cpu::simd::Line;

/// What `ldtilecfg` reads.
#[repr(C, align(64))]
struct Configuration {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// Gives each of this thread's eight tile registers 16 rows of one line.
///
/// # Safety
/// `Isa::Amx` must be available.
pub unsafe fn configure() {
    static CONFIGURATION: Configuration = Configuration {
        palette: 1,
        reserved: [0; 15],
        row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
        rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
    };
    // SAFETY: the caller promises the instruction, which reads the 64 bytes of the configuration.
    unsafe { asm!("ldtilecfg [{}]", in(reg) &CONFIGURATION, options(nostack, readonly)) };
}

/// Four registers hold the sums, two the strips and two the panel, so that each tile that is loaded
/// is used twice. No other division of the eight does better.
///
/// # Safety
/// This thread must have been [configured](configure), and `out` must hold all 32 rows.
pub unsafe fn multiply(product: Product, out: &mut [Line], stride: usize) {
    // SAFETY: the tiles are configured, and no memory is touched.
    unsafe {
        asm!(
            "tilezero tmm0",
            "tilezero tmm1",
            "tilezero tmm2",
            "tilezero tmm3",
            options(nostack, nomem)
        );
    }
    product.for_each_step(
        #[inline(always)]
        |[upper, lower], [first, second]| {
            // SAFETY: the tiles are configured, and each load reads the 16 lines of one reference.
            unsafe {
                // The panel passes only once, and the `t1` hint keeps it from evicting the strips
                // from the first-level cache, where the next taps find them again.
                asm!(
                    "tileloaddt1 tmm6, [{first} + {line}]",
                    "tileloadd tmm4, [{upper} + {line}]",
                    "tdpbf16ps tmm0, tmm4, tmm6",
                    "tileloadd tmm5, [{lower} + {line}]",
                    "tdpbf16ps tmm2, tmm5, tmm6",
                    "tileloaddt1 tmm7, [{second} + {line}]",
                    "tdpbf16ps tmm1, tmm4, tmm7",
                    "tdpbf16ps tmm3, tmm5, tmm7",
                    upper = in(reg) upper,
                    lower = in(reg) lower,
                    first = in(reg) first,
                    second = in(reg) second,
                    line = in(reg) size_of::<Line>(),
                    options(nostack, readonly),
                );
            }
        },
    );
    let upper = out.as_mut_ptr();
    // SAFETY: the stores write two lines in each of 32 rows, which the caller promises `out` has.
    unsafe {
        asm!(
            "tilestored [{upper} + {row}], tmm0",
            "tilestored [{lower} + {row}], tmm2",
            "tilestored [{upper} + {row} + 64], tmm1",
            "tilestored [{lower} + {row} + 64], tmm3",
            upper = in(reg) upper,
            lower = in(reg) upper.add(STRIP * stride),
            row = in(reg) stride * size_of::<Line>(),
            options(nostack),
        );
    }
}

//! Chooses an instruction set, and runs generic work on it.

use std::{fmt, str::FromStr};

#[cfg(target_arch = "aarch64")]
use super::neon;
#[cfg(target_arch = "x86_64")]
use super::x86;
use super::{Vector, scalar};
use crate::{Error, Result};

/// Work that is written once for all instruction sets.
pub trait IsaTask {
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
    /// AVX-512 with its dot products of bfloat16.
    Avx512Bf16,
    /// AVX-512 with Intel's tile instructions for bfloat16, on Linux.
    Amx,
    /// AVX-512 with bfloat16 on AMD's Zen 4 and later, whose adders run beside the multipliers.
    Zen4,
}

impl Isa {
    const NAMES: [(Self, &str); 7] = [
        (Self::Scalar, "scalar"),
        (Self::Avx2, "avx2"),
        (Self::Avx512, "avx512"),
        (Self::Neon, "neon"),
        (Self::Avx512Bf16, "avx512bf16"),
        (Self::Amx, "amx"),
        (Self::Zen4, "zen4"),
    ];

    /// Those that this processor has, the fastest last.
    pub fn available() -> Vec<Self> {
        Self::NAMES.into_iter().map(|(isa, _)| isa).filter(|isa| isa.is_available()).collect()
    }

    /// Whether it can multiply in bfloat16.
    pub fn has_bfloat16(self) -> bool {
        matches!(self, Self::Avx512Bf16 | Self::Amx | Self::Zen4)
    }

    /// `asked`, or else the one that `SPLASHDOWN_ISA` names, or else the fastest.
    #[doc(hidden)]
    pub fn choose(asked: Option<Self>) -> Result<Self> {
        let pinned = std::env::var("SPLASHDOWN_ISA").ok().filter(|name| !name.is_empty());
        let isa = match (asked, pinned) {
            (Some(isa), _) => isa,
            (None, Some(name)) => name.parse()?,
            (None, None) => Self::available().pop().unwrap_or(Self::Scalar),
        };
        let lacking = || Error::Device(format!("this processor does not have {isa}"));
        isa.is_available().then_some(isa).ok_or_else(lacking)
    }

    pub(crate) fn is_available(self) -> bool {
        match self {
            Self::Scalar => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512f") && Self::Avx2.is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => {
                is_x86_feature_detected!("avx512bf16")
                    && is_x86_feature_detected!("avx512bw")
                    && Self::Avx512.is_available()
            }
            #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
            Self::Amx => Self::Avx512Bf16.is_available() && has_amx(),
            #[cfg(target_arch = "x86_64")]
            Self::Zen4 => Self::Avx512Bf16.is_available() && is_amd(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            _ => false,
        }
    }

    pub(crate) fn run<G: IsaTask>(self, work: G) -> G::Output {
        assert!(self.is_available());
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => work.run::<x86::Avx2>(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 | Self::Avx512Bf16 | Self::Amx | Self::Zen4 => work.run::<x86::Avx512>(),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => work.run::<neon::Neon>(),
            _ => work.run::<scalar::Scalar>(),
        }
    }

    /// Runs `work` on a vector whose `mul_add` takes each factor for a pair of bfloat16.
    pub(crate) fn run_on_pairs<G: IsaTask>(work: G) -> G::Output {
        #[cfg(target_arch = "x86_64")]
        if Self::Avx512Bf16.is_available() {
            return work.run::<x86::Avx512Pairs>();
        }
        drop(work);
        unreachable!("only a unit of AVX-512's dot products asks for pairs")
    }
}

#[cfg(target_arch = "x86_64")]
fn is_amd() -> bool {
    // A virtual machine takes microseconds to answer, so it is asked once. EBX of leaf 0 holds the
    // start of the maker's name, "AuthenticAMD".
    static IS_AMD: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth");
    *IS_AMD
}

/// Whether the processor has AMX for bfloat16, and Linux lets this process use it.
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn has_amx() -> bool {
    /// The bits for AMX-BF16 and AMX-TILE, in EDX of CPUID's leaf 7.
    const FEATURES: u32 = 1 << 22 | 1 << 24;
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    static AVAILABLE: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        // Every processor with AVX-512 has leaf 7. The tiles add 8 KiB to a signal's frame, so
        // Linux wants a process to ask before it uses them.
        is_x86_feature_detected!("avx512f")
            && std::arch::x86_64::__cpuid_count(7, 0).edx & FEATURES == FEATURES
            // SAFETY: this request takes no pointer, and touches none of our memory.
            && unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) } == 0
    });
    *AVAILABLE
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find(|known| known.1.eq_ignore_ascii_case(name));
        found.map(|(isa, _)| isa).ok_or_else(|| {
            let known = "SPLASHDOWN_ISA takes scalar, avx2, avx512, avx512bf16, amx, zen4 or neon";
            Error::Device(format!("{name:?} is not an instruction set: {known}"))
        })
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

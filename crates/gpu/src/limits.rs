//! What decides how work is cut up.

use crate::{Adapter, AdapterKind};

pub const COOPERATIVE: &str = "SPLASHDOWN_COOPERATIVE_MATRICES";

/// Bounds on a device. Tests lower them; they are no part of the promised API.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Bytes in one buffer.
    pub binding: usize,
    /// Bytes in a piece of a tensor, unless the least that it can be cut into takes more.
    pub piece: usize,
    /// Bytes in a step's scratch buffer, unless the smallest possible band takes more.
    pub scratch: usize,
    /// Bytes on their way to the device at one time. It is a multiple of four.
    pub staging: usize,
    /// Workgroups along one axis of a dispatch.
    pub workgroups: u32,
    /// Floating-point operations in one submission.
    pub work: f64,
    /// How many workgroups it takes to keep the device busy.
    pub cores: usize,
    pub subgroups: bool,
    /// Whether float16 products are to use cooperative matrices.
    pub cooperative: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            // Shaders index single numbers with 32 signed bits.
            binding: 1 << 30,
            piece: usize::MAX,
            scratch: 256 << 20,
            // Without a resizable BAR, staging memory lies in a window of 256 MiB, which it shares.
            staging: 64 << 20,
            workgroups: 65_535,
            // A desktop resets a GPU that is busy for two seconds. This is a third of a second at
            // the 100 GFLOP/s of an old laptop, and a millisecond on a large card.
            work: 32e9,
            cores: 128,
            subgroups: true,
            // Cooperative matrices are opt-in, for the reasons in `docs/gpu.md`.
            cooperative: std::env::var_os(COOPERATIVE).is_some_and(|value| value == "1"),
        }
    }
}

impl Limits {
    /// Clamps the limits to those of the adapter.
    pub(crate) fn within(self, adapter: &Adapter) -> Self {
        let binding = self.binding.min(adapter.binding_limit.try_into().unwrap_or(usize::MAX));
        let (work, cores) = match adapter.kind {
            AdapterKind::Discrete => (self.work, self.cores),
            AdapterKind::Software => (self.work.min(2e9), self.cores.min(4)),
            _ => (self.work, self.cores.min(16)),
        };
        let workgroups = adapter.raw.limits().max_compute_workgroups_per_dimension;
        Self {
            binding,
            piece: self.piece.min(binding),
            scratch: self.scratch.min(binding),
            staging: self.staging,
            workgroups: self.workgroups.min(workgroups),
            work,
            cores,
            subgroups: self.subgroups && adapter.subgroups,
            cooperative: self.cooperative,
        }
    }

    /// A grid of at least `count` workgroups, and hardly more.
    pub(crate) fn fold(&self, count: usize) -> [u32; 3] {
        let most = self.workgroups as usize;
        let layers = count.div_ceil(most * most);
        let rows = count.div_ceil(layers * most);
        [count.div_ceil(layers * rows), rows, layers].map(|size| size as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fold_covers_every_workgroup_within_the_limit() {
        let limits = Limits { workgroups: 7, ..Limits::default() };
        for count in 1..=7 * 7 * 7 {
            let grid = limits.fold(count);
            assert!(grid.iter().all(|&size| size <= 7), "{count}: {grid:?}");
            assert!(grid.iter().product::<u32>() as usize >= count, "{count}: {grid:?}");
        }
    }
}

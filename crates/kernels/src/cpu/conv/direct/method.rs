//! Chooses how each axis of a layer is computed, and the sizes of the pieces that it is cut into.

use super::axis::{Axis, Tap};
use crate::cpu::{
    bf16::{RUN, Unit},
    conv::{
        blocks::Grid,
        layer::{Layer, Timing},
    },
    simd::Line,
};

/// Winograd tiles double the kernel. A picture with fewer rows than this would spend the time that
/// they save on reading it.
const TILED_HEIGHT: usize = 16;
/// With fewer channels than this on either side, the transforms cost what the tiles save.
const TILED_CHANNELS: usize = 64;

/// A kernel of up to this size stays in the second-level cache beside a patch.
const CACHED_KERNEL_BYTES: usize = 320 << 10;

/// The most bytes of rounded input in a patch. That leaves half of the 2 MiB second-level cache,
/// which every processor with AMX has, to weights and sums. It is a constant, since the patches
/// decide the order of a group norm's sums.
const PATCH_BYTES: usize = 900 << 10;

/// The tiles, down and across, that a patch may have, the best first. Each patch reads the whole
/// kernel and a border around itself, so it should be large. Its width is whole strips.
const PATCHES: [[usize; 2]; 5] = [[16, 64], [16, 32], [8, 32], [4, 32], [4, 16]];

#[derive(Clone, Copy, Debug)]
pub struct Direct {
    pub layer: Layer,
    pub unit: Unit,
    pub down: Axis,
    pub across: Axis,
}

impl Direct {
    pub fn new(layer: Layer, unit: Unit) -> Self {
        let Layer { input, output, window, time } = layer;
        // Tiles along a second axis would round about as badly as tensors of bfloat16 do.
        let tiles_pay = output.height >= TILED_HEIGHT
            && input.channels.min(output.channels) >= TILED_CHANNELS
            && !matches!(time, Timing::Tile(_));
        let down = if tiles_pay { Axis::tiled(window) } else { Axis::plain(window) };
        Self { layer, unit, down, across: Axis::plain(window) }
    }

    /// The taps of each of a tile's sums, row after row, as pairs of a tap down and one across.
    pub fn sums(&self) -> Vec<Vec<[Tap; 2]>> {
        let pairs = |down: &[Tap], across: &[Tap]| {
            down.iter().flat_map(|&down| across.iter().map(move |&across| [down, across])).collect()
        };
        let (downs, acrosses) = (self.down.sums(), self.across.sums());
        downs.iter().flat_map(|down| acrosses.iter().map(|across| pairs(down, across))).collect()
    }

    /// The taps of all the sums of a tile in one picture.
    pub fn taps(&self) -> usize {
        self.down.taps() * self.across.taps()
    }

    /// Runs of 32 input channels.
    pub fn runs(&self) -> usize {
        self.layer.input.channels.div_ceil(RUN)
    }

    /// Panels of 32 output channels.
    pub fn panels(&self) -> usize {
        self.layer.output.channels.div_ceil(RUN)
    }

    /// Lines in one panel of the packed kernel, which is `[sum][time][run][tap][line]`.
    pub fn panel_lines(&self) -> usize {
        self.layer.time_points() * self.runs() * self.taps() * RUN
    }

    pub fn kernel_lines(&self) -> usize {
        self.panels() * self.panel_lines()
    }

    /// Whether the whole kernel stays in the second-level cache from one block to the next.
    pub fn is_cached(&self) -> bool {
        self.kernel_lines() * size_of::<Line>() <= CACHED_KERNEL_BYTES
    }

    /// How many panels, and how many strips, have their sums computed before any is written.
    pub fn panels_and_strips_together(&self) -> (usize, usize) {
        if self.is_cached() {
            // The sums of a plain layer then take 16 KiB, and stay in the first-level cache.
            (4, 2)
        } else {
            // The weights do not fit the cache, so many strips should share each. Their sums take
            // 400 KiB.
            (2, 16 / self.across.outputs())
        }
    }

    pub fn grid(&self) -> Grid {
        let Self { down, across, .. } = *self;
        let planes = self.layer.frames()[0] * down.planes() * across.planes() * self.runs();
        let fits = |&[tall, wide]: &[usize; 2]| {
            let lines = planes * (tall + down.border()) * (wide + across.border());
            // A memory limit cuts a picture into bands of whole patches, so none is very tall.
            lines * size_of::<Line>() <= PATCH_BYTES && tall * down.outputs() <= 32
        };
        Grid {
            outputs: [down.outputs(), across.outputs()],
            inputs: down.inputs(),
            stride: down.stride(),
            padding: down.padding(),
            patch: PATCHES.into_iter().find(fits).unwrap_or(PATCHES[PATCHES.len() - 1]),
        }
    }
}

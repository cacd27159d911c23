//! Cuts a convolution into tasks: blocks of patches of tiles, by panels of output channels.

use std::ops::Range;

use super::method::{Method, Timing};
use crate::cpu::{
    Machine,
    matmul::Packing,
    simd::{Line, lines_for},
};

/// A rectangle of tiles in one picture, or in all the frames of a clip.
#[derive(Clone, Debug)]
pub struct Patch {
    pub picture: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Patch {
    pub fn tiles(&self) -> usize {
        self.rows.len() * self.columns.len()
    }
}

/// What one thread takes from input to output without waiting for another.
pub struct Block<'a> {
    pub patches: &'a [Patch],
    pub panels: Range<usize>,
}

/// The patches that cover these rows of the output. They lie on a grid that depends on the shapes
/// alone, because a group norm's sums are gathered patch by patch.
pub fn patches(method: &Method, rows: &Range<usize>) -> Vec<Patch> {
    let ([tall, wide], rows) = (method.patch(), method.tile_rows(rows));
    let across = method.output.width.div_ceil(method.tiling.outputs());
    let pictures = if method.time == Timing::Apart { method.output.pictures } else { 1 };
    let mut patches = Vec::new();
    for picture in 0..pictures {
        for top in (rows.start / tall * tall..rows.end).step_by(tall) {
            let rows = top.max(rows.start)..rows.end.min(top + tall);
            let columns = (0..across).step_by(wide).map(|left| left..across.min(left + wide));
            patches.extend(columns.map(|columns| Patch { picture, rows: rows.clone(), columns }));
        }
    }
    patches
}

/// How many tiles a block should have. Each block reads the whole transformed kernel, so more
/// tiles spread that cost; but the tiles' own points should stay in the second-level cache.
fn ideal_tiles(method: &Method, packing: &Packing, l2_bytes: usize) -> usize {
    let lines = lines_for(method.input.channels.max(method.output.channels));
    let tile_bytes = (method.points() + 1) * method.frames()[0] * lines * size_of::<Line>();
    let kernel_bytes = packing.size() * size_of::<Line>();
    let room = l2_bytes * 3 / 4;
    match (room.saturating_sub(kernel_bytes) / tile_bytes, room / tile_bytes) {
        // The kernel fits in the cache too, so nothing is gained past a few register blocks.
        (beside_kernel @ 16.., _) => beside_kernel.min(48),
        (_, alone @ 32..) => alone.min(96),
        // Neither fits. At 48 tiles the kernel arrives faster than it is used, even from memory.
        // Only AVX-512 has wide panels, and it uses the kernel twice as fast.
        _ if method.time == Timing::Apart => 48 * packing.width.min(2),
        // A clip has each tile once for each frame, so fewer tiles make as many rows.
        _ => 32,
    }
}

pub fn blocks<'a>(
    method: &Method,
    packing: &Packing,
    patches: &'a [Patch],
    machine: Machine,
) -> Vec<Block<'a>> {
    let tiles: usize = patches.iter().map(Patch::tiles).sum();
    let ideal = tiles.div_ceil(ideal_tiles(method, packing, machine.l2_bytes));
    // Too few blocks for the threads are first cut by output channels. That repeats the input
    // transform, but no thread reads more of the kernel than it needs.
    let splits = (machine.threads / ideal).clamp(1, packing.panels);
    let count = ideal.next_multiple_of(machine.threads.div_ceil(splits)).min(patches.len());
    let share = |index: usize, parts: usize, whole: usize| {
        index * whole / parts..(index + 1) * whole / parts
    };
    let block = |index| Block {
        patches: &patches[share(index / splits, count, patches.len())],
        panels: share(index % splits, splits, packing.panels),
    };
    (0..count * splits).map(block).collect()
}

//! Cuts a convolution into tasks: blocks of patches of tiles, by panels of output channels.

use std::ops::Range;

use rayon::prelude::*;

use super::layer::{Layer, Timing};
use crate::cpu::moments::Tally;

/// How a method cuts its output, and which inputs each piece reads.
#[derive(Clone, Copy)]
pub struct Grid {
    /// The outputs, down and across, in a tile.
    pub outputs: [usize; 2],
    /// Rows of input that a tile reads.
    pub inputs: usize,
    /// Rows of input from one tile to the next.
    pub stride: usize,
    /// Rows of zeros above the picture.
    pub padding: usize,
    /// The tiles, down and across, in a patch.
    pub patch: [usize; 2],
}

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

impl Grid {
    /// The rows of tiles that hold these rows of the output.
    pub fn tile_rows(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start / self.outputs[0]..rows.end.div_ceil(self.outputs[0])
    }

    /// The tiles of one picture that hold these rows of the output.
    pub fn tiles(&self, layer: &Layer, rows: &Range<usize>) -> usize {
        self.tile_rows(rows).len() * layer.output.width.div_ceil(self.outputs[1])
    }

    /// The rows of the input that it takes to compute these rows of the output.
    pub fn input_rows(&self, layer: &Layer, rows: &Range<usize>) -> Range<usize> {
        let tiles = self.tile_rows(rows);
        let end = (tiles.end - 1) * self.stride + self.inputs - self.padding;
        (tiles.start * self.stride).saturating_sub(self.padding)..end.min(layer.input.height)
    }

    /// The patches that cover these rows of the output. Their edges depend on the shapes alone,
    /// because a group norm's sums are gathered patch by patch.
    pub fn patches(&self, layer: &Layer, rows: &Range<usize>) -> Vec<Patch> {
        let ([tall, wide], rows) = (self.patch, self.tile_rows(rows));
        let across = layer.output.width.div_ceil(self.outputs[1]);
        let pictures = if layer.time == Timing::Apart { layer.output.pictures } else { 1 };
        let mut patches = Vec::new();
        for picture in 0..pictures {
            for top in (rows.start / tall * tall..rows.end).step_by(tall) {
                let rows = top.max(rows.start)..rows.end.min(top + tall);
                let columns = (0..across).step_by(wide).map(|left| left..across.min(left + wide));
                patches.extend(columns.map(|columns| Patch {
                    picture,
                    rows: rows.clone(),
                    columns,
                }));
            }
        }
        patches
    }
}

/// What one thread takes from input to output without waiting for another.
pub struct Block<'a> {
    pub patches: &'a [Patch],
    pub panels: Range<usize>,
}

/// The statistics that a convolution returns besides its result.
pub struct Done {
    /// The sink's tallies, in an order that is the same for each channel whatever the machine.
    pub tallies: Vec<Tally>,
    /// How many blocks the threads could take.
    pub tasks: usize,
}

/// Deals the patches and panels out to blocks of about `ideal_tiles` tiles, and runs those in
/// parallel. Each panel of each patch is in exactly one block.
pub fn run_blocks(
    patches: &[Patch],
    ideal_tiles: usize,
    panels: usize,
    threads: usize,
    run: impl Fn(&Block) -> Vec<Tally> + Sync,
) -> Done {
    let tiles: usize = patches.iter().map(Patch::tiles).sum();
    let ideal = tiles.div_ceil(ideal_tiles).min(patches.len());
    // Too few blocks for the threads are first cut by output channels. That repeats the work on the
    // input, but no thread reads more of the kernel than it needs.
    let splits = (threads / ideal).clamp(1, panels);
    // A few blocks more than the threads would take as long as twice their number.
    let count = ideal.next_multiple_of(threads / splits).min(patches.len());
    let share = |index: usize, parts: usize, whole: usize| {
        index * whole / parts..(index + 1) * whole / parts
    };
    let runs = even_runs(patches, count);
    let block = |index: usize| Block {
        patches: runs[index / splits],
        panels: share(index % splits, splits, panels),
    };
    let blocks = (0..count * splits).into_par_iter().with_max_len(1).map(block);
    Done { tallies: blocks.flat_map_iter(|block| run(&block)).collect(), tasks: count * splits }
}

/// Cuts `patches` into `count` runs at most, none of them empty, of about as many tiles each.
/// Patches at a picture's edge are smaller, so equal numbers of them would leave a thread idle.
pub fn even_runs(patches: &[Patch], count: usize) -> Vec<&[Patch]> {
    let count = count.min(patches.len());
    let tiles: usize = patches.iter().map(Patch::tiles).sum();
    let (mut edges, mut before) = (Vec::new(), 0);
    for (index, patch) in patches.iter().enumerate() {
        let is_due = (2 * before + patch.tiles()) * count >= 2 * edges.len() * tiles;
        let is_last_chance = patches.len() - index == count - edges.len();
        if edges.len() < count && (is_due || is_last_chance) {
            edges.push(index);
        }
        before += patch.tiles();
    }
    edges.push(patches.len());
    edges.windows(2).map(|ends| &patches[ends[0]..ends[1]]).collect()
}

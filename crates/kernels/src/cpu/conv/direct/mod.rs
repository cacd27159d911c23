//! Convolution with factors in bfloat16 and sums in float32, whose taps across are multiplied one
//! by one.
//!
//! Wide layers still take Winograd tiles along one axis: down the picture, or along a clip's frames.
//! That halves the products, and costs little because each transformed row serves three taps.
//!
//! A block first rounds its input into [`Planes`]. It then takes its panels a group at a time, and
//! for each group a few strips at a time: it computes their sums (`products.rs`), transforms those
//! back, and hands them to the sink while they are still in a cache.

mod axis;
mod method;
mod pack;
mod planes;
mod products;

use std::ops::Range;

pub use self::{axis::Axis, method::Direct, pack::pack};
use self::{
    planes::{Planes, Span, Strip},
    products::Products,
};
use super::{
    blocks::{Block, Done, run_blocks},
    layer::Timing,
    mix::{Output, Terms, mixer},
};
use crate::cpu::{
    Machine,
    bf16::{PANEL_LINES, STRIP},
    memory::with_scratch,
    moments::Tally,
    simd::{Line, Vector, lines_for},
    sink::Sink,
    source::Source,
};

pub fn convolve<V: Vector>(
    method: &Direct,
    kernel: &[Line],
    source: &Source,
    sink: &Sink,
    machine: Machine,
) -> Done {
    let grid = method.grid();
    let patches = grid.patches(&method.layer, &sink.rows);
    // A block is one whole patch, or as many tiles in small pictures.
    let ideal_tiles = grid.patch[0] * grid.patch[1];
    run_blocks(&patches, ideal_tiles, method.panels(), machine.threads, |block| {
        let work = BlockWork { method, sink, block, planes: Planes::new(method, block.patches) };
        // SAFETY: the patches do not overlap, and blocks that share patches have different panels.
        unsafe { work.run::<V>(kernel, source) }
    })
}

struct BlockWork<'a> {
    method: &'a Direct,
    sink: &'a Sink,
    block: &'a Block<'a>,
    planes: Planes<'a>,
}

impl BlockWork<'_> {
    /// # Safety
    /// No other thread may run the same panels of the same patches.
    unsafe fn run<V: Vector>(&self, kernel: &[Line], source: &Source) -> Vec<Tally> {
        let (Self { method, block, planes, .. }, layer) = (self, &self.method.layer);
        let (products, strips) = (Products::new(method, planes, kernel), planes.strips());
        let (group, together) = method.panels_and_strips_together();
        let sum_lines = products.count() * together * STRIP * group * PANEL_LINES;
        let scratch_lines = planes.scratch_lines(source).max(2 * sum_lines);
        with_scratch([planes.size(), scratch_lines], |[input, scratch]| {
            planes.fill::<V>(source, scratch, input);
            let (sums, mixed) = scratch.split_at_mut(sum_lines);
            let mut all_tallies = Vec::new();
            for first in block.panels.clone().step_by(group) {
                let panels = first..block.panels.end.min(first + group);
                let width = panels.len() * PANEL_LINES;
                let lines = first * PANEL_LINES;
                let lines = lines..lines_for(layer.output.channels).min(lines + width);
                let pictures = block
                    .patches
                    .iter()
                    .flat_map(|patch| (patch.picture..).take(layer.frames()[1]));
                let mut tallies: Vec<_> =
                    pictures.map(|picture| self.sink.tally(picture, lines.clone())).collect();
                for strips in strips.chunks(together) {
                    let row_lines = products.multiply(input, strips, &panels, sums);
                    let results = self.transform_back::<V>(row_lines, sums, mixed);
                    // SAFETY: the caller promises that the block is this thread's alone.
                    unsafe { self.write::<V>(strips, &lines, results, row_lines, &mut tallies) };
                }
                all_tallies.extend(tallies.into_iter().flatten());
            }
            all_tallies
        })
    }

    /// Takes the sums from a Winograd tile's points, if there is one, to the tile's outputs.
    fn transform_back<'s, V: Vector>(
        &self,
        row_lines: usize,
        sums: &'s mut [Line],
        mixed: &'s mut [Line],
    ) -> &'s mut [Line] {
        let Direct { layer, down, .. } = self.method;
        let (tiling, runs, length) = match (down.tiling, layer.time) {
            (Some(tiling), _) => (tiling, layer.frames()[1], row_lines),
            (None, Timing::Tile(tiling)) => (tiling, 1, down.outputs() * row_lines),
            (None, Timing::Apart | Timing::Taps { .. }) => return sums,
        };
        let [from, to] =
            [tiling.points(), tiling.outputs()].map(|count| Terms::new(length, count * length));
        mixer::<V, Output>(tiling)(sums, &from, mixed, &to, [runs, length]);
        mixed
    }

    /// Hands `[frame][output down][strip's tile][output across][line]` to the sink, as these `lines`
    /// of its channels. There is a tally for each frame of each patch.
    ///
    /// # Safety
    /// As for `run`, and the lines must be those of the block's panels.
    unsafe fn write<V: Vector>(
        &self,
        strips: &[Strip],
        lines: &Range<usize>,
        results: &mut [Line],
        row_lines: usize,
        tallies: &mut [Option<Tally>],
    ) {
        let Direct { layer, down, across, .. } = self.method;
        let (frames, tall, wide) = (layer.frames()[1], down.outputs(), across.outputs());
        let width = lines.len().next_multiple_of(PANEL_LINES);
        for (index, &strip) in strips.iter().enumerate() {
            for Span { tiles, at: [y, x] } in self.planes.spans(strip) {
                let first = (index * STRIP + tiles.start) * wide * width;
                for frame in 0..frames {
                    let picture = self.block.patches[strip.patch].picture + frame;
                    let tally = &mut tallies[strip.patch * frames + frame];
                    for row in 0..tall {
                        let values = &mut results[(frame * tall + row) * row_lines + first..];
                        let values = close_up(values, tiles.len() * wide, width, lines.len());
                        let place = (picture, y * tall + row, x * wide);
                        // SAFETY: the span lies in one of the block's patches, which the caller
                        // promises are this thread's.
                        unsafe { self.sink.write::<V>(place, lines.clone(), values, tally) };
                    }
                }
            }
        }
    }
}

/// Keeps the first `kept` lines of `count` positions that have `width`. The last panel of a layer
/// may have a line of nothing but filling, which the tensor has no room for.
fn close_up(values: &mut [Line], count: usize, width: usize, kept: usize) -> &mut [Line] {
    if kept < width {
        for position in 1..count {
            values.copy_within(position * width..position * width + kept, position * kept);
        }
    }
    &mut values[..count * kept]
}

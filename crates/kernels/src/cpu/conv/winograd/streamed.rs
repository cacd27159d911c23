//! Convolution of a few tiles with a kernel that has not been transformed.
//!
//! A transformed kernel is four times as large as the weights, and few tiles use it only once. Writing
//! it to memory and reading it back would then take most of the time. So it is made a cell at a time,
//! and each cell is multiplied while it is in the cache. The sums are those of a packed kernel, in the
//! same order.

use std::ops::Range;

use super::{
    method::{Factors, Winograd},
    pack,
    transform::{self, Points, TileTransform},
};
use crate::cpu::{
    Machine,
    conv::{
        blocks::{Block, Done, Patch, run_blocks},
        layer::Timing,
    },
    matmul::{
        Cell, Left,
        balanced::{self, Scales},
        multiply,
    },
    memory::with_scratch,
    moments::Tally,
    simd::{LANES, Vector, prefetch},
    sink::Sink,
    source::Source,
};

impl Winograd {
    /// Whether the sink's rows are so few tiles that one pass over the kernel serves them all.
    pub fn has_few_tiles<V: Vector>(&self, sink: &Sink, machine: Machine) -> bool {
        let tiles = self.layer.output.pictures * self.grid().tiles(&self.layer, &sink.rows);
        self.layer.time == Timing::Apart
            && !matches!(self.factors, Factors::Pairs(_))
            && tiles <= self.ideal_tiles(&self.packing::<V>(), machine.l2_bytes)
    }

    /// Computes the sink's rows, which [are few](Self::has_few_tiles), from weights of
    /// `(*window, in, out)`.
    pub fn convolve_streamed<V: Vector>(
        &self,
        weights: &[f32],
        source: &Source,
        sink: &Sink,
        machine: Machine,
    ) -> Done {
        let patches = self.grid().patches(&self.layer, &sink.rows);
        let scales = pack::scales::<V>(self, weights);
        // SAFETY: the patches do not overlap, and blocks that share patches have different panels.
        let run = |block: &Block| unsafe {
            self.run_streamed::<V>(weights, scales.as_ref(), source, sink, block)
        };
        run_blocks(&patches, usize::MAX, self.packing::<V>().panels, machine.threads, run)
    }

    /// These `lines` of the weights of `count` input channels from `first` on, for each tap.
    fn rows_of<'a>(
        &self,
        weights: &'a [f32],
        first: usize,
        count: usize,
        lines: Range<usize>,
    ) -> impl Iterator<Item = &'a [f32]> + use<'a> {
        let (inputs, outputs) = (self.layer.input.channels, self.layer.output.channels);
        let [start, end] = [lines.start, lines.end].map(|line| outputs.min(line * LANES));
        let of_tap = move |tap: &'a [f32]| tap[first * outputs..].chunks(outputs).take(count);
        weights.chunks(inputs * outputs).flat_map(of_tap).map(move |row| &row[start..end])
    }

    /// # Safety
    /// No other thread may run the same panels of the same patches.
    unsafe fn run_streamed<V: Vector>(
        &self,
        weights: &[f32],
        scales: Option<&Scales>,
        source: &Source,
        sink: &Sink,
        block: &Block,
    ) -> Vec<Tally> {
        let (packing, points) = (self.packing::<V>(), self.points());
        let width = packing.width;
        let taps = self.tiling.scheme().kernel.columns.pow(2);
        let tiles: usize = block.patches.iter().map(Patch::tiles).sum();
        // An odd stride spreads the points over the sets of the caches.
        let input_slot = balanced::left_lines(tiles, source.lines()) | 1;
        let product_slot = (tiles * width) | 1;
        let working = transform::scratch_lines(self, source.lines().max(width))
            .max(pack::scratch_lengths(self, width).iter().sum());
        let lengths =
            [(points + 1) * input_slot, points * product_slot, packing.cell_lines(), working];
        with_scratch(lengths, |[inputs, products, kernel, scratch]| {
            let (transform, mut start) = (TileTransform::of_inputs::<V>(self), 0);
            for patch in block.patches {
                let out = Points { lines: &mut inputs[input_slot + start..], stride: input_slot };
                transform::to_points::<V>(&transform, source, patch.picture, patch, scratch, out);
                start += patch.tiles() * source.lines();
            }
            let length = tiles * source.lines();
            if let Some(Scales { depths, .. }) = scales {
                // A point's balanced rows go to the slot before its own, which is free by then.
                for point in 0..points {
                    let (out, rows) = inputs[point * input_slot..].split_at_mut(input_slot);
                    let size = self.kernel_gain(point, 0);
                    balanced::balance_rows::<V>(
                        &rows[..length],
                        depths,
                        size,
                        packing.chunks(),
                        out,
                    );
                }
            }
            let left = |point: usize| match scales {
                Some(_) => balanced::left(&inputs[point * input_slot..], tiles, source.lines()),
                None => Left::plain(&inputs[(point + 1) * input_slot..][..length], tiles),
            };
            let mut tallies = Vec::new();
            for panel in block.panels.clone() {
                let lines = panel * width..(panel + 1) * width;
                for depths in packing.depths() {
                    let (first, stride) = (depths.start, packing.chunk_lines());
                    let mut next = match depths.end < self.layer.input.channels {
                        true => self.rows_of(weights, depths.end, depths.len(), lines.clone()),
                        false => {
                            self.rows_of(weights, 0, depths.len(), lines.end..lines.end + width)
                        }
                    };
                    let share = (taps * depths.len()).div_ceil(points);
                    let alone = packing.of_one_cell(depths.len());
                    let cell = Cell { depths, lines: lines.clone(), stride, out: kernel };
                    pack::pack_cell::<V>(self, weights, scales, cell, scratch);
                    for (point, out) in products.chunks_mut(product_slot).enumerate() {
                        // The next cell's weights arrive from memory while this one is multiplied.
                        for row in next.by_ref().take(share) {
                            row.iter().step_by(LANES).for_each(|value| prefetch(value));
                        }
                        let left = left(point).columns_from(first);
                        multiply::<V>(left, alone.right(kernel, point, 0..1), out, first > 0);
                    }
                }
                let mut start = 0;
                for patch in block.patches {
                    let products = Points { lines: &mut products[start..], stride: product_slot };
                    start += patch.tiles() * width;
                    // SAFETY: the caller promises that the block is this thread's alone.
                    tallies.extend(unsafe {
                        transform::from_points::<V>(
                            self.tiling,
                            products,
                            patch,
                            lines.clone(),
                            scratch,
                            sink,
                            patch.picture,
                        )
                    });
                }
            }
            tallies
        })
    }
}

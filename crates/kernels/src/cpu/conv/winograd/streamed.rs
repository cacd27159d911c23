//! Convolution of a few tiles with a kernel that has not been transformed.
//!
//! A transformed kernel is up to seven times as large as the weights, and a few tiles use it only
//! once. Writing it to memory and reading it back would then take much of the time. So it is the
//! tiles' points that are stored, and the kernel is made a piece at a time and multiplied while it is
//! in the cache. The sums are those of a packed kernel, in the same order.
//!
//! No work is repeated for want of tiles either: threads share first the patches, then the output
//! channels and the points, and last the channels alone.

use std::{ops::Range, sync::Arc};

use rayon::prelude::*;

use super::{
    chunk::Chunk,
    method::{Factors, Winograd},
    pack,
    transform::{self, Points, TileTransform},
};
use crate::cpu::{
    Machine,
    conv::{
        blocks::{Done, Patch, even_runs},
        layer::Timing,
    },
    matmul::{
        Left, Packing,
        balanced::{self, Scales},
        multiply,
    },
    memory::{Pool, with_scratch},
    moments::Tally,
    simd::{LANES, Line, Vector, lines_for, prefetch},
    sink::Sink,
    source::Source,
};

/// Tiles that one thread transforms, at least. Each such run is a product of its own, and fewer rows
/// than this would not repay the loading of the kernel.
const RUN_TILES: usize = 16;

impl Winograd {
    /// Whether the kernel can be streamed: it is in float32, and has at most one frame to give.
    pub fn can_stream(&self) -> bool {
        let is_one_frame = match self.layer.time {
            Timing::Apart => true,
            Timing::Taps { .. } => self.layer.output.pictures == 1,
            Timing::Tile(_) => false,
        };
        is_one_frame && !matches!(self.factors, Factors::Pairs(_))
    }

    /// Whether the points of the sink's rows are clearly less to store than the transformed kernel.
    pub fn has_few_tiles<V: Vector>(&self, sink: &Sink) -> bool {
        let layer = &self.layer;
        let tiles = layer.output.pictures * self.grid().tiles(layer, &sink.rows);
        let lines = layer.time_points() * lines_for(layer.input.channels)
            + lines_for(layer.output.channels);
        self.can_stream() && 4 * tiles * self.points() * lines <= 3 * self.kernel_lines::<V>()
    }

    /// Computes the sink's rows, which [are few](Self::has_few_tiles), from weights of
    /// `(*window, in, out)`.
    pub fn convolve_streamed<V: Vector>(
        &self,
        weights: &[f32],
        source: &Source,
        sink: &Sink,
        (pool, machine): (&Arc<Pool>, Machine),
    ) -> Done {
        let (packing, side) = (self.packing::<V>(), self.tiling.points());
        let patches = self.grid().patches(&self.layer, &sink.rows);
        let tiles = tiles_in(&patches);
        let runs = even_runs(&patches, (tiles / RUN_TILES).clamp(1, machine.threads));
        let longest = runs.iter().map(|run| tiles_in(run)).max().unwrap_or(0);
        // The taps, the kernel's row of points and their products share the second-level cache.
        let widest = (machine.l2_bytes >> 18).min(4) / packing.width;
        let panels = (1..=widest).rfind(|&count| packing.panels.is_multiple_of(count)).unwrap_or(1);
        let streamed = Streamed {
            method: self,
            packing,
            weights,
            scales: pack::scales::<V>(self, weights),
            // An odd stride spreads the points over the sets of the caches.
            input_slot: balanced::left_lines(longest, source.lines()) | 1,
            product_slot: (tiles * panels * packing.width) | 1,
            runs,
            panels,
        };

        let (times, strips) = (self.layer.time_points(), packing.panels / panels);
        let frame = (self.points() + 1) * streamed.input_slot;
        let strip = self.points() * streamed.product_slot;
        let mut memory = pool.take(streamed.runs.len() * times * frame + strips * strip);
        let (products, inputs) = memory.split_at_mut(strips * strip);
        inputs.par_chunks_mut(frame).enumerate().for_each(|(index, out)| {
            streamed.transform::<V>(source, streamed.runs[index / times], index % times, out);
        });
        // Tasks that share a strip each gather its taps, so it is cut only if threads would be idle.
        let rows = side.div_ceil(machine.threads.div_ceil(strips));
        products.par_chunks_mut(strip).with_max_len(1).enumerate().for_each(|(index, products)| {
            let tasks = products.par_chunks_mut(rows * side * streamed.product_slot).enumerate();
            tasks.for_each(|(task, out)| {
                streamed.multiply::<V>(
                    index,
                    task * rows..side.min((task + 1) * rows),
                    inputs,
                    out,
                );
            });
        });
        let tallies =
            products.par_chunks_mut(strip).enumerate().flat_map_iter(|(index, products)| {
                // SAFETY: each strip has output channels of its own.
                unsafe { streamed.write::<V>(index, &patches, products, sink) }
            });
        Done { tallies: tallies.collect(), tasks: strips * side.div_ceil(rows) }
    }
}

fn tiles_in(patches: &[Patch]) -> usize {
    patches.iter().map(Patch::tiles).sum()
}

/// One convolution in progress. The inputs lie as `[run][frame][point]`, and the products as
/// `[strip][point][tile]`.
struct Streamed<'a> {
    method: &'a Winograd,
    packing: Packing,
    weights: &'a [f32],
    scales: Option<Scales>,
    runs: Vec<&'a [Patch]>,
    /// Panels in a strip, which is the output channels that a task computes.
    panels: usize,
    input_slot: usize,
    product_slot: usize,
}

impl Streamed<'_> {
    /// Takes one frame of a run to the points. Each point's slot is the one after its own, unless its
    /// rows are balanced, which moves them into their own.
    fn transform<V: Vector>(&self, source: &Source, run: &[Patch], frame: usize, out: &mut [Line]) {
        let (method, slot, lines) = (self.method, self.input_slot, source.lines());
        with_scratch([transform::scratch_lines(method, lines)], |[scratch]| {
            let (transform, mut start) = (TileTransform::of_inputs::<V>(method), slot);
            for patch in run {
                let picture = method.layer.input_picture(patch.picture, frame);
                let picture = picture.expect("the taps before the clip are skipped");
                let out = Points { lines: &mut out[start..], stride: slot };
                transform::to_points::<V>(&transform, source, picture, patch, scratch, out);
                start += patch.tiles() * lines;
            }
        });
        let Some(Scales { depths, .. }) = &self.scales else { return };
        for point in 0..method.points() {
            let (out, rows) = out[point * slot..].split_at_mut(slot);
            let (rows, size) = (&rows[..tiles_in(run) * lines], method.kernel_gain(point, frame));
            balanced::balance_rows::<V>(rows, depths, size, self.packing.chunks(), out);
        }
    }

    /// The left factor that [`transform`](Self::transform) has made.
    fn left<'a>(&self, inputs: &'a [Line], run: usize, frame: usize, point: usize) -> Left<'a> {
        let (layer, tiles) = (&self.method.layer, tiles_in(self.runs[run]));
        let slot = (run * layer.time_points() + frame) * (self.method.points() + 1) + point;
        let lines = lines_for(layer.input.channels);
        match self.scales {
            Some(_) => balanced::left(&inputs[slot * self.input_slot..], tiles, lines),
            None => Left::plain(&inputs[(slot + 1) * self.input_slot..][..tiles * lines], tiles),
        }
    }

    /// Computes a strip's products at these `rows` of the points.
    fn multiply<V: Vector>(
        &self,
        strip: usize,
        rows: Range<usize>,
        inputs: &[Line],
        out: &mut [Line],
    ) {
        let (method, packing) = (self.method, &self.packing);
        let side = method.tiling.points();
        let first_line = strip * self.panels * packing.width;
        let chunk = |frame, depths| Chunk {
            method,
            weights: self.weights,
            scales: self.scales.as_ref(),
            packing,
            frame,
            depths,
            lines: first_line..first_line + self.panels * packing.width,
        };
        let frames = 0..method.layer.time_points();
        let chunks: Vec<_> = frames
            .flat_map(|frame| packing.depths().map(move |depths| chunk(frame, depths)))
            .collect();
        with_scratch(chunks[0].scratch_lengths(), |[taps, kernel, across]| {
            for (index, chunk) in chunks.iter().enumerate() {
                chunk.gather::<V>(taps);
                let mut ahead = chunks.get(index + 1).into_iter().flat_map(Chunk::rows_of_weights);
                let share = chunk.rows_of_weights().count().div_ceil(rows.len() * side);
                let layout = packing.of_one_chunk(side, chunk.depths.len(), self.panels);
                for (row, out) in rows.clone().zip(out.chunks_mut(side * self.product_slot)) {
                    chunk.to_row_of_points::<V>(taps, row, across, kernel);
                    for (column, mut out) in out.chunks_mut(self.product_slot).enumerate() {
                        // The next chunk's weights arrive from memory while this one is multiplied.
                        for weights in ahead.by_ref().take(share) {
                            weights.iter().step_by(LANES).for_each(|weight| prefetch(weight));
                        }
                        let right = layout.right(kernel, column, 0..self.panels);
                        for run in 0..self.runs.len() {
                            let left = self.left(inputs, run, chunk.frame, row * side + column);
                            multiply::<V>(
                                left.columns_from(chunk.depths.start),
                                right,
                                out,
                                index > 0,
                            );
                            out = &mut out[left.rows * chunk.lines.len()..];
                        }
                    }
                }
            }
        });
    }

    /// Transforms a strip's products back into the sink.
    ///
    /// # Safety
    /// No other thread may write the same strip.
    unsafe fn write<V: Vector>(
        &self,
        strip: usize,
        patches: &[Patch],
        products: &mut [Line],
        sink: &Sink,
    ) -> Vec<Tally> {
        let width = self.panels * self.packing.width;
        with_scratch([transform::scratch_lines(self.method, width)], |[scratch]| {
            let (mut tallies, mut start) = (Vec::new(), 0);
            for patch in patches {
                let products = Points { lines: &mut products[start..], stride: self.product_slot };
                let (tiling, lines) = (self.method.tiling, strip * width..(strip + 1) * width);
                start += patch.tiles() * width;
                // SAFETY: the caller promises that these lines are this thread's alone.
                tallies.extend(unsafe {
                    transform::from_points::<V>(
                        tiling,
                        products,
                        patch,
                        lines,
                        scratch,
                        sink,
                        patch.picture,
                    )
                });
            }
            tallies
        })
    }
}

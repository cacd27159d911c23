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
    transform::{self, Points},
};
use crate::cpu::{
    Machine,
    conv::{
        blocks::{Done, Patch, even_runs},
        layer::Timing,
        mix::{Input, Mix, Output, Terms, mixer},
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

/// Rows of points that are made from one reading of the taps. More would not fit the cache beside them.
const ROWS_AT_ONCE: usize = 2;

impl Winograd {
    /// Whether the kernel can be streamed: it is in float32, and meets each input only once.
    pub fn can_stream(&self) -> bool {
        let meets_once = match self.layer.time {
            Timing::Apart | Timing::Tile(_) => true,
            Timing::Taps { .. } => self.layer.output.pictures == 1,
        };
        meets_once && !matches!(self.factors, Factors::Pairs(_))
    }

    /// Whether the points of the sink's rows are clearly less to store than the transformed kernel.
    pub fn has_few_tiles<V: Vector>(&self, sink: &Sink) -> bool {
        let layer = &self.layer;
        let pictures = layer.output.pictures / layer.frames()[1];
        let tiles = pictures * self.grid().tiles(layer, &sink.rows);
        let lines = layer.time_points() * lines_for(layer.input.channels)
            + self.products_in_time() * lines_for(layer.output.channels);
        self.can_stream() && 4 * tiles * self.points() * lines <= 3 * self.kernel_lines::<V>()
    }

    /// The products at a point: those of taps along time add up to one, and those of a tile do not.
    fn products_in_time(&self) -> usize {
        if let Timing::Tile(tiling) = self.layer.time { tiling.points() } else { 1 }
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
            product_slot: (self.products_in_time() * tiles * panels * packing.width) | 1,
            tiles,
            runs,
            panels,
        };

        let (times, strips) = (self.layer.time_points(), packing.panels / panels);
        let frame = (self.points() + 1) * streamed.input_slot;
        let strip = self.points() * streamed.product_slot;
        let mut memory = pool.take(streamed.runs.len() * times * frame + strips * strip);
        let (products, inputs) = memory.split_at_mut(strips * strip);
        let each_run = inputs.par_chunks_mut(times * frame).zip(&streamed.runs);
        each_run.for_each(|(out, run)| streamed.transform::<V>(source, run, out));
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
/// `[strip][point][time][tile]`.
struct Streamed<'a> {
    method: &'a Winograd,
    packing: Packing,
    weights: &'a [f32],
    scales: Option<Scales>,
    runs: Vec<&'a [Patch]>,
    tiles: usize,
    /// Panels in a strip, which is the output channels that a task computes.
    panels: usize,
    input_slot: usize,
    product_slot: usize,
}

impl Streamed<'_> {
    /// Takes a run to the points. Each point's slot is the one after its own, unless its rows are
    /// balanced, which moves them into their own.
    fn transform<V: Vector>(&self, source: &Source, run: &[Patch], out: &mut [Line]) {
        let (method, slot, lines) = (self.method, self.input_slot, source.lines());
        let (frame, length) = ((method.points() + 1) * slot, tiles_in(run) * lines);
        out.par_chunks_mut(frame).enumerate().for_each(|(frame, out)| {
            with_scratch([transform::scratch_lines(method, lines)], |[scratch]| {
                let out = Points { lines: &mut out[slot..], stride: slot };
                transform::frame_to_points::<V>(method, source, (run, frame), scratch, out);
            });
        });
        if let Timing::Tile(tiling) = method.layer.time {
            let mix = mixer::<V, Input>(tiling);
            for point in 1..=method.points() {
                mix_in_place(mix, tiling.points(), &mut out[point * slot..], frame, length);
            }
        }
        let Some(Scales { depths, .. }) = &self.scales else { return };
        out.par_chunks_mut(frame).enumerate().for_each(|(time, out)| {
            for point in 0..method.points() {
                let (out, rows) = out[point * slot..].split_at_mut(slot);
                let (size, chunks) = (method.kernel_gain(point, time), self.packing.chunks());
                balanced::balance_rows::<V>(&rows[..length], depths, size, chunks, out);
            }
        });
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
        let chunk = |times, depths| Chunk {
            method,
            weights: self.weights,
            scales: self.scales.as_ref(),
            packing,
            times,
            depths,
            lines: first_line..first_line + self.panels * packing.width,
        };
        let together = method.products_in_time();
        let firsts = (0..method.layer.time_points()).step_by(together);
        let chunks: Vec<_> = firsts
            .flat_map(|time| {
                packing.depths().map(move |depths| chunk(time..time + together, depths))
            })
            .collect();
        with_scratch(chunks[0].scratch_lengths(ROWS_AT_ONCE), |[planes, kernel, working]| {
            for (index, chunk) in chunks.iter().enumerate() {
                chunk.gather::<V>(working, planes);
                let mut ahead = chunks.get(index + 1).into_iter().flat_map(Chunk::rows_of_weights);
                let share = chunk.rows_of_weights().count().div_ceil(together * rows.len() * side);
                let tops = |time| rows.clone().step_by(ROWS_AT_ONCE).map(move |top| (time, top));
                for (time, top) in chunk.times.clone().flat_map(tops) {
                    let bottom = rows.end.min(top + ROWS_AT_ONCE);
                    chunk.to_rows_of_points::<V>(planes, time, top..bottom, kernel);
                    let points = top * side..bottom * side;
                    let layout =
                        packing.of_one_chunk(points.len(), chunk.depths.len(), self.panels);
                    for point in points.clone() {
                        // The next chunk's weights arrive from memory while this one is multiplied.
                        for weights in ahead.by_ref().take(share) {
                            weights.iter().step_by(LANES).for_each(|weight| prefetch(weight));
                        }
                        let right = layout.right(kernel, point - points.start, 0..self.panels);
                        let slot = (point - rows.start * side) * self.product_slot;
                        let mut out =
                            &mut out[slot + time % together * self.tiles * chunk.lines.len()..];
                        for run in 0..self.runs.len() {
                            let left = self.left(inputs, run, time, point);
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
        let (method, width) = (self.method, self.panels * self.packing.width);
        if let Timing::Tile(tiling) = method.layer.time {
            let (mix, length) = (mixer::<V, Output>(tiling), self.tiles * width);
            for slot in products.chunks_mut(self.product_slot) {
                mix_in_place(mix, tiling.outputs(), slot, length, length);
            }
        }
        with_scratch([transform::scratch_lines(method, width)], |[scratch]| {
            let products = Points { lines: products, stride: self.product_slot };
            let lines = strip * width..(strip + 1) * width;
            // SAFETY: the caller promises that these lines are this thread's alone.
            unsafe { transform::to_sink::<V>(method, products, patches, lines, scratch, sink) }
        })
    }
}

/// Replaces terms of `length` lines, which lie `stride` apart, with the `count` that `mix` makes of them.
fn mix_in_place(mix: Mix, count: usize, terms: &mut [Line], stride: usize, length: usize) {
    with_scratch([count * length], |[mixed]| {
        mix(terms, &Terms::new(stride, 0), mixed, &Terms::new(length, 0), [1, length]);
        for (term, mixed) in terms.chunks_mut(stride).zip(mixed.chunks(length)) {
            term[..length].copy_from_slice(mixed);
        }
    });
}

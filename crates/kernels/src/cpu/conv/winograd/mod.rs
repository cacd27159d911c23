//! Convolution after Winograd: transform a block of tiles, multiply at each point, and transform
//! back. `tiling.rs` has the matrices.

mod chunk;
mod gradient;
mod method;
mod pack;
mod streamed;
mod transform;

use self::transform::Points;
pub use self::{
    gradient::{Backward, Rows, add},
    method::{Factors, Winograd},
    pack::pack,
};
use super::{
    blocks::{Block, Done, Patch, run_blocks},
    layer::Timing,
    mix::{Input, Output, Terms, mixer},
};
use crate::cpu::{
    Machine,
    matmul::{Left, Packing, balanced, multiply, multiply_pairs},
    memory::with_scratch,
    moments::Tally,
    simd::{Line, Vector},
    sink::Sink,
    source::Source,
};

pub fn convolve<V: Vector>(
    method: &Winograd,
    kernel: &[Line],
    source: &Source,
    sink: &Sink,
    machine: Machine,
) -> Done {
    let packing = method.packing::<V>();
    let patches = method.grid().patches(&method.layer, &sink.rows);
    let ideal_tiles = method.ideal_tiles(&packing, machine.l2_bytes);
    let convolution =
        Convolution { method, packing, kernel, source, sink, l2_bytes: machine.l2_bytes };
    // SAFETY: the patches do not overlap, and blocks that share patches have different panels.
    let run = |block: &Block| unsafe { convolution.run::<V>(block) };
    run_blocks(&patches, ideal_tiles, packing.panels, machine.threads, run)
}

/// One convolution in progress, which all its blocks share.
struct Convolution<'a> {
    method: &'a Winograd,
    packing: Packing,
    kernel: &'a [Line],
    source: &'a Source<'a>,
    sink: &'a Sink,
    l2_bytes: usize,
}

impl Convolution<'_> {
    /// Each point has a slot of `[frame][tile][line]`. A point's product goes to the slot before
    /// its own, which has been used by then, so inputs and products share one stretch of the cache.
    ///
    /// # Safety
    /// No other thread may run the same panels of the same patches.
    unsafe fn run<V: Vector>(&self, block: &Block) -> Vec<Tally> {
        let (method, width) = (self.method, self.packing.width);
        let lines = block.panels.start * width..block.panels.end * width;
        let tiles: usize = block.patches.iter().map(Patch::tiles).sum();
        let (frame_in, frame_out) = (tiles * self.source.lines(), tiles * lines.len());
        let [read, frames] = method.layer.frames();
        // An odd stride spreads the points over the sets of the caches.
        let slot = (read * frame_in).max(frames * frame_out) | 1;
        let transform = transform::scratch_lines(method, self.source.lines().max(lines.len()));
        let working = transform.max(method.layer.time_points() * (frame_in + frame_out));
        // Slots that outgrow the second-level cache have left it by the time that they are multiplied.
        let is_far = method.points() * slot * size_of::<Line>() > self.l2_bytes;
        let converted = match method.factors {
            Factors::Plain => 0,
            Factors::Balanced => balanced::left_lines(frames * tiles, self.source.lines()),
            Factors::Pairs(_) => frames * frame_in / 2,
        };
        with_scratch(
            [(method.points() + 1) * slot, working, converted],
            |[slots, scratch, converted]| {
                for frame in 0..read {
                    let out = Points { lines: &mut slots[slot + frame * frame_in..], stride: slot };
                    let patches = (block.patches, frame);
                    transform::frame_to_points::<V>(method, self.source, patches, scratch, out);
                }
                for point in 0..method.points() {
                    let (out, input) = slots[point * slot..].split_at_mut(slot);
                    let next = input
                        .get(slot..slot + read * frame_in)
                        .filter(|_| is_far)
                        .unwrap_or_default();
                    self.multiply::<V>(
                        block,
                        (point, tiles),
                        [input, next],
                        [scratch, converted],
                        out,
                    );
                }
                let products = Points { lines: slots, stride: slot };
                // SAFETY: the caller promises that the block is this thread's alone.
                unsafe {
                    transform::to_sink::<V>(
                        method,
                        products,
                        block.patches,
                        lines,
                        scratch,
                        self.sink,
                    )
                }
            },
        )
    }

    /// The product at one point, for all the block's tiles and frames. The `next` point's inputs
    /// are prefetched meanwhile.
    fn multiply<V: Vector>(
        &self,
        block: &Block,
        (point, tiles): (usize, usize),
        [input, next]: [&[Line]; 2],
        [scratch, converted]: [&mut [Line]; 2],
        out: &mut [Line],
    ) {
        let (method, lines) = (self.method, self.source.lines());
        let (frame_in, frame_out) =
            (tiles * lines, tiles * block.panels.len() * self.packing.width);
        let mut shares = next.chunks(next.len().div_ceil(method.layer.time_points()).max(1));
        let mut product = |time, input: &[Line], frames: usize, out: &mut [Line], accumulate| {
            let (input, rows) = (&input[..frames * frame_in], frames * tiles);
            let ahead = shares.next().unwrap_or_default();
            let matrix = point * method.layer.time_points() + time;
            let right = self.packing.right(self.kernel, matrix, block.panels.clone());
            match method.factors {
                Factors::Plain => {
                    multiply::<V>(
                        Left { ahead, ..Left::plain(input, rows) },
                        right,
                        out,
                        accumulate,
                    );
                }
                Factors::Balanced => {
                    let depths = &self.kernel[self.packing.size()..];
                    let size = method.kernel_gain(point, time);
                    balanced::balance_rows::<V>(
                        input,
                        depths,
                        size,
                        self.packing.chunks(),
                        converted,
                    );
                    let left = Left { ahead, ..balanced::left(converted, rows, lines) };
                    multiply::<V>(left, right, out, accumulate);
                }
                Factors::Pairs(unit) => {
                    let rounded = &mut converted[..input.len() / 2];
                    unit.round(std::iter::once(input), rounded, 1);
                    multiply_pairs(
                        Left { ahead, ..Left::plain(rounded, rows) },
                        right,
                        out,
                        accumulate,
                    );
                }
            }
        };
        match method.layer.time {
            Timing::Apart => product(0, input, 1, out, false),
            Timing::Taps { stride, skipped } => {
                out[..method.layer.output.pictures * frame_out].fill(Line::default());
                for tap in skipped..3 {
                    let (frames, first) = method.layer.frames_at_tap(tap);
                    // Frames that follow each other in the input are rows of one product.
                    let together = if stride == 1 { frames.len() } else { 1 };
                    for (index, frame) in frames.step_by(together).enumerate() {
                        let input = &input[(first + index * stride) * frame_in..];
                        product(
                            tap - skipped,
                            input,
                            together,
                            &mut out[frame * frame_out..],
                            true,
                        );
                    }
                }
            }
            Timing::Tile(tiling) => {
                let (timed, products) = scratch.split_at_mut(tiling.points() * frame_in);
                let (inputs, outputs) = (Terms::new(frame_in, 0), Terms::new(frame_out, 0));
                mixer::<V, Input>(tiling)(input, &inputs, timed, &inputs, [1, frame_in]);
                for time in 0..tiling.points() {
                    let out = &mut products[time * frame_out..];
                    product(time, &timed[time * frame_in..], 1, out, false);
                }
                mixer::<V, Output>(tiling)(products, &outputs, out, &outputs, [1, frame_out]);
            }
        }
    }
}

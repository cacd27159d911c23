//! The gradients of a convolution's kernel and of its input, in one pass.
//!
//! The input's gradient is the *adjoint* convolution of the result's gradient. At each of the adjoint's
//! points, the kernel's gradient is a product too: of those same transformed tiles with the original
//! input, which the transposes of the scheme's matrices take there and back. So the two share a
//! transform, and each takes as few multiplications as the convolution itself.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    method::Winograd,
    transform::{Points, TileTransform, from_points, scratch_lines, to_points},
};
use crate::cpu::{
    conv::{
        blocks::{Patch, even_runs},
        mix::{KernelBack, Square, square_mixer},
    },
    matmul::{Left, Right, multiply},
    memory::{Pool, with_scratch},
    simd::{LANES, Line, Vector, floats, lines_for},
    source::Source,
};

/// Tiles in one product, which is its depth: enough to hide the loading and storing of the sums.
const TILES: usize = 48;
/// The tiles that one task sums, for each channel. Its sums cost as much to transform as a third of
/// a tile for each channel. The number of threads has no say, so that it changes no bit.
const TASK_TILES: usize = 4;

/// The way back through one convolution.
pub struct Backward<'a> {
    /// The method of the adjoint, whose input is the result's gradient.
    pub method: &'a Winograd,
    /// The adjoint's packed kernel, if the input's gradient is wanted.
    pub kernel: Option<&'a [Line]>,
    pub gradient: &'a Source<'a>,
    /// What the convolution read.
    pub input: &'a Source<'a>,
}

/// What takes the input's gradient from one task.
pub trait Rows: Send {
    /// Takes the positions from `(picture, y, x)` on, which may reach beyond the picture.
    ///
    /// # Safety
    /// No other thread may be given the same positions.
    unsafe fn take<V: Vector>(&mut self, place: (usize, usize, usize), values: &mut [Line]);
}

impl Backward<'_> {
    /// Returns the kernel's gradient as `(*window, in, out)`, and in order, each task's taker.
    pub fn run<V: Vector, R: Rows>(
        &self,
        pool: &Arc<Pool>,
        taker: impl Fn() -> R + Sync,
    ) -> (Vec<f32>, Vec<R>) {
        let (method, channels) = (self.method, self.input.shape.channels);
        let task = |patches: &[Patch]| {
            let mut sums = pool.take(method.points() * channels * self.gradient.lines());
            let mut rows = taker();
            let tiles: usize = patches.iter().map(Patch::tiles).sum();
            for (index, block) in even_runs(patches, tiles.div_ceil(TILES)).into_iter().enumerate()
            {
                // SAFETY: the tasks have different patches, which do not overlap.
                unsafe { self.block::<V>(block, &mut sums, index > 0, &mut rows) };
            }
            (self.taps::<V>(&sums), rows)
        };
        let patches = method.grid().patches(&method.layer, &(0..method.layer.output.height));
        let tiles: usize = patches.iter().map(Patch::tiles).sum();
        let widest = channels.max(self.gradient.shape.channels).max(LANES);
        let tasks = even_runs(&patches, tiles.div_ceil(TASK_TILES * widest));
        let (parts, takers): (Vec<_>, _) = tasks.into_par_iter().map(task).unzip();
        (parts.into_iter().reduce(add).expect("a tensor is never empty"), takers)
    }

    /// Puts a block's share of the kernel's gradient into `sums`, which lie as `[point][in][line]`.
    ///
    /// # Safety
    /// No other thread may run the same patches.
    unsafe fn block<V: Vector>(
        &self,
        block: &[Patch],
        sums: &mut [Line],
        accumulate: bool,
        rows: &mut impl Rows,
    ) {
        let (method, channels) = (self.method, self.input.shape.channels);
        let tiles: usize = block.iter().map(Patch::tiles).sum();
        let lines @ [outer, inner] = [self.gradient.lines(), self.input.lines()];
        // An odd stride spreads the points over the sets of the caches.
        let [outer_slot, inner_slot] = lines.map(|lines| (tiles * lines) | 1);
        let working = scratch_lines(method, outer.max(inner));
        let lengths = [method.points() * outer_slot, method.points() * inner_slot, working];
        with_scratch(lengths, |[gradients, inputs, scratch]| {
            let mut transform = |tiles: TileTransform, source: &Source, mut out: &mut [Line]| {
                let stride = out.len() / method.points();
                for patch in block {
                    let points = Points { lines: out, stride };
                    to_points::<V>(&tiles, source, patch.picture, patch, scratch, points);
                    out = &mut out[patch.tiles() * source.lines()..];
                }
            };
            transform(TileTransform::of_inputs::<V>(method), self.gradient, gradients);
            transform(TileTransform::of_gradients::<V>(method), self.input, inputs);

            let packing = method.packing::<V>();
            let slots = gradients.chunks(outer_slot).zip(inputs.chunks_mut(inner_slot));
            for (point, (gradients, inputs)) in slots.enumerate() {
                let gradients = &gradients[..tiles * outer];
                let left = Left::strided(floats(inputs), channels, [1, inner * LANES]);
                let sums = &mut sums[point * channels * outer..];
                multiply::<V>(left, Right::plain::<V>(gradients, tiles, outer), sums, accumulate);
                // The input's points have been used, so its gradient takes their place.
                if let Some(kernel) = self.kernel {
                    let right = packing.right(kernel, point, 0..packing.panels);
                    multiply::<V>(Left::plain(gradients, tiles), right, inputs, false);
                }
            }

            let mut products = inputs;
            for patch in block.iter().filter(|_| self.kernel.is_some()) {
                let points = Points { lines: products, stride: inner_slot };
                from_points::<V>(method, points, patch, inner, scratch, |y, x, values| {
                    // SAFETY: these positions lie in the patch, which is this thread's alone.
                    unsafe { rows.take::<V>((patch.picture, y, x), values) }
                });
                products = &mut products[patch.tiles() * inner..];
            }
        });
    }

    /// Takes the sums from the points to the taps, whose order the adjoint has reversed.
    fn taps<V: Vector>(&self, sums: &[Line]) -> Vec<f32> {
        let (tiling, outputs) = (self.method.tiling, self.gradient.shape.channels);
        let (size, lines) = (tiling.scheme().kernel.columns, lines_for(outputs));
        let matrix = self.input.shape.channels * lines;
        let mut kernel = Vec::with_capacity(size * size * self.input.shape.channels * outputs);
        with_scratch([size * size * matrix], |[taps]| {
            let (from, to) =
                (Square::new(tiling.points(), matrix, 0), Square::new(size, matrix, 0));
            square_mixer::<V, KernelBack>(tiling)(sums, &from, taps, &to, [1, matrix]);
            for row in taps.chunks(matrix).rev().flat_map(|tap| tap.chunks(lines)) {
                kernel.extend_from_slice(&floats(row)[..outputs]);
            }
        });
        kernel
    }
}

pub fn add(mut sums: Vec<f32>, terms: Vec<f32>) -> Vec<f32> {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    sums
}

//! Takes a patch of tiles to the points, and back.

use std::ops::Range;

use super::method::Winograd;
use crate::cpu::{
    conv::{
        blocks::Patch,
        mix::{Mix, Role, Terms, mixer},
        tiling::Tiling,
    },
    moments::Tally,
    simd::{Line, Vector},
    sink::Sink,
    source::Source,
};

/// Lines of working memory that either transform needs for positions of `lines` lines.
pub fn scratch_lines(method: &Winograd, lines: usize) -> usize {
    let (tiling, across) = (method.tiling, method.grid().patch[1]);
    (tiling.inputs().max(tiling.outputs()) + 1)
        * tiling.inputs().max(tiling.points())
        * across
        * lines
}

/// How a picture is cut into tiles along an axis, and how those are taken to the points.
pub struct TileTransform {
    mix: Mix,
    inputs: usize,
    points: usize,
    stride: usize,
    padding: usize,
}

impl TileTransform {
    pub fn of_inputs<V: Vector>(&Winograd { tiling, padding, .. }: &Winograd) -> Self {
        let (inputs, points, stride) = (tiling.inputs(), tiling.points(), tiling.scheme().stride);
        Self { mix: mixer::<V>(tiling, Role::Input), inputs, points, stride, padding }
    }

    /// The transform that takes the gradient of a convolution's result to the points.
    pub fn of_gradients<V: Vector>(&Winograd { tiling, .. }: &Winograd) -> Self {
        let (inputs, points) = (tiling.outputs(), tiling.points());
        Self {
            mix: mixer::<V>(tiling, Role::OutputBack),
            inputs,
            points,
            stride: inputs,
            padding: 0,
        }
    }
}

/// A patch's tiles at the points: `[point][tile][line]`, with the points `stride` lines apart.
pub struct Points<'a> {
    pub lines: &'a mut [Line],
    pub stride: usize,
}

/// Transforms a patch of one of the source's pictures into `out`.
///
/// Each row of the patch is read once and transformed across. It then waits in a ring until the
/// tiles below and above it have been transformed downwards.
pub fn to_points<V: Vector>(
    transform: &TileTransform,
    source: &Source,
    picture: usize,
    patch: &Patch,
    scratch: &mut [Line],
    out: Points,
) {
    let TileTransform { mix, inputs, points, stride, padding } = *transform;
    let (lines, across) = (source.lines(), patch.columns.len());
    let run = across * lines;
    let x = (patch.columns.start * stride) as isize - padding as isize;
    let (row, ring) = scratch.split_at_mut(((across - 1) * stride + inputs) * lines);
    let (along_row, ring_row) = (Terms::new(lines, stride * lines), Terms::new(run, lines));
    let to = Terms::new(points * out.stride, out.stride);
    let mut unread = patch.rows.start * stride;
    for (index, top) in patch.rows.clone().map(|tile_row| tile_row * stride).enumerate() {
        let out = &mut out.lines[index * run..];
        if points == 1 {
            source.read::<V>(picture, top as isize, x, &mut out[..run]);
            continue;
        }
        let place = |y: usize| y % inputs * points * run;
        for y in unread..top + inputs {
            source.read::<V>(picture, y as isize - padding as isize, x, row);
            mix(row, &along_row, &mut ring[place(y)..], &ring_row, [across, lines]);
        }
        unread = top + inputs;
        let from = Terms { starts: std::array::from_fn(|i| place(top + i)), run };
        mix(ring, &from, out, &to, [points, run]);
    }
}

/// Transforms a patch's products back, and writes them to these `lines` of the channels of one of
/// the sink's pictures.
///
/// # Safety
/// No other thread may write those lines of the same patch and picture.
pub unsafe fn from_points<V: Vector>(
    tiling: Tiling,
    products: Points,
    patch: &Patch,
    lines: Range<usize>,
    scratch: &mut [Line],
    sink: &Sink,
    picture: usize,
) -> Option<Tally> {
    let (outputs, points) = (tiling.outputs(), tiling.points());
    let (width, across) = (lines.len(), patch.columns.len());
    let (run, mix) = (across * width, mixer::<V>(tiling, Role::Output));
    let (row, rows) = scratch.split_at_mut(outputs * run);
    let (from, to) =
        (Terms::new(points * products.stride, products.stride), Terms::new(points * run, run));
    let (of_row, along_row) = (Terms::new(run, width), Terms::new(width, outputs * width));
    let mut tally = sink.tally(picture, lines.clone());
    let mut write = |y, values: &mut [Line]| {
        let place = (picture, y, patch.columns.start * outputs);
        // SAFETY: these positions lie in the patch, which the caller promises is this thread's.
        unsafe { sink.write::<V>(place, lines.clone(), values, &mut tally) }
    };
    for (index, tile_row) in patch.rows.clone().enumerate() {
        let products = &mut products.lines[index * run..];
        if tiling == Tiling::Point {
            write(tile_row, &mut products[..run]);
            continue;
        }
        mix(products, &from, rows, &to, [points, run]);
        for y in 0..outputs {
            mix(&rows[y * points * run..], &of_row, row, &along_row, [across, width]);
            write(tile_row * outputs + y, row);
        }
    }
    tally
}

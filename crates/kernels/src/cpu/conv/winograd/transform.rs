//! Takes a patch of tiles to the points, and back.
//!
//! The fewest loads and stores take a tile along both axes at once. But that touches all its points in
//! turn, which is slow once they lie in main memory. So tiles that [are large](Winograd::has_large_tiles)
//! take a pass for each axis, in which a few points at a time get long runs of lines.

use std::ops::Range;

use super::method::Winograd;
use crate::cpu::{
    conv::{
        blocks::Patch,
        mix::{Input, Mix, Output, OutputBack, Role, Square, Terms, mixer, square_mixer},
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
    let side = tiling.inputs().max(tiling.outputs());
    (side + 1) * (side.max(tiling.points()) * ((across * lines) | 1) + 1)
}

/// A matrix that is applied along both axes of a tile.
#[derive(Clone, Copy)]
enum Passes {
    One(Mix<Square>),
    Two(Mix),
}

impl Passes {
    fn of<V: Vector, R: Role>(method: &Winograd) -> Self {
        if method.has_large_tiles() {
            Self::Two(mixer::<V, R>(method.tiling))
        } else {
            Self::One(square_mixer::<V, R>(method.tiling))
        }
    }
}

/// How a picture is cut into tiles along an axis, and how those are taken to the points.
pub struct TileTransform {
    passes: Passes,
    inputs: usize,
    points: usize,
    stride: usize,
    padding: usize,
}

impl TileTransform {
    pub fn of_inputs<V: Vector>(method @ &Winograd { tiling, padding, .. }: &Winograd) -> Self {
        let (inputs, points, stride) = (tiling.inputs(), tiling.points(), tiling.scheme().stride);
        Self { passes: Passes::of::<V, Input>(method), inputs, points, stride, padding }
    }

    /// The transform that takes the gradient of a convolution's result to the points.
    pub fn of_gradients<V: Vector>(&Winograd { tiling, .. }: &Winograd) -> Self {
        let (inputs, points) = (tiling.outputs(), tiling.points());
        let passes = Passes::One(square_mixer::<V, OutputBack>(tiling));
        Self { passes, inputs, points, stride: inputs, padding: 0 }
    }
}

/// A patch's tiles at the points: `[point][tile][line]`, with the points `stride` lines apart.
pub struct Points<'a> {
    pub lines: &'a mut [Line],
    pub stride: usize,
}

/// Transforms a patch of one of the source's pictures into `out`.
///
/// Each row of the patch is read once, and waits in a ring for the tiles above and below it. The first
/// of two passes is over by then.
pub fn to_points<V: Vector>(
    transform: &TileTransform,
    source: &Source,
    picture: usize,
    patch: &Patch,
    scratch: &mut [Line],
    out: Points,
) {
    let TileTransform { passes, inputs, points, stride, padding } = *transform;
    let (lines, across) = (source.lines(), patch.columns.len());
    let run = across * lines;
    let x = (patch.columns.start * stride) as isize - padding as isize;
    let (row, ring) = scratch.split_at_mut(((across - 1) * stride + inputs) * lines);
    // Odd strides spread the rows and the points over the sets of the caches.
    let (point, ring_row) = match passes {
        Passes::One(_) => (0, row.len() | 1),
        Passes::Two(_) => (run | 1, (points * (run | 1)) | 1),
    };
    let place = |y: usize| y % inputs * ring_row;
    let to = Square::new(points, out.stride, lines);
    let mut unread = patch.rows.start * stride;
    for (index, top) in patch.rows.clone().map(|tile_row| tile_row * stride).enumerate() {
        let out = &mut out.lines[index * run..];
        if points == 1 {
            source.read::<V>(picture, top as isize, x, &mut out[..run]);
            continue;
        }
        for y in unread..top + inputs {
            let (place, y) = (&mut ring[place(y)..], y as isize - padding as isize);
            match passes {
                Passes::One(_) => source.read::<V>(picture, y, x, &mut place[..row.len()]),
                Passes::Two(mix) => {
                    source.read::<V>(picture, y, x, row);
                    let from = Terms::new(lines, stride * lines);
                    mix(row, &from, place, &Terms::new(point, lines), [across, lines]);
                }
            }
        }
        unread = top + inputs;
        let starts = std::array::from_fn(|i| place(top + i));
        match passes {
            Passes::One(mix) => {
                let from = Square { rows: Terms { starts, run: stride * lines }, column: lines };
                mix(ring, &from, out, &to, [across, lines]);
            }
            Passes::Two(mix) => {
                let to = Terms { run: to.column, ..to.rows };
                mix(ring, &Terms { starts, run: point }, out, &to, [points, run]);
            }
        }
    }
}

/// Transforms a patch's products back, which have `lines` lines for each tile. Each row of positions
/// goes to `write` with its `y` and `x`, and may reach beyond the picture.
pub fn from_points<V: Vector>(
    method: &Winograd,
    products: Points,
    patch: &Patch,
    lines: usize,
    scratch: &mut [Line],
    mut write: impl FnMut(usize, usize, &mut [Line]),
) {
    let (tiling, across) = (method.tiling, patch.columns.len());
    let (outputs, points, run) = (tiling.outputs(), tiling.points(), across * lines);
    let x = patch.columns.start * outputs;
    let from = Square::new(points, products.stride, lines);
    for (index, tile_row) in patch.rows.clone().enumerate() {
        let (products, top) = (&mut products.lines[index * run..], tile_row * outputs);
        match Passes::of::<V, Output>(method) {
            _ if tiling == Tiling::Point => write(top, x, &mut products[..run]),
            Passes::One(mix) => {
                let rows = Terms::new((outputs * run) | 1, outputs * lines);
                mix(products, &from, scratch, &Square { rows, column: lines }, [across, lines]);
                for y in 0..outputs {
                    write(top + y, x, &mut scratch[rows.starts[y]..][..outputs * run]);
                }
            }
            Passes::Two(mix) => {
                let (row, between) = scratch.split_at_mut(outputs * run);
                let rows = Terms::new(points * (run | 1), run | 1);
                mix(
                    products,
                    &Terms { run: from.column, ..from.rows },
                    between,
                    &rows,
                    [points, run],
                );
                let (from, to) = (Terms::new(rows.run, lines), Terms::new(lines, outputs * lines));
                for y in 0..outputs {
                    mix(&between[rows.starts[y]..], &from, row, &to, [across, lines]);
                    write(top + y, x, row);
                }
            }
        }
    }
}

/// Transforms one of the frames that some patches read. One that lies before the clip gives zeros.
pub fn frame_to_points<V: Vector>(
    method: &Winograd,
    source: &Source,
    (patches, frame): (&[Patch], usize),
    scratch: &mut [Line],
    out: Points,
) {
    let (tiles, Points { mut lines, stride }) = (TileTransform::of_inputs::<V>(method), out);
    for patch in patches {
        let length = patch.tiles() * source.lines();
        match method.layer.input_picture(patch.picture, frame) {
            Some(picture) => {
                to_points::<V>(&tiles, source, picture, patch, scratch, Points { lines, stride });
            }
            None => {
                lines.chunks_mut(stride).for_each(|point| point[..length].fill(Line::default()))
            }
        }
        lines = &mut lines[length..];
    }
}

/// Transforms back the products of some patches, which lie as `[frame][tile]` at each point, and
/// writes them to these `lines` of the sink's channels.
///
/// # Safety
/// No other thread may write those lines of the same patches.
pub unsafe fn to_sink<V: Vector>(
    method: &Winograd,
    mut products: Points,
    patches: &[Patch],
    lines: Range<usize>,
    scratch: &mut [Line],
    sink: &Sink,
) -> Vec<Tally> {
    let mut tallies = Vec::new();
    for frame in 0..method.layer.frames()[1] {
        for patch in patches {
            let picture = patch.picture + frame;
            let mut tally = sink.tally(picture, lines.clone());
            let own = Points { lines: products.lines, stride: products.stride };
            from_points::<V>(method, own, patch, lines.len(), scratch, |y, x, values| {
                // SAFETY: these positions lie in the patch, which the caller promises is this thread's.
                unsafe { sink.write::<V>((picture, y, x), lines.clone(), values, &mut tally) }
            });
            products.lines = &mut products.lines[patch.tiles() * lines.len()..];
            tallies.extend(tally);
        }
    }
    tallies
}

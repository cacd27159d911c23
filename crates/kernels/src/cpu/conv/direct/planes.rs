//! A block's input, rounded to bfloat16 and laid out so that a tap is only an offset.
//!
//! A *plane* has one line for each position of the block's patches and their borders, row after row:
//! one run of the channels, in one frame. Any 16 adjacent lines are a strip of the left factor, and
//! the same strip at the next tap lies one line or one row further on. A strip may run through a
//! border into the next row, and the results for such lines are dropped.
//!
//! Even and odd inputs of stride 2 go to separate planes, and so do the points of Winograd tiles.
//! Within a plane, each tile is then one line or one row further on than the last.

use std::{array, ops::Range};

use super::{axis::Tap, method::Direct};
use crate::cpu::{
    bf16::STRIP,
    conv::{
        blocks::Patch,
        layer::Timing,
        mix::{Input, Terms, mixer},
    },
    simd::{Line, Vector},
    source::Source,
};

/// Lines of float32 input that are worked on at a time: 20 KiB, so that they fit in the first-level
/// cache together with their transforms.
const PIECE_LINES: usize = 320;

/// The layout `[frame][plane down][plane across][run][patch][row][column]`.
pub struct Planes<'a> {
    method: &'a Direct,
    patches: &'a [Patch],
    /// Where each patch starts in a plane.
    origins: Vec<usize>,
    /// Lines from one row to the next.
    pitch: usize,
    /// Lines from one plane to the next.
    plane: usize,
}

/// Sixteen adjacent lines of a plane.
#[derive(Clone, Copy)]
pub struct Strip {
    /// Which of the block's patches it lies in.
    pub patch: usize,
    /// Its first line, counted from the patch's origin.
    first: usize,
}

/// Tiles that are adjacent both in a strip and in the picture.
pub struct Span {
    /// Which of the strip's lines they are.
    pub tiles: Range<usize>,
    /// The row and the column of the first, in the picture's grid of tiles.
    pub at: [usize; 2],
}

impl<'a> Planes<'a> {
    pub fn new(method: &'a Direct, patches: &'a [Patch]) -> Self {
        let Direct { layer, down, across, .. } = method;
        // The pitch is the same in every block, so that a patch is always cut into the same strips.
        let pitch =
            method.grid().patch[1].min(layer.output.width / across.outputs()) + across.border();
        let (mut origins, mut size) = (Vec::new(), 0);
        for patch in patches {
            origins.push(size);
            size += (patch.rows.len() + down.border()) * pitch;
        }
        // An odd stride spreads the planes over the sets of the caches.
        Self { method, patches, origins, pitch, plane: size | 1 }
    }

    /// Lines from one frame to the next.
    fn frame_stride(&self) -> usize {
        self.plane_start(self.method.down.planes(), 0)
    }

    /// Where the planes with these indices down and across start, within a frame.
    fn plane_start(&self, down: usize, across: usize) -> usize {
        (down * self.method.across.planes() + across) * self.method.runs() * self.plane
    }

    /// Lines in all, with room for the last strip to run past the end.
    pub fn size(&self) -> usize {
        self.method.layer.frames()[0] * self.frame_stride() + STRIP
    }

    /// Lines of working memory that [`fill`](Self::fill) needs.
    pub fn scratch_lines(&self, source: &Source) -> usize {
        let Direct { layer, down, .. } = self.method;
        let rows = down.tiling.map_or(2, |tiling| tiling.inputs() + tiling.points());
        rows * layer.frames()[0] * self.piece_width(source) * source.lines()
    }

    /// The offset of each step of a product with these frames and taps, as `[frame][run][tap]`.
    pub fn offsets(&self, frames: Range<usize>, taps: &[[Tap; 2]]) -> Vec<usize> {
        let Direct { down, across, .. } = self.method;
        let of_tap = |[Tap { input: y, .. }, Tap { input: x, .. }]: &[Tap; 2]| {
            let (tall, wide) = (down.planes(), across.planes());
            self.plane_start(y % tall, x % wide) + y / tall * self.pitch + x / wide
        };
        let (taps, mut offsets): (Vec<_>, _) = (taps.iter().map(of_tap).collect(), Vec::new());
        for frame in frames {
            for run in 0..self.method.runs() {
                let start = frame * self.frame_stride() + run * self.plane;
                offsets.extend(taps.iter().map(|tap| start + tap));
            }
        }
        offsets
    }

    /// Strips that cover each tile once. Each starts at the first tile that is not covered yet.
    pub fn strips(&self) -> Vec<Strip> {
        let mut strips = Vec::new();
        for (patch, Patch { rows, columns, .. }) in self.patches.iter().enumerate() {
            let mut first = 0;
            while first < rows.len() * self.pitch {
                strips.push(Strip { patch, first });
                first += STRIP;
                if first % self.pitch >= columns.len() {
                    first = first.next_multiple_of(self.pitch);
                }
            }
        }
        strips
    }

    /// Where a strip starts in the first plane.
    pub fn start(&self, strip: Strip) -> usize {
        self.origins[strip.patch] + strip.first
    }

    /// The tiles of a strip, without the lines that lie in a border.
    pub fn spans(&self, Strip { patch, first }: Strip) -> impl Iterator<Item = Span> {
        let (Patch { rows, columns, .. }, pitch) = (&self.patches[patch], self.pitch);
        (first / pitch..(first + STRIP).div_ceil(pitch).min(rows.len())).map(move |row| {
            let start = first.max(row * pitch);
            let end = (first + STRIP).min(row * pitch + columns.len());
            let at = [rows.start + row, columns.start + start - row * pitch];
            Span { tiles: start - first..end - first, at }
        })
    }

    /// Reads the patches with their borders, a few columns at a time.
    pub fn fill<V: Vector>(&self, source: &Source, scratch: &mut [Line], out: &mut [Line]) {
        let (across, piece) = (self.method.across, self.piece_width(source));
        for (patch, origin) in self.patches.iter().zip(&self.origins) {
            let width = (patch.columns.len() - 1) * across.stride() + across.inputs();
            for first in (0..width).step_by(piece) {
                let out = &mut out[origin + first / across.stride()..];
                self.fill_columns::<V>(
                    source,
                    patch,
                    first..width.min(first + piece),
                    scratch,
                    out,
                );
            }
        }
    }

    /// Goes down these columns of a patch's input, in all its frames at once. The rows wait in a
    /// ring until the last row of their Winograd tile has come.
    fn fill_columns<V: Vector>(
        &self,
        source: &Source,
        patch: &Patch,
        columns: Range<usize>,
        scratch: &mut [Line],
        out: &mut [Line],
    ) {
        let Direct { layer, unit, down, across } = *self.method;
        let (lines, stride) = (source.lines(), down.stride());
        let top = (patch.rows.start * stride) as isize - down.padding() as isize;
        let left = (patch.columns.start * across.stride() + columns.start) as isize
            - across.padding() as isize;
        let row_lines = columns.len() * lines;
        let slot = layer.frames()[0] * row_lines;
        let kept = down.tiling.map_or(1, |tiling| tiling.inputs());
        let (ring, mixed) = scratch.split_at_mut(kept * slot);
        let (frame_stride, wide) = (self.frame_stride(), across.planes());
        let mut round = |frames: &[Line], plane: usize, row: usize| {
            for (frame, values) in frames[..slot].chunks(row_lines).enumerate() {
                for x in 0..wide {
                    let start =
                        frame * frame_stride + self.plane_start(plane, x) + row * self.pitch;
                    let positions = values[x * lines..].chunks(wide * lines);
                    unit.round(
                        positions.map(|position| &position[..lines]),
                        &mut out[start..],
                        self.plane,
                    );
                }
            }
        };
        for y in 0..(patch.rows.len() - 1) * stride + down.inputs() {
            let read = &mut ring[y % kept * slot..][..slot];
            for (frame, row) in read.chunks_mut(row_lines).enumerate() {
                match layer.input_picture(patch.picture, frame) {
                    Some(picture) => source.read::<V>(picture, top + y as isize, left, row),
                    None => row.fill(Line::default()),
                }
            }
            match (down.tiling, layer.time) {
                (Some(tiling), _) => {
                    let first = (y + 1).checked_sub(kept).filter(|first| first % stride == 0);
                    let Some(first) = first else { continue };
                    let rows =
                        Terms { starts: array::from_fn(|i| (first + i) % kept * slot), run: 0 };
                    mixer::<V, Input>(tiling)(ring, &rows, mixed, &Terms::new(slot, 0), [1, slot]);
                    for point in 0..tiling.points() {
                        round(&mixed[point * slot..], point, first / stride);
                    }
                }
                (None, Timing::Tile(tiling)) => {
                    let frames = Terms::new(row_lines, 0);
                    mixer::<V, Input>(tiling)(read, &frames, mixed, &frames, [1, row_lines]);
                    round(mixed, y % stride, y / stride);
                }
                (None, Timing::Apart | Timing::Taps { .. }) => round(read, y % stride, y / stride),
            }
        }
    }

    /// Columns that are read at a time. It is even, so that stride 2 deals each piece alike.
    fn piece_width(&self, source: &Source) -> usize {
        let rows = self.method.down.tiling.map_or(1, |tiling| tiling.inputs());
        let column_lines = rows * self.method.layer.frames()[0] * source.lines();
        (PIECE_LINES / column_lines).max(1).next_multiple_of(2)
    }
}

//! The matrix products that make a tile's sums, and the order in which a block computes them.

use std::ops::Range;

use super::{
    method::Direct,
    planes::{Planes, Strip},
};
use crate::cpu::{
    bf16::{Multiplier, PANEL_LINES, Product, RUN, STRIP},
    conv::layer::{Layer, Timing},
    simd::Line,
};

/// One of a tile's sums, for any strip and any panel.
struct Sum {
    /// For each step, where its lines lie in the planes, counted from a strip's start.
    offsets: Vec<usize>,
    /// Where its weights start in a panel.
    weights: usize,
}

/// The products of one block, on the thread that runs it.
pub struct Products<'a> {
    method: &'a Direct,
    planes: &'a Planes<'a>,
    kernel: &'a [Line],
    multiplier: Multiplier,
    /// As `[along time][down][across]`.
    sums: Vec<Sum>,
}

/// For each sum along time, which planes of weights it takes, and the first of as many frames. There
/// is one for each output frame or, if the frames are a Winograd tile, for each of its points.
fn along_time(layer: &Layer) -> Vec<(Range<usize>, usize)> {
    match layer.time {
        Timing::Apart | Timing::Tile(_) => {
            (0..layer.time_points()).map(|point| (point..point + 1, point)).collect()
        }
        Timing::Taps { stride, skipped } => {
            let [read, frames] = layer.frames();
            let of_frame = |frame: usize| {
                // The window ends here, and has fewer than three frames at the start of a clip.
                let end = read - (frames - 1 - frame) * stride;
                let taps = end.min(3);
                (3 - skipped - taps..3 - skipped, end - taps)
            };
            (0..frames).map(of_frame).collect()
        }
    }
}

impl<'a> Products<'a> {
    pub fn new(method: &'a Direct, planes: &'a Planes, kernel: &'a [Line]) -> Self {
        let (in_picture, mut sums) = (method.sums(), Vec::new());
        for (times, frame) in along_time(&method.layer) {
            let mut start = 0;
            for taps in &in_picture {
                let lines = method.runs() * taps.len() * RUN;
                let offsets = planes.offsets(frame..frame + times.len(), taps);
                sums.push(Sum { offsets, weights: start + times.start * lines });
                start += method.layer.time_points() * lines;
            }
        }
        Self { method, planes, kernel, multiplier: method.unit.multiplier(), sums }
    }

    pub fn count(&self) -> usize {
        self.sums.len()
    }

    /// The weights of one sum in one panel, or none past the last panel.
    fn weights(&self, sum: &Sum, panel: usize) -> &[Line] {
        let start = panel * self.method.panel_lines() + sum.weights;
        self.kernel.get(start..start + sum.offsets.len() * RUN).unwrap_or_default()
    }

    /// Writes `[along time][down][strip's tile][across][line]`, and returns how many lines the last
    /// three axes take.
    ///
    /// All the strips pass over the weights of one sum and panel, while the next are prefetched. So
    /// only those two pieces of a large kernel take room in the second-level cache.
    pub fn multiply(
        &self,
        input: &[Line],
        strips: &[Strip],
        panels: &Range<usize>,
        out: &mut [Line],
    ) -> usize {
        let (wide, width) = (self.method.across.outputs(), panels.len() * PANEL_LINES);
        let (pairs, pair_lines) = (strips.len().div_ceil(2), 2 * STRIP * wide * width);
        for (index, sum) in self.sums.iter().enumerate() {
            let out = &mut out[index / wide * pairs * pair_lines + index % wide * width..];
            for panel in panels.clone() {
                let next = match self.sums.get(index + 1) {
                    _ if self.method.is_cached() => &[],
                    _ if panel + 1 < panels.end => self.weights(sum, panel + 1),
                    Some(next) => self.weights(next, panels.start),
                    None => self.weights(&self.sums[0], panels.end),
                };
                let mut ahead = next.chunks(next.len().div_ceil(pairs).max(1));
                for (number, pair) in strips.chunks(2).enumerate() {
                    let product = Product {
                        // A strip that is left over is multiplied twice.
                        strips: [pair[0], pair[pair.len() - 1]]
                            .map(|strip| &input[self.planes.start(strip)..]),
                        offsets: &sum.offsets,
                        panel: self.weights(sum, panel),
                        ahead: ahead.next().unwrap_or_default(),
                    };
                    let place = number * pair_lines + (panel - panels.start) * PANEL_LINES;
                    self.multiplier.multiply(product, &mut out[place..], wide * width);
                }
            }
        }
        pairs * pair_lines
    }
}

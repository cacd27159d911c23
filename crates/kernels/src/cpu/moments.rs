//! The sums that a group norm needs, gathered while the numbers are still in the cache.

use std::ops::Range;

use rayon::prelude::*;

use super::{
    simd::{LANES, Line, Vector},
    tensor::CpuTensor,
};
use crate::Shape;

/// Running sums over a few hundred positions of one picture, for some of its channels.
///
/// They are sums of differences from the first position seen. Float32 then loses nothing to a mean
/// that is large beside the deviation.
pub struct Tally {
    picture: usize,
    first_line: usize,
    count: usize,
    /// For each line of channels: the first value, the sum, and the sum of squares.
    sums: Vec<[Line; 3]>,
}

impl Tally {
    pub fn new(picture: usize, lines: Range<usize>) -> Self {
        let sums = vec![[Line::default(); 3]; lines.len()];
        Self { picture, first_line: lines.start, count: 0, sums }
    }

    /// Takes in positions that hold just this tally's lines.
    #[inline(always)]
    pub fn add<V: Vector>(&mut self, positions: &[Line]) {
        let lines = self.sums.len();
        for (line, [origin, sum, squares]) in self.sums.iter_mut().enumerate() {
            if self.count == 0 {
                *origin = positions[line];
            }
            let (origin, mut total, mut power) = (V::load(origin), V::load(sum), V::load(squares));
            let mut at = line;
            while at < positions.len() {
                let difference = V::load(&positions[at]) - origin;
                total = total + difference;
                power = difference.mul_add(difference, power);
                at += lines;
            }
            (*sum, *squares) = (total.line(), power.line());
        }
        self.count += positions.len() / lines;
    }
}

/// The sum and the sum of squares of each channel of each picture.
#[derive(Clone)]
pub struct Moments {
    channels: usize,
    sums: Vec<[f64; 2]>,
}

impl Moments {
    pub fn new(shape: Shape) -> Self {
        Self { channels: shape.channels, sums: vec![[0.0; 2]; shape.pictures * shape.channels] }
    }

    /// Measures a tensor whose sums were not gathered as it was written.
    pub fn of<V: Vector>(tensor: &CpuTensor) -> Self {
        let Shape { pictures, height, .. } = tensor.shape;
        let tally = |index| {
            let mut tally = Tally::new(index / height, 0..tensor.lines());
            let row = tensor.row(index / height, index % height);
            V::enter(
                #[inline(always)]
                || tally.add::<V>(row),
            );
            tally
        };
        let mut moments = Self::new(tensor.shape);
        moments.include(&(0..pictures * height).into_par_iter().map(tally).collect::<Vec<_>>());
        moments
    }

    /// The result depends on the order of the tallies, so that order must not depend on threads.
    pub fn include(&mut self, tallies: &[Tally]) {
        for tally in tallies {
            let picture = &mut self.sums[tally.picture * self.channels..][..self.channels];
            let count = tally.count as f64;
            let lines = picture[tally.first_line * LANES..].chunks_mut(LANES);
            for (channels, [origin, sum, squares]) in lines.zip(&tally.sums) {
                for (lane, channel) in channels.iter_mut().enumerate() {
                    let (origin, sum) = (f64::from(origin.0[lane]), f64::from(sum.0[lane]));
                    channel[0] += sum + count * origin;
                    channel[1] +=
                        f64::from(squares.0[lane]) + origin * (2.0 * sum + count * origin);
                }
            }
        }
    }

    fn picture(&self, index: usize) -> &[[f64; 2]] {
        &self.sums[index * self.channels..][..self.channels]
    }
}

/// Each group's mean and the reciprocal of its deviation, in one picture of parts side by side.
pub fn standardize(
    parts: &[&Moments],
    picture: usize,
    area: usize,
    (groups, epsilon): (usize, f32),
) -> Vec<[f64; 2]> {
    let sums: Vec<_> = parts.iter().flat_map(|part| part.picture(picture)).copied().collect();
    let group = |channels: &[[f64; 2]]| {
        let count = (area * channels.len()) as f64;
        let [mean, power] = [0, 1].map(|i| channels.iter().map(|c| c[i]).sum::<f64>() / count);
        // The comparison lets a NaN through, where `max` would replace it with zero.
        let variance = if power < mean * mean { 0.0 } else { power - mean * mean };
        [mean, (variance + f64::from(epsilon)).sqrt().recip()]
    };
    sums.chunks(sums.len() / groups).map(group).collect()
}

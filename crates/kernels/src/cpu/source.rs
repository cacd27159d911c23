//! The reading side of a step: concatenation, norm, activation and padding, a row at a time.

use std::ptr;

use super::{
    moments::{Moments, standardize},
    simd::{LANES, Line, Vector, lines_for, math, prefetch, to_lines, with_known_lines},
    tensor::CpuTensor,
};
use crate::{Activation, Shape, plan::joined};

pub struct Source<'a> {
    pub shape: Shape,
    parts: Vec<&'a CpuTensor>,
    scaling: Scaling,
    activation: Option<Activation>,
}

/// A norm, reduced to what is left to do at each position.
pub enum Scaling {
    None,
    /// For each picture and line of channels, a factor and a term.
    Affine(Vec<[Line; 2]>),
    /// A factor for each line, to be divided by the length of the position's vector.
    Rms(Vec<Line>),
}

impl Scaling {
    /// `moments` are those of each part in turn.
    pub fn group_norm(
        shape: Shape,
        moments: &[&Moments],
        (groups, epsilon): (usize, f32),
        (scale, bias): (&[f32], &[f32]),
    ) -> Self {
        let picture = |index| {
            let standard = standardize(moments, index, shape.area(), (groups, epsilon));
            let channel = |c: usize| {
                let [mean, reciprocal] = standard[c / (shape.channels / groups)];
                let factor = (f64::from(scale[c]) * reciprocal) as f32;
                (factor, (f64::from(bias[c]) - mean * f64::from(factor)) as f32)
            };
            let (factors, terms): (Vec<_>, Vec<_>) = (0..shape.channels).map(channel).unzip();
            to_lines(&factors).into_iter().zip(to_lines(&terms)).map(<[Line; 2]>::from)
        };
        Self::Affine((0..shape.pictures).flat_map(picture).collect())
    }

    pub fn rms_norm(gamma: &[f32]) -> Self {
        let root = (gamma.len() as f32).sqrt();
        Self::Rms(to_lines(&gamma.iter().map(|gamma| gamma * root).collect::<Vec<_>>()))
    }
}

impl<'a> Source<'a> {
    /// All parts but the last must fill whole lines, and an RMS norm takes only one.
    pub fn new(
        parts: Vec<&'a CpuTensor>,
        scaling: Scaling,
        activation: Option<Activation>,
    ) -> Self {
        Self { shape: joined(parts.iter().map(|part| part.shape)), parts, scaling, activation }
    }

    pub fn plain(tensor: &'a CpuTensor) -> Self {
        Self::new(vec![tensor], Scaling::None, None)
    }

    /// The number of cache lines that one position's channels take.
    pub fn lines(&self) -> usize {
        lines_for(self.shape.channels)
    }

    /// Fills `out` with the positions of row `y` from column `x` on. Zeros lie all round a picture.
    pub fn read<V: Vector>(&self, picture: usize, y: isize, x: isize, out: &mut [Line]) {
        let lines = self.lines();
        let count = out.len() / lines;
        let start = x.min(0).unsigned_abs().min(count);
        let end = (self.shape.width as isize - x).clamp(start as isize, count as isize) as usize;
        if start == end || !(0..self.shape.height as isize).contains(&y) {
            return out.fill(Line::default());
        }
        out[..start * lines].fill(Line::default());
        out[end * lines..].fill(Line::default());
        let (y, x, out) = (y as usize, x.max(0) as usize, &mut out[start * lines..end * lines]);
        V::enter(
            #[inline(always)]
            || match self.activation {
                // The two usual cases get loops of their own, with no choice left in them.
                None => self.read_inside::<V>(None, picture, y, x, out),
                Some(Activation::Silu) => {
                    self.read_inside::<V>(Some(Activation::Silu), picture, y, x, out);
                }
                other => self.read_inside::<V>(other, picture, y, x, out),
            },
        );
    }

    #[inline(always)]
    fn read_inside<V: Vector>(
        &self,
        activation: Option<Activation>,
        picture: usize,
        y: usize,
        x: usize,
        out: &mut [Line],
    ) {
        let (lines, mut first) = (self.lines(), 0);
        for part in &self.parts {
            let (row, out) = (part.row(picture, y), &mut out[first..]);
            with_known_lines(
                part.lines(),
                #[inline(always)]
                |width| {
                    let (mut rest, mut at) = (&row[x * width..], 0);
                    // Rows are read in pieces that are too short for the hardware prefetcher.
                    let fetch_below =
                        |line: &Line| prefetch(ptr::from_ref(line).wrapping_add(row.len()));
                    match &self.scaling {
                        Scaling::None => {
                            while at < out.len() {
                                let (position, out) = (&rest[..width], &mut out[at..][..width]);
                                for i in 0..width {
                                    fetch_below(&position[i]);
                                    out[i] =
                                        math::activate(activation, V::load(&position[i])).line();
                                }
                                (rest, at) = (&rest[width..], at + lines);
                            }
                        }
                        Scaling::Affine(all) => {
                            let affine = &all[picture * lines + first..][..width];
                            while at < out.len() {
                                let (position, out) = (&rest[..width], &mut out[at..][..width]);
                                for i in 0..width {
                                    fetch_below(&position[i]);
                                    let (factor, term) =
                                        (V::load(&affine[i][0]), V::load(&affine[i][1]));
                                    let normed = V::load(&position[i]).mul_add(factor, term);
                                    out[i] = math::activate(activation, normed).line();
                                }
                                (rest, at) = (&rest[width..], at + lines);
                            }
                        }
                        Scaling::Rms(gamma) => {
                            read_rms::<V>(activation, gamma, rest, row.len(), out)
                        }
                    }
                },
            );
            first += part.lines();
        }
    }
}

/// Fills `out` with normed and activated `positions`, which lie in rows of `row` lines.
///
/// A position's length ends in a sum across lanes, a root and a division, which take longer than all
/// the rest. So 16 positions share those steps, each in a lane.
#[inline(always)]
fn read_rms<V: Vector>(
    activation: Option<Activation>,
    gamma: &[Line],
    mut positions: &[Line],
    row: usize,
    out: &mut [Line],
) {
    let width = gamma.len();
    for out in out.chunks_mut(LANES * width) {
        let (these, count) = (&positions[..out.len()], out.len() / width);
        let mut squares = [V::splat(0.0); LANES];
        for index in 0..count {
            let mut sum = V::splat(0.0);
            for line in &these[index * width..][..width] {
                sum = V::load(line).mul_add(V::load(line), sum);
            }
            squares[index] = sum;
        }
        let mut factors = math::totals(squares).line().0;
        for factor in &mut factors {
            *factor = factor.sqrt().max(1e-12).recip();
        }
        for index in 0..count {
            let (position, out) =
                (&these[index * width..][..width], &mut out[index * width..][..width]);
            for i in 0..width {
                prefetch(ptr::from_ref(&position[i]).wrapping_add(row));
                let normed = V::load(&position[i]) * V::load(&gamma[i]) * V::splat(factors[index]);
                out[i] = math::activate(activation, normed).line();
            }
        }
        positions = &positions[out.len()..];
    }
}

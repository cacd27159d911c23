//! The distribution of each leaf's values, in one pass.

mod histogram;

use std::sync::Mutex;

use splashdown_base::parallel::lock;

use crate::{DType, Leaf, Reader, Result};
pub use histogram::Histogram;

/// How many elements are converted at a time.
const STRIDE: usize = 4096;

/// The distribution of an array's values; of their magnitudes, if they are complex.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// How many values are finite. The range, mean, deviation and histogram are of those.
    pub finite: u64,
    /// How many are zero.
    pub zeros: u64,
    /// How many are NaN.
    pub nan: u64,
    /// How many are infinite.
    pub infinite: u64,
    /// The least value; NaN if none is finite, as for the next three.
    pub min: f64,
    /// The greatest value.
    pub max: f64,
    /// The mean.
    pub mean: f64,
    /// The standard deviation of the population, as `numpy.std` gives it.
    pub std: f64,
    /// The finite values, counted exactly.
    pub histogram: Histogram,
}

/// The statistics of each leaf; `None` for one without data.
pub fn stats(leaves: &[Leaf], reader: &Reader) -> Result<Vec<Option<Stats>>> {
    let sums: Vec<Mutex<Sums>> = leaves.iter().map(|_| Mutex::default()).collect();
    reader.blocks(leaves, |leaf, block| {
        let part = Sums::of(leaves[leaf].array()?.dtype, block.bytes);
        lock(&sums[leaf]).merge(&part);
        Ok(())
    })?;
    let finish =
        |(leaf, sums): (&Leaf, &Mutex<Sums>)| leaf.kind().has_data().then(|| lock(sums).finish());
    Ok(leaves.iter().zip(&sums).map(finish).collect())
}

/// The statistics of the values so far. It keeps the deviation itself, because a sum of squares
/// would overflow or vanish for values near the ends of `f64`.
#[derive(Clone, Default)]
struct Sums {
    stats: Stats,
}

impl Sums {
    fn of(dtype: DType, bytes: &[u8]) -> Sums {
        let (mut sums, mut values) = (Sums::default(), Vec::new());
        for bytes in bytes.chunks(STRIDE * dtype.size()) {
            values.resize(bytes.len() / dtype.part().size(), 0.0);
            dtype.decode_f64(bytes, &mut values);
            if dtype.is_complex() {
                values = values.chunks(2).map(|parts| parts[0].hypot(parts[1])).collect();
            }
            let mut part = Sums::default();
            if dtype.is_complex() || splashdown_array::nonfinite::count(dtype, bytes) != (0, 0) {
                part.stats.nan = values.iter().filter(|value| value.is_nan()).count() as u64;
                part.stats.infinite =
                    values.iter().filter(|value| value.is_infinite()).count() as u64;
                values.retain(|value| value.is_finite());
            }
            let is_integer = !dtype.is_float() && !dtype.is_complex();
            part.take_finite(&values, if is_integer { 1.0 } else { 0.0 });
            sums.merge(&part);
        }
        sums
    }

    /// Computes the statistics of finite `values`. No histogram bin is narrower than `finest`.
    fn take_finite(&mut self, values: &[f64], finest: f64) {
        let Some(&first) = values.first() else { return };
        let (stats, count) = (&mut self.stats, values.len() as f64);
        stats.finite = values.len() as u64;
        stats.zeros = values.iter().filter(|&&value| value == 0.0).count() as u64;
        stats.min = lanes(values, first, |a, x| if x < a { x } else { a })
            .into_iter()
            .fold(first, f64::min);
        stats.max = lanes(values, first, |a, x| if x > a { x } else { a })
            .into_iter()
            .fold(first, f64::max);
        // In this unit the values are near one, so neither their sum nor their squares overflow.
        let unit = power_of_two_below(stats.min.abs().max(stats.max.abs()));
        let scale = 1.0 / unit;
        let mean = lanes(values, 0.0, |sum, x| sum + x * scale).iter().sum::<f64>() / count;
        let mean = mean.clamp(stats.min * scale, stats.max * scale);
        let squares = lanes(values, 0.0, |sum, x| sum + (x * scale - mean) * (x * scale - mean));
        stats.mean = mean * unit;
        stats.std = (squares.iter().sum::<f64>() / count).sqrt() * unit;
        stats.histogram = Histogram::covering(stats.min, stats.max, finest);
        stats.histogram.count(values);
    }

    fn merge(&mut self, other: &Sums) {
        let (ours, theirs) = (&mut self.stats, &other.stats);
        ours.zeros += theirs.zeros;
        ours.nan += theirs.nan;
        ours.infinite += theirs.infinite;
        if theirs.finite == 0 {
            return;
        }
        if ours.finite == 0 {
            (ours.min, ours.max, ours.mean) = (theirs.min, theirs.max, theirs.mean);
        }
        let (before, half_step) = (ours.finite as f64, theirs.mean / 2.0 - ours.mean / 2.0);
        ours.finite += theirs.finite;
        let share = theirs.finite as f64 / ours.finite as f64;
        (ours.min, ours.max) = (ours.min.min(theirs.min), ours.max.max(theirs.max));
        ours.mean = (ours.mean * (1.0 - share) + theirs.mean * share).clamp(ours.min, ours.max);
        let (our_weight, their_weight) = ((before / ours.finite as f64).sqrt(), share.sqrt());
        let within = (ours.std * our_weight).hypot(theirs.std * their_weight);
        ours.std = within.hypot(half_step * (2.0 * our_weight * their_weight));

        let finest = ours.histogram.width.max(theirs.histogram.width);
        let mut both = Histogram::covering(ours.min, ours.max, finest);
        both.absorb(&ours.histogram);
        both.absorb(&theirs.histogram);
        ours.histogram = both;
    }

    fn finish(&mut self) -> Stats {
        let stats = std::mem::take(&mut self.stats);
        match stats.finite {
            0 => Stats { min: f64::NAN, max: f64::NAN, mean: f64::NAN, std: f64::NAN, ..stats },
            _ => stats,
        }
    }
}

/// The largest power of two up to `value` whose reciprocal is finite too.
fn power_of_two_below(value: f64) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    f64::from_bits(value.max(f64::MIN_POSITIVE).to_bits() & EXPONENT)
}

/// Folds `values` into several independent accumulators, which the compiler can vectorise.
fn lanes(values: &[f64], start: f64, fold: impl Fn(f64, f64) -> f64) -> [f64; 8] {
    let (mut lanes, (whole, rest)) = ([start; 8], values.as_chunks::<8>());
    for group in whole {
        lanes = std::array::from_fn(|lane| fold(lanes[lane], group[lane]));
    }
    lanes.iter_mut().zip(rest).for_each(|(lane, &value)| *lane = fold(*lane, value));
    lanes
}

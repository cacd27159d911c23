//! An exact histogram whose range need not be known beforehand.

/// A histogram has from half of this many bins to all of them, unless its values are few.
const BINS: usize = 64;

/// Counts of values in equal bins. The width is a power of two and each edge a multiple of it, so
/// the bins can grow as values arrive without any value being counted in a wrong one.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Histogram {
    /// The lower edge of the first bin.
    pub start: f64,
    /// The width of a bin, which holds its lower edge and not its upper one.
    pub width: f64,
    /// How many values each bin holds. The first and the last are not empty.
    pub counts: Vec<u64>,
}

impl Histogram {
    /// The narrowest empty bins of at least `finest` that reach from `min` to `max`.
    pub(super) fn covering(min: f64, max: f64, finest: f64) -> Histogram {
        // Bin numbers stay below 2^40, so that they and the edges are exact.
        let by_size = min.abs().max(max.abs()) / (1u64 << 40) as f64;
        let by_range = max / BINS as f64 - min / BINS as f64;
        let mut width = super::power_of_two_below(by_range.max(by_size).max(finest));
        while bin(max, 1.0 / width) - bin(min, 1.0 / width) >= BINS as i64 {
            width *= 2.0;
        }
        let (first, last) = (bin(min, 1.0 / width), bin(max, 1.0 / width));
        let start = (first as f64 * width).max(f64::MIN);
        Histogram { start, width, counts: vec![0; (last - first + 1) as usize] }
    }

    fn first_bin(&self) -> i64 {
        bin(self.start, 1.0 / self.width)
    }

    pub(super) fn count(&mut self, values: &[f64]) {
        let (scale, first) = (1.0 / self.width, self.first_bin());
        for &value in values {
            self.counts[(bin(value, scale) - first) as usize] += 1;
        }
    }

    /// Adds the counts of `finer`, each of whose bins lies within one of these.
    pub(super) fn absorb(&mut self, finer: &Histogram) {
        let exponent = |width: f64| width.to_bits() >> 52;
        let shift = (exponent(self.width) - exponent(finer.width)).min(63);
        let first = self.first_bin();
        for (index, count) in finer.counts.iter().enumerate() {
            self.counts[(((finer.first_bin() + index as i64) >> shift) - first) as usize] += count;
        }
    }
}

/// `floor(value * scale)`, also where a tiny negative product underflows to zero.
fn bin(value: f64, scale: f64) -> i64 {
    let scaled = value * scale;
    let truncated = scaled as i64;
    truncated - i64::from((truncated as f64 > scaled) | ((scaled == 0.0) & (value < 0.0)))
}

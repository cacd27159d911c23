//! Euclidean norms of values that come a batch at a time.

use splashdown_array::vectorized;

use crate::DType;

/// Elements are converted this many at a time, so that two batches stay in the L1 cache.
pub(crate) const BATCH: usize = 1024;

/// Up to a [`BATCH`] of an array's elements, as `f64`.
pub(crate) struct Batch {
    numbers: Vec<f64>,
    /// Whether each element is two numbers.
    is_complex: bool,
    /// Whether the numbers may be so large or small that `f64` cannot hold their squares.
    is_wide: bool,
}

impl Batch {
    /// With `is_complex`, real elements get an imaginary part of zero.
    pub fn new(is_complex: bool) -> Batch {
        Batch { numbers: Vec::new(), is_complex, is_wide: false }
    }

    pub fn load(&mut self, dtype: DType, bytes: &[u8]) {
        self.numbers.resize(bytes.len() / dtype.part().size(), 0.0);
        dtype.decode_f64(bytes, &mut self.numbers);
        if self.is_complex && !dtype.is_complex() {
            self.numbers = self.numbers.iter().flat_map(|&real| [real, 0.0]).collect();
        }
        self.is_wide = dtype.part() == DType::F64;
    }

    pub fn norm(&self) -> Norm {
        let squares = fold_pairs(
            self,
            self,
            #[inline(always)]
            |sum, x, _| sum + x * x,
        )
        .iter()
        .sum();
        Norm::new(squares, self.is_wide, self.numbers.iter().copied())
    }

    /// The norm of this batch minus `other`.
    pub fn distance(&self, other: &Batch) -> Norm {
        let squares = fold_pairs(
            self,
            other,
            #[inline(always)]
            |sum, x, y| sum + (x - y) * (x - y),
        );
        let differences = self.numbers.iter().zip(&other.numbers).map(|(x, y)| x - y);
        Norm::new(squares.iter().sum(), self.is_wide || other.is_wide, differences)
    }

    pub fn dot(&self, other: &Batch) -> f64 {
        fold_pairs(
            self,
            other,
            #[inline(always)]
            |sum, x, y| sum + x * y,
        )
        .iter()
        .sum()
    }

    /// The largest magnitude among the finite elements, and how many others there are. `norm` is
    /// this batch's, and shows whether there can be any.
    pub fn extremes(&self, norm: &Norm) -> (f64, u64) {
        if norm.squares.is_finite() && !self.is_complex {
            let larger = fold_pairs(
                self,
                self,
                #[inline(always)]
                |most, x, _| if x.abs() > most { x.abs() } else { most },
            );
            return (larger.into_iter().fold(0.0, f64::max), 0);
        }
        let elements = self.numbers.chunks(1 + usize::from(self.is_complex));
        elements.fold((0.0, 0), |(most, others), parts| match parts {
            _ if parts.iter().any(|part| !part.is_finite()) => (most, others + 1),
            [real, imaginary] => (real.hypot(*imaginary).max(most), others),
            _ => (parts[0].abs().max(most), others),
        })
    }
}

/// Folds the numbers of two batches into several independent accumulators, which vectorises.
#[inline(always)]
fn fold_pairs(a: &Batch, b: &Batch, fold: impl Fn(f64, f64, f64) -> f64) -> [f64; 16] {
    vectorized(
        #[inline(always)]
        || {
            let ((xs, x_rest), (ys, y_rest)) =
                (a.numbers.as_chunks::<16>(), b.numbers.as_chunks::<16>());
            let mut lanes = [0.0; 16];
            for (xs, ys) in xs.iter().zip(ys) {
                for lane in 0..16 {
                    lanes[lane] = fold(lanes[lane], xs[lane], ys[lane]);
                }
            }
            let rest = x_rest.iter().zip(y_rest).fold(lanes[0], |lane, (&x, &y)| fold(lane, x, y));
            lanes[0] = rest;
            lanes
        },
    )
}

/// The norm of the numbers so far. As in NumPy, it is NaN or infinite if one of them is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Norm {
    squares: f64,
    /// The norm of those batches whose squares would overflow or vanish.
    extreme: f64,
}

impl Norm {
    fn new(squares: f64, is_wide: bool, numbers: impl Iterator<Item = f64> + Clone) -> Norm {
        if !is_wide || (1e-280..1e280).contains(&squares) || !numbers.clone().all(f64::is_finite) {
            return Norm { squares, extreme: 0.0 };
        }
        let unit = numbers.clone().fold(f64::MIN_POSITIVE, |most, x| x.abs().max(most));
        Norm {
            squares: 0.0,
            extreme: unit * numbers.map(|x| (x / unit).powi(2)).sum::<f64>().sqrt(),
        }
    }

    pub fn merge(&mut self, other: Norm) {
        self.squares += other.squares;
        if other.extreme > 0.0 {
            self.extreme = self.extreme.hypot(other.extreme);
        }
    }

    pub fn value(&self) -> f64 {
        self.squares.sqrt().hypot(self.extreme)
    }

    /// This norm over that of `base`. Zero over zero is zero.
    pub fn relative_to(&self, base: &Norm) -> f64 {
        if self.value() == 0.0 { 0.0 } else { self.value() / base.value() }
    }
}

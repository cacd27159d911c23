//! How far apart two arrays are as wholes.

use crate::DType;
use crate::inspect::norms::{BATCH, Batch, Norm};

/// How far apart two arrays are, taken as vectors. Both numbers are NaN or infinite if a value is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Distance {
    /// `‖b - a‖ / ‖a‖`, which is infinite if only `a` is all zeros.
    pub relative_l2: f64,
    /// The cosine of the angle between them, which is NaN if either is all zeros.
    pub cosine: f64,
}

/// The running sums from which a [`Distance`] is computed.
#[derive(Clone, Copy, Default)]
pub(super) struct Norms {
    a: Norm,
    b: Norm,
    between: Norm,
    dot: f64,
}

impl Norms {
    /// Measures the same elements of two arrays. `same` says that they are the same bits.
    pub fn of([a, b]: [DType; 2], bytes: &[&[u8]], same: bool) -> Norms {
        let is_complex = a.is_complex() || b.is_complex();
        let (mut norms, mut xs, mut ys) =
            (Norms::default(), Batch::new(is_complex), Batch::new(is_complex));
        for (x, y) in bytes[0].chunks(BATCH * a.size()).zip(bytes[1].chunks(BATCH * b.size())) {
            xs.load(a, x);
            let norm = xs.norm();
            norms.merge(if same {
                Norms { a: norm, b: norm, between: Norm::default(), dot: norm.value().powi(2) }
            } else {
                ys.load(b, y);
                Norms { a: norm, b: ys.norm(), between: ys.distance(&xs), dot: xs.dot(&ys) }
            });
        }
        norms
    }

    pub fn merge(&mut self, other: Norms) {
        self.a.merge(other.a);
        self.b.merge(other.b);
        self.between.merge(other.between);
        self.dot += other.dot;
    }

    pub fn distance(&self) -> Distance {
        let [a, b, between] = [self.a, self.b, self.between].map(|norm| norm.value());
        let cosine = match a * b {
            _ if a == 0.0 || b == 0.0 => f64::NAN,
            product if (1e-280..1e280).contains(&product) => self.dot / product,
            // The dot product has overflowed or vanished, but the law of cosines does without it.
            _ => (a / b + b / a - (between / a) * (between / b)) / 2.0,
        };
        let relative_l2 = if a.is_finite() { self.between.relative_to(&self.a) } else { f64::NAN };
        Distance { relative_l2, cosine: cosine.clamp(-1.0, 1.0) }
    }
}

//! Comparing two checkpoints, leaf by leaf, as streams.

mod distance;
mod open;
mod pair;

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use splashdown_base::parallel::lock;

use crate::{Checkpoint, Kind, Leaf, Reader, Result};
pub use distance::Distance;
use distance::Norms;
pub use open::open_pair;
use pair::Pair;

/// How far two numbers may lie apart and still count as equal: `|a - b| <= absolute + relative·|b|`.
/// With the default of zero, numbers of the same dtype must have the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// As `atol` in NumPy.
    pub absolute: f64,
    /// As `rtol` in NumPy.
    pub relative: f64,
}

impl Tolerance {
    /// The tolerance of `numpy.allclose` with these as `atol` and `rtol`.
    pub fn new(absolute: f64, relative: f64) -> Tolerance {
        Tolerance { absolute, relative }
    }
}

/// How two checkpoints differ. Leaves are paired by name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diff {
    /// The leaves that only the first has.
    pub only_in_a: Vec<Leaf>,
    /// The leaves that only the second has.
    pub only_in_b: Vec<Leaf>,
    /// The pairs that are not identical, the worst first.
    pub changed: Vec<Change>,
    /// How many pairs are identical.
    pub identical: usize,
}

/// The measure by which changed pairs are sorted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SortBy {
    /// The larger [`Errors::max_absolute`].
    #[default]
    MaxAbsolute,
    /// The larger [`Distance::relative_l2`].
    RelativeL2,
    /// The smaller [`Distance::cosine`].
    Cosine,
}

impl Diff {
    /// Orders the changed pairs by `key`, with those that have no such number first and those within
    /// the tolerance last.
    pub fn sort(&mut self, key: SortBy) {
        let badness = |Change { errors, distance, .. }: &Change| {
            let number = match key {
                SortBy::MaxAbsolute => errors.map(|errors| errors.max_absolute),
                SortBy::RelativeL2 => distance.map(|distance| distance.relative_l2),
                SortBy::Cosine => distance.map(|distance| -distance.cosine),
            };
            number.filter(|number| !number.is_nan()).unwrap_or(f64::INFINITY)
        };
        self.changed
            .sort_by(|x, y| x.tolerated.cmp(&y.tolerated).then(badness(y).total_cmp(&badness(x))));
    }

    /// Whether nothing differs by more than the tolerance.
    pub fn is_same(&self) -> bool {
        self.only_in_a.is_empty()
            && self.only_in_b.is_empty()
            && self.changed.iter().all(|change| change.tolerated)
    }
}

/// Two leaves of one name that are not identical.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The leaf in the first checkpoint.
    pub a: Leaf,
    /// The leaf in the second.
    pub b: Leaf,
    /// How their values differ, if they have the same shape.
    pub errors: Option<Errors>,
    /// How far apart they are as wholes, if they have the same shape.
    pub distance: Option<Distance>,
    /// Whether all values lie within the tolerance. Another dtype is tolerated only if one is set.
    pub tolerated: bool,
}

/// How the values of two arrays differ. NaN against a number is an infinite error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Errors {
    /// How many elements differ at all.
    pub different: u64,
    /// How many differ by more than the tolerance.
    pub beyond_tolerance: u64,
    /// The largest `|a - b|`.
    pub max_absolute: f64,
    /// The largest `|a - b| / max(|a|, |b|)`.
    pub max_relative: f64,
}

impl Errors {
    fn merge(&mut self, other: Errors) {
        self.different += other.different;
        self.beyond_tolerance += other.beyond_tolerance;
        self.max_absolute = self.max_absolute.max(other.max_absolute);
        self.max_relative = self.max_relative.max(other.max_relative);
    }
}

/// Compares `a` with `b`. The reader's progress counts the bytes of both sides.
pub fn diff(a: &Checkpoint, b: &Checkpoint, tolerance: Tolerance, reader: &Reader) -> Result<Diff> {
    a.check().and(b.check())?;
    let mut unpaired: HashMap<&str, VecDeque<&Leaf>> = HashMap::new();
    b.leaves().iter().for_each(|leaf| unpaired.entry(leaf.name()).or_default().push_back(leaf));
    let (mut diff, mut comparable) = (Diff::default(), (Vec::new(), Vec::new()));
    for a in a.leaves() {
        match unpaired.get_mut(a.name()).and_then(VecDeque::pop_front) {
            None => diff.only_in_a.push(a.clone()),
            Some(b) if a.shape().is_some() && a.shape() == b.shape() => {
                comparable.0.push(a.clone());
                comparable.1.push(b.clone());
            }
            Some(b) if a.shape().is_none() && a.kind() == b.kind() => diff.identical += 1,
            Some(b) => {
                diff.changed.push(Change {
                    a: a.clone(),
                    b: b.clone(),
                    errors: None,
                    distance: None,
                    tolerated: false,
                });
            }
        }
    }
    diff.only_in_b = unpaired.into_values().flatten().cloned().collect();
    diff.only_in_b.sort_by(|a, b| a.path().cmp(b.path()));

    let errors = compare_all(&comparable.0, &comparable.1, tolerance, reader)?;
    for ((a, b), (errors, norms)) in comparable.0.into_iter().zip(comparable.1).zip(errors) {
        // Most formats cannot tell a scalar from an array of rank zero.
        let is_plain = |leaf: &Leaf| matches!(leaf.kind(), Kind::Array | Kind::Scalar);
        let same_kind = a.kind() == b.kind() || (is_plain(&a) && is_plain(&b));
        let same_dtype = a.dtype() == b.dtype();
        if same_kind && same_dtype && errors.different == 0 {
            diff.identical += 1;
            continue;
        }
        let dtype_passes = same_dtype || tolerance != Tolerance::default();
        let tolerated = same_kind && dtype_passes && errors.beyond_tolerance == 0;
        diff.changed.push(Change {
            a,
            b,
            errors: Some(errors),
            distance: Some(norms.distance()),
            tolerated,
        });
    }
    diff.sort(SortBy::default());
    Ok(diff)
}

/// The errors of each pair of leaves, which have the same shapes.
fn compare_all(
    a: &[Leaf],
    b: &[Leaf],
    tolerance: Tolerance,
    reader: &Reader,
) -> Result<Vec<(Errors, Norms)>> {
    let partners = b.iter().map(Leaf::array).collect::<Result<Vec<_>>>()?;
    let totals: Vec<Mutex<(Errors, Norms)>> = a.iter().map(|_| Mutex::default()).collect();
    reader.in_step(
        a,
        |leaf| vec![partners[leaf].clone()],
        |leaf, _, bytes| {
            let mut pair = Pair::new(&a[leaf], &b[leaf], tolerance)?;
            pair.compare(bytes[0], bytes[1]);
            let same = pair.a == pair.b && pair.errors.different == 0;
            let norms = Norms::of([pair.a, pair.b], bytes, same);
            let total = &mut *lock(&totals[leaf]);
            total.0.merge(pair.errors);
            total.1.merge(norms);
            Ok(())
        },
    )?;
    Ok(totals.iter().map(|total| *lock(total)).collect())
}

//! `verify` and `diff`, as tuples of plain values.

use pyo3::prelude::*;
use splashdown_checkpoint::{self as checkpoint, Depth, Error, Leaf, Tolerance, Verdict};

use crate::calls::blocking;
use crate::tree::PyCheckpoint;

/// The leaf, the file and the cause.
pub type Damage = (Option<String>, Option<String>, String);
/// A sound leaf's name, whether a change to it could go unnoticed, its NaN, its Inf and its digest.
type Sound = (String, bool, u64, u64, Option<String>);

pub fn damage(error: &Error) -> Damage {
    (error.leaf().map(Into::into), error.file().map(Into::into), error.cause().into())
}

#[pyfunction]
pub fn verify(
    py: Python,
    tree: &PyCheckpoint,
    quick: bool,
    digests: bool,
) -> PyResult<(Vec<Damage>, Vec<Sound>)> {
    let depth = match (digests, quick) {
        (true, _) => Depth::Digests,
        (_, true) => Depth::Quick,
        _ => Depth::Full,
    };
    let tree = tree.0.clone();
    blocking(py, move |reader| {
        let report = checkpoint::verify(&tree, depth, reader)?;
        let faults = report.verdicts.iter().flat_map(|verdict| &verdict.faults);
        let damage = report.problems.iter().chain(faults).map(damage).collect();
        let sound = |(leaf, verdict): (&Leaf, Verdict)| {
            let Verdict { faults, unchecked, omitted_chunks, nan, infinite, sha256, .. } = verdict;
            let in_doubt = unchecked || omitted_chunks > 0;
            faults.is_empty().then(|| (leaf.name().into(), in_doubt, nan, infinite, sha256))
        };
        Ok((damage, tree.leaves().iter().zip(report.verdicts).filter_map(sound).collect()))
    })
}

/// The leaf's name, whether the change is tolerated, and the count and sizes of the errors.
type Change = (String, bool, Option<u64>, Option<f64>, Option<f64>);

/// The names only in `a`, those only in `b`, the changes, and how many leaves are identical.
type Differences = (Vec<String>, Vec<String>, Vec<Change>, usize);

#[pyfunction]
pub fn diff(
    py: Python,
    a: &PyCheckpoint,
    b: &PyCheckpoint,
    absolute: f64,
    relative: f64,
) -> PyResult<Differences> {
    let (a, b, tolerance) = (a.0.clone(), b.0.clone(), Tolerance::new(absolute, relative));
    let found = blocking(py, move |reader| checkpoint::diff(&a, &b, tolerance, reader))?;
    let names = |leaves: &[Leaf]| leaves.iter().map(|leaf| leaf.name().into()).collect();
    let changed =
        found.changed.iter().map(|checkpoint::Change { a, errors, tolerated, .. }| {
            let (absolute, relative) = errors.map(|e| (e.max_absolute, e.max_relative)).unzip();
            (a.name().into(), *tolerated, errors.map(|errors| errors.different), absolute, relative)
        });
    Ok((names(&found.only_in_a), names(&found.only_in_b), changed.collect(), found.identical))
}

//! `verify` and `diff`. Their results reach Python as dicts.

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_checkpoint::{
    self as checkpoint, Depth, Error, ErrorKind, Leaf, SortBy, Tolerance, Verdict,
};

use crate::calls::blocking;
use crate::tree::PyCheckpoint;

#[derive(IntoPyObject)]
pub struct Damage {
    name: Option<String>,
    file: Option<String>,
    cause: String,
}

impl From<&Error> for Damage {
    fn from(error: &Error) -> Damage {
        Damage {
            name: error.leaf().map(Into::into),
            file: error.file().map(Into::into),
            cause: error.cause().into(),
        }
    }
}

/// Apart from `damage` and `unsupported`, each list is of sound leaves.
#[derive(Default, IntoPyObject)]
pub struct Findings {
    damage: Vec<Damage>,
    unsupported: Vec<Damage>,
    /// A leaf's name, its NaN and its Inf.
    not_finite: Vec<(String, u64, u64)>,
    unchecked: Vec<String>,
    omitted_chunks: Vec<String>,
    digests: Vec<(String, String)>,
}

impl Findings {
    fn add_fault(&mut self, fault: &Error) {
        match fault.kind() {
            ErrorKind::Unsupported => self.unsupported.push(fault.into()),
            _ => self.damage.push(fault.into()),
        }
    }

    fn add(&mut self, leaf: &Leaf, verdict: Verdict) {
        if !verdict.faults.is_empty() {
            return verdict.faults.iter().for_each(|fault| self.add_fault(fault));
        }
        let name = || leaf.name().to_owned();
        let (nan, inf) = (verdict.nan, verdict.infinite);
        self.not_finite.extend((nan + inf > 0).then(|| (name(), nan, inf)));
        self.unchecked.extend(verdict.unchecked.then(name));
        self.omitted_chunks.extend((verdict.omitted_chunks > 0).then(name));
        self.digests.extend(verdict.sha256.map(|digest| (name(), digest)));
    }
}

#[pyfunction]
#[pyo3(signature = (tree, *, quick = false, digests = false))]
pub fn verify(py: Python, tree: &PyCheckpoint, quick: bool, digests: bool) -> PyResult<Findings> {
    let depth = match (digests, quick) {
        (true, _) => Depth::Digests,
        (_, true) => Depth::Quick,
        _ => Depth::Full,
    };
    let tree = tree.0.clone();
    blocking(py, move |reader| {
        let report = checkpoint::verify(&tree, depth, reader)?;
        let mut findings = Findings::default();
        report.problems.iter().for_each(|problem| findings.add_fault(problem));
        for (leaf, verdict) in tree.leaves().iter().zip(report.verdicts) {
            findings.add(leaf, verdict);
        }
        Ok(findings)
    })
}

#[derive(IntoPyObject)]
struct Change {
    name: String,
    tolerated: bool,
    different: Option<u64>,
    beyond_tolerance: Option<u64>,
    max_abs: Option<f64>,
    max_rel: Option<f64>,
    rel_l2: Option<f64>,
    cosine: Option<f64>,
}

#[derive(IntoPyObject)]
pub struct Differences {
    same: bool,
    identical: usize,
    only_in_a: Vec<String>,
    only_in_b: Vec<String>,
    changed: Vec<Change>,
}

#[pyfunction]
pub fn diff(
    py: Python,
    a: &PyCheckpoint,
    b: &PyCheckpoint,
    atol: f64,
    rtol: f64,
    sort: &str,
) -> PyResult<Differences> {
    let key = match sort {
        "max_abs" => SortBy::MaxAbsolute,
        "rel_l2" => SortBy::RelativeL2,
        "cosine" => SortBy::Cosine,
        _ => {
            return Err(PyValueError::new_err(format!(
                "`sort` is max_abs, rel_l2 or cosine, not {sort}"
            )));
        }
    };
    let (a, b, tolerance) = (a.0.clone(), b.0.clone(), Tolerance::new(atol, rtol));
    let mut found = blocking(py, move |reader| checkpoint::diff(&a, &b, tolerance, reader))?;
    found.sort(key);
    let names = |leaves: &[Leaf]| leaves.iter().map(|leaf| leaf.name().into()).collect();
    let change =
        |checkpoint::Change { a, errors, distance, tolerated, .. }: &checkpoint::Change| Change {
            name: a.name().into(),
            tolerated: *tolerated,
            different: errors.map(|errors| errors.different),
            beyond_tolerance: errors.map(|errors| errors.beyond_tolerance),
            max_abs: errors.map(|errors| errors.max_absolute),
            max_rel: errors.map(|errors| errors.max_relative),
            rel_l2: distance.map(|distance| distance.relative_l2),
            cosine: distance.map(|distance| distance.cosine),
        };
    Ok(Differences {
        same: found.is_same(),
        identical: found.identical,
        only_in_a: names(&found.only_in_a),
        only_in_b: names(&found.only_in_b),
        changed: found.changed.iter().map(change).collect(),
    })
}

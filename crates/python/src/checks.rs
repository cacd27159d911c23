//! `verify` and `diff`. Findings reach Python as JSON, which a Ray task can also send back.

use std::path::PathBuf;

use pyo3::{exceptions::PyValueError, prelude::*};
use splashdown_checkpoint::{
    self as checkpoint, Depth, Error, Findings, Leaf, SortBy, Tolerance, Verification,
    VerifyOptions, is_quick_to_open,
};

use crate::calls::{are_at_hand, blocking_unless, reading, reading_unless};
use crate::exceptions::exception;
use crate::options::Selection;
use crate::tree::PyCheckpoint;

/// An error as the fields of Python's `Damage`.
#[derive(IntoPyObject)]
pub struct Damage {
    name: Option<String>,
    file: Option<String>,
    cause: String,
}

impl From<&Error> for Damage {
    fn from(error: &Error) -> Damage {
        let checkpoint::Damage { name, file, cause, .. } = error.into();
        Damage { name, file, cause }
    }
}

fn to_json(findings: &Findings) -> Result<String, Error> {
    serde_json::to_string(findings).map_err(Error::invalid)
}

/// The fields of Python's `Verifying`.
#[derive(FromPyObject)]
pub struct Verifying {
    quick: bool,
    digests: bool,
    record: Option<PathBuf>,
    force: bool,
    against: Option<PathBuf>,
}

#[pyclass(frozen, name = "Verification")]
pub struct PyVerification {
    plan: Verification,
    /// Whether it is of one small file, with no record to read or to write.
    is_brief: bool,
}

#[pymethods]
impl PyVerification {
    #[new]
    fn new(py: Python, location: String, selection: Selection, how: Verifying) -> PyResult<Self> {
        let is_brief = how.against.is_none() && how.record.is_none() && is_quick_to_open(&location);
        let options = VerifyOptions::new().open(selection.options());
        let options = options.quick(how.quick).digests(how.digests).against(how.against);
        let options = options.record(how.record).replace(how.force);
        blocking_unless(py, is_brief, move |_| Verification::plan(&location, &options))
            .map(|plan| PyVerification { plan, is_brief })
    }

    fn checkpoint(&self) -> PyCheckpoint {
        PyCheckpoint(self.plan.checkpoint().clone())
    }

    fn run(&self, py: Python) -> PyResult<String> {
        let verification = self.plan.clone();
        let leaves = verification.checkpoint().leaves().to_vec();
        reading_unless(
            py,
            self.is_brief && are_at_hand(&leaves),
            "verifying",
            leaves,
            move |_, reader| to_json(&verification.run(reader)?),
        )
    }

    /// The findings of one part of a checkpoint.
    #[staticmethod]
    fn of_part(py: Python, part: &PyCheckpoint, digests: bool) -> PyResult<String> {
        let part = part.0.clone();
        let depth = if digests { Depth::Digests } else { Depth::Full };
        let leaves = part.leaves().to_vec();
        reading(py, "verifying", leaves, move |_, reader| {
            to_json(&checkpoint::verify(&part, depth, reader)?.findings())
        })
    }

    #[staticmethod]
    fn merge(parts: Vec<String>) -> PyResult<String> {
        let parse = |json: &String| serde_json::from_str(json).map_err(Error::invalid);
        let parts: Result<Vec<Findings>, Error> = parts.iter().map(parse).collect();
        parts.and_then(|parts| to_json(&Findings::merge(parts))).map_err(exception)
    }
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
    let (a, b) = (a.0.clone(), b.0.clone());
    let both = [a.leaves(), b.leaves()].concat();
    let mut found = reading_unless(py, are_at_hand(&both), "comparing", both, move |_, reader| {
        checkpoint::diff(&a, &b, Tolerance::new(atol, rtol), reader)
    })?;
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
